"""A Gaussian belief over one or more abilities, for IRT with drift and for multidimensional IRT."""

from abc import abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxkt.filtering.constraints import Interval, Positive
from jaxkt.filtering.gaussian import WEIGHTS, Gaussian, mean_logit
from jaxkt.filtering.interface import Filter, Logit, Query, Scalar
from jaxkt.filtering.params import Param
from jaxkt.models.item_curves import curve


class Belief(NamedTuple):
    mean: Array
    covariance: Array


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

    def forecast(self, params: Any, state: Belief, query: Query) -> Belief:
        if "drift_sd" not in params:
            return state
        kept, usual = params["persistence"], self.prior(params, query.classes)
        return Belief(
            usual.mean + kept * (state.mean - usual.mean),
            kept**2 * state.covariance + params["drift_sd"] ** 2 * usual.covariance,
        )

    def _along(self, params: Any, state: Belief, query: Query) -> tuple[Gaussian, Array]:
        """The belief about the item's linear term, and the abilities' covariance with it."""
        slopes = self.slopes(params, query)
        covariance = (state.covariance * slopes[None]).sum(axis=1)
        mean, variance = (slopes * state.mean).sum(), (slopes * covariance).sum()
        return Gaussian(mean + params["intercept"], jnp.maximum(variance, 1e-10)), covariance

    def predict(self, params: Any, state: Belief, query: Query) -> Logit:
        return mean_logit(curve(params, self._along(params, state, query)[0].nodes()), WEIGHTS)

    def update(self, params: Any, state: Belief, query: Query, correct: Scalar) -> Belief:
        before, covariance = self._along(params, state, query)
        after = before.conditioned(lambda linear: jax.nn.sigmoid((2 * correct - 1) * curve(params, linear)))
        gain = covariance / before.variance
        narrowing = jnp.outer(gain, gain) * (before.variance - after.variance)
        return Belief(state.mean + gain * (after.mean - before.mean), state.covariance - narrowing)

    def quantile(self, params: Any, state: Belief, query: Query, level: Scalar) -> Logit:
        return curve(params, self._along(params, state, query)[0].quantile(level))

    def latent(self, params: Any, state: Belief) -> dict[str, Array]:
        return {"ability": state.mean, "sd": jnp.sqrt(jnp.diagonal(state.covariance))}
