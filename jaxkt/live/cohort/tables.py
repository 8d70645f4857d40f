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
from jaxkt.live.cohort.batches import has_role


def read_batch(table: Any, columns: Sequence[str], **options: Any) -> tuple[Responses, dict[str, Any] | None]:
    """The answers; and for a data frame with one row an answer, the arguments that they amount to.

    As arguments, steps can go on from the batch before, and what the frame lacks is taken from there.

    Args:
        columns: the model's controls and classes.
    """
    if isinstance(table, Mapping):
        table = pl.DataFrame(dict(table), strict=False)
    header = {name_key(name): name for name in getattr(table, "column_names", getattr(table, "columns", ()))}
    step_columns = [header[key] for key in map(name_key, names.ALIASES["step"]) if key in header][:1]
    present = [name for name in columns if not header or name_key(name) in header]
    data = read(table, columns=[*present, *step_columns], stream=False, **options)
    report = data.report
    assert report is not None
    if report.format != "long" or not header:
        return data, None
    if not has_role(data, "student"):
        raise InputError("The batch has no 'student' column. Give every answer a student.")
    if any(reason != EMPTY for reason in report.dropped):
        raise InputError(f"The batch is refused whole, as not all its rows are answers: {report.losses()}.")

    frame = data.to_polars()
    given: dict[str, Any] = {name: frame[name] for name in ("student", "item", "correct") if name in frame}
    given["skills"] = frame.get_column("skill", default=None)
    given["time"] = report.constant_time if data.time is None else data.time
    given["step"] = _values(data, step_columns[0]) if step_columns else None
    return data, given | {name: _values(data, name) for name in present}


def _values(data: Responses, name: str) -> np.ndarray:
    """A column or a group as numbers or text, for each answer."""
    column = data.columns[name] if name in data.columns else data.groups[name][data.student]
    if isinstance(column, np.ndarray):
        return column
    return np.array([*column.vocabulary.texts, None], object)[column.codes]
