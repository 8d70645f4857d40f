"""The posterior's density, in coordinates in which the Laplace approximation is a standard normal."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.jit import compiled
from jaxkt.fitting.lbfgs.minimize import minimize
from jaxkt.fitting.result import require_finite
from jaxkt.posteriors.laplace import Laplace
from jaxkt.posteriors.likelihood import Likelihood
from jaxkt.posteriors.unknowns import Unknowns


class Target(NamedTuple):
    """`baseline` is the likelihood's parts at the centre. Differences from it keep their precision."""

    unknowns: Unknowns
    laplace: Laplace
    likelihood: Likelihood
    prior_centre: Any
    prior_precision: Any
    baseline: Any

    @classmethod
    def of(cls, unknowns: Unknowns, laplace: Laplace, likelihood: Likelihood) -> "Target":
        prior = (
            unknowns.flat(part).astype(np.float32)
            for part in (unknowns.space.centre, unknowns.space.precision)
        )
        baseline = _surprises(likelihood, unknowns, laplace.centre)
        require_finite(baseline, "the likelihood", "at the fit")
        return jax.device_put(cls(unknowns, laplace, likelihood, *prior, baseline))  # type: ignore[call-arg]

    def loss(self, noise: Array) -> Array:
        """The negative log density, up to a constant. `noise` has an entry for each free value."""
        centre = self.laplace.centre
        point = self.laplace.at(jnp.zeros_like(centre).at[self.unknowns.free].set(noise))
        penalty = 0.5 * self.prior_precision * (point - centre) * (point + centre - 2 * self.prior_centre)
        return (self.likelihood.surprises(self.unknowns.params(point)) - self.baseline).sum() + penalty.sum()

    def mode(self) -> np.ndarray:
        """The `noise` at which the density is highest."""
        start = np.zeros(len(self.unknowns.free))
        found = minimize(partial(_loss_and_slope, self), start, gradient_tolerance=0.01, most_evaluations=200)
        return found.best.point


def points_at(unknowns: Unknowns, laplace: Laplace, noise: np.ndarray) -> np.ndarray:
    """`[..., length]`, from `[..., free values]`."""
    whole = np.zeros((*noise.shape[:-1], len(laplace.centre)), np.float32)
    whole[..., unknowns.free] = noise
    return laplace.at(whole)


@compiled(static=0)
def _surprises(likelihood: Likelihood, unknowns: Unknowns, point: Array) -> Array:
    return likelihood.surprises(unknowns.params(point))


@compiled(static=0)
def _loss_and_slope(target: Target, noise: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(target.loss)(noise)
