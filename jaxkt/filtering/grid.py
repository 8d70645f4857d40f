"""An exact belief over a finite set of latent states."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxkt.filtering.gaussian import mean_logit
from jaxkt.filtering.interface import Filter, Logit, Query, Scalar, log_loss


class GridFilter(Filter):
    """Defined by `population` and `emission` alone. The state is a log weight for each latent point."""

    def prior(self, params: Any, student: Any) -> Array:
        return self.population(params)[1]

    def logits(self, params: Any, query: Query) -> Array:
        return self.emission(params, self.population(params)[0], query)

    def predict(self, params: Any, state: Array, query: Query) -> Logit:
        return mean_logit(self.logits(params, query), jnp.exp(state))

    def update(self, params: Any, state: Array, query: Query, correct: Scalar) -> Array:
        joint = state - log_loss(self.logits(params, query), correct)
        return joint - jax.lax.stop_gradient(joint.max())

    def quantile(self, params: Any, state: Array, query: Query, level: Scalar) -> Logit:
        logits, weights = jax.lax.sort_key_val(self.logits(params, query), jax.nn.softmax(state))
        return logits[jnp.argmax(jnp.cumsum(weights) >= level)]
