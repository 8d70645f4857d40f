"""A fitted filter's parameters as tables, under the user's own ids."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.api.model import number_series
from jaxkt.errors import InputError
from jaxkt.filtering.coding import Coding
from jaxkt.filtering.params import ITEM, SKILL, Params
from jaxkt.filtering.probing import emit_item_values

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.filter_model import FittedFilter

THIN = 20  # answers
NAMED_IN_A_NOTE = 5


def columns_on(params: Params, axis: str | None) -> dict[str, np.ndarray]:
    """One named column for each number that an id of `axis` has. Without an axis, columns of one row."""
    columns: dict[str, np.ndarray] = {}
    for name, spec, value in zip(params.layout.names, params.layout.specs, params.values, strict=True):
        if spec.axis != axis:
            continue
        rows = value[None] if axis is None else value[:-1]
        labels = spec.labels or [f"{name}{list(at) or ''}" for at in np.ndindex(rows.shape[1:])]
        columns.update(zip(labels, rows.reshape(len(rows), len(labels)).T, strict=True))
    return columns


def skill_flags(coding: Coding, params: Params, counts: Mapping[Any, np.ndarray]) -> dict[str, np.ndarray]:
    thin = {f"fewer than {THIN} answers": counts[SKILL][:-1] < THIN}
    return coding.model.flags(columns_on(params, SKILL)) | thin


def skill_notes(coding: Coding, params: Params, counts: Mapping[Any, np.ndarray]) -> list[str]:
    notes = []
    for reason, flagged in skill_flags(coding, params, counts).items():
        names = [repr(coding.axes[SKILL].texts[row]) for row in np.flatnonzero(flagged)]
        if names:
            more = f" and {len(names) - NAMED_IN_A_NOTE} more" if len(names) > NAMED_IN_A_NOTE else ""
            notes.append(f"Flagged for {reason}: skill {', '.join(names[:NAMED_IN_A_NOTE])}{more}.")
    return notes


def wide_table(fitted: "FittedFilter", axis: str) -> "pl.DataFrame":
    import polars as pl

    from jaxkt.data.writing import id_series

    if axis not in fitted.coding.axes:
        raise InputError(f"Parameters can be listed by {' or '.join(fitted.coding.axes)}, not by {axis!r}.")
    ids = fitted.coding.axes[axis]
    columns = (_item_values(fitted) if axis == ITEM else {}) | columns_on(fitted.params, axis)
    flags = skill_flags(fitted.coding, fitted.params, fitted.counts) if axis == SKILL else {}
    reasons = [
        "; ".join(reason for reason, on in flags.items() if on[row]) or None for row in range(len(ids))
    ]
    return pl.DataFrame(
        [
            id_series(axis, ids, np.arange(len(ids))),
            *(number_series(name, values) for name, values in columns.items()),
            pl.Series("answers", fitted.counts[axis][:-1]),
            pl.Series("flag", reasons, pl.String),
        ]
    )


def long_table(fitted: "FittedFilter") -> "pl.DataFrame":
    import polars as pl

    schema = {"parameter": str, "axis": str, "id": str, "value": float, "answers": int, "flag": str}
    shared = columns_on(fitted.params, None)
    parts = []
    for axis in sorted(fitted.coding.axes, key=lambda axis: axis == ITEM):
        wide = wide_table(fitted, axis).rename({axis: "id"})
        if wide.width > 3:
            long = wide.unpivot(index=["id", "answers", "flag"], variable_name="parameter")
            parts.append(long.with_columns(pl.col("id").cast(pl.String), axis=pl.lit(axis)).select(*schema))
    rows = [
        (name, None, None, float(value[0]), fitted.summary.answers, None) for name, value in shared.items()
    ]
    return pl.concat([*parts, pl.DataFrame(rows, schema, orient="row")])


def _item_values(fitted: "FittedFilter") -> dict[str, np.ndarray]:
    bank = fitted.coding.bank
    return fitted.start().ask(
        emit_item_values, *fitted.coding.questions(bank.items.codes(fitted.coding.axes[ITEM]))
    )
