"""Refusing columns that only look like a time or an order, since sorting by them would scramble histories."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxkt.data.assembly.answer_order import FEWEST_TO_TELL_A_DIRECTION
from jaxkt.data.assembly.multi_skill_rows import ENOUGH_TIES, LEAST_AGREEMENT
from jaxkt.data.assembly.rows import SourceRows, sort_keys
from jaxkt.data.clock import DAY, EARLIEST_DATE, HOUR
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.sources.cells import Cells, number
from jaxkt.data.readers.sources.table import Table, name_key, name_words
from jaxkt.data.readers.sources.times import holds_clock_times, may_hold_serial_dates
from jaxkt.data.sort import first_equal, occurrence, run_starts, stable_order

MOSTLY = 0.8  # A clock rises from row to row at least this often; durations rise half of the time.
DAWN = 7 * HOUR
NARROW = 0.01  # Within a student, a clock varies by less than this share of the variance of all its values.
LONGEST_DURATION = 1e6  # A median above this is no duration, even in milliseconds.
_COUNTERS = {"id", "no", "nr", "number", "index", "order", "seq", "sequence", "attempt", "opportunity"}
_PERIODS = {"day", "date", "weekday", "week", "session"}


def varies(rows: SourceRows, values: np.ndarray) -> bool:
    """Whether any student has two different `values`."""
    known = ~np.isnan(values) & (rows.student.codes >= 0)
    student = rows.student.codes[known]
    one_of_each = np.zeros(len(rows.student.vocabulary), values.dtype)
    one_of_each[student] = values[known]
    return bool((one_of_each[student] != values[known]).any())


def changes(rows: SourceRows, values: np.ndarray, keys: Sequence[np.ndarray] = ()) -> tuple[int, int, int]:
    """How often `values` rise and fall within a student, in the order of `keys`; and the first fall."""
    known = np.flatnonzero(~np.isnan(values) & (rows.student.codes >= 0))
    if len(known) < 2:
        return 0, 0, 0
    known = known[stable_order([key[known] for key in sort_keys(rows.student, *keys)])]
    steps = np.diff(values[known].astype(np.float64)) * ~run_starts([rows.student.codes[known]])[1:]
    return int((steps > 0).sum()), int((steps < 0).sum()), int(known[1:][(steps < 0).argmax()])


@dataclass(frozen=True)
class OrderChecks:
    """Checks on the columns that were guessed to give the order. One that the user named is believed."""

    table: Table
    roles: dict[str, str]
    options: ReadOptions
    unused: Sequence[str]

    def check_time(self, rows: SourceRows, column: str) -> None:
        assert rows.time is not None
        self._refuse_mixed_units(rows.time, column)
        if self.options.time is not None or np.fmax.reduce(rows.time, initial=0) >= EARLIEST_DATE:
            return
        if holds_clock_times(self.table, column):
            self._check_clock(rows, rows.time, column)
        elif name_key(column) == "time" and self.options.time_unit is None:
            self._refuse_durations(rows, rows.time, column)

    def check_clock_of_dates(self, rows: SourceRows, column: str) -> None:
        """Beside a date, `0:45` may still be how long an answer took, and `1:05` be in the afternoon."""
        assert rows.time is not None
        if self.options.time is not None:
            return
        clock = rows.time % DAY
        dates = rows.time - rows.time % DAY
        rises, falls, row = changes(rows, rows.time, [dates])
        if not (rises and falls):
            return
        if np.nanmax(clock) < DAWN:
            problem = f"these times look like durations. Name the column as {option('duration')}"
        elif (
            np.nanmax(clock) < DAY / 2 + HOUR
            and not changes(rows, rows.time + (clock < DAWN) * DAY / 2, [dates])[1]
        ):
            problem = "these times fall at one o'clock. Write them with am and pm, or with 24 hours"
        else:
            return
        raise self.table.error(row, column, f"{problem}, or name it as {option('time')} to sort by it.")

    def check_order(self, rows: SourceRows) -> None:
        if rows.order is not None and self.options.order is None:
            self._refuse_fractions(rows.order)
            if rows.step is None and not rows.to_the_second:
                self._refuse_restarts(rows, rows.order)
        if rows.time is not None or rows.order is not None:
            return
        if isinstance(rows.step, np.ndarray):
            if self.options.step is None:
                self._check_steps(rows, rows.step)
        elif not rows.one_step:
            self._refuse_countdowns(rows)

    def _refuse_mixed_units(self, time: np.ndarray, column: str) -> None:
        """Dates lie close together on their scale, so one far below has another unit, or is a code."""
        latest = np.fmax.reduce(time, initial=0)
        if latest < EARLIEST_DATE:
            return
        far = time < latest / 100
        if not far.any():
            return
        near = time > latest / 2
        scaled = any((np.abs(time[far] * factor / latest - 1) < 0.5).all() for factor in (1e3, 1e6, 1e9))
        if (far | near | np.isnan(time)).all() and (scaled or far.sum() < near.sum()):
            odd = far if far.sum() <= near.sum() else near
            problem = "this time is decades from the others. Write all in one unit, or empty the cell."
            raise self.table.error(int(odd.argmax()), column, problem)

    def _check_clock(self, rows: SourceRows, time: np.ndarray, column: str) -> None:
        """Times of day start again each day, and `0:45` may be how long an answer took."""
        _, falls, row = changes(rows, time)
        if not falls:
            return
        problem = (
            "these times have no date, and fall within a student. Add their dates, leave the column out "
            f"with {option('ignore')} to keep the file's order, or name it as {option('time')} to sort by it."
        )
        periods = any(name_words(name) & _PERIODS for name in self.unused)
        if falls > 1 or periods or all(cell.startswith(("0:", "00:")) for cell in self.table.sample(column)):
            raise self.table.error(row, column, problem)
        rows.report.doubts.append(f"Answers are sorted by {column!r}, but {problem}")

    def _refuse_durations(self, rows: SourceRows, time: np.ndarray, column: str) -> None:
        rises, falls, row = changes(rows, time)
        if falls <= (1 - MOSTLY) * (rises + falls) or np.nanmedian(time) > LONGEST_DURATION:
            return
        if _counts_answers(rows, time) or _clusters_by_student(rows, time):
            return
        raise self.table.error(
            row,
            column,
            "these numbers fall within a student, like the seconds that answers took. "
            f"Name the column as {option('duration')}, or as {option('time')} to sort by it.",
        )

    def _refuse_fractions(self, order: np.ndarray) -> None:
        if np.nanmax(order, initial=0) >= 1000:
            return
        fractions = order % 1 > 0
        if fractions.any():
            problem = f"this is no whole number. Remove thousands points, or insist with {option('order')}."
            raise self.table.error(int(fractions.argmax()), self.roles["order"], problem)

    def _refuse_restarts(self, rows: SourceRows, order: np.ndarray) -> None:
        """A count that starts again in each assignment or skill does not order a whole history."""
        if rows.item is None:
            return
        _, falls, row = changes(rows, order, sort_keys(rows.time))
        if not falls:
            return
        known = np.flatnonzero(~np.isnan(order) & (rows.student.codes >= 0))
        first = first_equal([key[known] for key in sort_keys(rows.student, rows.time, order)])
        repeats = first != np.arange(len(known))
        item = rows.item.codes[known]
        correct = rows.correct[known]
        # Copies of an answer share its number too, but agree with it.
        differ = ((item[first] != item) | (correct[first] != correct))[repeats]
        if repeats.mean() > 0.25 and differ.mean() > 1 - LEAST_AGREEMENT:
            raise self.table.error(row, self.roles["order"], _restart("order"))

    def _check_steps(self, rows: SourceRows, step: np.ndarray) -> None:
        """In a tutor's log, `step` may count the parts of a problem rather than occasions."""
        column = self.roles["step"]
        (_, falls, row) = changes(rows, step)
        if not falls or run_starts([rows.student.codes]).sum() > len(rows.student.vocabulary) + 1:
            return
        recurs = occurrence(sort_keys(rows.student, step)).astype(bool) & run_starts([step])
        if name_key(column) == "step" and recurs.any():
            raise self.table.error(row, column, _restart("step"))
        rows.report.doubts.append(
            f"Answers are sorted by {column!r}, against the file's order. "
            f"If it does not count occasions, leave it out with {option('ignore')}."
        )

    def _refuse_countdowns(self, rows: SourceRows) -> None:
        """Where only the file gives the order, a counter that never rises says that it runs backwards."""
        for name in self.unused:
            counts = self._counts(name)
            rises, falls, row = (0, 0, 0) if counts is None else changes(rows, counts)
            if not rises and falls >= max(FEWEST_TO_TELL_A_DIRECTION, len(rows.student.vocabulary)):
                raise self.table.error(
                    row,
                    name,
                    "these numbers only fall within a student, as if the newest answer came first. "
                    f"Name the column as {option('order')} to sort by it, or as {option('ignore')}.",
                )

    def _counts(self, name: str) -> np.ndarray | None:
        """The numbers of a column that may count answers or periods, such as `7` or `Week 7`."""
        words = name_words(name)
        sample = self.table.sample(name)
        if not any(math.isnan(number(cell)) for cell in sample):
            counts = words & (_COUNTERS | _PERIODS) or may_hold_serial_dates(self.table, name)
            return Cells(self.table, numbers={name: None}).parsed(name)[0] if counts else None
        if not words & _PERIODS:
            return None
        labels = Cells(self.table, [name]).labels(name)
        found = [re.fullmatch(r"\D+(\d{1,9})", text) for text in labels.vocabulary.texts]
        return np.array([*(float(match[1]) if match else np.nan for match in found), np.nan])[labels.codes]


