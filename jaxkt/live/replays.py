"""Noticing answers that a cohort has had already, from a few numbers for each student."""

from typing import NamedTuple

import numpy as np

from jaxkt.data.leaks import MOST_STUDENTS, are_copies
from jaxkt.data.sort import run_starts, stable_order

_SCATTER = np.uint64(0x9E3779B97F4A7C15)


class Latest(NamedTuple):
    """Of each student's answers at their latest time. Without times, that is all of their answers.

    `counts` and `digests` have two columns: for all those answers, and for those of the last batch.
    `order` is the last number that a table's order or id column gave them.
    """

    time: np.ndarray
    counts: np.ndarray
    digests: np.ndarray
    order: np.ndarray

    @classmethod
    def blank(cls) -> "Latest":
        return cls(np.array(-np.inf), np.zeros(2, np.int64), np.zeros(2, np.int64), np.array(-np.inf))


class Followed(NamedTuple):
    """The `students` of a batch with their `latest` after it, and the row of any answer that is a replay."""

    students: np.ndarray
    latest: Latest
    replayed: int | None


def follow(
    before: Latest,
    student: np.ndarray,
    times: np.ndarray | None,
    numbers: np.ndarray | None,
    items: np.ndarray,
    combinations: np.ndarray,
    correct: np.ndarray,
    has_items: bool,
) -> Followed:
    """For a batch that holds no answer from before its student's latest time.

    `numbers` are those of a table's order or id column.
    """
    order = stable_order([student] if times is None else [student, times])
    student = student[order]
    moment = before.time[student] if times is None else times[order]
    starts = np.flatnonzero(run_starts([student]))
    stops, old = np.append(starts[1:], len(student)), Latest(*(own[student[starts]] for own in before))
    sums = np.append(0, np.cumsum(_digests(items, combinations, correct)[order]))

    # A replay opens with as many answers at the old time as came before, and with the same digest.
    at_old_time = np.add.reduceat(moment == before.time[student], starts, dtype=np.int64)
    tied, replayed = (at_old_time > 0) & (old.counts[:, 0] > 0), None
    if tied.any():
        opening = sums[np.minimum(starts[:, None] + old.counts, len(student))] - sums[starts, None]
        lengths = (old.counts * ((old.counts <= at_old_time[:, None]) & (opening == old.digests))).max(axis=1)
        if are_copies(lengths[tied] > 0, lengths[tied], correct, times, has_items and items.min() >= 0):
            replayed = int(order[starts[(tied & (lengths > 0)).argmax()]])

    last_number = old.order
    if numbers is not None:
        opening_number, last_number = numbers[order[starts]], numbers[order[stops - 1]]
        # A count that begins again at 0 or 1 belongs to this table alone.
        early = tied & (opening_number <= old.order) & (opening_number > 1)
        if early.any() and early[tied].mean() >= MOST_STUDENTS:
            replayed = int(order[starts[early.argmax()]])

    moments = np.flatnonzero(run_starts([student, moment]))
    last = moments[moments.searchsorted(stops) - 1]
    continued = (moment[last] == old.time)[:, None] * np.array([1, 0])
    counts = (stops - last)[:, None] + continued * old.counts
    digests = (sums[stops] - sums[last])[:, None] + continued * old.digests
    return Followed(student[starts], Latest(moment[last], counts, digests, last_number), replayed)


def _digests(*columns: np.ndarray) -> np.ndarray:
    """A well-mixed number for each answer, so that sums of them seldom agree by chance."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed = (mixed + (column.astype(np.int64) + 2).view(np.uint64)) * _SCATTER
        mixed ^= mixed >> np.uint64(29)
    return mixed.view(np.int64)
