"""Models that look back over the answers themselves, where a filter would keep a state."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import jax
from jax import Array

from jaxkt.core.driver.lookup import Events, Inputs, Lookup, Packed, answer_params, look_up
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import Responses


class SequenceModel(Parametric):
    """Predicts all the answers of a lane at once. It shares the filters' parameters, fitters and storage."""

    @abstractmethod
    def batches(self, data: Responses, events: Events, lookup: Lookup) -> Iterator[Packed]:
        """Lanes from which to predict. Each of the flat `events` is among the batches' `rows` once."""

    @abstractmethod
    def logits(self, params: Any, lane: Inputs, key: Array | None) -> Array:
        """The log-odds of a right answer in each cell of one lane.

        Parameters with an axis have a value for each cell. There is a `key` only in minibatch training.
        """


def lane_logits(
    model: SequenceModel, params: FlatParams, lookup: Lookup, events: Events, seeds: Array | None = None
) -> Array:
    """For `[steps, lanes]` events."""

    def one(lane: Events, seed: Array | None) -> Array:
        inputs = look_up(params, lookup, lane)
        key = None if seed is None else jax.random.wrap_key_data(seed, impl="threefry2x32")
        return model.logits(answer_params(params, inputs), inputs, key)

    return jax.vmap(one)(jax.tree.map(lambda column: column.swapaxes(0, 1), events), seeds).T