def _counts_answers(rows: SourceRows, time: np.ndarray) -> bool:
    """Whether whole numbers fill their range too evenly, and repeat too seldom, to be durations."""
    known = ~np.isnan(time)
    if (time[known] % 1).any():
        return False
    values = np.unique(time[known]).astype(np.int64)
    spacing = np.gcd.reduce(np.diff(values))
    room = np.ptp(values) / spacing
    if len(values) == known.sum() and len(values) ** 2 > 10 * room:
        return True  # Among so many random durations, some would be equal.
    repeats = occurrence([rows.student.codes[known], time[known]]).any()
    return not repeats and values[0] <= spacing and 2 * len(values) > room


def _clusters_by_student(rows: SourceRows, time: np.ndarray) -> bool:
    """Whether students each have a narrow stretch of the values, as on a clock. Durations overlap."""
    known = ~np.isnan(time) & (rows.student.codes >= 0)
    student = rows.student.codes[known]
    values = time[known]
    counts = np.bincount(student)
    offsets = values - (np.bincount(student, values) / counts.clip(min=1))[student]
    spare = len(values) - np.count_nonzero(counts)
    return bool(spare >= ENOUGH_TIES and (offsets**2).sum() / spare < NARROW * values.var())


def _restart(role: str) -> str:
    return (
        f"the count starts again within a student. Name the column as {option(role)} to sort by it anyway, "
        f"or as {option('ignore')} to keep the file's order."
    )
