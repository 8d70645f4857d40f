"""A model's results as columns of Polars tables. Polars is imported only when one is made."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxkt.data.report import warn
from jaxkt.data.responses import BLANK, Answers, Responses

if TYPE_CHECKING:
    import polars as pl


def warn_of_fewer_answers(data: Answers) -> None:
    """An array with one entry an answer must not be taken for a column of the table that was read."""
    report = data.report
    if (
        report
        and report.losses()
        and len(data) + report.merged.total() + report.dropped.total() == report.rows
    ):
        warn(
            f"{report.source} has {report.rows:,} rows but {len(data):,} answers, with one prediction "
            f"each. Rows: {report.losses()}. The model's trace gives each answer's source_row."
        )


def answer_table(data: Responses, columns: Mapping[str, np.ndarray]) -> "pl.DataFrame":
    """The answers in source order, with `columns`, which are given in the order of `data`."""
    import polars as pl

    from jaxkt.data.tables.write import id_series

    bank = data.bank
    series = [
        pl.Series("source_row", data.source_row, pl.Int64),
        id_series("student", data.students, data.student),
        id_series("item", bank.items, data.item if bank.has_items else np.full(len(data), -1)),
        id_series(
            "skill", bank.combinations, data.combination if bank.has_skills else np.full(len(data), -1)
        ),
        pl.Series("correct", data.correct).replace(BLANK, None),
        *(number_series(name, values) for name, values in columns.items()),
    ]
    return pl.DataFrame(series)[data.source_order]


def number_series(name: str, values: np.ndarray) -> "pl.Series":
    import polars as pl

    return pl.Series(
        name, values.astype(np.float64) if values.dtype.kind == "f" else values, nan_to_null=True
    )
