"""Refusing a history that would show a prediction its own answer, or a later one."""

from typing import NamedTuple

import numpy as np

from jaxkt.data.clock import tells_seconds
from jaxkt.data.readers.options import option
from jaxkt.data.responses import Answers, Responses, times_of
from jaxkt.data.sort import run_starts
from jaxkt.errors import InputError

MOST_STUDENTS = 0.9  # The share of the students for whom a sign of copying must hold.
# The fewest repeated answers, of all students together, that show a copy.
COPIED_ON_ONE_DATE = 4
COPIED_WITHOUT_TIMES = 50
# The fewest repeated answers of one student that count at all, and that are hard to explain by chance.
SHORTEST_OVERLAP = 3
TELLING_OVERLAP = 8
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)  # Any large odd number serves.


def require_shared_students(history: Answers, data: Answers) -> None:
    if not len(history) or not len(data):
        return
    if not np.isin(data.students.codes(history.students)[history.present], data.present).any():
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
    old_times = times_of(history)
    new_times = times_of(later)
    if old_times is None or new_times is None:
        old_times = new_times = None
    else:
        _refuse(later, first, old_times[last] > new_times[first], "as their times show")
        undecided = old_times[last] == new_times[first]
    old = history.order
    new = later.order
    if old is not None and new is not None and not _counts_restart(old, history.starts, new[first]):
        shown = (
            f"as their order or id column shows. If it counts within each file, name it in {option('ignore')}"
        )
        _refuse(later, first, undecided & (old[last] > new[first]), shown)
        undecided &= old[last] == new[first]
    if undecided.any():
        copied = _copied(history, later, last[undecided], first[undecided], old_times, new_times)
        _refuse(later, first[undecided], copied, "as it holds those very answers")


def _counts_restart(order: np.ndarray, starts: np.ndarray, later_openings: np.ndarray) -> bool:
    """Whether both tables count from the beginning: each student's answers, or else all of their rows."""
    both = (order[starts] == later_openings) & (later_openings <= 1)
    return bool(both.mean() >= MOST_STUDENTS or (both.any() and len(np.unique(order)) == len(order)))


def _copied(
    history: Responses,
    later: Responses,
    last: np.ndarray,
    first: np.ndarray,
    old_times: np.ndarray | None,
    new_times: np.ndarray | None,
) -> np.ndarray:
    """A mask of the students whose history overlaps with their answers to predict.

    With times, only the rows of the moment that both tables share are compared.
    """
    old_run = _run_numbers(history, old_times)
    new_run = _run_numbers(later, new_times)
    old_start = old_run.searchsorted(old_run[last])
    new_stop = new_run.searchsorted(new_run[first], "right")
    items = later.bank.items.codes(history.bank.items)
    old = _Runs.of(items[history.item], history.correct, old_start, last + 1)
    new = _Runs.of(later.item, later.correct, first, new_stop)
    # The later answers may begin anywhere in the history, or the history within them.
    lengths = np.maximum(new.overlap(old), old.overlap(new))
    rights = np.append(0, np.cumsum(later.correct > 0))
    right = rights[first + lengths] - rights[first]
    telling = (lengths >= TELLING_OVERLAP) & (right > 0) & (right < lengths)
    if telling.mean() >= 0.5 and lengths[telling].sum() >= COPIED_WITHOUT_TIMES:
        return telling
    outcomes = np.repeat([1, 0], [right.sum(), (lengths - right).sum()])
    return (lengths > 0) & are_copies(lengths > 0, lengths, outcomes, new_times, later.bank.has_items)


class _Runs(NamedTuple):
    """One run of answers a student, with a rolling hash by which any two stretches are compared at once."""

    starts: np.ndarray
    stops: np.ndarray
    sums: np.ndarray
    powers: np.ndarray

    @classmethod
    def of(cls, item: np.ndarray, correct: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> "_Runs":
        powers = np.cumprod(np.full(len(item), _HASH_BASE))
        # Each pair of an item and an outcome, both from -1, gets a positive number of its own.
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
        # Multiplying crosswise brings two stretches that start at different places to the same power.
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
