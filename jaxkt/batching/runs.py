"""A fitted model run over many answers."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxkt.batching.devices import Devices
from jaxkt.batching.jit import compiled
from jaxkt.batching.lanes import CELLS_A_BATCH, gather, pack, round_up
from jaxkt.batching.threads import map_batches
from jaxkt.core.combinators.ensemble import state_copies
from jaxkt.core.driver import (
    Carry,
    Emit,
    Moment,
    blank_lanes,
    emit_probability,
    lane_size,
    probability,
    scan_lanes,
)
from jaxkt.core.interface import Filter
from jaxkt.core.lookup import Events, Lookup, Packed
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.sequences import SequenceModel, lane_logits
from jaxkt.data.responses import Responses

STRIDE = 64
STATE_VALUES_A_BATCH = 1 << 23
COPIES_AT_ONCE = 1 << 12  # of an ensemble's state, over all lanes


@compiled(static=2)
def _emitted(model: Filter, emit: Emit, params: FlatParams, lookup: Lookup, events: Events) -> Any:
    return scan_lanes(model, emit, params, lookup, events)[1]


@compiled()
def _looked_back(model: SequenceModel, params: FlatParams, lookup: Lookup, events: Events) -> Any:
    return probability(lane_logits(model, params, lookup, events))


@compiled()
def carried(model: Filter, params: FlatParams, lookup: Lookup, events: Events, carry: Carry) -> Carry:
    return scan_lanes(model, _nothing, params, lookup, events, carry)[0]


def _nothing(model: Filter, moment: Moment) -> tuple[()]:
    return ()


def cells_a_batch(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> int:
    """Fewer for a large state, of which a gradient keeps one copy for each cell."""
    shared = blank_lanes(model, params, lookup, gather(events, np.zeros((1, 1), int))).shared
    return min(
        CELLS_A_BATCH, STATE_VALUES_A_BATCH // (1 + sum(leaf.size for leaf in jax.tree.leaves(shared)))
    )


def students_at_once(students: int) -> int:
    """Where each has a lane of their own."""
    return min(students, 64 * Devices.local().width)


def lanes_that_fit(
    model: Filter, params: FlatParams, lookup: Lookup, events: Events, wanted: int, kept: int = 1
) -> int:
    """At most `wanted`, and so few that `kept` carries of each take little memory. A power of two."""
    room = 4 * STATE_VALUES_A_BATCH // (kept * lane_size(model, params, lookup, events))
    return 1 << max(min(round_up(wanted), room), 1).bit_length() - 1


def run(model: Filter, emit: Emit, params: FlatParams, lookup: Lookup, events: Events) -> Any:
    """What `emit` makes of each of the flat `events`, of which there is at least one."""

    width = 1 if lookup.features is None else lookup.features.shape[1]
    devices, count = Devices.local(), len(events.first)
    wanted = CELLS_A_BATCH if state_copies(model) == 1 else COPIES_AT_ONCE // state_copies(model)
    lanes = lanes_that_fit(model, params, lookup, events, wanted * devices.width) * len(devices.members)
    cells = min(CELLS_A_BATCH, STATE_VALUES_A_BATCH // (width * devices.width))
    batches = pack(events, cells, lanes, width=devices.width * len(devices.members))
    return by_answer(partial(_emitted, model, emit), params, lookup, batches, count)


def probabilities(
    model: Filter | SequenceModel, params: FlatParams, lookup: Lookup, events: Events, data: Responses
) -> np.ndarray:
    """P(correct) for each of the flat `events`, which stand for `data`."""
    if isinstance(model, Filter):
        return run(model, emit_probability, params, lookup, events)
    return by_answer(
        partial(_looked_back, model), params, lookup, model.batches(data, events, lookup), len(data)
    )


def by_answer(
    function: Callable[..., Any], params: FlatParams, lookup: Lookup, batches: Iterable[Packed], count: int
) -> Any:
    devices, results = Devices.local(), None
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
        for piece, rows in enumerate(group, 1):
            carry = carried(model, params, lookup, gather(events, rows), carry)
            # Padding leaves a state as it is, so a group's final states are all there at its end.
            latest = group.max(axis=(0, 1)) if only_ends and piece == len(group) else rows.max(axis=0)
            latest[~wanted[latest]] = -1
            if latest.max() >= 0 and (piece == len(group) or not only_ends):
                yield latest, carry


def side_by_side(events: Events, lanes: int, stride: int) -> Iterator[np.ndarray]:
    """`[pieces, stride, lanes]` rows, padded with -1. Each student has a lane among others of like length."""
    starts = np.flatnonzero(events.first)
    stops = np.append(starts[1:], len(events.first))
    order = np.argsort(stops - starts, kind="stable")
    for group in np.split(order, range(lanes, len(order), lanes)):
        start, stop = (np.pad(ends[group], (0, lanes - len(group))) for ends in (starts, stops))
        rows = start + np.arange(-(-(stop - start).max() // stride) * stride)[:, None]
        yield np.where(rows < stop, rows, -1).reshape(-1, stride, lanes)
