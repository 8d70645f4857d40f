"""Rows that are stored more than once, as when exports overlap.

Left in, each copy would be predicted from its original, as if it were a retry.
"""

import numpy as np

from jaxkt.data.assembly.multi_skill_rows import ENOUGH_TIES, LEAST_AGREEMENT
from jaxkt.data.assembly.rows import SourceRows, sort_keys
from jaxkt.data.readers.options import option
from jaxkt.data.sort import first_equal, run_starts
from jaxkt.errors import InputError

COPY = "a copy of another row"
DOUBLED_FROM = 0.25  # the share of rows from which a column that keeps them apart must be decided on


def drop_second_copy(rows: SourceRows) -> None:
    """Halve a file that holds everything twice: one whole after the other, or row by row."""
    half, odd = divmod(len(rows), 2)
    if odd or half < ENOUGH_TIES:
        return
    halves = (slice(half), slice(half, None))
    alternate_rows = (slice(0, None, 2), slice(1, None, 2))
    for originals, copies in (halves, alternate_rows):
        if not np.array_equal(rows.correct[originals], rows.correct[copies]):
            continue
        keys = [rows.correct, *_question(rows)]
        varies = np.ptp(rows.correct) > 0 and run_starts([key[originals] for key in keys]).mean() > 0.5
        if varies and all(np.array_equal(key[originals], key[copies]) for key in keys):
            every = np.arange(len(rows))
            first = every.copy()
            first[copies] = every[originals]
            _drop(rows, every, first)
            return


def drop_same_serials(rows: SourceRows) -> None:
    if rows.serial is not None:
        every = np.arange(len(rows))
        first = first_equal([rows.serial, *_question(rows)])
        if (first != every).any():
            _drop(rows, every, first)


def drop_copies(rows: SourceRows) -> None:
    """Drop the rows that repeat a question at the same time. The rows must be in order.

    Such rows are retries after all if their outcomes differ too often, or if times are coarse and few tie.
    """
    if rows.time is None:
        return
    tied = ~run_starts([rows.student.codes, rows.time])
    possible = tied | np.append(tied[1:], False)
    places = np.flatnonzero(possible if rows.untimed is None else possible & ~rows.untimed)
    if not len(places):
        return
    question = [key[places] for key in _question(rows)]
    first = first_equal(question)
    correct = rows.correct[places]
    repeats = first != np.arange(len(places))
    agree = (correct == correct[first])[repeats]
    if not agree.any():
        return
    if rows.to_the_second:
        are_copies = agree.mean() >= LEAST_AGREEMENT
    else:
        are_copies = len(agree) >= ENOUGH_TIES and agree.all() and np.ptp(correct[repeats]) > 0
    if are_copies:
        _drop(rows, places, places[first_equal([first, correct])])
    elif rows.to_the_second and rows.item is not None:
        rows.report.flagged["retries with the same time and outcome as an earlier row"] += int(agree.sum())


def _question(rows: SourceRows) -> list[np.ndarray]:
    skills = None if rows.skills is None else rows.skills.codes
    return sort_keys(rows.student, rows.time, rows.item, skills, rows.step, rows.order, rows.attempt)


def _drop(rows: SourceRows, places: np.ndarray, first: np.ndarray) -> None:
    """Drop each of `places` that is not its own `first`, unless another column tells the two apart."""
    involved = np.isin(first, first[first != places])
    places = places[involved]
    first = first[involved]
    cells = rows.other_cells(places if rows.source_row is None else rows.source_row[places])
    same = places[first_equal([first, *cells.values()])]
    if apart := int(np.count_nonzero((same == places) & (first != places))):
        originals = places.searchsorted(first)
        name = next(name for name, hashes in cells.items() if (hashes != hashes[originals]).any())
        problem = (
            f"{apart:,} row(s) differ from an earlier one in {name!r} but not in student, question, time "
            f"or outcome. If they are copies, leave that column out with {option('ignore')}"
        )
        if apart >= DOUBLED_FROM * len(rows) and apart >= 2:
            raise InputError(f"{rows.report.source}: {problem}; if not, pass merge=False (--no-merge).")
        rows.report.doubts.append(f"{problem}.")
    kept = np.ones(len(rows), bool)
    kept[places[same != places]] = False
    rows.report.merged[COPY] += int(np.count_nonzero(~kept))
    rows.keep(kept)
