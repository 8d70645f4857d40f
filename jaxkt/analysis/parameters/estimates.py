"""What the tables of parameters are made from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.params.declaration import ITEM, parts_of
from jaxkt.core.params.layout import FlatParams
from jaxkt.fitting.information.blocks import Block

NO_COVARIANCE = np.zeros((0, 0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class Estimates:
    """A model's parameters, with what its fit found out about them.

    Attributes:
        counts: for each table of parameters, `[rows, 2]` wrong and right answers in training.
        errors: standard errors by parameter, where the fit gave them.
        item_covariance: `[items, size, size]` of the parameters that have one row an item; or empty.
        miskeyed: for each item that abler students get wrong more often, the slope that it would take.
    """

    coding: Coding
    params: FlatParams
    counts: Mapping[str, np.ndarray]
    errors: Mapping[str, np.ndarray] = field(default_factory=dict)
    item_covariance: np.ndarray = field(default_factory=lambda: NO_COVARIANCE)
    miskeyed: Mapping[str, float] = field(default_factory=dict)

    def at(self, params: FlatParams) -> Self:
        """With these values, such as those of one posterior draw, which have no standard errors."""
        return replace(self, params=params, errors={}, item_covariance=NO_COVARIANCE)


def has_item_rows(table: str) -> bool:
    """Whether the first rows of a table of parameters are the items', one each."""
    return parts_of(table) == (ITEM,)


def standard_errors(
    covariances: Iterable[tuple[Block, np.ndarray]], params: FlatParams, items: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The `errors`, which are NaN for what was held, and the `item_covariance`."""
    errors: dict[str, np.ndarray] = {}
    item_covariance = NO_COVARIANCE
    for block, covariance in covariances:
        variance = np.diagonal(covariance, axis1=1, axis2=2)
        arrays = block.into(params.values, np.sqrt(np.where(variance > 0, variance, np.nan)))
        errors |= {params.layout.names[index]: arrays[index] for index in block.members}
        if block.members and has_item_rows(params.layout.specs[block.members[0]].table):
            item_covariance = covariance[:items].astype(np.float32)
    return errors, item_covariance
