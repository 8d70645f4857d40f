"""Reading a user's table of parameter values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from jaxkt.analysis.parameters.pybkt import CLASS, from_pybkt
from jaxkt.analysis.parameters.tables import BOOKKEEPING, ITEM_SKILLS
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import ITEM, SKILL
from jaxkt.core.parts import optional
from jaxkt.data.readers import names
from jaxkt.data.readers.options import ReadOptions
from jaxkt.data.readers.side_tables.tables import open_side_table
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.data.readers.sources.open import ROW_LABELS
from jaxkt.data.readers.sources.table import Table
from jaxkt.data.report import warn
from jaxkt.errors import InputError
from jaxkt.fitting.given_values import Given
from jaxkt.models.kalman.equations import KalmanTracer
from jaxkt.models.kalman.scales import scale_of

_NOT_A_NUMBER = (
    "Correct or empty the cell. If the column holds no parameter, remove it, or call it 'item' or 'skill'."
)


class _Roles(NamedTuple):
    """What each column of the table holds.

    Attributes:
        ids: the column for each kind of id.
        label: in a long table, the column that names each row's parameter. A wide table has none.
        numbers: the one column of values of a long table, or a wide table's column for each parameter.
    """

    ids: dict[str, str]
    item_skills: str | None
    label: str | None
    numbers: list[str]


def read_parameters(source: Any, model: Parametric) -> list[Given]:
    """From a path, a table or a dictionary of columns: long as `parameters()` gives it, wide, or pyBKT's."""
    if isinstance(source, Mapping):
        try:
            source = pl.DataFrame(dict(source), strict=False)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"The columns of parameters do not make a table: {error}") from error
    table = open_side_table(source, ReadOptions(), "the table of parameters")
    is_pybkt = all(table.find(name) for name in ("param", CLASS, "value"))
    given = _entries(table, _roles(table, [CLASS] if is_pybkt else model.classes))
    if not given:
        raise InputError(
            f"{table.name} holds no parameter values. Lay it out as the model's own parameters are."
        )
    _require_discriminations(given, table.name)
    if _has_earlier_units(table, model):
        warn(
            f"{table.name} has no column 'parameterisation', so it is taken for an earlier release's: "
            "its gains, transfer and situation weights are converted. If it is a new table, keep that column."
        )
        given = [Given(ids, _in_current_units(values)) for ids, values in given]
    # Later entries win, and an item's value must outlast its skill's.
    given.sort(key=lambda entry: ITEM in entry.ids)
    return from_pybkt(given, model) if is_pybkt else given


def _has_earlier_units(table: Table, model: Parametric) -> bool:
    """Whether it is a whole table of a Kalman tracer, from a release that listed values over their scales."""
    is_kalman = optional(model).parameterisation == KalmanTracer.parameterisation
    is_whole = table.find("answers") and table.find("flag")
    return bool(is_kalman and is_whole and not table.find("parameterisation"))


def _in_current_units(values: Mapping[str, float]) -> dict[str, float]:
    return {label: value * scale_of(label) for label, value in values.items()}


def _roles(table: Table, classes: Sequence[str]) -> _Roles:
    found = {ITEM: table.find(ITEM, *names.ITEM), SKILL: table.find(SKILL, *names.SKILL)}
    found |= {name: table.find(name) for name in classes}
    ids = {kind: column for kind, column in found.items() if column}
    value = table.find("value")
    label = table.find("parameter", "param") if value else None
    candidates = [value] if label else table.header
    skipped = {*ids.values(), *map(table.find, BOOKKEEPING), ROW_LABELS}
    # `require` refuses a name that two columns have.
    numbers = [
        table.require(name, "parameters")
        for name in candidates
        if name and name not in skipped and not name.lower().endswith("_se")
    ]
    return _Roles(ids, table.find(ITEM_SKILLS), label, numbers)


def _entries(table: Table, roles: _Roles) -> list[Given]:
    """One for each set of ids, with all the values that the table gives for it."""
    text_columns = [name for name in (*roles.ids.values(), roles.label, roles.item_skills) if name]
    cells = Cells(table, text_columns, dict.fromkeys(roles.numbers))
    ids_by_row = _ids_by_row(table, cells, roles)
    remedy = "Keep one." if roles.ids else "Give the table a column called 'item' or 'skill'."
    entries: dict[tuple[tuple[str, Any], ...], dict[str, float]] = {}
    for column in roles.numbers:
        labels = _texts(cells, roles.label) if roles.label else [column] * cells.height
        numbers = cells.numbers(column, _NOT_A_NUMBER).tolist()
        for row, (ids, label, number) in enumerate(zip(ids_by_row, labels, numbers, strict=True)):
            if np.isnan(number):
                continue
            # Only a long table has rows without ids, for the shared parameters.
            lacks_ids = roles.ids and not ids and not roles.label
            if label is None or lacks_ids:
                blank = roles.label or next(iter(roles.ids.values()))
                raise table.error(row, blank, "this is empty, but the row has values. Fill it in.")
            values = entries.setdefault(tuple(ids.items()), {})
            if values.setdefault(_in_lower_case(label), number) != number:
                raise table.error(row, column, f"an earlier row gives these ids another {label}. {remedy}")
    return [Given(dict(ids), values) for ids, values in entries.items()]


def _ids_by_row(table: Table, cells: Cells, roles: _Roles) -> list[dict[str, Any]]:
    """For each row, its ids by their kind, without the blanks."""
    # Items stay integers if they are, as they come back from `next_item`.
    columns = {kind: _texts(cells, column, keep_integers=kind == ITEM) for kind, column in roles.ids.items()}
    if roles.item_skills:
        skills = columns.get(SKILL, [None] * cells.height)
        of_items = _texts(cells, roles.item_skills)
        columns[SKILL] = [skill or of_item for skill, of_item in zip(skills, of_items, strict=True)]
    if not roles.label and columns.get(ITEM) and names.is_summary(str(columns[ITEM][-1])):
        problem = "this row sums up the others. Remove it, or move it up if it is an item."
        raise table.error(cells.height - 1, roles.ids[ITEM], problem)
    return [
        {kind: ids[row] for kind, ids in columns.items() if ids[row] is not None}
        for row in range(cells.height)
    ]


def _texts(cells: Cells, column: str, keep_integers: bool = False) -> list[Any]:
    """A column's cells, with None for a blank."""
    coded = cells.labels(column)
    known = coded.vocabulary.ids.tolist() if keep_integers else coded.vocabulary.texts
    return [known[code] if code >= 0 else None for code in coded.codes.tolist()]


def _in_lower_case(label: str) -> str:
    """What stands in brackets may be an id, and keeps its case."""
    name, bracket, index = label.partition("[")
    return name.lower() + bracket + index


def _require_discriminations(entries: Sequence[Given], source: str) -> None:
    """A difficulty alone is on the Rasch scale, which is wrong for one item among others that have slopes."""
    if not any("discrimination" in values for _, values in entries):
        return
    for ids, values in entries:
        if "difficulty" in values and values.keys().isdisjoint({"discrimination", "intercept"}):
            owner = " and ".join(f"the {kind} {name!r}" for kind, name in ids.items()) or "all items"
            raise InputError(f"{source} gives {owner} a difficulty but no discrimination. Fill that in.")
