"""A Gaussian belief over one or more abilities, for IRT with drift and for multidimensional IRT."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.beliefs.gaussian import (
    WEIGHTS,
    Evidence,
    Gaussian,
    JointGaussian,
    answer_likelihood,
    mean_logit,
)
from jaxkt.core.interface import Filter, Logit, Query, Scalar
from jaxkt.core.params.constraints import Interval, Positive
from jaxkt.core.params.declaration import Param
from jaxkt.models.irt.item_curves import curve

# All answers are refitted at once, so a full step could swing to and fro.
SWEEPS, STEP_SHARE = 16, 0.6


def drift_params() -> dict[str, Param]:
    return {
        "persistence": Param(0.995, Interval(), prior_sd=2.0),
        "drift_sd": Param(0.1, Positive(), prior_sd=1.0),
    }


class GaussianAbilities(Filter):
    """An answer bears on one direction of the abilities, along which the posterior's moments are matched."""

    @abstractmethod
    def slopes(self, params: Any, query: Query) -> Array:
        """The item's discrimination on each ability."""

    def emission(self, params: Any, points: Any, query: Query) -> Array:
        return curve(params, points @ self.slopes(params, query) + params["intercept"])

    def forecast(self, params: Any, state: JointGaussian, query: Query) -> JointGaussian:
        if "drift_sd" not in params:
            return state
        kept, usual = params["persistence"], self.prior(params, query.classes)
        return JointGaussian(
            usual.mean + kept * (state.mean - usual.mean),
            kept**2 * state.covariance + params["drift_sd"] ** 2 * usual.covariance,
        )

    def _along(self, params: Any, state: JointGaussian, query: Query) -> Gaussian:
        """The belief about the item's linear term."""
        return state.along(self.slopes(params, query)).plus(params["intercept"])

    def predict(self, params: Any, state: JointGaussian, query: Query) -> Logit:
        return mean_logit(curve(params, self._along(params, state, query).nodes()), WEIGHTS)

    def update(self, params: Any, state: JointGaussian, query: Query, correct: Scalar) -> JointGaussian:
        before = self._along(params, state, query)
        after = _given(params, before, correct)
        slope, narrowing = (after.mean - before.mean) / before.variance, 1 - after.variance / before.variance
        return state.given(Evidence(slope, narrowing / before.variance), self.slopes(params, query))

    def given_all(self, params: Any, queries: Query, correct: Array) -> JointGaussian:
        """By expectation propagation. One pass of updates would weigh each answer by those before it."""
        prior = self.prior(jax.tree.map(lambda own: own[0], params), {})
        slopes, prior_precision = jax.vmap(self.slopes)(params, queries), jnp.linalg.inv(prior.covariance)

        # Each answer is a Gaussian factor on its own linear term: a precision, and that times a mean.
        def belief(precisions: Array, shifts: Array) -> JointGaussian:
            covariance = jnp.linalg.inv(prior_precision + slopes.T @ (precisions[:, None] * slopes))
            return JointGaussian(covariance @ (prior_precision @ prior.mean + shifts @ slopes), covariance)

        def refitted(own: Any, marginal: Gaussian, outcome: Scalar, precision: Scalar, shift: Scalar) -> Any:
            others = marginal.times(-precision, -shift)
            after = _given(own, others.plus(own["intercept"]), jnp.where(outcome >= 0, outcome, 0)).plus(
                -own["intercept"]
            )
            precision = jnp.maximum(1 / after.variance - 1 / others.variance, 0)
            shift = precision * after.mean + (after.mean - others.mean) / others.variance
            return jnp.where(outcome >= 0, jnp.array([precision, shift]), 0)

        def sweep(_: Any, factors: Array) -> Array:
            marginals = jax.vmap(belief(*factors).along)(slopes)
            new = jax.vmap(refitted, out_axes=1)(params, marginals, correct, *factors)
            return factors + STEP_SHARE * (new - factors)

        return belief(*jax.lax.fori_loop(0, SWEEPS, sweep, jnp.zeros((2, len(correct)))))

    def quantile(self, params: Any, state: JointGaussian, query: Query, level: Scalar) -> Logit:
        return curve(params, self._along(params, state, query).quantile(level))

    def latent(self, params: Any, state: JointGaussian) -> dict[str, Array]:
        return {"ability": state.mean, "sd": jnp.sqrt(jnp.diagonal(state.covariance))}


def _given(params: Any, linear: Gaussian, correct: Scalar) -> Gaussian:
    return linear.conditioned(lambda value: answer_likelihood(curve(params, value), correct))
