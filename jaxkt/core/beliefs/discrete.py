"""An exact belief over finitely many states, and its updates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.beliefs.gaussian import mean_logit
from jaxkt.core.interface import log_loss

_LEAST = 1e-30


class Binary(NamedTuple):
    """The log-odds that something holds, such as mastery. Elementwise."""

    log_odds: Array

    def smoothed(self, slope: "Binary") -> "Binary":
        """See `Discrete.smoothed`."""
        holds, fails = (jax.nn.sigmoid(sign * self.log_odds) + sign * slope.log_odds for sign in (1, -1))
        return Binary(jnp.log(jnp.maximum(holds, _LEAST)) - jnp.log(jnp.maximum(fails, _LEAST)))

    def distribution(self) -> Any:
        import distrax

        return distrax.Bernoulli(logits=self.log_odds)


class Discrete(NamedTuple):
    """Log weights, up to a constant, as probabilities would stick at 0 or 1 in float32.

    `logits` is always the log-odds of a right answer in each state.
    """

    log_weights: Array

    @property
    def probabilities(self) -> Array:
        return jax.nn.softmax(self.log_weights)

    def logit(self, logits: Array) -> Array:
        """The log-odds of a right answer, with the state summed out."""
        return mean_logit(logits, jnp.exp(self._levelled().log_weights))

    def given(self, correct: Array, logits: Array) -> "Discrete":
        """Bayes' rule."""
        return Discrete(self.log_weights - log_loss(logits, correct))._levelled()

    def quantile(self, level: Array, logits: Array) -> Array:
        logits, weights = jax.lax.sort_key_val(logits, self.probabilities)
        return logits[jnp.argmax(jnp.cumsum(weights) >= level)]

    def moved(self, transition: Array) -> "Discrete":
        """After one step of a Markov chain. `transition[i, j]` is the chance of going from `i` to `j`."""
        return Discrete(jnp.log(self.probabilities @ transition + 1e-30))

    def faded(self, kept: Array, prior: "Discrete") -> "Discrete":
        """With the chance `1 - kept`, the state is drawn afresh from `prior`."""
        return Discrete(jnp.log(kept * self.probabilities + (1 - kept) * prior.probabilities + 1e-30))

    def smoothed(self, slope: "Discrete") -> "Discrete":
        """Given later answers too. `slope` is the gradient of their log-likelihood by this belief."""
        return Discrete(jnp.log(jnp.maximum(jax.nn.softmax(self.log_weights) + slope.log_weights, _LEAST)))

    def distribution(self) -> Any:
        import distrax

        return distrax.Categorical(logits=self.log_weights)

    def _levelled(self) -> "Discrete":
        return Discrete(self.log_weights - jax.lax.stop_gradient(self.log_weights.max()))
