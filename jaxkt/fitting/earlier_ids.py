"""The ids of an earlier model, carried into a new one."""

from dataclasses import replace

import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.core.params.declaration import parts_of


def merged_ids(coding: Coding, earlier: Coding | None) -> Coding:
    if earlier is None:
        return coding
    axes = {
        axis: ids.extended(earlier.axes[axis])[0] if axis in earlier.axes else ids
        for axis, ids in coding.axes.items()
    }
    return replace(coding, bank=coding.bank.extended(earlier.bank)[0], axes=axes)


def merged_cells(coding: Coding, earlier: Coding | None) -> dict[str, np.ndarray]:
    """The cells of `earlier`, in the rows of `coding`."""
    return {
        name: np.stack(
            [
                coding.rows(part, earlier.axes[part])[ids]
                for part, ids in zip(parts_of(name), cells.T, strict=True)
            ],
            axis=1,
        )
        for name, cells in (earlier.nested_ids.items() if earlier else ())
        if earlier and name in coding.layout.tables
    }
