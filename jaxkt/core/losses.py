"""The training loss of a batch."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.driver import Carry, Moment, emit_logit, scan_lanes
from jaxkt.core.interface import Beliefs, Filter, Query, SkillState, log_loss
from jaxkt.core.lookup import Events, Inputs, Lookup, answer_params, look_up
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.sequences import SequenceModel, lane_logits


def batch_loss(
    model: Filter | SequenceModel,
    params: FlatParams,
    lookup: Lookup,
    events: Events,
    carry: Carry | None = None,
    seeds: Array | None = None,
) -> tuple[Array, Carry | None]:
    """The model's loss summed over each lane, and for a filter the carry to go on from."""
    if isinstance(model, SequenceModel):
        losses = log_loss(lane_logits(model, params, lookup, events, seeds), events.correct)
        return jnp.where(events.correct >= 0, losses, 0.0).sum(axis=0), None
    carry, (logits, moments) = scan_lanes(model, _emit_states, params, lookup, events, carry, seeds)
    # A window's edge and its padding both end a step.
    opens_step = moments.opens_step.at[0].set(True) | (events.correct < 0)
    beliefs = Beliefs(logits, moments.before, moments.after, _settled(moments.after, opens_step), opens_step)

    def loss(inputs: Inputs, beliefs: Beliefs, query: Query, correct: Array) -> Array:
        return model.loss(answer_params(params, inputs), beliefs, query, correct)

    losses = jax.vmap(jax.vmap(loss))(
        look_up(params, lookup, events), beliefs, moments.query, moments.correct
    )
    return jnp.where(events.correct >= 0, losses, 0.0).sum(axis=0), carry


def _emit_states(model: Filter, moment: Moment) -> tuple[Array, Moment]:
    return emit_logit(model, moment), moment._replace(params=())


def _settled(after: Any, opens_step: Array) -> Any:
    """Each cell's state, with the shared part taken from the last cell of its step."""
    steps, lanes = opens_step.shape
    closes_step = jnp.roll(opens_step, -1, axis=0)
    last = jax.lax.cummin(jnp.where(closes_step, jnp.arange(steps)[:, None], steps), reverse=True)

    def at_end(shared: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[last, jnp.arange(lanes)[None]], shared)

    return after._replace(shared=at_end(after.shared)) if isinstance(after, SkillState) else at_end(after)
