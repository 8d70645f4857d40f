"""Histories cut into windows for attention, and laid end to end in lanes.

In these batches `first` opens a window, and `step` counts the answers absorbed since.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.packing.lanes import batches_of_rows, gather, runs
from jaxkt.core.driver.lookup import Events, Packed
from jaxkt.data.responses import BLANK
from jaxkt.data.sort import latest, occurrence, run_starts

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

PAIRS_A_BATCH = 1 << 18


class Sight(NamedTuple):
    """What each cell of a lane may look at: the answers before it in its window whose outcomes are known."""

    position: Int[Array, " cells"]
    earlier: Bool[Array, "cells cells"]

    @classmethod
    def of(cls, lane: Events) -> Self:
        window = jnp.cumsum(lane.first)
        before = lane.step[None] < lane.step[:, None]
        return cls(lane.step, (window[None] == window[:, None]) & before & (lane.correct >= 0)[None])

    @property
    def so_far(self) -> Array:
        """The earlier answers and the cell itself."""
        return self.earlier | np.eye(len(self.position), dtype=bool)

    @property
    def lag(self) -> Array:
        return self.position[:, None] - self.position[None]


def overlapping_windows(events: Events, length: int) -> Iterator[Packed]:
    """Windows of `length` answers, half that apart. Each answer is scored where it has the most before it."""
    known = events.correct != BLANK
    stride = length // 2
    known_before = np.cumsum(known) - known
    student_origin = known_before[latest(events.first)]
    position = known_before - student_origin
    begin = np.maximum((position - length) // stride + 1, 0) * stride  # the position where its window begins

    # A window scores its known answers and then its blanks. Too many blanks spill into copies of it.
    window = np.cumsum(run_starts([np.cumsum(events.first), begin]))
    copy = np.zeros(len(known), int)
    copy[~known] = occurrence([window[~known]]) // length
    scored = np.lexsort([~known, copy, window])
    starts = np.flatnonzero(run_starts([window[scored], copy[scored]]))
    window_of_scored = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(scored)))
    first_scored = scored[starts]

    # Before the answers that it scores, a window has as context the known ones that they look back on.
    known_scored = np.add.reduceat(known[scored], starts, dtype=int)
    context = np.maximum.reduceat((position + known)[scored], starts) - begin[first_scored] - known_scored
    context_rows = np.flatnonzero(known)[runs(student_origin[first_scored] + begin[first_scored], context)]
    windows = np.concatenate([np.repeat(np.arange(len(starts)), context), window_of_scored])
    order = np.argsort(windows, kind="stable")
    rows = np.concatenate([context_rows, scored])[order]
    windows = windows[order]
    is_scored = order >= context.sum()
    cells = gather(events, rows)._replace(
        first=run_starts([windows]), step=(position[rows] - begin[first_scored][windows]).astype(np.int32)
    )
    steps = length if known.all() else 2 * length
    for places in _packed(cells, steps, max(PAIRS_A_BATCH // steps**2, 1)):
        yield Packed(gather(cells, places), np.where((places >= 0) & is_scored[places], rows[places], -1))


def shuffled_pieces(events: Events, lanes: int, length: int, seed: int) -> Iterator[Packed]:
    """Endless batches for training. Pieces of histories do not overlap, and are cut anew in each epoch."""
    rng = np.random.default_rng(seed)
    student = np.cumsum(events.first) - 1
    position = np.arange(len(student)) - latest(events.first)
    is_long = np.bincount(student) > length

    def filled_lanes() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        while True:
            shift = is_long * rng.integers(length, size=len(is_long))
            first = events.first | ((position + shift[student]) % length == 0)
            step = np.arange(len(first)) - latest(first)
            rows = np.hstack(list(_packed(events._replace(first=first), length, 1024))).T
            rows = rng.permutation(rows[rows[:, 0] >= 0])
            yield from zip(rows, step[rows], strict=True)

    stream = filled_lanes()
    while True:
        rows, step = (np.stack(part, axis=1) for part in zip(*itertools.islice(stream, lanes), strict=True))
        yield Packed(gather(events, rows)._replace(first=step == 0, step=step.astype(np.int32)), rows)


def _packed(cells: Events, steps: int, lanes: int) -> Iterator[np.ndarray]:
    starts = np.flatnonzero(cells.first)
    lengths = np.diff(starts, append=len(cells.first))
    order = np.argsort(-lengths, kind="stable")
    return batches_of_rows(starts[order], lengths[order], steps, steps * lanes)
