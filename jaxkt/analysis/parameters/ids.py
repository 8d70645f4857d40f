"""The ids behind the rows of a parameter."""

import numpy as np
import polars as pl

from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.nested import row_ids
from jaxkt.core.params.declaration import SHARED, SKILL, is_nested
from jaxkt.data.tables.write import id_series
from jaxkt.errors import InputError

MOST_NAMES_IN_A_MESSAGE = 12


def param_ids(coding: Coding, name: str) -> pl.DataFrame:
    """One row for each `row` of the parameter, with its ids and its `row_kind`.

    Args:
        name: the keys on the way to the parameter in the declared pytree, joined by dots.
    """
    table = _table_of(coding, name)
    ids = row_ids(coding, table)
    kinds = np.full(coding.table_sizes[table], "seen", object)
    if is_nested(table):
        kinds[len(coding.nested_ids[table]) :] = "shrinkage target"
    kinds[-1] = "unseen"
    order = sorted(ids, key=lambda kind: kind != SKILL)
    return pl.DataFrame(
        [
            pl.Series("row", np.arange(len(kinds)), pl.Int64),
            *(id_series(kind, coding.axes[kind], np.append(ids[kind], -1)) for kind in order),
            pl.Series("row_kind", kinds.tolist(), pl.String),
        ]
    )


def _table_of(coding: Coding, name: str) -> str:
    layout = coding.layout
    tables = {leaf.name: layout.specs[leaf.place].table for leaf in layout.leaves}
    if tables.get(name, SHARED) != SHARED:
        return tables[name]
    if name in tables:
        problem = f"The parameter {name!r} is shared by all answers, so its entries have no ids."
    else:
        problem = f"The model has no parameter {name!r}."
    with_ids = [other for other, table in tables.items() if table != SHARED]
    listed = ", ".join(with_ids[:MOST_NAMES_IN_A_MESSAGE]) or "none"
    raise InputError(f"{problem} Those with a row for each id are: {listed}.")
