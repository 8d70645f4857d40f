"""A fitted model run over many answers."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxkt.batching.devices import Devices
from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.lanes import CELLS_A_BATCH, gather, pack, power_of_two_below, round_up
from jaxkt.batching.threads import map_batches
from jaxkt.core.combinators.ensemble import state_copies
from jaxkt.core.driver.advance import Moment
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import Emit, emit_probability, probability
from jaxkt.core.driver.empty_carry import blank_lanes, carry_shapes, lane_size
from jaxkt.core.driver.lookup import Events, Lookup, Packed
from jaxkt.core.driver.scan import scan_lanes
from jaxkt.core.interface import Filter
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.sequence_model import SequenceModel, lane_logits
from jaxkt.data.responses import Responses

STRIDE = 64  # the steps of one compiled call, where only each student's last state is wanted
STUDENTS_AT_ONCE = 64
STATE_VALUES_A_BATCH = 1 << 23
COPIES_AT_ONCE = 1 << 12  # of an ensemble's state, over all lanes


@compiled(static=2)
def _emitted(model: Filter, emit: Emit, params: FlatParams, lookup: Lookup, events: Events) -> Any:
    return scan_lanes(model, emit, params, lookup, events)[1]


@compiled()
def _sequence_probabilities(model: SequenceModel, params: FlatParams, lookup: Lookup, events: Events) -> Any:
    return probability(lane_logits(model, params, lookup, events))


@compiled()
def carried(model: Filter, params: FlatParams, lookup: Lookup, events: Events, carry: Carry) -> Carry:
    """The lanes after `[steps, lanes]` events."""
    return scan_lanes(model, _nothing, params, lookup, events, carry)[0]


def _nothing(model: Filter, moment: Moment) -> tuple[()]:
    return ()


def cells_a_batch(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> int:
    """How many answers a batch may hold. A gradient keeps a copy of the shared state for each."""
    shared = carry_shapes(model, params, lookup, events).shared
    values = 1 + sum(leaf.size for leaf in jax.tree.leaves(shared))
    return min(CELLS_A_BATCH, STATE_VALUES_A_BATCH // values)


def students_at_once(students: int) -> int:
    """How many students to run together where each has a lane of their own."""
    return min(students, STUDENTS_AT_ONCE * Devices.local().width)


def lanes_that_fit(
    model: Filter, params: FlatParams, lookup: Lookup, events: Events, wanted: int, kept: int = 1
) -> int:
    """At most `wanted`, and so few that `kept` carries of each take little memory. A power of two."""
    room = 4 * STATE_VALUES_A_BATCH // (kept * lane_size(model, params, lookup, events))
    return power_of_two_below(min(round_up(wanted), room))


def run(model: Filter, emit: Emit, params: FlatParams, lookup: Lookup, events: Events) -> Any:
    """What `emit` makes of each of the flat `events`, of which there is at least one."""
    devices = Devices.local()
    features = 1 if lookup.features is None else lookup.features.shape[1]
    wanted = CELLS_A_BATCH if state_copies(model) == 1 else COPIES_AT_ONCE // state_copies(model)
    lanes = lanes_that_fit(model, params, lookup, events, wanted * devices.width) * len(devices.members)
    cells = min(CELLS_A_BATCH, STATE_VALUES_A_BATCH // (features * devices.width))
    batches = pack(events, cells, lanes, width=devices.width * len(devices.members))
    return by_answer(partial(_emitted, model, emit), params, lookup, batches, len(events.first))


def probabilities(
    model: Filter | SequenceModel, params: FlatParams, lookup: Lookup, events: Events, data: Responses
) -> np.ndarray:
    """P(correct) for each of the flat `events`, which stand for `data`."""
    if isinstance(model, Filter):
        return run(model, emit_probability, params, lookup, events)
    return by_answer(
        partial(_sequence_probabilities, model),
        params,
        lookup,
        model.batches(data, events, lookup),
        len(data),
    )


def by_answer(
    function: Callable[..., Any], params: FlatParams, lookup: Lookup, batches: Iterable[Packed], count: int
) -> Any:
    """What `function` gives for each cell of the `batches`, in the order of the `count` flat events."""
    devices = Devices.local()
    results = None
    constants = devices.copied((params, lookup))

    def numbered(batch: Packed) -> Any:
        return batch.rows, function(*constants, devices.spread(batch.events))

    for rows, emitted in map_batches(numbered, batches):
        if results is None:
            # Padding lands in one spare row at the end.
            results = jax.tree.map(lambda leaf: np.empty((count + 1, *leaf.shape[2:]), leaf.dtype), emitted)
        for result, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(emitted), strict=True):
            result[rows] = leaf[:, : rows.shape[1]]
    return jax.tree.map(lambda result: result[:-1], results)


def states_after(
    model: Filter, params: FlatParams, lookup: Lookup, events: Events, wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, Carry]]:
    """The carries just after the `wanted` flat `events`: a row for each lane, or -1, and the lanes."""
    lanes = lanes_that_fit(model, params, lookup, events, students_at_once(int(events.first.sum())))
    only_ends = not (wanted[:-1] & ~events.first[1:]).any()
    empty = blank_lanes(model, params, lookup, gather(events, np.zeros((1, lanes), int)))
    for group in side_by_side(events, lanes, STRIDE if only_ends else 1):
        carry = empty
        for rows in group:
            carry = carried(model, params, lookup, gather(events, rows), carry)
            if not only_ends:
                yield from _if_wanted(rows[0], wanted, carry)
        if only_ends:
            # Padding leaves a state as it is, so a group's last states are all there at its end.
            yield from _if_wanted(group.max(axis=(0, 1)), wanted, carry)


def _if_wanted(rows: np.ndarray, wanted: np.ndarray, carry: Carry) -> Iterator[tuple[np.ndarray, Carry]]:
    rows = np.where(wanted[rows], rows, -1)
    if rows.max() >= 0:
        yield rows, carry


def side_by_side(events: Events, lanes: int, stride: int) -> Iterator[np.ndarray]:
    """`[pieces, stride, lanes]` rows, padded with -1. Each student has a lane among others of like length."""
    starts = np.flatnonzero(events.first)
    stops = np.append(starts[1:], len(events.first))
    order = np.argsort(stops - starts, kind="stable")
    for group in np.split(order, range(lanes, len(order), lanes)):
        start, stop = (np.pad(ends[group], (0, lanes - len(group))) for ends in (starts, stops))
        steps = math.ceil((stop - start).max() / stride) * stride
        rows = start + np.arange(steps)[:, None]
        yield np.where(rows < stop, rows, -1).reshape(-1, stride, lanes)
