"""How much of the items' values their features explain.

The answers fix only the sum of an item's own value and its features' part. The priors alone share that out,
and gradient steps follow them too slowly. So it is solved afterwards, which changes no trained item's sum.
"""

import numpy as np

from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.precision import as_floats

PENALTIES = np.geomspace(1e-2, 1e4, 49)  # relative to features of length 1


def shared_out(params: FlatParams, space: Space, features: np.ndarray) -> FlatParams:
    """`features` has a row for each trained item, and may have more after those."""
    values, names = list(params.values), params.layout.names
    for index, spec in enumerate(params.layout.specs):
        if spec.explains is None:
            continue
        own = names.index(names[index][: names[index].rfind(".") + 1] + spec.explains)
        if space.fixed[index].any() or space.fixed[own].any():
            continue
        known = features[: len(values[own]) - 1].astype(np.float64)
        sums = values[own][:-1] + known @ values[index]
        values[index] = _ridge(known, (sums - sums.mean(axis=0)).reshape(len(sums), -1)).reshape(
            values[index].shape
        )
        rest = sums - known @ values[index]
        values[own] = np.concatenate([rest, rest.mean(axis=0, keepdims=True)])
    return params.with_values(as_floats(values))


def _ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """With the penalty under which the targets are likeliest."""
    squares, directions = np.linalg.eigh(features.T @ features)
    projected = directions.T @ (features.T @ targets)
    damped = np.maximum(squares, 0)[None] + PENALTIES[:, None]
    unexplained = (targets**2).sum() - (1 / damped) @ (projected**2).sum(axis=1)
    cost = len(targets) * np.log(np.maximum(unexplained, 1e-30)) + np.log(damped / PENALTIES[:, None]).sum(
        axis=1
    )
    return directions @ (projected / damped[cost.argmin()][:, None])
