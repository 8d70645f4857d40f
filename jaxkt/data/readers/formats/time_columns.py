"""The columns that say when: time, order and step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxkt.data.assembly.rows import SourceRows
from jaxkt.data.clock import DAY, EARLIEST_DATE, tells_seconds
from jaxkt.data.readers.formats.order_checks import MOSTLY, OrderChecks, changes, varies
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.sources.cells import Cells, id_key
from jaxkt.data.readers.sources.table import Table, name_key, name_words
from jaxkt.data.readers.sources.times import date_format, holds_clock_times, holds_dates, seconds
from jaxkt.data.report import ReadReport
from jaxkt.data.sort import is_sorted, spread_sample
from jaxkt.errors import InputError

_OTHER_DATES = {"due", "deadline", "birth", "birthdate", "birthday", "born", "dob", "expires", "next"}
_ITEM_WORDS = {"item", "question", "problem"}
_MAKING_WORDS = {"created", "added", "published", "updated"}
_CLOCK_NAMES = re.compile(
    r"(start|end|submit|submitted|submission|answer|local|clock)?time(ofday)?|clock|hour"
)


@dataclass(frozen=True)
class Timing:
    """The columns of time, order and step: how to read them, and what they add to the rows.

    `unused` are the columns without a role, which may hold a part of the time or contradict the order.
    """

    table: Table
    roles: dict[str, str]
    options: ReadOptions
    month_first: bool = False
    unused: Sequence[str] = ()

    @property
    def numbers(self) -> dict[str, str | None]:
        wanted: dict[str, str | None] = dict.fromkeys(filter(None, [self.roles.get("step"), self._clock]))
        if "order" in self.roles:
            wanted[self.roles["order"]] = date_format(self.table, self.roles["order"], ReadOptions())
        if self._time is not None:
            wanted[self._time] = date_format(self.table, self._time, self.options)
        return wanted

    def add_to(self, rows: SourceRows, cells: Cells) -> None:
        roles = self.roles
        checks = OrderChecks(self.table, self.roles, self.options, self.unused)
        if self._time is not None:
            self._use_time(rows, self._seconds(rows.report, cells))
            checks.check_time(rows, self._time)
            if self._clock is not None:
                checks.check_clock_of_dates(rows, self._clock)
        if "order" in roles:
            rows.order = seconds(
                cells, roles["order"], ReadOptions(time_unit="s"), rows.report, self.month_first
            )
        if "step" in roles:
            step = roles["step"]
            rows.step = cells.numbers(step) if cells.is_numeric(step) else cells.labels(step)
        if self.options.time is None and self.options.order is None:
            for column in self._unused_dates:
                self._weigh_dates(rows, cells, column)
        checks.check_order(rows)
        if rows.order is not None and name_key(roles["order"]) == "row" and is_sorted([rows.order]):
            rows.order = None  # it only counts the file's rows, copies included

    @cached_property
    def _unused_dates(self) -> list[str]:
        def may_date_answers(words: set[str]) -> bool:
            return not (words & _OTHER_DATES or (words & _ITEM_WORDS and words & _MAKING_WORDS))

        named = (name for name in self.unused if may_date_answers(name_words(name)))
        return [name for name in named if holds_dates(self.table, name)]

    @cached_property
    def _time(self) -> str | None:
        """The column of the role; or, if that has only times of day, a column of their dates."""
        column = self.roles.get("time")
        if column is None or not holds_clock_times(self.table, column):
            return column
        return next(iter(self._unused_dates), column)

    @cached_property
    def _clock(self) -> str | None:
        """The column of times of day that goes with a column of dates."""
        if self._time is None or self._time != self.roles["time"]:
            return self.roles.get("time")
        with_clock = any(re.search(r"[1-9]\d?:\d\d", cell) for cell in self.table.sample(self._time))
        if with_clock or not holds_dates(self.table, self._time):
            return None
        named = (name for name in self.unused if _CLOCK_NAMES.fullmatch(name_key(name)))
        return next((name for name in named if holds_clock_times(self.table, name)), None)

    def _seconds(self, report: ReadReport, cells: Cells) -> np.ndarray:
        assert self._time is not None
        time = seconds(cells, self._time, self.options, report, self.month_first)
        if self._clock is None:
            return time
        clock = seconds(cells, self._clock, ReadOptions(), report, self.month_first)
        return time - time % DAY + np.nan_to_num(clock % DAY)

    def _use_time(self, rows: SourceRows, time: np.ndarray) -> None:
        assert self._time is not None
        rows.time = time
        spelled = self.table.sample(self._clock or self._time)
        rows.report.roles |= dict.fromkeys(filter(None, [self._time, self._clock]), "time")
        to_the_minute = all(cell.count(":") == 1 for cell in spelled)
        rows.to_the_second = not to_the_minute and tells_seconds(spread_sample(time, 1000))

    def _weigh_dates(self, rows: SourceRows, cells: Cells, column: str) -> None:
        """Use dates that run straight through each history, if there are no others. Refuse any that clash."""
        if column == self._time:
            return
        other = replace(self, roles={"time": column})
        is_timed = rows.time is not None and varies(rows, rows.time)
        if not is_timed and other._clock is None:
            hashes = self.table.select([id_key(self.table, column).hash()]).to_series().to_numpy()
            if not varies(rows, hashes):
                return  # a date that belongs to the student
        date_cells = Cells(self.table, numbers=other.numbers, decimal=self.options.decimal)
        date_cells.skipped = cells.skipped
        try:
            dates = other._seconds(ReadReport() if is_timed else rows.report, date_cells)
        except InputError:
            if is_timed:
                return
            raise
        guessed = [key for key in (rows.time, rows.order) if key is not None]
        rises, falls, row = changes(rows, dates, guessed)
        if not is_timed and (not falls or (not rises and rows.order is None)):
            if self._time is not None:
                rows.report.roles[self._time] = "unused"
            other._use_time(rows, dates)
            said = rows.report.doubts if falls else rows.report.notes
            said.append(f"{column!r} is taken for the time. If it is not, add it to {option('ignore')}.")
        elif falls > (1 - MOSTLY if is_timed else 0) * (rises + falls):
            by = repr(self._time or self.roles.get("order")) if guessed else "the file"
            problem = (
                f"these dates run against the order of {by}. Name the column that says when answers were "
                f"given with {option('time')}, or leave this one out with {option('ignore')}."
            )
            # Beside real dates, others in no order are of something else, such as marking.
            has_dates = is_timed and rows.time is not None and np.nanmax(rows.time) >= EARLIEST_DATE
            if not has_dates or falls >= MOSTLY * (rises + falls):
                raise self.table.error(row, column, problem)
            rows.report.doubts.append(f"Column {column!r}: {problem}")
