"""A fitted filter's parameters as tables, under the user's own ids."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.batching.nested import row_ids
from jaxkt.core.params.constraints import Constraint, Real
from jaxkt.core.params.declaration import ITEM, SHARED, SKILL, parts_of
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional
from jaxkt.data.bank import SKILL_SEPARATOR, ItemBank
from jaxkt.data.tables.results import number_series
from jaxkt.data.tables.skill_names import SKILL_NAME
from jaxkt.errors import InputError
from jaxkt.fitting.information.blocks import Block
from jaxkt.fitting.information.jacobians import item_values, with_jacobian

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.fitted_parametric import FittedParametric

THIN = 20  # answers
NAMED_IN_A_NOTE = 5
ITEM_SKILLS = "item_skills"  # the Q-matrix, without which a table would not be the whole model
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


class _Column(NamedTuple):
    values: np.ndarray
    errors: np.ndarray
    constraint: Constraint


def _columns(params: FlatParams, errors: Mapping[str, np.ndarray], table: str) -> dict[str, _Column]:
    layout = params.layout
    columns: dict[str, _Column] = {}
    for index in Block.of(layout, table).members:
        name, labels, value = layout.names[index], layout.labels(index), params.values[index]
        values, spread = (
            array.reshape(-1, len(labels))[: -1 if table else None].T.astype(np.float64)
            for array in (value, errors.get(name, value * np.nan))
        )
        if not name.startswith("_"):
            constraint = layout.specs[index].constraint
            columns |= {
                label: _Column(values[at], spread[at], constraint.of_entry(at))
                for at, label in enumerate(labels)
            }
    return columns


def _flags(
    coding: Coding, params: FlatParams, counts: Mapping[str, np.ndarray], table: str
) -> dict[str, np.ndarray]:
    wrong, right = counts[table][:-1].T
    answers, ids = wrong + right, row_ids(coding, table)
    whole_skill = np.all([(codes >= 0) == (kind == SKILL) for kind, codes in ids.items()], axis=0)
    values = {label: column.values for label, column in _columns(params, {}, table).items()}
    return optional(coding.model).flags(values) | {
        f"fewer than {THIN} answers": whole_skill & (answers > 0) & (answers < THIN),
        "only right answers": (right > 0) & (wrong == 0),
        "only wrong answers": (wrong > 0) & (right == 0),
    }


def notes(coding: Coding, params: FlatParams, counts: Mapping[str, np.ndarray]) -> list[str]:
    """The flagged skills by name, and the flagged items that have answers enough for it to matter."""
    flagged: dict[tuple[str, str], dict[int, None]] = {}
    for table in filter(None, coding.layout.tables):
        ids, many = row_ids(coding, table), counts[table][:-1].sum(axis=1) >= THIN
        for reason, mask in _flags(coding, params, counts, table).items():
            for kind in {SKILL, ITEM} & ids.keys():
                alone = np.all([(codes >= 0) == (other == kind) for other, codes in ids.items()], axis=0)
                wanted = mask & alone & (many | reason.startswith("fewer"))
                flagged.setdefault((reason, kind), {}).update(dict.fromkeys(ids[kind][wanted].tolist()))
    lines = []
    for (reason, kind), codes in sorted(flagged.items()):
        names = (
            [repr(str(name)) for name in coding.axes[kind].ids[list(codes)[:NAMED_IN_A_NOTE]]]
            if codes
            else []
        )
        more = f" and {len(codes) - len(names):,} more" if len(codes) > len(names) else ""
        lines += [f"Flagged for {reason}: {kind} {', '.join(names)}{more}."] if names else []
    return lines


def miskeyed_notes(slopes: Mapping[str, float]) -> list[str]:
    named = [f"{item!r} (free slope {slope:.2f})" for item, slope in slopes.items()]
    return [
        f"Probably miskeyed, as abler students get it wrong more often: item {', '.join(named)}. "
        "Check the key. Until then, that difficulty means nothing."
    ] * bool(named)


def long_table(fitted: "FittedParametric") -> "pl.DataFrame":
    import polars as pl

    frames = list(_frames(fitted))
    table = (
        pl.concat(frames, how="diagonal")
        if frames
        else pl.DataFrame(schema={"parameter": str, "value": float})
    )
    ids = [axis for axis in dict.fromkeys([SKILL, *fitted.coding.axes]) if axis in table.columns]
    if equation := optional(fitted.filter).parameterisation:
        table = table.with_columns(parameterisation=pl.lit(equation))
    return table.select("parameter", *ids, pl.exclude("parameter", *ids)).drop_nulls("value")


def listed_values(fitted: "FittedParametric") -> np.ndarray:
    """The `value` column of the long table, without the cost of the others."""
    values = np.concatenate([column.values for _, own in _tables(fitted) for column in own.values()])
    return values[~np.isnan(values)].astype(np.float32)


def wide_table(fitted: "FittedParametric", long: "pl.DataFrame", by: str) -> "pl.DataFrame":
    import polars as pl

    kinds = [axis for axis in long.columns if axis in fitted.coding.axes]
    if by not in kinds:
        raise InputError(
            f"This model's parameters can be listed by {' or '.join(kinds) or 'nothing'}, not by {by!r}."
        )
    finer = [pl.col(kind).is_null() for kind in kinds if kind != SKILL] if by == SKILL else []
    rows = long.filter(pl.col(by).is_not_null(), *finer)
    ids = [kind for kind in kinds if rows[kind].null_count() < len(rows)]
    columns = [
        pl.col(source).filter(pl.col("parameter") == name).first().alias(name + suffix)
        for source, suffix in (("value", ""), ("se", "_se"))
        for name in rows.drop_nulls(source)["parameter"].unique(maintain_order=True)
    ]
    remarks = ["answers", "flag", *[ITEM_SKILLS] * (by == ITEM), "parameterisation"]
    extras = [pl.col(name).max() for name in remarks if name in rows.columns]
    return rows.group_by(ids, maintain_order=True).agg(*columns, *extras)


def _tables(fitted: "FittedParametric") -> Iterator[tuple[str, dict[str, _Column]]]:
    for table in sorted(fitted.coding.layout.tables, key=lambda table: (not table, ITEM in parts_of(table))):
        columns = _columns(fitted.flat_params, fitted.errors, table)
        yield table, _with_derived(fitted, table, columns) if parts_of(table) == (ITEM,) else columns


def _frames(fitted: "FittedParametric") -> Iterator["pl.DataFrame"]:
    import polars as pl

    from jaxkt.data.tables.write import id_series

    coding = fitted.coding
    for table, columns in _tables(fitted):
        ids = row_ids(coding, table)
        answers = fitted.counts[table].sum(axis=1)[: -1 if table else None]
        skills = []
        if parts_of(table) == (ITEM,) and coding.trained_bank.has_skills:
            skills = [pl.Series(ITEM_SKILLS, _skills_of(coding.trained_bank, ids[ITEM]), pl.String)]
        if not columns:
            continue
        flags = _flags(coding, fitted.flat_params, fitted.counts, table) if table else {}
        if ITEM in ids and fitted.summary.miskeyed:
            miskeyed = np.isin(ids[ITEM], list(map(coding.axes[ITEM].code, fitted.summary.miskeyed)))
            flags |= {"probably miskeyed": miskeyed}
        reasons = [
            "; ".join(reason for reason, on in flags.items() if on[row]) or None
            for row in range(len(answers))
        ]
        row = np.tile(np.arange(len(answers)), len(columns))
        bounds = [column.constraint.interval(column.values, column.errors) for column in columns.values()]
        numbers = np.concatenate(
            [[*column[:2], *ends] for column, ends in zip(columns.values(), bounds, strict=True)], axis=1
        )
        yield pl.DataFrame(
            [
                pl.Series("parameter", list(columns)).gather(
                    np.repeat(np.arange(len(columns)), len(answers))
                ),
                *(id_series(kind, coding.axes[kind], codes[row]) for kind, codes in ids.items()),
                *(
                    number_series(name, values)
                    for name, values in zip(("value", "se", "lower", "upper"), numbers, strict=True)
                ),
                pl.Series("answers", answers[row], pl.Int64),
                pl.Series("flag", reasons, pl.String).gather(row),
                *(series.gather(row) for series in skills),
            ]
        )


def _skills_of(bank: ItemBank, items: np.ndarray) -> list[str | None]:
    texts, usual = bank.skills.texts, bank.item_combination.tolist()
    names = [
        SKILL_SEPARATOR.join(texts[skill] for skill in members if skill >= 0)
        for members in bank.combination_skills.tolist()
    ]
    return [None if item < 0 else names[usual[item]] for item in items.tolist()]


def _with_derived(fitted: "FittedParametric", table: str, columns: dict[str, _Column]) -> dict[str, _Column]:
    """Adds the filter's `item_values`, with errors by the delta method."""
    coding, layout, count = fitted.coding, fitted.flat_params.layout, fitted.coding.sizes[ITEM]
    own = Block.of(layout, table)
    shared = tuple(
        index for index in Block.of(layout, SHARED).members if layout.names[index] in fitted.errors
    )
    members = own.members + shared if fitted.item_covariance.size else own.members[:1]
    questions = coding.asking(np.arange(count), coding.trained_bank.item_combination)
    derived, slopes = jax.device_get(
        with_jacobian(fitted.filter, item_values, members, fitted.flat_params, coding.lookup, questions)
    )
    rows, added = len(fitted.counts[table]) - 1, {}
    for label, values in derived.items():
        column = columns.get(label) or _Column(np.full(rows, np.nan), np.full(rows, np.nan), Real())
        column.values[:count] = values
        if label not in columns and fitted.item_covariance.size:
            of_own, of_shared = np.split(slopes[label], [own.size], axis=1)
            spread = np.nan_to_num(
                np.concatenate([[], *(fitted.errors[layout.names[index]].ravel() for index in shared)])
            )
            variance = (
                np.einsum("ia,iab,ib->i", of_own, fitted.item_covariance, of_own) + of_shared**2 @ spread**2
            )
            column.errors[:count] = np.sqrt(np.where(variance > 0, variance, np.nan))
        added[label] = column
    return columns | added


def standard_errors(
    covariances: Any, params: FlatParams, items: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Errors by parameter, NaN for what was held, and the items' own covariances."""
    errors: dict[str, np.ndarray] = {}
    of_items = np.zeros((0, 0, 0), np.float32)
    for block, covariance in covariances:
        variance = np.diagonal(covariance, 0, 1, 2)
        arrays = block.into(params.values, np.sqrt(np.where(variance > 0, variance, np.nan)))
        errors |= {params.layout.names[index]: arrays[index] for index in block.members}
        if block.members and parts_of(params.layout.specs[block.members[0]].table) == (ITEM,):
            of_items = covariance[:items].astype(np.float32)
    return errors, of_items
