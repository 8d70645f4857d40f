"""Columns of dates and times, as seconds."""

import math
import re
from datetime import UTC, datetime

import numpy as np
import polars as pl

from jaxkt.data.assembly.codes import look_up
from jaxkt.data.clock import DAY, HOUR
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.sources.cells import MISSING, Cells, number
from jaxkt.data.readers.sources.table import Table, name_key, name_words
from jaxkt.data.readers.sources.time_units import UNITS, in_seconds, unit_of
from jaxkt.data.report import ReadReport
from jaxkt.data.vocabulary import Categories

_SERIAL_OF_1970 = 25_569
_SERIALS_THIS_CENTURY = (36_526, 55_000)
_ISO = r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d(?:\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?"
_PARTS = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]*\s+)?"
    r"(?<date>.*?)[T\s,]*(?:(?<hour>\d{1,2}):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:[.,]\d+)?))?"
    r"\s*(?<half>[ap]m)?\s*(?:Z|UTC|GMT)?(?:(?<sign>[+-])(?<hours>\d\d?):?(?<minutes>\d\d)?)?)?$"
)
_CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?i)(?:[a-z]+[.,]*\s+)?(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/])\d\d?\2\d\d|\d\d?\.\d\d?\.\d{{4}}"
    rf"|\d\d\.\d\d\.\d\d|\d\d?[ .-]+{_MONTH}[ ,.-]+\d\d|{_MONTH}[ .]+\d\d?[ ,]+\d{{4}}).{{0,36}}"
)
_CLOCK = re.compile(r"(?i)\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?")


def holds_dates(table: Table, column: str) -> bool:
    """Whether the first cells are dates: spelled out, recent Unix times, or numbers called dates."""
    words = name_words(column)

    def is_date(cell: str) -> bool:
        value = number(cell)
        if math.isnan(value):
            return bool(_DATE.fullmatch(cell))
        if "date" in words and value >= _SERIALS_THIS_CENTURY[0]:
            return True
        return "id" not in words and 1e9 <= value * UNITS[unit_of(value)] < 2.2e9

    cells = [cell for cell in table.sample(column) if cell.casefold() not in MISSING]
    return bool(cells) and sum(map(is_date, cells)) >= 0.75 * len(cells)


def may_hold_serial_dates(table: Table, column: str) -> bool:
    """Whether the first cells are numbers that may be dates: a spreadsheet's, or such as 20240314."""
    numbers = np.array([number(cell) for cell in table.sample(column) or [""]])
    spans = _SERIALS_THIS_CENTURY, (2000_01_01, 2100_12_31)
    return any(first <= numbers.min() and numbers.max() <= last for first, last in spans)


def holds_clock_times(table: Table, column: str) -> bool:
    """Whether the first cells are times of day, without a date."""
    cells = table.sample(column)
    return bool(cells) and sum(bool(_CLOCK.fullmatch(cell)) for cell in cells) >= 0.75 * len(cells)


def date_format(table: Table, column: str, options: ReadOptions) -> str | None:
    """The format for parsing a column while scanning: the user's, or ISO 8601 as its first cell has it."""
    if options.time_format:
        return options.time_format.replace(".%f", "%.f")
    first = re.fullmatch(_ISO, next(iter(table.sample(column)), ""))
    if first is None:
        return None
    between, second, zone = first.groups()
    tail = "" if not second else ":%S%.f" if "." in second else ":%S"  # Polars is twice as fast without %.f
    clock = f"{between}%H:%M{tail}" if between else ""
    return f"%Y-%m-%d{clock}{'%#z' if zone else ''}"


def seconds(
    cells: Cells, column: str, options: ReadOptions, report: ReadReport, month_first: bool = False
) -> np.ndarray:
    """The column in seconds, NaN where it is blank. Dates without a zone count as UTC."""
    values, others = cells.parsed(column)
    table = cells.table
    dated = table.kinds[table.places[column]].is_temporal() or date_format(table, column, options) is not None
    if not dated and (others is None or not np.isnan(values).all() or _is_number(others.vocabulary.texts[0])):
        numbers = cells.numbers(column, "Use only such numbers in this column, or only dates.")
        return _from_numbers(numbers, column, options.time_unit, report)
    if others is None:
        return values
    if options.time_format:
        problem = f"is not a date like {options.time_format!r}. Correct the cell, or {option('time_format')}."
        cells.refuse(column, others, np.ones(len(others.vocabulary), bool), problem)
    return np.where(
        others.codes < 0, values, look_up(_spelled(cells, column, others, month_first, report), others.codes)
    )


