"""What a model says of each answer before it is given."""

import numpy as np
from jax import Array

from jaxkt.adaptive.information import emit_uncertainty
from jaxkt.analysis.states import EncodedAnswers, NamedArrays
from jaxkt.batching.bound import BoundModel
from jaxkt.batching.probes import emit_trace
from jaxkt.batching.runs import probabilities
from jaxkt.core.combinators.ensemble import Ensemble
from jaxkt.core.driver.advance import Moment
from jaxkt.core.driver.emit import emit_probability, probability
from jaxkt.core.interface import Filter
from jaxkt.data.responses import BLANK, Responses
from jaxkt.errors import InputError


def predict(bound: BoundModel, data: Responses, history: Responses | None) -> np.ndarray:
    """P(correct), in the order of `data`, under a filter or a sequence model."""
    answers = EncodedAnswers.of(bound, data, history)
    lookup = answers.coding.device_lookup
    return answers.without_history(
        probabilities(bound.model, bound.device_params, lookup, answers.events, answers.joined)
    )


def predict_draws(bound: BoundModel, data: Responses, history: Responses | None) -> np.ndarray:
    """`[answers, draws]` of P(correct), under an ensemble."""
    return EncodedAnswers.of(bound, data, history).emitted(_emit_draws)


def trace_columns(bound: BoundModel, data: Responses, history: Responses | None) -> NamedArrays:
    """P(correct), its interval, and whatever the filter's `explain` says of the answers with an outcome."""
    interval, explained = EncodedAnswers.of(bound, data, history).emitted(emit_trace)
    missing = np.full(len(data), np.nan)
    columns = {name: interval.get(name, missing) for name in ("p_correct", "lower", "upper")}
    blank = data.correct == BLANK
    for column in explained:
        columns |= {name: np.where(blank, np.nan, values) for name, values in column.items()}
    return columns


def uncertainty_columns(bound: BoundModel, data: Responses, history: Responses | None) -> NamedArrays:
    """P(correct), and the parts of the answer's entropy."""
    p_correct, entropies = EncodedAnswers.of(bound, data, history).emitted(_emit_entropies)
    if not entropies:
        raise InputError(f"{bound.name} holds no belief. Choose a model such as kalman.")
    return {"p_correct": p_correct, **entropies}


def _emit_entropies(model: Filter, moment: Moment) -> tuple[Array, dict[str, Array]]:
    return emit_probability(model, moment), emit_uncertainty(model, moment)


def _emit_draws(model: Filter, moment: Moment) -> Array:
    assert isinstance(model, Ensemble)
    return probability(model.logits(moment.params, moment.before, moment.query))
