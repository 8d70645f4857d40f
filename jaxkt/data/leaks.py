"""Refusing a history that would show a prediction its own answer, or a later one."""

from typing import NamedTuple

import numpy as np

from jaxkt.data.clock import tells_seconds
from jaxkt.data.readers.options import option
from jaxkt.data.responses import Answers, Responses, times_of
from jaxkt.data.sort import run_starts
from jaxkt.errors import InputError

MOST_STUDENTS = 0.9
COPIED_ON_ONE_DATE, COPIED_WITHOUT_TIMES = 4, 50  # answers
SHORTEST_OVERLAP, TELLING_OVERLAP = 3, 8  # answers of one student
_BASE = np.uint64(0x9E3779B97F4A7C15)


def require_shared_students(history: Answers, data: Answers) -> None:
    if (
        len(history)
        and len(data)
        and not np.isin(data.students.codes(history.students)[history.present], data.present).any()
    ):
        ours, theirs = (part.students.take(part.present[:3]).texts for part in (data, history))
        raise InputError(
            f"No student of the history is in the data: its ids begin {theirs}, and the data's {ours}. "
            "Use the same ids in both, or leave the history out."
        )


def are_copies(
    repeated: np.ndarray, lengths: np.ndarray, correct: np.ndarray, times: np.ndarray | None, has_items: bool
) -> bool:
    """Whether retries cannot explain which students have `repeated` a run of `lengths` answers exactly.

    Nearly all of them must have. The less that times and items tell answers apart, the more it takes.
    """
    if not repeated.any() or repeated.mean() < MOST_STUDENTS:
        return False
    if times is None:
        return bool(lengths[repeated].sum() >= COPIED_WITHOUT_TIMES and 0.05 < (correct > 0).mean() < 0.95)
    if has_items and tells_seconds(times):
        return True
    return bool(lengths[repeated].sum() >= COPIED_ON_ONE_DATE and np.ptp(correct) > 0)


def require_earlier(history: Responses, later: Responses, last: np.ndarray, first: np.ndarray) -> None:
    """`last` and `first` have, for each student of `history`, their last row there and first in `later`."""
    if history.bank.has_items != later.bank.has_items or history.bank.has_skills != later.bank.has_skills:
        raise InputError("The history and the data must both name items, and both name skills, or neither.")
    if history.students is later.students:
        width = len(later.bank.items)
        ours, theirs = (part.source_row.astype(np.int64) * width + part.item for part in (history, later))
        shared = np.logical_or.reduceat(np.isin(ours, theirs), history.starts)
        _refuse(later, first, shared | (history.step[last] > later.step[first]), "as their rows show")
        return
    # Times decide; where they tie or are missing, the order column; and failing that, the answers themselves.
    undecided = np.ones(len(last), bool)
    times = (times_of(history), times_of(later))
    dated = times[0] is not None and times[1] is not None
    if times[0] is not None and times[1] is not None:
        _refuse(later, first, times[0][last] > times[1][first], "as their times show")
        undecided = times[0][last] == times[1][first]
    old = history.order
    new = later.order
    if old is not None and new is not None and not _counts_restart(old, history.starts, new[first]):
        shown = (
            f"as their order or id column shows. If it counts within each file, name it in {option('ignore')}"
        )
        _refuse(later, first, undecided & (old[last] > new[first]), shown)
        undecided &= old[last] == new[first]
    if undecided.any():
        copied = _copied(history, later, last[undecided], first[undecided], times if dated else None)
        _refuse(later, first[undecided], copied, "as it holds those very answers")


def _counts_restart(order: np.ndarray, starts: np.ndarray, later_openings: np.ndarray) -> bool:
    """Whether both tables count from the beginning: each student's answers, or else all of their rows."""
    both = (order[starts] == later_openings) & (later_openings <= 1)
    return bool(both.mean() >= MOST_STUDENTS or (both.any() and len(np.unique(order)) == len(order)))


def _copied(
    history: Responses, later: Responses, last: np.ndarray, first: np.ndarray, times: tuple | None
) -> np.ndarray:
    """A mask of the students whose history overlaps with their answers to predict.

    With `times`, only the rows of the moment that both tables share are compared.
    """
    old_run, new_run = (
        _run_numbers(part, own) for part, own in zip((history, later), times or (None, None), strict=True)
    )
    old_start = old_run.searchsorted(old_run[last])
    new_stop = new_run.searchsorted(new_run[first], "right")
    items = later.bank.items.codes(history.bank.items)
    old = _Runs.of(items[history.item], history.correct, old_start, last + 1)
    new = _Runs.of(later.item, later.correct, first, new_stop)
    # The later answers may begin anywhere in the history, or the history within them.
    lengths = np.maximum(new.overlap(old), old.overlap(new))
    later_times = None if times is None else times[1]
    rights = np.append(0, np.cumsum(later.correct > 0))
    right = rights[first + lengths] - rights[first]
    telling = (lengths >= TELLING_OVERLAP) & (right > 0) & (right < lengths)
    if telling.mean() >= 0.5 and lengths[telling].sum() >= COPIED_WITHOUT_TIMES:
        return telling
    outcomes = np.repeat([1, 0], [right.sum(), (lengths - right).sum()])
    return (lengths > 0) & are_copies(lengths > 0, lengths, outcomes, later_times, later.bank.has_items)


class _Runs(NamedTuple):
    """One run of answers a student, with running sums by which any two stretches are compared at once."""

    starts: np.ndarray
    stops: np.ndarray
    sums: np.ndarray
    powers: np.ndarray

    @classmethod
    def of(cls, item: np.ndarray, correct: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> "_Runs":
        powers = np.cumprod(np.full(len(item), _BASE))
        answers = (3 * item.astype(np.int64) + correct + 5).astype(np.uint64)
        return cls(starts, stops, np.append(np.uint64(0), np.cumsum(answers * powers)), powers)

    def overlap(self, other: "_Runs") -> np.ndarray:
        """The most answers that open each of these runs, and stand in `other` up to the end of either."""
        sizes = other.stops - other.starts
        offsets = np.cumsum(sizes) - sizes
        student = np.repeat(np.arange(len(sizes)), sizes)
        skipped = np.arange(len(student)) - offsets[student]
        ours = self.starts[student]
        theirs = other.starts[student] + skipped
        lengths = np.minimum(self.stops[student] - ours, other.stops[student] - theirs)
        our_sum = (self.sums[ours + lengths] - self.sums[ours]) * other.powers[theirs]
        their_sum = (other.sums[theirs + lengths] - other.sums[theirs]) * self.powers[ours]
        equal = (our_sum == their_sum) & ((skipped == 0) | (lengths >= SHORTEST_OVERLAP))
        return np.maximum.reduceat(lengths * equal, offsets)


def _run_numbers(data: Responses, times: np.ndarray | None) -> np.ndarray:
    return np.cumsum(run_starts([data.student] if times is None else [data.student, times]))


def _refuse(later: Responses, first: np.ndarray, too_late: np.ndarray, evidence: str) -> None:
    if too_late.any():
        who = later.students.texts[later.student[first[too_late.argmax()]]]
        raise InputError(
            f"The history of student {who!r} does not end before their answers to predict begin, "
            f"{evidence}. Give only earlier answers as history."
        )
