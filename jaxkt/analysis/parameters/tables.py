"""A fitted model's parameters as Polars tables, under the user's own ids."""

import numpy as np
import polars as pl

from jaxkt.analysis.parameters.columns import Column, columns_by_table, listed_rows
from jaxkt.analysis.parameters.estimates import Estimates, has_item_rows
from jaxkt.analysis.parameters.flags import flags
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.nested import row_ids
from jaxkt.core.params.declaration import ITEM, SHARED, SKILL
from jaxkt.core.parts import optional
from jaxkt.core.precision import float_dtype
from jaxkt.data.bank import SKILL_SEPARATOR, ItemBank
from jaxkt.data.tables.results import number_series
from jaxkt.data.tables.skill_names import SKILL_NAME
from jaxkt.data.tables.write import id_series
from jaxkt.errors import InputError

ITEM_SKILLS = "item_skills"  # the Q-matrix, without which a table would not be the whole model
# The columns that hold neither an id nor a parameter's value.
BOOKKEEPING = (
    "se",
    "lower",
    "upper",
    "r_hat",
    "effective_draws",
    "answers",
    "flag",
    "parameterisation",
    ITEM_SKILLS,
    SKILL_NAME,
)


def long_table(estimates: Estimates) -> pl.DataFrame:
    """One row a value."""
    parts = [
        _rows_of(estimates, table, columns)
        for table, columns in columns_by_table(estimates).items()
        if columns
    ]
    if parts:
        long = pl.concat(parts, how="diagonal")
    else:
        long = pl.DataFrame(schema={"parameter": str, "value": float})
    if equation := optional(estimates.coding.model).parameterisation:
        long = long.with_columns(parameterisation=pl.lit(equation))
    kinds = [kind for kind in dict.fromkeys([SKILL, *estimates.coding.axes]) if kind in long.columns]
    return long.select("parameter", *kinds, pl.exclude("parameter", *kinds)).drop_nulls("value")


def listed_values(estimates: Estimates) -> np.ndarray:
    """The `value` column of the long table, without the cost of the others."""
    by_table = columns_by_table(estimates).values()
    values = np.concatenate([column.values for columns in by_table for column in columns.values()])
    return values[~np.isnan(values)].astype(float_dtype())


def wide_table(coding: Coding, long: pl.DataFrame, by: str) -> pl.DataFrame:
    """From the long table, one row for each id of the kind `by`, and one column a parameter."""
    kinds = [name for name in long.columns if name in coding.axes]
    if by not in kinds:
        raise InputError(
            f"This model's parameters can be listed by {' or '.join(kinds) or 'nothing'}, not by {by!r}."
        )
    conditions = [pl.col(by).is_not_null()]
    if by == SKILL:
        conditions += [pl.col(kind).is_null() for kind in kinds if kind != SKILL]
    rows = long.filter(conditions)

    columns = []
    for source, suffix in (("value", ""), ("se", "_se")):
        for name in rows.drop_nulls(source)["parameter"].unique(maintain_order=True):
            columns.append(pl.col(source).filter(pl.col("parameter") == name).first().alias(name + suffix))
    for name in ("answers", "flag", ITEM_SKILLS, "parameterisation"):
        if name in rows.columns and (name != ITEM_SKILLS or by == ITEM):
            columns.append(pl.col(name).max())
    keys = [kind for kind in kinds if rows[kind].null_count() < len(rows)]
    return rows.group_by(keys, maintain_order=True).agg(columns)


def _rows_of(estimates: Estimates, table: str, columns: dict[str, Column]) -> pl.DataFrame:
    """The long table's rows for one table of parameters: all of its ids under one label, then the next."""
    coding = estimates.coding
    ids = row_ids(coding, table)
    answers = estimates.counts[table].sum(axis=1)[listed_rows(table)]
    label, row = np.indices((len(columns), len(answers))).reshape(2, -1)
    intervals = [column.range.interval(column.values, column.errors) for column in columns.values()]
    series = [
        pl.Series("parameter", list(columns)).gather(label),
        *(id_series(kind, coding.axes[kind], codes[row]) for kind, codes in ids.items()),
        number_series("value", np.concatenate([column.values for column in columns.values()])),
        number_series("se", np.concatenate([column.errors for column in columns.values()])),
        number_series("lower", np.concatenate([lower for lower, _ in intervals])),
        number_series("upper", np.concatenate([upper for _, upper in intervals])),
        pl.Series("answers", answers[row], pl.Int64),
        pl.Series("flag", _flag_texts(estimates, table), pl.String).gather(row),
    ]
    if has_item_rows(table) and coding.trained_bank.has_skills:
        skills = _skills_of(coding.trained_bank, ids[ITEM])
        series.append(pl.Series(ITEM_SKILLS, skills, pl.String).gather(row))
    return pl.DataFrame(series)


def _flag_texts(estimates: Estimates, table: str) -> list[str | None]:
    """For each listed row of a table of parameters, all the reasons to doubt it."""
    if table == SHARED:
        return [None]
    coding = estimates.coding
    masks = flags(coding, estimates.params, estimates.counts, table)
    ids = row_ids(coding, table)
    if ITEM in ids and estimates.miskeyed:
        miskeyed = [coding.axes[ITEM].code(item) for item in estimates.miskeyed]
        masks["probably miskeyed"] = np.isin(ids[ITEM], miskeyed)
    rows = range(len(estimates.counts[table]) - 1)
    return ["; ".join(reason for reason, mask in masks.items() if mask[row]) or None for row in rows]


def _skills_of(bank: ItemBank, items: np.ndarray) -> list[str | None]:
    skills = bank.skills.texts
    combinations = [
        SKILL_SEPARATOR.join(skills[skill] for skill in members if skill >= 0)
        for members in bank.combination_skills.tolist()
    ]
    combination_of = bank.item_combination.tolist()
    return [None if item < 0 else combinations[combination_of[item]] for item in items.tolist()]
