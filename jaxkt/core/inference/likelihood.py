"""The likelihood of answers that are packed into lanes."""

import jax.numpy as jnp
from jax import Array

from jaxkt.core.driver.emit import emit_logit
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.driver.scan import scan_lanes
from jaxkt.core.interface import Filter, log_loss
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK


def answer_log_likelihoods(logits: Array, correct: Array) -> Array:
    """The log probability of each outcome under its predicted log-odds; 0 for a blank."""
    known = correct != BLANK
    return jnp.where(known, -log_loss(logits, jnp.where(known, correct, 0)), 0)


def lane_log_likelihoods(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> Array:
    """The `[lanes]` log-likelihoods of `[steps, lanes]` events."""
    _, logits = scan_lanes(model, emit_logit, params, lookup, events)
    return answer_log_likelihoods(logits, events.correct).sum(axis=0)
