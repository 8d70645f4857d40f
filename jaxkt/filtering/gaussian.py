"""Gaussian beliefs and their updates."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(11)
NODES, WEIGHTS = _NODES.astype(np.float32), (_WEIGHTS / _WEIGHTS.sum()).astype(np.float32)


class Gaussian(NamedTuple):
    """Independent normal variables, elementwise."""

    mean: Array
    variance: Array

    def times(self, precision: Array, shift: Array) -> "Gaussian":
        """The product with a Gaussian factor, given as its precision and its precision times mean."""
        damping = 1 / (1 + self.variance * precision)
        return Gaussian((self.mean + self.variance * shift) * damping, self.variance * damping)

    def divergence_from(self, prior: "Gaussian") -> Array:
        """KL(self || prior), elementwise."""
        ratio = self.variance / prior.variance
        return 0.5 * (ratio - 1 - jnp.log(ratio) + (self.mean - prior.mean) ** 2 / prior.variance)

    def quantile(self, level: Array) -> Array:
        return self.mean + jnp.sqrt(self.variance) * ndtri(level)

    def nodes(self) -> Array:
        """Gauss-Hermite points of a scalar belief, to go with `WEIGHTS`."""
        return self.mean + jnp.sqrt(self.variance) * NODES

    def conditioned(self, likelihood: Callable[[Array], Array]) -> "Gaussian":
        """The Gaussian with the mean and variance of a scalar belief times `likelihood`."""
        weights = WEIGHTS * (likelihood(self.nodes()) + 1e-30)
        weights = weights / weights.sum()
        # In standard units, where the moments do not cancel in float32.
        shift = (weights * NODES).sum()
        spread = (weights * (NODES - shift) ** 2).sum()
        return Gaussian(self.mean + jnp.sqrt(self.variance) * shift, self.variance * spread)


def mean_logit(logits: Array, weights: Array | np.ndarray) -> Array:
    """The log-odds of the weighted mean of probabilities, which are given as log-odds."""
    right, wrong = (weights * jax.nn.sigmoid(logits)).sum(), (weights * jax.nn.sigmoid(-logits)).sum()
    return jnp.log(right + 1e-30) - jnp.log(wrong + 1e-30)
