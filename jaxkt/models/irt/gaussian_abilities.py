"""A Gaussian belief over one or more abilities, for IRT with drift and for multidimensional IRT."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.beliefs.gaussian import (
    Evidence,
    Gaussian,
    JointGaussian,
    answer_likelihood,
    gauss_hermite,
    mean_logit,
)
from jaxkt.core.interface import Filter, Logit, Params, Query, Scalar
from jaxkt.core.params.constraints import Interval, Positive
from jaxkt.core.params.declaration import Param
from jaxkt.core.parts import LatentTraits, StateColumns
from jaxkt.models.irt.item_curves import curve

if TYPE_CHECKING:
    from jaxtyping import Float

SWEEPS = 16  # of expectation propagation
STEP_SHARE = 0.6  # A sweep refits all answers at once, so a full step could swing to and fro.


def drift_params() -> dict[str, Param]:
    return {
        "persistence": Param(0.995, Interval(), prior_sd=2.0),
        "drift_sd": Param(0.1, Positive(), prior_sd=1.0),
    }


class _AnswerFactors(NamedTuple):
    """Each answer as a Gaussian factor on `slopes . abilities`: its precision, and that times its mean."""

    precision: Float[Array, " *answers"]
    shift: Float[Array, " *answers"]


class GaussianAbilities(Filter, LatentTraits, StateColumns):
    """An answer bears on one direction of the abilities, along which the posterior's moments are matched."""

    kind: str
    drift: bool

    @abstractmethod
    def slopes(self, params: Params, query: Query) -> Float[Array, " abilities"]:
        """The item's discrimination on each ability."""

    def forecast(self, params: Params, state: JointGaussian, query: Query) -> JointGaussian:
        if not self.drift:
            return state
        population = self.prior(params, query.classes)
        persistence = params["persistence"]
        return JointGaussian(
            population.mean + persistence * (state.mean - population.mean),
            persistence**2 * state.covariance + params["drift_sd"] ** 2 * population.covariance,
        )

    def predict(self, params: Params, state: JointGaussian, query: Query) -> Logit:
        linear = self._linear_term(params, state, query)
        _, weights = gauss_hermite()
        return mean_logit(curve(self.kind, params, linear.nodes()), weights)

    def update(self, params: Params, state: JointGaussian, query: Query, correct: Scalar) -> JointGaussian:
        before = self._linear_term(params, state, query)
        after = self._given_answer(params, before, correct)
        evidence = Evidence(
            slope=(after.mean - before.mean) / before.variance,
            curvature=(1 - after.variance / before.variance) / before.variance,
        )
        return state.given(evidence, self.slopes(params, query))

    def quantile(self, params: Params, state: JointGaussian, query: Query, level: Scalar) -> Logit:
        return curve(self.kind, params, self._linear_term(params, state, query).quantile(level))

    def emission(
        self, params: Params, points: Float[Array, "points abilities"], query: Query
    ) -> Float[Array, " points"]:
        return curve(self.kind, params, points @ self.slopes(params, query) + params["intercept"])

    def latent(self, params: Params, state: JointGaussian) -> dict[str, Array]:
        return {"ability": state.mean, "sd": jnp.sqrt(jnp.diagonal(state.covariance))}

    def given_all(self, params: Params, queries: Query, correct: Float[Array, " answers"]) -> JointGaussian:
        """By expectation propagation. One pass of updates would weigh each answer by those before it."""
        prior = self.prior(jax.tree.map(lambda by_answer: by_answer[0], params), {})
        prior_precision = jnp.linalg.inv(prior.covariance)
        slopes = jax.vmap(self.slopes)(params, queries)

        def belief(factors: _AnswerFactors) -> JointGaussian:
            covariance = jnp.linalg.inv(prior_precision + slopes.T @ (factors.precision[:, None] * slopes))
            return JointGaussian(
                covariance @ (prior_precision @ prior.mean + factors.shift @ slopes), covariance
            )

        def sweep(_: Array, factors: _AnswerFactors) -> _AnswerFactors:
            marginals = jax.vmap(belief(factors).along)(slopes)
            refitted = jax.vmap(self._refitted)(params, marginals, factors, correct)
            return jax.tree.map(lambda old, new: old + STEP_SHARE * (new - old), factors, refitted)

        flat = _AnswerFactors(jnp.zeros(len(correct)), jnp.zeros(len(correct)))
        return belief(jax.lax.fori_loop(0, SWEEPS, sweep, flat))

    def _refitted(
        self, params: Params, marginal: Gaussian, factor: _AnswerFactors, correct: Scalar
    ) -> _AnswerFactors:
        """The factor that takes the belief without this answer to the moments of the belief with it."""
        is_answer = correct >= 0
        without = marginal.times(-factor.precision, -factor.shift)
        linear = self._given_answer(
            params, without.plus(params["intercept"]), jnp.where(is_answer, correct, 0)
        )
        with_answer = linear.plus(-params["intercept"])
        precision = jnp.maximum(1 / with_answer.variance - 1 / without.variance, 0)
        shift = precision * with_answer.mean + (with_answer.mean - without.mean) / without.variance
        return _AnswerFactors(jnp.where(is_answer, precision, 0), jnp.where(is_answer, shift, 0))

    def _linear_term(self, params: Params, state: JointGaussian, query: Query) -> Gaussian:
        """The belief about `slopes . abilities + intercept`."""
        return state.along(self.slopes(params, query)).plus(params["intercept"])

    def _given_answer(self, params: Params, linear: Gaussian, correct: Scalar) -> Gaussian:
        return linear.conditioned(lambda value: answer_likelihood(curve(self.kind, params, value), correct))
