"""How much an answer is expected to tell about a student."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr, softmax

from jaxkt.batching.probes import quantiles
from jaxkt.core.combinators.ensemble import Ensemble, mean_over_draws
from jaxkt.core.driver.advance import Moment
from jaxkt.core.driver.emit import Emit, probability
from jaxkt.core.interface import Filter, Params, State

WIDEST_DEVIATE = 3.3  # sds, which hold 99.9% of a normal distribution


class Quadrature(NamedTuple):
    """Levels of quantiles, evenly spaced in sds. The tails need points too, for very easy or hard items."""

    levels: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, count: int) -> "Quadrature":
        deviates = np.linspace(-WIDEST_DEVIATE, WIDEST_DEVIATE, count)
        return cls(ndtr(deviates).astype(np.float32), softmax(-0.5 * deviates**2).astype(np.float32))

    def mean(self, values: Array) -> Array:
        # A sum would be fused with the quantiles, and work them out anew for every item: 7x slower.
        return values @ self.weights

    def variance(self, values: Array) -> Array:
        return self.mean((values - self.mean(values)) ** 2)


FINE = Quadrature.of(48)
COARSE = Quadrature.of(16)


def emit_uncertainty(model: Filter, moment: Moment) -> dict[str, Array]:
    """The answer's entropy in nats: what would remain if the state were known, and the rest."""
    logits = quantiles(model, moment, FINE.levels)
    if logits is None:
        return {}
    p = probability(logits)
    aleatoric = FINE.mean(_entropy(p))
    return {"aleatoric": aleatoric, "epistemic": jnp.maximum(_entropy(FINE.mean(p)) - aleatoric, 0)}


def emit_information(model: Filter, moment: Moment) -> Array:
    """The mutual information of the answer and the state."""
    return emit_uncertainty(model, moment)["epistemic"]


def emit_fisher(model: Filter, moment: Moment) -> Array:
    """The Fisher information at the belief's mean, times its variance: for the 2PL, `a² p (1 - p) var`."""
    logits = jnp.asarray(quantiles(model, moment, COARSE.levels))
    mean = COARSE.mean(logits)
    return COARSE.variance(logits) * jax.nn.sigmoid(mean) * jax.nn.sigmoid(-mean)


def emit_variance(model: Filter, moment: Moment) -> Array:
    """The variance of the belief about P(correct)."""
    return FINE.variance(probability(jnp.asarray(quantiles(model, moment, FINE.levels))))


def given_parameters(model: Filter, emit: Emit, moment: Moment) -> Array:
    """What `emit` says if the parameters are known, averaged over any draws of them."""
    if not isinstance(model, Ensemble):
        return emit(model, moment)

    def of_draw(params: Params, before: State) -> Array:
        return emit(model.inner, moment._replace(params=params, before=before, after=None))

    return mean_over_draws(model.each(of_draw, moment.params, moment.before))


def _entropy(p: Array) -> Array:
    p = p.clip(1e-7, 1 - 1e-7)
    return -p * jnp.log(p) - (1 - p) * jnp.log(1 - p)
