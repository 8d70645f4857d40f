"""An exact belief over finitely many states, and its updates."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.beliefs.gaussian import LEAST_PROBABILITY, mean_logit, safe_log
from jaxkt.core.interface import log_loss

if TYPE_CHECKING:
    import distrax


class Binary(NamedTuple):
    """The log-odds that something holds, such as mastery. Elementwise."""

    log_odds: Array

    def smoothed(self, gradient: "Binary") -> "Binary":
        """See `Discrete.smoothed`."""
        holds = jax.nn.sigmoid(self.log_odds) + gradient.log_odds
        fails = jax.nn.sigmoid(-self.log_odds) - gradient.log_odds
        return Binary(_log_of_rounded(holds) - _log_of_rounded(fails))

    def distribution(self) -> "distrax.Distribution":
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
        return Discrete(safe_log(self.probabilities @ transition))

    def faded(self, kept: Array, prior: "Discrete") -> "Discrete":
        """With the chance `1 - kept`, the state is drawn afresh from `prior`."""
        return Discrete(safe_log(kept * self.probabilities + (1 - kept) * prior.probabilities))

    def smoothed(self, gradient: "Discrete") -> "Discrete":
        """Given later answers too. `gradient` is that of their log-likelihood by this belief."""
        return Discrete(_log_of_rounded(self.probabilities + gradient.log_weights))

    def distribution(self) -> "distrax.Distribution":
        import distrax

        return distrax.Categorical(logits=self.log_weights)

    def _levelled(self) -> "Discrete":
        """With its highest log weight at 0, so that the weights neither overflow nor all vanish."""
        return Discrete(self.log_weights - jax.lax.stop_gradient(self.log_weights.max()))


def _log_of_rounded(probability: Array) -> Array:
    """The logarithm of a sum that rounding may have taken to 0 or below."""
    return jnp.log(jnp.maximum(probability, LEAST_PROBABILITY))
