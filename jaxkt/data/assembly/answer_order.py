"""Putting rows in the order of answering, and numbering their steps."""

import numpy as np

from jaxkt.data.assembly.rows import SourceRows
from jaxkt.data.readers.options import option
from jaxkt.data.report import SORTED
from jaxkt.data.sort import first_equal, is_sorted, latest, run_starts, stable_order
from jaxkt.data.vocabulary import comparable

FEWEST_TO_TELL_A_DIRECTION = 3


def put_in_order(rows: SourceRows) -> None:
    """Sort by student, then time, then the order and step columns. Ties keep the source's order."""
    student = rows.student.codes
    if rows.time is not None:
        blank = np.isnan(rows.time)
        first = np.fmax.reduce(rows.time)
        rows.untimed = blank if blank.any() else None
        rows.time = _completed(rows, rows.time, "time")
        if rows.time is None and not blank.all():
            rows.report.constant_time = float(first)
    rows.order = _completed(rows, rows.order, "order")
    # Blank steps are completed for sorting only: each stays where it is, as a step of its own.
    numbered = _completed(rows, rows.step, "step") if isinstance(rows.step, np.ndarray) else None
    steps = [] if numbered is None else [numbered]
    if rows.order is None:
        keys = steps
    elif rows.step is not None and _order_restarts(rows):
        keys = [*(steps or [first_equal([student, comparable(rows.step)])]), rows.order]
    else:
        keys = [rows.order, *steps]
    if rows.time is not None:
        keys = [rows.time, *keys]
    if not is_sorted([student, *keys]):
        order = stable_order([student] if is_sorted(keys) else [student, *keys])
        del keys, steps, numbered
        rows.keep(order)
        moved = (order[1:] < order[:-1]) & ~run_starts([rows.student.codes])[1:]
        rows.report.flagged[SORTED] += int(moved.sum())
        if rows.time is not None and rows.order is None and rows.step is None:
            _reverse_ties_if_newest_first(rows, rows.time, moved)


def _reverse_ties_if_newest_first(rows: SourceRows, time: np.ndarray, moved: np.ndarray) -> None:
    """In a file that runs backwards throughout, so do the rows of one moment."""
    new_moment = run_starts([rows.student.codes, time])
    advances = new_moment[1:] & ~run_starts([rows.student.codes])[1:]
    if new_moment.all() or advances.sum() < FEWEST_TO_TELL_A_DIRECTION or not moved[advances].all():
        return
    rows.keep(stable_order([np.cumsum(new_moment), -np.arange(len(rows))]))
    rows.report.doubts.append(
        "The file runs from newest to oldest, so answers with the same time are read from the bottom up too. "
        f"If they run downwards, number the answers in a column for {option('order')}."
    )


def number_steps(rows: SourceRows) -> np.ndarray:
    """Each answer's step, from 0 within its student. The rows must be in order."""
    new_student = run_starts([rows.student.codes])
    if rows.step is None:
        together = rows.one_step and rows.time is None and rows.order is None
        return count_within(new_student, np.full(len(rows), not together))
    step = comparable(rows.step)
    new_step = run_starts([step])
    return count_within(new_student, new_step if step.dtype.kind == "f" else new_step | (step < 0))


def count_within(new_student: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """For each row, the number of marked rows since its student's first."""
    count = marked.astype(np.int32)
    starts = np.flatnonzero(new_student)
    count[starts] = 0
    # Each student's first row takes back the previous student's total, so one running sum serves all.
    count[starts[1:]] = -np.add.reduceat(count, starts, dtype=np.int32)[:-1]
    return np.cumsum(count, out=count)


def _order_restarts(rows: SourceRows) -> bool:
    """Whether the order column counts within steps, rather than through a student's whole history."""
    assert rows.order is not None and rows.step is not None
    step = np.nan_to_num(comparable(rows.step), nan=-1)
    return bool((step[first_equal([rows.student.codes, rows.order])] != step).any())


def _completed(rows: SourceRows, values: np.ndarray | None, name: str) -> np.ndarray | None:
    """Blanks take the value of the student's previous row, or else next row. None for a constant column."""
    if values is None:
        return None
    blank = np.isnan(values)
    if blank.all() or (len(values) > 1 and np.nanmin(values) == np.nanmax(values)):
        return None
    if not blank.any():
        return values
    what = f"rows with a blank {name}, left beside the student's previous row"
    rows.report.flagged[what] += int(blank.sum())
    values = values.copy()
    forwards = stable_order([rows.student.codes])
    for order in (forwards, forwards[::-1]):
        anchors = ~np.isnan(values[order]) | run_starts([rows.student.codes[order]])
        values[order] = values[order[latest(anchors)]]
    return np.nan_to_num(values, nan=np.nanmin(values))