def _is_number(text: str) -> bool:
    return ":" not in text and not np.isnan(number(text))


def _from_numbers(values: np.ndarray, column: str, unit: str | None, report: ReadReport) -> np.ndarray:
    """Unless it is given, the unit is the one that puts the times in recent years."""
    if unit is None:
        least = np.fmin.reduce(values, initial=np.nan)
        most = np.fmax.reduce(values, initial=np.nan)
        named_date = "date" in name_key(column)
        unit = unit_of(most)
        reading = f"in units of {unit}"
        if _SERIALS_THIS_CENTURY[0] <= least and most <= _SERIALS_THIS_CENTURY[1]:
            if named_date or np.nanmax(np.abs(values - values.round(3))) > 1e-9:
                values = ((values - _SERIAL_OF_1970) * DAY).round(2)
                reading = "as spreadsheet dates"
        elif named_date and least >= 1970_01_01 and most <= 2100_12_31:
            days = (
                pl.Series(values, nan_to_null=True)
                .cast(pl.Int64)
                .cast(pl.String)
                .str.to_date("%Y%m%d", strict=False)
            )
            if days.null_count() == np.isnan(values).sum():
                values = days.dt.epoch("s").cast(pl.Float64).to_numpy()
                reading = "as year, month and day"
        if least < most:
            report.notes.append(f"{column!r} is read {reading}; {option('time_unit')} overrides this.")
    return in_seconds(values, unit)


def _spelled(
    cells: Cells, column: str, others: Categories, month_first: bool, report: ReadReport
) -> np.ndarray:
    """The seconds of each distinct cell."""
    parts = (
        pl.Series(others.vocabulary.texts).str.normalize("NFKC").str.extract_groups(_PARTS).struct.unnest()
    )

    def part(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(part("hour")).otherwise(part("hour") % 12 + 12 * (half == "pm"))
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    zone = sign * (part("hours") * HOUR + part("minutes") * 60)
    clock = parts.select(pl.when(hour <= 24).then(hour * HOUR + part("minute") * 60 + part("second") - zone))
    dates = parts["date"].fill_null("?")
    distinct = dates.unique().to_list()

    def reading(order: str) -> np.ndarray:
        midnights = [_midnight(date, order, alone=len(distinct) == 1) for date in distinct]
        return (
            dates.replace_strict(distinct, midnights, return_dtype=pl.Float64) + clock.to_series()
        ).to_numpy()

    readings = sorted(map(reading, ["%m %d", "%d %m"]), key=lambda found: np.isnan(found).sum())
    problem = (
        f"is not a date that can be read. Correct it, give the spelling with {option('time_format')}, "
        f"or leave the column out with {option('ignore')}."
    )
    cells.refuse(column, others, np.isnan(readings[0]), problem)
    shifts = readings[0] - readings[1]
    if not month_first and not np.isnan(shifts).any() and shifts.any():
        problem = (
            f"may have the day or the month first. Say which with {option('time_format')}, "
            "such as '%d/%m/%Y %H:%M' or '%m/%d/%Y'."
        )
        if np.ptp(shifts) > 0:
            cells.refuse(column, others, shifts != 0, problem)
        # One date alone orders its answers alike either way.
        report.doubts.append(f"Column {column!r}: {others.vocabulary.texts[0]!r} {problem}")
    dashed = dates.str.contains(r"^\d\d-\d\d-\d\d$")
    if not month_first and dashed.all() and dates.str.to_date("%y-%m-%d", strict=False).null_count() == 0:
        problem = f"may have the year first or last. Say which with {option('time_format')}, as '%y-%m-%d'."
        cells.refuse(column, others, dashed.to_numpy(), problem)
    return readings[0]


def _midnight(date: str, order: str, alone: bool) -> float:
    """A time of day needs no date, if none of the column's cells has one."""
    if not date:
        return 0.0 if alone else np.nan
    words = re.sub(r"[\s/.,-]+", " ", date).strip()
    for spelling in (*_CLEAR_DATES, f"{'%d %m' if '.' in date else order} %Y", f"{order} %y"):
        try:
            return datetime.strptime(words, spelling).replace(tzinfo=UTC).timestamp()
        except ValueError:
            continue
    return np.nan
