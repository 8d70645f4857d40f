"""A fitted model run over many answers."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxkt.data.responses import Responses
from jaxkt.filtering.compiling import compiled
from jaxkt.filtering.driver import Carry, Emit, Moment, blank_lanes, emit_probability, probability, scan_lanes
from jaxkt.filtering.interface import Filter
from jaxkt.filtering.lookup import Events, SkillTable
from jaxkt.filtering.packing import CELLS_A_BATCH, Batch, gather, pack, round_up
from jaxkt.filtering.params import Params
from jaxkt.filtering.sequences import SequenceModel, lane_logits
from jaxkt.filtering.threads import map_batches

STUDENTS_AT_ONCE = 64
STATE_VALUES_A_BATCH = 1 << 23


@compiled(static=2)
def _emitted(model: Filter, emit: Emit, params: Params, table: SkillTable, events: Events) -> Any:
    return scan_lanes(model, emit, params, table, events)[1]


@compiled()
def _looked_back(model: SequenceModel, params: Params, table: SkillTable, events: Events) -> Any:
    return probability(lane_logits(model, params, table, events))


@compiled()
def _carried(model: Filter, params: Params, table: SkillTable, events: Events, carry: Carry) -> Carry:
    return scan_lanes(model, _nothing, params, table, events, carry)[0]


def _nothing(model: Filter, moment: Moment) -> tuple[()]:
    return ()


def cells_a_batch(model: Filter, params: Params, table: SkillTable, events: Events) -> int:
    """Fewer for a large state, of which a gradient keeps one copy for each cell."""
    shared = blank_lanes(model, params, table, gather(events, np.zeros((1, 1), int))).shared
    return min(
        CELLS_A_BATCH, STATE_VALUES_A_BATCH // (1 + sum(leaf.size for leaf in jax.tree.leaves(shared)))
    )


def run(model: Filter, emit: Emit, params: Params, table: SkillTable, events: Events) -> Any:
    """What `emit` makes of each of the flat `events`, of which there is at least one."""

    width = 1 if table.features is None else table.features.shape[1]
    batches = pack(events, min(CELLS_A_BATCH, STATE_VALUES_A_BATCH // width))
    return _by_row(partial(_emitted, model, emit, params, table), batches, len(events.first))


def probabilities(
    model: Filter | SequenceModel, params: Params, table: SkillTable, events: Events, data: Responses
) -> np.ndarray:
    """P(correct) for each of the flat `events`, which stand for `data`."""
    if isinstance(model, Filter):
        return run(model, emit_probability, params, table, events)
    return _by_row(partial(_looked_back, model, params, table), model.batches(data, events, table), len(data))


def _by_row(function: Callable[[Events], Any], batches: Iterable[Batch], count: int) -> Any:
    results: Any = None
    for rows, emitted in map_batches(lambda batch: (batch.rows, function(batch.events)), batches):
        if results is None:
            # Padding lands in one spare row at the end.
            results = jax.tree.map(lambda leaf: np.empty((count + 1, *leaf.shape[2:]), leaf.dtype), emitted)
        for result, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(emitted), strict=True):
            result[rows] = leaf
    return jax.tree.map(lambda result: result[:-1], results)


def states_after(
    model: Filter, params: Params, table: SkillTable, events: Events, wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, Carry]]:
    """The carries just after the flat `events` marked in `wanted`: a row for each lane, or -1, and the lanes.

    Each student has a lane here, among others of about the same length.
    """
    starts = np.flatnonzero(events.first)
    stops = np.append(starts[1:], len(events.first))
    lanes = round_up(min(len(starts), STUDENTS_AT_ONCE))
    stride = 64 if wanted.sum() == wanted[stops - 1].sum() else 1
    order = np.argsort(stops - starts, kind="stable")
    empty = blank_lanes(model, params, table, gather(events, np.zeros((1, lanes), int)))
    for group in np.split(order, range(lanes, len(order), lanes)):
        start, stop = (np.pad(ends[group], (0, lanes - len(group))) for ends in (starts, stops))
        carry = empty
        for offset in range(0, int((stop - start).max()), stride):
            rows = start + offset + np.arange(stride)[:, None]
            rows[rows >= stop] = -1
            carry = _carried(model, params, table, gather(events, rows), carry)
            latest = rows.max(axis=0)
            latest[~wanted[latest]] = -1
            if latest.max() >= 0:
                yield latest, carry
