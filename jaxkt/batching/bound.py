"""A model with the values of its parameters, and the ids that they belong to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.params.declaration import ITEM, parts_of
from jaxkt.core.params.layout import FlatParams


@dataclass(frozen=True, eq=False)
class BoundModel:
    """All that it takes to run a fitted model on answers.

    Attributes:
        model: a `Filter` or a `SequenceModel`. For a posterior it is an `Ensemble` over the draws.
        fit: for a posterior, the model at the fitted values.
    """

    model: Any
    params: FlatParams
    coding: Coding
    fit: "BoundModel | None" = None

    @property
    def point(self) -> "BoundModel":
        """The model at its fitted values, without any posterior around them."""
        return self.fit or self

    @property
    def name(self) -> str:
        """The name of the model's class, for messages."""
        return type(self.point.model).__name__

    @cached_property
    def device_params(self) -> FlatParams:
        return jax.device_put(self.params)

    @property
    def values_an_item(self) -> int:
        """How many numbers the model fits for each item."""
        return sum(np.size(spec.value) for spec in self.params.layout.specs if ITEM in parts_of(spec.table))
