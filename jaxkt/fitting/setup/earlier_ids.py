"""The ids of an earlier model, carried into a new one."""

from dataclasses import replace

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.params.declaration import parts_of


def with_earlier_ids(coding: Coding, earlier: Coding) -> Coding:
    """`coding`, with rows added for the ids that only `earlier` has."""
    axes = {
        axis: ids.extended(earlier.axes[axis])[0] if axis in earlier.axes else ids
        for axis, ids in coding.axes.items()
    }
    return replace(coding, bank=coding.bank.extended(earlier.bank)[0], axes=axes)


def earlier_nested_ids(coding: Coding, earlier: Coding) -> dict[str, np.ndarray]:
    """The ids of each of `earlier`'s nested tables, in the codes of `coding`."""
    nested_ids = {}
    for table, ids in earlier.nested_ids.items():
        if table in coding.layout.tables:
            columns = zip(parts_of(table), ids.T, strict=True)
            recoded = [coding.rows(axis, earlier.axes[axis])[codes] for axis, codes in columns]
            nested_ids[table] = np.stack(recoded, axis=1)
    return nested_ids
