"""Smoothed states of many students, in the form in which `states_after` gives filtered ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.lanes import gather, pack
from jaxkt.batching.runs import (
    by_answer,
    carried,
    cells_a_batch,
    lanes_that_fit,
    side_by_side,
    students_at_once,
)
from jaxkt.core.combinators.base import Wrapper
from jaxkt.core.driver.carry import PRESET, Carry
from jaxkt.core.driver.empty_carry import blank_lanes, carry_shapes
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.inference.smoothing import Around, smooth_lanes
from jaxkt.core.interface import Filter, Params, Query, Scalar, State
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK
from jaxkt.errors import InputError

MOST_VALUES_A_HISTORY = 250_000_000  # in the states after its answers
VALUES_AT_ONCE = 1 << 25

_smooth_lanes = compiled()(smooth_lanes)


@dataclass(frozen=True)
class _Replaying(Wrapper):
    """Takes each event's `extra` as the state after it."""

    inner: Filter

    def update(self, params: Params, state: State, query: Query, correct: Scalar) -> State:
        return query.extra


def smoothed_after(
    model: Filter, params: FlatParams, lookup: Lookup, events: Events, wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, Carry]]:
    """As `states_after`, with each belief conditioned on the student's whole history."""
    starts = np.flatnonzero(events.first)
    longest = int(np.diff(starts, append=len(events.first)).max())
    values = _values_an_answer(model, params, lookup, events)
    if longest * values > MOST_VALUES_A_HISTORY:
        raise InputError(f"A history of {longest:,} answers is too long to smooth with this model. Cut it.")
    lanes = lanes_that_fit(model, params, lookup, events, students_at_once(len(starts)))

    # The students are taken in parts, so that the states after all of a part's answers fit in memory.
    part_of_student = starts // max(VALUES_AT_ONCE // values, 1)
    part_starts = starts[np.unique(part_of_student, return_index=True)[1]]
    for part in np.split(np.arange(len(events.first)), part_starts[1:]):
        for rows, carry in _of_part(model, params, lookup, gather(events, part), lanes):
            rows = np.where((rows >= 0) & wanted[part[rows]], part[rows], -1)
            if rows.max() >= 0:
                yield rows, carry


def _values_an_answer(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> int:
    shapes = carry_shapes(model, params, lookup, events)
    shared = sum(leaf.size for leaf in jax.tree.leaves(shapes.shared))
    a_skill = sum(leaf.size // leaf.shape[0] for leaf in jax.tree.leaves(shapes.skills))
    return 1 + shared + a_skill * lookup.slots.shape[1]


def _of_part(
    model: Filter, params: FlatParams, lookup: Lookup, events: Events, lanes: int
) -> Iterator[tuple[np.ndarray, Carry]]:
    """A skill's row stays as it is between its answers, so writing each smoothed state in turn suffices."""
    batches = pack(events, cells_a_batch(model, params, lookup, events))
    smoothed: Around = by_answer(partial(_smooth_lanes, model), params, lookup, batches, len(events.first))
    empty = blank_lanes(model, params, lookup, gather(events, np.zeros((1, lanes), int)))
    events = events._replace(extra=smoothed.after)
    for group in side_by_side(events, lanes, 1):
        carry = _with_first_rows(empty, smoothed.before, lookup, events, group[:, 0])
        for rows in group:
            carry = carried(_Replaying(model), params, lookup, gather(events, rows), carry)
            yield rows[0], carry


def _with_first_rows(empty: Carry, before: State, lookup: Lookup, events: Events, rows: np.ndarray) -> Carry:
    """Until a skill is first practised, its row is the smoothed state from just before that answer."""
    if not empty.skill_clock.size:
        return empty
    slots = np.asarray(lookup.slots)[events.combination[rows]]
    absorbed = (rows >= 0) & (events.correct[rows] != BLANK)
    step, lane, place = np.nonzero((slots >= 0) & absorbed[..., None])
    slot = slots[step, lane, place]
    _, first = np.unique(slot.astype(np.int64) * rows.shape[1] + lane, return_index=True)
    step, lane, place, slot = step[first], lane[first], place[first], slot[first]

    def written(old: np.ndarray, values: np.ndarray | int) -> np.ndarray:
        new = old.copy()
        new[lane, slot] = values
        return new

    first_rows = jax.tree.map(lambda leaf: leaf[rows[step, lane], place], before.skills)
    skills = jax.tree.map(written, empty.skills, first_rows)
    return empty._replace(skills=skills, skill_clock=written(empty.skill_clock, PRESET))
