"""The posterior's density, in coordinates in which the Laplace approximation is a standard normal."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.jit import compiled
from jaxkt.fitting.lbfgs.minimize import minimize
from jaxkt.fitting.result import require_finite
from jaxkt.posteriors.laplace import Laplace
from jaxkt.posteriors.likelihood import Likelihood
from jaxkt.posteriors.unknowns import Point, Unknowns


class Target(NamedTuple):
    """`baseline` has the terms of the loss at the centre. Differences from them keep their precision."""

    unknowns: Unknowns
    laplace: Laplace
    likelihood: Likelihood
    baseline: Array

    @classmethod
    def of(cls, unknowns: Unknowns, laplace: Laplace, likelihood: Likelihood) -> Self:
        baseline = _compiled_loss_terms(unknowns, likelihood, laplace.centre)
        require_finite(baseline, "the likelihood", "at the fit")
        return jax.device_put(cls(unknowns, laplace, likelihood, baseline))

    def loss(self, noise: Array) -> Array:
        """The negative log density, up to a constant. `noise` has an entry for each free value."""
        point = self.laplace.at(noise, self.unknowns.free)
        return (_loss_terms(self.unknowns, self.likelihood, point) - self.baseline).sum()

    def mode(self) -> np.ndarray:
        """The `noise` at which the density is highest."""
        start = np.zeros(len(self.unknowns.free))
        objective = partial(_loss_and_gradient, self)
        return minimize(objective, start, gradient_tolerance=0.01, most_evaluations=200).best.point


def _loss_terms(unknowns: Unknowns, likelihood: Likelihood, point: Point) -> Array:
    """The negative log-likelihood and the terms of `space.penalty`."""
    penalties = [unknowns.space.row_penalties(index, raw) for index, raw in unknowns.raw(point).items()]
    return jnp.concatenate([-likelihood.log_terms(unknowns.params(point)), *penalties])


_compiled_loss_terms = compiled(static=0)(_loss_terms)


@compiled(static=0)
def _loss_and_gradient(target: Target, noise: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(target.loss)(noise)
