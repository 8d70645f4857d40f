"""The training loss of answers that are packed into lanes."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.checks import Checked
from jaxkt.core.combinators.base import implements
from jaxkt.core.driver.advance import Moment
from jaxkt.core.driver.carry import Carry, joined_state, split_state
from jaxkt.core.driver.emit import emit_logit
from jaxkt.core.driver.lookup import Events, Inputs, Lookup, answer_params, look_up
from jaxkt.core.driver.scan import scan_lanes
from jaxkt.core.inference.likelihood import answer_log_likelihoods
from jaxkt.core.interface import Beliefs, Filter, Query, State
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.sequence_model import SequenceModel, lane_logits
from jaxkt.data.responses import BLANK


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
        logits = lane_logits(model, params, lookup, events, seeds)
    elif not implements(model, "loss"):
        carry, logits = scan_lanes(model, emit_logit, params, lookup, events, carry, seeds)
    else:
        return _custom_loss(model, params, lookup, events, carry, seeds)
    return -answer_log_likelihoods(logits, events.correct).sum(axis=0), carry


def _custom_loss(
    model: Filter,
    params: FlatParams,
    lookup: Lookup,
    events: Events,
    carry: Carry | None,
    seeds: Array | None,
) -> tuple[Array, Carry]:
    """It is computed after the scan, as it may need the state at the end of each answer's step."""
    carry, (logits, moments) = scan_lanes(model, _emit_states, params, lookup, events, carry, seeds)
    blank = events.correct == BLANK
    # A window's edge and its padding both end a step.
    opens_step = moments.opens_step.at[0].set(True) | blank
    beliefs = Beliefs(logits, moments.before, moments.after, _settled(moments.after, opens_step), opens_step)

    def loss(inputs: Inputs, beliefs: Beliefs, query: Query, correct: Array) -> Array:
        return Checked(model).loss(answer_params(params, inputs), beliefs, query, correct)

    inputs = look_up(params, lookup, events)
    losses = jax.vmap(jax.vmap(loss))(inputs, beliefs, moments.query, moments.correct)
    return jnp.where(blank, 0.0, losses).sum(axis=0), carry


def _emit_states(model: Filter, moment: Moment) -> tuple[Array, Moment]:
    return emit_logit(model, moment), moment._replace(params=())


def _settled(after: State, opens_step: Array) -> State:
    """Each answer's state, with the shared part taken from the last answer of its step."""
    steps, lanes = opens_step.shape
    closes_step = jnp.roll(opens_step, -1, axis=0)
    last = jax.lax.cummin(jnp.where(closes_step, jnp.arange(steps)[:, None], steps), reverse=True)
    shared, skills = split_state(after)
    return joined_state(after, jax.tree.map(lambda leaf: leaf[last, jnp.arange(lanes)[None]], shared), skills)
