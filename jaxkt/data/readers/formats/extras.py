"""The columns beside the answers themselves: groups and values to keep."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from jaxkt.data.assembly.codes import look_up
from jaxkt.data.assembly.rows import SourceRows, per_key
from jaxkt.data.readers.formats.layouts import IRW, ColumnLayout
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.data.readers.sources.open import ROW_LABELS
from jaxkt.data.readers.sources.table import Table
from jaxkt.data.tables.write import is_text


def named_groups(table: Table, options: ReadOptions) -> dict[str, str]:
    """The columns among `options.groups`, which may also hold side tables."""
    return table.find_each(options.groups if isinstance(options.groups, list | tuple) else ())


def add_groups(rows: SourceRows, cells: Cells, groups: dict[str, str]) -> None:
    for name, column in groups.items():
        rows.groups[name], differing = per_key(rows.student, cells.labels(column))
        if len(differing):
            raise cells.table.error(
                differing[0],
                column,
                f"the student is in another group in an earlier row. Correct it, or use {option('columns')} "
                "for a value that changes.",
            )


def describe_roles(table: Table, roles: dict[str, str], others: dict[str, Iterable[str]]) -> dict[str, str]:
    found: dict[str, dict[str, None]] = {name: {} for name in table.columns}
    for role, columns in [*((role, [column]) for role, column in roles.items()), *others.items()]:
        for column in columns:
            found[column][role.replace("_", " ")] = None
    return {name: ", ".join(role) or "unused" for name, role in found.items() if role or name != ROW_LABELS}


def further_columns(table: Table, layout: ColumnLayout, used: set[str | None]) -> list[str]:
    """Columns kept unasked: all of a table laid out as by `Responses.write`, and IRW's covariates."""
    start = [name for name in table.header[:4] if name not in ("item", "skill")]
    free = [
        name for name in table.columns if table.is_named(name) and name not in used and name != ROW_LABELS
    ]
    if start[:2] == ["student", "correct"]:
        return [name for name in free if _is_plain(table.kinds[table.places[name]])]
    return [name for name in free if layout is IRW and name.startswith("cov_")]


def _is_plain(kind: pl.DataType) -> bool:
    return kind.is_numeric() or is_text(kind) or kind == pl.Boolean


def add_further(rows: SourceRows, cells: Cells, further: Sequence[str]) -> None:
    """Each is a group if it is the same throughout every student's rows, and otherwise a column."""
    for name in further:
        numeric = cells.is_numeric(name)
        values = cells.numbers(name) if numeric else cells.parsed(name)[0]
        whole = not cells.table.kinds[cells.table.places[name]].is_float() and not (values % 1 > 0).any()
        some = np.zeros(len(rows.student.vocabulary) + 1)
        some[rows.student.codes] = values
        if whole and np.array_equal(some[rows.student.codes], values, equal_nan=True):
            labels = cells.labels(name)
            group = per_key(rows.student, labels)[0]
            if (look_up(group.codes, rows.student.codes) == labels.codes).all():
                rows.groups[name] = group
                rows.report.roles[name] = "group"
                continue
        rows.columns.setdefault(name, values if numeric else cells.labels(name))
