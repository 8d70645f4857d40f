"""The prior that a fit ended with, including whatever part of it the fit estimated."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.core.params.space import Space


class Priors(NamedTuple):
    """By parameter, a Gaussian for each value on the unconstrained scale.

    The precision is 0 for a value without a prior, and infinite for one that is taken as known: what was
    held, and the rows that unseen ids fall back on.
    """

    centre: Mapping[str, np.ndarray]
    precision: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, coding: Coding, space: Space, learned_sds: Mapping[str, float]) -> "Priors":
        precisions = {}
        for spec, name, fixed, declared in space.each(coding.layout.names, space.fixed, space.precision):
            precision = learned_sds[name] ** -2 if name in learned_sds else declared
            precisions[name] = np.where(fixed, np.inf, precision).astype(np.float32)
            if spec.table:
                precisions[name][len(coding.nested_ids.get(spec.table, ())) or -1 :] = np.inf
        return cls(dict(zip(precisions, space.centre, strict=True)), precisions)
