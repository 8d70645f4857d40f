"""How much an answer is expected to tell about a student."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.special import ndtr, softmax

from jaxkt.filtering.driver import Moment, probability
from jaxkt.filtering.interface import Filter
from jaxkt.filtering.probing import quantiles

# Evenly spaced in standard deviations, so that the tails count, on which a very easy or hard item bears.
_DEVIATES = np.linspace(-3.4, 3.4, 48)
LEVELS = ndtr(_DEVIATES).astype(np.float32)
WEIGHTS = softmax(-0.5 * _DEVIATES**2).astype(np.float32)


def emit_uncertainty(model: Filter, moment: Moment) -> dict[str, Array]:
    """The answer's entropy in nats: what would remain if the state were known, and the rest."""
    if (logits := quantiles(model, moment, LEVELS)) is None:
        return {}
    p = probability(logits)
    aleatoric = _mean(_entropy(p))
    return {"aleatoric": aleatoric, "epistemic": jnp.maximum(_entropy(_mean(p)) - aleatoric, 0)}


def emit_information(model: Filter, moment: Moment) -> Array:
    """The mutual information of the answer and the state."""
    return emit_uncertainty(model, moment)["epistemic"]


def emit_fisher(model: Filter, moment: Moment) -> Array:
    """At the belief's mean, in units of its variance. For the 2PL, `a² p (1 - p)` times that variance."""
    logits = jnp.asarray(quantiles(model, moment, LEVELS))
    return _variance(logits) * jax.nn.sigmoid(_mean(logits)) * jax.nn.sigmoid(-_mean(logits))


def emit_variance(model: Filter, moment: Moment) -> Array:
    """Of the belief about P(correct)."""
    return _variance(probability(jnp.asarray(quantiles(model, moment, LEVELS))))


def _mean(values: Array) -> Array:
    return (WEIGHTS * values).sum()


def _variance(values: Array) -> Array:
    return _mean((values - _mean(values)) ** 2)


def _entropy(p: Array) -> Array:
    return -p * jnp.log(p) - (1 - p) * jnp.log(1 - p)
