"""How much of the items' values their features explain.

The answers fix only the sum of an item's own value and its features' part. The priors alone share that out,
and gradient steps follow them too slowly. So it is solved afterwards, which changes no trained item's sum.
"""

import numpy as np

from jaxkt.core.params.constraints import TINY, Real
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.precision import as_floats

PENALTIES = np.geomspace(1e-2, 1e4, 49)  # relative to features of length 1


def shared_out(params: FlatParams, space: Space, features: np.ndarray) -> FlatParams:
    """`params`, with the weights on the features solved for, and the items' values holding the rest.

    `features` has a row for each trained item, and may have more after those.
    """
    names = params.layout.names
    values = list(params.values)
    for weights, spec in enumerate(space.specs):
        if spec.explains is None:
            continue
        # The explained parameter lies beside the weights, under the same combinator's prefix.
        prefix, dot, _ = names[weights].rpartition(".")
        items = names.index(prefix + dot + spec.explains)
        if _is_plain(space, weights) and _is_plain(space, items):
            values[weights], values[items] = _solved(values[weights], values[items], features)
    return params.with_values(as_floats(values))


def _is_plain(space: Space, index: int) -> bool:
    """Whether ridge regression suits the parameter: it knows of no fixed value, bound or other prior."""
    spec = space.specs[index]
    return not space.fixed[index].any() and spec.constraint == Real() and spec.prior is None


def _solved(weights: np.ndarray, of_items: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """New weights and item values. The last row of those is for unseen items."""
    trained = features[: len(of_items) - 1].astype(np.float64)
    sums = of_items[:-1] + trained @ weights
    centred = (sums - sums.mean(axis=0)).reshape(len(sums), -1)
    weights = _ridge(trained, centred).reshape(weights.shape)
    rest = sums - trained @ weights
    return weights, np.concatenate([rest, rest.mean(axis=0, keepdims=True)])


def _ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Ridge regression's weights, with the one of the `PENALTIES` under which the targets are likeliest."""
    eigenvalues, directions = np.linalg.eigh(features.T @ features)
    projected = directions.T @ (features.T @ targets)
    damped = np.maximum(eigenvalues, 0) + PENALTIES[:, None]  # [penalties, features]

    # The cost is -2 log of the marginal likelihood, with the noise's variance at its best value.
    unexplained = (targets**2).sum() - (1 / damped) @ (projected**2).sum(axis=1)
    log_determinant = np.log(damped / PENALTIES[:, None]).sum(axis=1)
    cost = len(targets) * np.log(np.maximum(unexplained, TINY)) + log_determinant
    return directions @ (projected / damped[cost.argmin()][:, None])
