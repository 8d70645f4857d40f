"""The times of live calls, in seconds, by the rules of `read`.

Numbers and ISO dates are read here, as `read` needs Polars and takes a millisecond. It is given all the rest.
"""

import math
import re
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from jaxkt.data.readers.options import ReadOptions
from jaxkt.data.readers.sources.time_units import in_seconds, unit_of
from jaxkt.data.report import ReadReport
from jaxkt.data.vocabulary import id_text
from jaxkt.errors import InputError


def seconds(time: Any, name: str = "time", unit: str | None = None, time_format: str | None = None) -> Any:
    """Since 1970, for one time or several, given under that `name`. Without a zone, a date counts as UTC."""
    # Under a name such as "date", a number may be a spreadsheet's date, or 20240314.
    numbers_are_plain = time_format is None and "date" not in name.lower()
    if numbers_are_plain and type(time) in (float, int) and math.isfinite(time):
        return in_seconds(float(time), unit or unit_of(time))
    values = np.atleast_1d(time)
    if values.dtype.kind == "M":
        found = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif values.dtype.kind in "iuf" and numbers_are_plain:
        found = _from_numbers(values.astype(np.float64), unit)
    else:
        found = None if time_format else _from_iso(values.tolist())
        if found is None:
            found = _as_read(values.tolist(), name, ReadOptions(time_unit=unit, time_format=time_format))
    if not np.isfinite(found).all():
        raise InputError(f"{name} must be a date or a number for each answer. Fill it in.")
    return found if np.ndim(time) else float(found[0])


def date_with_clock(given: dict[str, Any]) -> np.ndarray:
    """Two columns of times are one if the first holds dates and the second times of day, or the reverse."""
    columns = [np.asarray(values).astype(str) for values in given.values()]
    dates, clocks = sorted(columns, key=_are_clock_times)
    if _are_clock_times(dates) or not _are_clock_times(clocks):
        raise InputError(f"Both {' and '.join(given)} give the time. Keep one.")
    return np.char.add(np.char.add(dates, " "), clocks)


def _are_clock_times(values: np.ndarray) -> bool:
    return all(re.match(r"\d\d?:\d\d", value) for value in values.flat)


def _from_numbers(values: np.ndarray, unit: str | None) -> np.ndarray:
    """Without a `unit`, each number has the one that its own size suggests, as a call may bring only one."""
    if not len(values):
        return values
    if unit is not None or unit_of(values.min()) == unit_of(values.max()):
        return in_seconds(values, unit or unit_of(values.max()))
    return np.array([in_seconds(value, unit_of(value)) for value in values.tolist()])


def _from_iso(values: list[Any]) -> np.ndarray | None:
    """None unless all are dates, or text in ISO 8601."""
    if not all(isinstance(value, date) or (isinstance(value, str) and "-" in value) for value in values):
        return None
    try:
        moments = [datetime.fromisoformat(str(value)) for value in values]
    except ValueError:
        return None
    return np.array([moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments])


def _as_read(values: list[Any], name: str, options: ReadOptions) -> np.ndarray:
    """By the reader of files. Where that would only warn of a doubt, a live call is refused."""
    import polars as pl

    from jaxkt.data.readers.sources import times
    from jaxkt.data.readers.sources.cells import Cells
    from jaxkt.data.readers.sources.table import Table

    table = Table.of(pl.DataFrame({name: list(map(id_text, values))}), "the answers")
    report = ReadReport()
    try:
        cells = Cells(table, numbers={name: times.date_format(table, name, options)})
        found = times.seconds(cells, name, options, report)
    except InputError as error:
        report.doubts.append(str(error))
    if report.doubts:
        raise InputError(f"{name} must be a date or a number that can be read one way: {report.doubts[0]}")
    return found
