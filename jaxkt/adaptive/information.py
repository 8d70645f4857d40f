"""How much an answer is expected to tell about a student."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import entr
from jaxtyping import Array

from jaxkt.filtering.driver import Moment, emit_probability, probability
from jaxkt.filtering.interface import Filter

LEVELS = ((np.arange(64) + 0.5) / 64).astype(np.float32)


def emit_information(model: Filter, moment: Moment) -> Array:
    """The answer's entropy, less what would remain if the state were known. Without a belief, the entropy."""
    split = emit_uncertainty(model, moment)
    return split["epistemic"] if split else _entropy(emit_probability(model, moment))


def emit_uncertainty(model: Filter, moment: Moment) -> dict[str, Array]:
    """The answer's entropy in nats: what would remain if the state were known, and the rest."""
    logits = jax.vmap(lambda level: model.quantile(moment.params, moment.before, moment.query, level))(LEVELS)
    if logits is None:
        return {}
    p = probability(logits)
    aleatoric = jnp.mean(_entropy(p))
    return {"aleatoric": aleatoric, "epistemic": jnp.maximum(_entropy(jnp.mean(p)) - aleatoric, 0)}


def _entropy(p: Array) -> Array:
    return entr(p) + entr(1 - p)
