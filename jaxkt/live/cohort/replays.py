"""Noticing answers that a cohort has had already, from a few numbers for each student."""

from typing import NamedTuple, Self

import numpy as np

from jaxkt.data.leaks import MOST_STUDENTS, are_copies
from jaxkt.data.responses import BLANK
from jaxkt.data.sort import run_starts, stable_order
from jaxkt.data.vocabulary import id_text
from jaxkt.errors import InputError
from jaxkt.live.cohort.batches import CohortBatch
from jaxkt.live.cohort.pairs import GOLDEN_RATIO


class LatestAnswers(NamedTuple):
    """A summary of each student's answers at their latest time. Without times, that is all of their answers.

    Attributes:
        counts, digests: how many answers, and the sum of their digests. The first column is for all of those
            answers, and the second for those that came in the student's last batch.
        order: the last number that a table's order or id column gave the student.
    """

    time: np.ndarray
    counts: np.ndarray
    digests: np.ndarray
    order: np.ndarray

    @classmethod
    def blank(cls, students: int) -> Self:
        never = np.full(students, -np.inf)
        none = np.zeros((students, 2), np.int64)
        return cls(time=never, counts=none, digests=none.copy(), order=never.copy())

    def take(self, students: np.ndarray) -> "LatestAnswers":
        return LatestAnswers(*(column[students] for column in self))


class _ByStudent(NamedTuple):
    """A batch's answers that have an outcome, sorted by student and time.

    Attributes:
        rows: of the batch.
        time: each answer's, or its student's latest if the batch has no times.
        starts, stops: of each student's answers.
        digest_sums: of the answers before each place, and last of all of them.
    """

    rows: np.ndarray
    student: np.ndarray
    time: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    digest_sums: np.ndarray


def checked_for_replay(
    latest: LatestAnswers, batch: CohortBatch, student: np.ndarray
) -> tuple[np.ndarray, LatestAnswers]:
    """Refuse a batch that the cohort has had. Otherwise, give its students and their summaries after it.

    The batch must hold no answer from before its student's latest time. Columns without times cannot be told
    from retries, and are neither checked nor summarised.
    """
    rows = np.flatnonzero(batch.answers.correct != BLANK)
    if not len(rows) or (batch.answers.time is None and not batch.from_table):
        return np.zeros(0, int), LatestAnswers.blank(0)
    answers = _by_student(latest, batch, student, rows)
    students = answers.student[answers.starts]
    before = latest.take(students)
    replayed = _replayed(before, batch, answers)
    if replayed.any():
        who = batch.students[answers.rows[answers.starts[replayed.argmax()]]]
        raise InputError(
            f"The cohort has had these answers already, such as those of the student {id_text(who)!r}, so "
            "the batch is refused. Give only new answers."
        )
    return students, _summaries(before, batch, answers)


def _by_student(
    latest: LatestAnswers, batch: CohortBatch, student: np.ndarray, rows: np.ndarray
) -> _ByStudent:
    given = batch.answers
    time = latest.time[student] if given.time is None else given.time
    rows = rows[stable_order([student[rows]] if given.time is None else [student[rows], time[rows]])]
    starts = np.flatnonzero(run_starts([student[rows]]))
    stops = np.append(starts[1:], len(rows))
    digests = _digests(batch.items[rows], given.combination[rows], given.correct[rows])
    return _ByStudent(rows, student[rows], time[rows], starts, stops, np.append(0, np.cumsum(digests)))


def _replayed(before: LatestAnswers, batch: CohortBatch, answers: _ByStudent) -> np.ndarray:
    """A mask of the students whose answers show the batch to be a replay."""
    starts = answers.starts
    old_time = np.repeat(before.time, answers.stops - starts)
    at_old_time = np.add.reduceat(answers.time == old_time, starts, dtype=np.int64)
    # Only a student who answers again at their latest time can be repeating anything.
    suspect = (at_old_time > 0) & (before.counts[:, 0] > 0)
    if not suspect.any():
        return suspect

    if batch.order_ids is not None:
        first_id = batch.order_ids[answers.rows[starts]]
        # A count that begins again at 0 or 1 belongs to this table alone.
        early = suspect & (first_id <= before.order) & (first_id > 1)
        if early[suspect].mean() >= MOST_STUDENTS:
            return early

    # A replay opens with as many answers at the old time as came before, and with the same sum of digests.
    ends = np.minimum(starts[:, None] + before.counts, len(answers.rows))
    opening_digests = answers.digest_sums[ends] - answers.digest_sums[starts, None]
    matches = (before.counts <= at_old_time[:, None]) & (opening_digests == before.digests)
    lengths = np.where(matches, before.counts, 0).max(axis=1)
    repeats = suspect & (lengths > 0)
    correct = batch.answers.correct[answers.rows]
    times = None if batch.answers.time is None else answers.time
    has_items = batch.coding.bank.has_items and batch.items[answers.rows].min() >= 0
    return repeats & are_copies(repeats[suspect], lengths[suspect], correct, times, has_items)


def _summaries(before: LatestAnswers, batch: CohortBatch, answers: _ByStudent) -> LatestAnswers:
    stops = answers.stops
    time_starts = np.flatnonzero(run_starts([answers.student, answers.time]))
    latest_starts = time_starts[time_starts.searchsorted(stops) - 1]
    time = answers.time[latest_starts]

    def both_columns(in_batch: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        in_all = in_batch + np.where(time == before.time, earlier[:, 0], 0)
        return np.stack([in_all, in_batch], axis=1)

    return LatestAnswers(
        time=time,
        counts=both_columns(stops - latest_starts, before.counts),
        digests=both_columns(answers.digest_sums[stops] - answers.digest_sums[latest_starts], before.digests),
        order=before.order if batch.order_ids is None else batch.order_ids[answers.rows[stops - 1]],
    )


def _digests(*columns: np.ndarray) -> np.ndarray:
    """A well-mixed number for each answer, so that sums of them seldom agree by chance. They are saved."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        positive = (column.astype(np.int64) + 2).view(np.uint64)
        mixed = (mixed + positive) * GOLDEN_RATIO
        mixed ^= mixed >> np.uint64(29)
    return mixed.view(np.int64)
