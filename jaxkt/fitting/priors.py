"""The prior that a fit ended with, including whatever part of it the fit estimated."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.params.space import Space
from jaxkt.core.precision import float_dtype


class Priors(NamedTuple):
    """By parameter, a Gaussian for each value on the unconstrained scale.

    The precision is 0 for a value without one, where any distribution that it declares is its prior. It is
    infinite for a value that is taken as known: what was fixed, and the rows that unseen ids fall back on.
    """

    centre: Mapping[str, np.ndarray]
    precision: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, coding: Coding, space: Space, learned_sds: Mapping[str, float]) -> "Priors":
        names = coding.layout.names
        precisions = {}
        for index, (name, spec) in enumerate(zip(names, space.specs, strict=True)):
            precision = learned_sds[name] ** -2 if name in learned_sds else space.precision[index]
            precisions[name] = np.where(space.fixed[index], np.inf, precision).astype(float_dtype())
            if spec.table:
                # Nested ids fall back on their skills' rows, and all others on the last row.
                nested_ids = len(coding.nested_ids.get(spec.table, ()))
                first_fallback = nested_ids if nested_ids else -1
                precisions[name][first_fallback:] = np.inf
        return cls(dict(zip(names, space.centre, strict=True)), precisions)
