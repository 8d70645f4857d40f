"""The states that a filter reaches on students' answers, and what it says of items in those states."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxkt.batching.bound import BoundModel
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.packing.lanes import gather, padded
from jaxkt.batching.probes import probe
from jaxkt.batching.runs import run, states_after
from jaxkt.batching.smoothing import smoothed_after
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import Emit
from jaxkt.core.driver.lookup import Events
from jaxkt.data.history import join
from jaxkt.data.responses import Responses
from jaxkt.errors import InputError

NamedArrays = dict[str, np.ndarray]


class LaneStates(NamedTuple):
    """A batch of states, one a lane.

    Attributes:
        positions: the row of the result that each lane is for, or -1 for a lane of padding.
        contexts: for each lane, the step, time, controls and classes under which it is asked about items.
    """

    positions: np.ndarray
    carries: Carry
    contexts: Events


@dataclass(frozen=True)
class EncodedAnswers:
    """Answers and their history, as flat events for one model.

    Attributes:
        coding: the model's, extended by any new ids in the answers.
        joined: the answers, each student's after their history. There is one event for each.
        is_data: false for the events that come from the history.
    """

    bound: BoundModel
    coding: Coding
    joined: Responses
    events: Events
    is_data: np.ndarray

    @classmethod
    def of(cls, bound: BoundModel, data: Responses, history: Responses | None = None) -> Self:
        if not len(data):
            raise InputError("The data holds no answers.")
        joined, is_data = join(history, data)
        events, coding = bound.coding.encode(joined)
        return cls(bound, coding, joined, events, is_data)

    @property
    def ends_student(self) -> np.ndarray:
        """A mask of each student's last event."""
        return np.append(self.events.first[1:], True)

    @property
    def ends_step(self) -> np.ndarray:
        """A mask of each step's last event."""
        return self.ends_student | np.append(np.diff(self.events.step) != 0, True)

    def without_history(self, by_event: Any) -> Any:
        """From a pytree of arrays with a row for each event, only the rows of the data."""
        if self.is_data.all():
            return by_event
        return jax.tree.map(lambda values: values[self.is_data], by_event)

    def emitted(self, emit: Emit) -> Any:
        """What `emit` says of each answer of the data."""
        bound = self.bound
        return self.without_history(
            run(bound.model, emit, bound.device_params, self.coding.device_lookup, self.events)
        )

    def states(
        self, wanted: np.ndarray, *, smoothed: bool = False, next_step: bool = True
    ) -> Iterator[LaneStates]:
        """The states just after the events in the mask `wanted`, whose positions count those events.

        Args:
            next_step: questions are put in a new step, so after the filter's `forecast`.
        """
        bound = self.bound
        position = np.cumsum(wanted) - 1
        after = smoothed_after if smoothed else states_after
        batches = after(bound.model, bound.device_params, self.coding.device_lookup, self.events, wanted)
        for rows, carries in batches:
            step = np.asarray(carries.step) + np.int32(next_step)
            contexts = gather(self.events, rows)._replace(step=step)
            yield LaneStates(np.where(rows >= 0, position[rows], -1), carries, contexts)


def probe_lanes(
    bound: BoundModel,
    coding: Coding,
    emit: Emit,
    states: LaneStates,
    items: np.ndarray,
    combinations: np.ndarray,
) -> tuple[np.ndarray, NamedArrays]:
    """The positions of the lanes that are not padding, and `[lanes, items]` of what `emit` says in them."""
    positions, carries, contexts = states
    emitted = probe(
        bound.model, emit, bound.device_params, coding.device_lookup, carries, contexts, items, combinations
    )
    real = positions >= 0
    return positions[real], {name: values[real] for name, values in jax.device_get(emitted).items()}


def probe_all(
    bound: BoundModel,
    coding: Coding,
    emit: Emit,
    states: Iterable[LaneStates],
    count: int,
    items: np.ndarray,
    combinations: np.ndarray,
    reduce: Callable[[NamedArrays], NamedArrays],
) -> NamedArrays:
    """What `emit` says of the same items in each of `count` states, after `reduce` over the items."""
    items, combinations = jax.device_put((padded(items), padded(combinations)))

    def parts() -> Iterator[tuple[np.ndarray, NamedArrays]]:
        for batch in states:
            positions, emitted = probe_lanes(bound, coding, emit, batch, items, combinations)
            yield positions, reduce(emitted)

    return assemble(parts(), count)


def assemble(parts: Iterable[tuple[np.ndarray, NamedArrays]], count: int) -> NamedArrays:
    """Arrays of `count` rows, from parts that each say which of the rows they hold."""
    results: NamedArrays = {}
    for positions, part in parts:
        for name, values in part.items():
            if name not in results:
                results[name] = np.empty((count, *values.shape[1:]), values.dtype)
            results[name][positions] = values
    return results
