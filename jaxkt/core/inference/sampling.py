"""Answers drawn from a filter's own predictions. By the chain rule, whole histories then follow the model."""

from dataclasses import dataclass

from jaxkt.core.combinators.base import Wrapper
from jaxkt.core.driver.advance import Moment
from jaxkt.core.driver.emit import probability
from jaxkt.core.interface import Filter, Params, Query, Scalar, State


@dataclass(frozen=True)
class Answering(Wrapper):
    """`inner`, updated on drawn answers. Each event's `extra` is a uniform number, which decides its draw."""

    inner: Filter

    def update(self, params: Params, state: State, query: Query, correct: Scalar) -> State:
        return super().update(params, state, query, _drawn(self, params, state, query))


def emit_drawn_answer(model: Filter, moment: Moment) -> Scalar:
    """For an `Answering` filter, 1.0 or 0.0."""
    return _drawn(model, moment.params, moment.before, moment.query)


def _drawn(model: Filter, params: Params, state: State, query: Query) -> Scalar:
    return (query.extra < probability(model.predict(params, state, query))).astype(float)
