"""Each labelled number of a model's parameters as a column over ids, with its standard errors."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxkt.analysis.parameters.estimates import Estimates, has_item_rows
from jaxkt.core.params.declaration import ITEM, SHARED, parts_of
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.ranges import Range
from jaxkt.fitting.information.blocks import Block
from jaxkt.fitting.information.jacobians import item_values_and_jacobians


class Column(NamedTuple):
    """One entry for each listed row of a table of parameters. A value of NaN is not shown."""

    values: np.ndarray
    errors: np.ndarray
    range: Range


def listed_rows(table: str) -> slice:
    """All rows but the last, which is for unseen ids. The shared parameters have only one."""
    return slice(None) if table == SHARED else slice(-1)


def columns_by_table(estimates: Estimates) -> dict[str, dict[str, Column]]:
    """By table and label, in the order in which they are listed: skills and classes, items, then shared."""
    tables = sorted(
        estimates.params.layout.tables, key=lambda table: (table == SHARED, ITEM in parts_of(table))
    )
    found = {}
    for table in tables:
        columns = declared_columns(estimates.params, estimates.errors, table)
        found[table] = _with_item_values(estimates, table, columns) if has_item_rows(table) else columns
    return found


def declared_columns(params: FlatParams, errors: Mapping[str, np.ndarray], table: str) -> dict[str, Column]:
    """By label. A parameter whose name begins with an underscore is the model's own business."""
    layout = params.layout
    columns = {}
    for index, (name, spec) in enumerate(zip(layout.names, layout.specs, strict=True)):
        if spec.table != table or name.startswith("_"):
            continue
        labels = layout.labels(index)
        value = params.values[index].astype(np.float64)
        error = errors[name].astype(np.float64) if name in errors else np.full_like(value, np.nan)
        value = value.reshape(-1, len(labels))[listed_rows(table)]
        error = error.reshape(-1, len(labels))[listed_rows(table)]
        for entry, label in enumerate(labels):
            bounds = spec.constraint.entry_range(entry, np.shape(spec.value))
            columns[label] = Column(value[:, entry], error[:, entry], bounds)
    return columns


def _with_item_values(estimates: Estimates, table: str, declared: dict[str, Column]) -> dict[str, Column]:
    """Adds the filter's `item_values`, such as a difficulty, with standard errors by the delta method."""
    coding, params = estimates.coding, estimates.params
    layout = params.layout
    has_errors = estimates.item_covariance.size > 0
    of_items = Block.of(layout, table).members
    shared = tuple(
        index for index in Block.of(layout, SHARED).members if layout.names[index] in estimates.errors
    )
    # Without errors the Jacobian goes unused, and is kept small.
    members = of_items + shared if has_errors else of_items[:1]
    items = coding.sizes[ITEM]
    questions = coding.asking(np.arange(items), coding.trained_bank.item_combination)
    with jax.debug_nans(False):  # In a table, NaN is no fault: it marks an empty cell.
        derived, jacobians = jax.device_get(
            item_values_and_jacobians(coding.model, members, params, coding.lookup, questions)
        )

    rows = len(estimates.counts[table]) - 1
    columns = dict(declared)
    for label, values in derived.items():
        if label not in declared:
            columns[label] = Column(np.full(rows, np.nan), np.full(rows, np.nan), Range())
            if has_errors:
                columns[label].errors[:items] = _delta_method(estimates, jacobians[label], shared)
        columns[label].values[:items] = values
    return columns


def _delta_method(estimates: Estimates, jacobian: np.ndarray, shared: tuple[int, ...]) -> np.ndarray:
    """Each item's standard error, from the Jacobian by its parameters and then by the `shared` ones.

    The shared parameters are taken as independent of each other and of the item's.
    """
    covariance = estimates.item_covariance
    by_item, by_shared = np.split(jacobian, [covariance.shape[-1]], axis=1)
    variance = np.einsum("ia,iab,ib->i", by_item, covariance, by_item)
    if shared:
        names = estimates.params.layout.names
        shared_errors = np.concatenate([estimates.errors[names[index]].ravel() for index in shared])
        variance = variance + by_shared**2 @ np.nan_to_num(shared_errors).astype(np.float64) ** 2
    return np.sqrt(np.where(variance > 0, variance, np.nan))
