"""A table as a batch for a live cohort. `read` finds its columns, and tidies, orders and merges its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from jaxkt.data.readers import names
from jaxkt.data.readers.read import read
from jaxkt.data.readers.sources.table import name_key
from jaxkt.data.report import EMPTY
from jaxkt.data.responses import Responses
from jaxkt.errors import InputError


def read_batch(table: Any, columns: Sequence[str], **options: Any) -> tuple[Responses, dict[str, Any] | None]:
    """The answers; and for a plain log, the arguments of `update` that they amount to.

    As arguments, steps can go on from the batch before, and what a table lacks is taken from there.
    """
    table = pl.DataFrame(dict(table), strict=False) if isinstance(table, Mapping) else table
    header = {name_key(name): name for name in getattr(table, "column_names", getattr(table, "columns", ()))}
    step = next((header[key] for key in map(name_key, names.ALIASES["step"]) if key in header), None)
    wanted = [name for name in columns if not header or name_key(name) in header]
    data = read(table, columns=[*wanted, *filter(None, [step])], stream=False, **options)
    assert data.report is not None
    if data.report.format != "long" or not header:
        return data, None
    if not any("student" in roles.split(", ") for roles in data.report.roles.values()):
        raise InputError("The batch has no 'student' column. Give every answer a student.")
    if any(reason != EMPTY for reason in data.report.dropped):
        raise InputError(
            f"The batch is refused whole, as not all its rows are answers: {data.report.losses()}."
        )
    frame = data.to_polars()
    given = {name: frame[name] for name in ("student", "item", "correct") if name in frame}
    given |= {name: _values(data, name) for name in wanted}
    return data, given | {
        "skills": frame.get_column("skill", default=None),
        "time": data.report.constant_time if data.time is None else data.time,
        "step": None if step is None else _values(data, step),
    }


def _values(data: Responses, name: str) -> np.ndarray:
    column = data.columns[name] if name in data.columns else data.groups[name][data.student]
    if isinstance(column, np.ndarray):
        return column
    return np.array([*column.vocabulary.texts, None], object)[column.codes]
