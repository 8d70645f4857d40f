"""The columns that say when: time, order and step."""

import re
from dataclasses import dataclass

import numpy as np

from jaxkt.data.options import ReadOptions, option
from jaxkt.data.rows import Rows
from jaxkt.data.sorting import first_equal, run_starts
from jaxkt.data.sources.cells import Cells
from jaxkt.data.sources.table import Table, name_key
from jaxkt.data.sources.times import date_format, seconds
from jaxkt.errors import InputError

_LONGEST_ANSWER = 3_600
_ENOUGH_ROWS = 30


@dataclass(frozen=True)
class Timing:
    """Says how these columns are to be read, and then adds them to the rows."""

    table: Table
    roles: dict[str, str]
    options: ReadOptions
    month_first: bool = False

    @property
    def numbers(self) -> dict[str, str | None]:
        wanted: dict[str, str | None] = dict.fromkeys(filter(None, [self.roles.get("step"), self._clock]))
        for role in ("order", "time"):
            if role in self.roles:
                options = self.options if role == "time" else ReadOptions()
                wanted[self.roles[role]] = date_format(self.table, self.roles[role], options)
        return wanted

    def add_to(self, rows: Rows, cells: Cells) -> None:
        roles, options = self.roles, self.options
        if "time" in roles:
            rows.time = seconds(cells, roles["time"], options, rows.report, self.month_first)
            if self._clock:
                clock = seconds(cells, self._clock, ReadOptions(), rows.report, self.month_first)
                rows.time = rows.time + np.nan_to_num(clock % 86_400)
                rows.report.roles[self._clock] = "time"
            elif options.time is None:
                self._refuse_durations(rows, rows.time)
        if "order" in roles:
            rows.order = seconds(
                cells, roles["order"], ReadOptions(time_unit="s"), rows.report, self.month_first
            )
            if (
                options.order is None
                and np.nanmax(rows.order, initial=0) < 1000
                and (fractions := rows.order % 1 > 0).any()
            ):
                problem = (
                    f"this is no whole number. Remove thousands points, or insist with {option('order')}."
                )
                raise self.table.error(int(fractions.argmax()), roles["order"], problem)
        if "step" in roles:
            step = roles["step"]
            rows.step = cells.numbers(step) if cells.is_numeric(step) else cells.labels(step)
        if rows.order is not None and options.order is None and rows.time is None and rows.step is None:
            self._refuse_restarts(rows, rows.order)
        if (
            isinstance(rows.step, np.ndarray)
            and options.step is None
            and rows.time is None
            and rows.order is None
        ):
            self._doubt_steps(rows, rows.step)

    @property
    def _clock(self) -> str | None:
        """The column of times of day that goes with a column of dates."""
        if name_key(self.roles.get("time", "")) != "date" or self.options.time_format:
            return None
        clock = self.table.find("time")
        if clock is None or clock in self.options.ignore or clock in self.roles.values():
            return None
        cells = self.table.sample(clock)
        return clock if cells and all(re.search(r"\d:\d\d", cell) for cell in cells) else None

    def _refuse_durations(self, rows: Rows, time: np.ndarray) -> None:
        """A column called `time` may hold how long answers took; sorting on that would scramble histories."""
        if (
            name_key(self.roles["time"]) != "time"
            or len(rows) < _ENOUGH_ROWS
            or (time > _LONGEST_ANSWER).any()
        ):
            return
        new_student = run_starts([rows.student.codes])
        steps = np.diff(time)[~new_student[1:]]
        by_student = new_student.sum() <= len(rows.student.vocabulary) + 1
        if by_student and min((steps < 0).sum(), (steps > 0).sum()) > len(steps) / 3 and (time % 1 > 0).any():
            raise InputError(
                f"{self.table.name}, column {self.roles['time']!r}: "
                "these numbers rise and fall within a student, "
                f"like the seconds that answers took. Name the column as {option('duration')}, or as "
                f"{option('time')} to sort by it."
            )

    def _refuse_restarts(self, rows: Rows, order: np.ndarray) -> None:
        """A count that starts again in each assignment or skill does not order a whole history."""
        known = np.flatnonzero(~np.isnan(order) & (rows.student.codes >= 0))
        student, order = rows.student.codes[known], order[known]
        falls = np.flatnonzero((np.diff(order) < 0) & (np.diff(student) == 0))
        if not len(falls) or rows.item is None:
            return
        item = rows.item.codes[known]
        if np.mean(item[first_equal([student, order])] != item) > 0.25:
            raise self.table.error(
                known[falls[0] + 1],
                self.roles["order"],
                "the count starts again within a student. "
                f"Name the column as {option('order')} to sort by it "
                f"anyway, or as {option('ignore')} to keep the file's order.",
            )

    def _doubt_steps(self, rows: Rows, step: np.ndarray) -> None:
        """In a tutor's log, `step` may count the parts of a problem rather than occasions."""
        new_student = run_starts([rows.student.codes])
        if (
            new_student.sum() <= len(rows.student.vocabulary) + 1
            and (np.diff(step)[~new_student[1:]] < 0).any()
        ):
            rows.report.doubts.append(
                f"Answers are sorted by {self.roles['step']!r}, against the file's order. "
                f"If it counts the parts of a problem, leave it out with {option('ignore')}."
            )
