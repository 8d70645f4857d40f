"""Histories laid end to end in lanes, so that memory follows the number of answers.

A cell is one step of one lane. It holds an answer or padding.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxkt.core.driver.lookup import Events, Packed
from jaxkt.data.responses import BLANK

CELLS_A_BATCH = 1 << 17
SMALL_BATCH = 512  # cells
WIDE_ENOUGH = 128  # lanes; more of them stop paying on a CPU
POWERS_OF_TWO_UP_TO = 64
TIER_RATIO = 8  # of the longest history of a tier to its shortest
SHORT_LANE = 2048  # histories up to this long always share one shape


def round_up(size: int, least: int = 1) -> int:
    """The next of a few sizes, so that new data reuses compiled code: at most a quarter more, once large."""
    size = max(size, least)
    power = 1 << (size - 1).bit_length()
    if size <= POWERS_OF_TWO_UP_TO:
        return power
    unit = power // 8
    return math.ceil(size / unit) * unit


def power_of_two_below(size: int) -> int:
    """The largest power of two that is at most `size`, and at least 1."""
    return 1 << (max(size, 1).bit_length() - 1)


def padded(codes: np.ndarray) -> np.ndarray:
    """`codes`, with the last one repeated up to a rounded length."""
    return codes.astype(np.int32).take(np.arange(round_up(len(codes), 8)), mode="clip")


def tiers(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Groups of histories. A few very long ones go apart, or they would make every batch long and narrow."""
    remaining = np.arange(len(lengths))
    while len(remaining):
        longest = lengths[remaining].max()
        chosen = lengths[remaining] > (longest // TIER_RATIO if longest > SHORT_LANE else 0)
        yield remaining[chosen]
        remaining = remaining[~chosen]


def pack(
    events: Events,
    cells: int = CELLS_A_BATCH,
    most_lanes: int | None = None,
    fewest_steps: int = 64,
    width: int = 1,
) -> Iterator[Packed]:
    """Batches of about `cells` cells that hold each of the flat `events` once, and each history whole.

    With `width`, they are so many times wider.
    """
    cells *= width
    starts = np.flatnonzero(events.first)
    lengths = np.diff(starts, append=len(events.first))
    for tier in tiers(lengths):
        tier = tier[np.argsort(-lengths[tier], kind="stable")]
        longest = int(lengths[tier[0]])
        answers_a_batch = min(int(lengths[tier].sum()), cells)
        steps = round_up(max(longest, answers_a_batch // (WIDE_ENOUGH * width)), least=fewest_steps)
        size = cells if most_lanes is None else min(cells, most_lanes * steps)
        for rows in batches_of_rows(starts[tier], lengths[tier], steps, size):
            yield Packed(gather(events, rows), rows)


def ring_windows(events: Events, lanes: int, steps: int, seed: int) -> Iterator[Packed]:
    """Endless `[steps, lanes]` windows, each going on where the last one stopped, with no padding.

    The shuffled histories form one ring, which the lanes travel evenly spaced. So every window has the same
    shape and mixes early and late answers, however long the histories are.
    """
    count, starts = len(events.first), np.flatnonzero(events.first)
    order = np.random.default_rng(seed).permutation(len(starts))
    ring = runs(starts[order], np.diff(starts, append=count)[order])
    cells = np.arange(steps)[:, None] + np.arange(lanes) * count // lanes
    for offset in itertools.count(0, steps):
        rows = ring[(cells + offset) % count]
        yield Packed(gather(events, rows), rows)


def cut_short(
    windows: Iterator[Packed], events: Events, length: int, doubling: float, first: int = 0
) -> Iterator[Packed]:
    """Histories begin afresh every `length` answers, and that doubles every `doubling` windows."""
    starts = np.flatnonzero(events.first)
    for count, (window, rows) in enumerate(windows, first):
        position = rows - starts[np.searchsorted(starts, rows, side="right") - 1]
        limit = min(length << min(int(count / doubling), 32), len(events.first))
        yield Packed(window._replace(first=(position % limit == 0) & (rows >= 0)), rows)


def gather(events: Events, rows: np.ndarray) -> Events:
    """The events at `rows`; where that is -1, a blank copy of a real one, so that padding stays finite."""
    index, padding = rows.astype(np.intp), rows < 0

    def take(column: np.ndarray) -> np.ndarray:
        # NumPy would visit every row of a column of no width.
        return (
            column.take(index, axis=0)
            if column.size
            else np.empty(rows.shape + column.shape[1:], column.dtype)
        )

    taken: Any = jax.tree.map(take, events)
    taken.correct[padding] = BLANK
    taken.first[padding] = False
    return taken


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges that begin at `starts`, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def laid_out(rows: np.ndarray, cells: np.ndarray, steps: int, lanes: int) -> np.ndarray:
    """`[steps, lanes]`, with `rows` at `cells`, which count along one lane after another."""
    flat = np.full(lanes * steps, -1, np.int32)
    flat[cells] = rows
    return np.ascontiguousarray(flat.reshape(lanes, steps).T)


def batches_of_rows(starts: np.ndarray, lengths: np.ndarray, steps: int, cells: int) -> Iterator[np.ndarray]:
    """`[steps, lanes]` rows of about `cells` cells each, for histories that are given longest first."""
    lane, offset = lane_places(lengths, steps)
    used = int(lane.max()) + 1
    batches = math.ceil(used / max(cells // steps, 1))
    # Small tables all get one shape, as compiling costs far more than a few empty lanes.
    lanes = round_up(math.ceil(used / batches), least=max(min(SMALL_BATCH, cells) // steps, 1))
    batches = math.ceil(used / lanes)
    # Lanes are dealt out in turn, which gives every batch the same mix of long and short histories.
    batch = lane % batches
    order = np.argsort(batch, kind="stable")
    for members in np.split(order, np.cumsum(np.bincount(batch))[:-1]):
        first_cells = lane[members] // batches * steps + offset[members]
        yield laid_out(
            runs(starts[members], lengths[members]), runs(first_cells, lengths[members]), steps, lanes
        )


def lane_places(lengths: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The lane and offset of each history, given longest first. All of one length are placed at once."""
    filled = np.zeros(2 * int(lengths.sum()) // steps + 1, np.int64)
    lane, offset = np.empty((2, len(lengths)), np.int64)
    edges = np.flatnonzero(np.diff(lengths, prepend=0, append=0)).tolist()
    for start, stop in itertools.pairwise(edges):
        length = lengths[start]
        room = (steps - filled) // length
        reach = np.cumsum(room)
        turn = np.arange(stop - start)
        chosen = reach.searchsorted(turn, side="right")
        lane[start:stop] = chosen
        offset[start:stop] = filled[chosen] + (turn - reach[chosen] + room[chosen]) * length
        filled[chosen] = offset[start:stop] + length
    return lane, offset
