"""One lane through one answer. Prediction, training and live use all go through `advance`.

A blank answer is a probe: it is predicted and leaves no mark. A filter's methods also run where their
result is thrown away, as on padding. A NaN there would still reach the gradient, so they are only ever
handed a query that a real answer could have.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.checks import Checked
from jaxkt.core.driver.carry import PRESET, Carry, joined_state, select, split_state
from jaxkt.core.driver.lookup import Inputs, answer_params, skill_weights
from jaxkt.core.driver.skill_rows import read_rows, write_rows
from jaxkt.core.interface import Filter, Params, Query, State
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK

FIXED_SEED = np.zeros(2, np.uint32)


class Moment(NamedTuple):
    """One answer as the filter met it.

    Attributes:
        before, after: the state from which the answer is predicted, and the state given the answer.
        carry: the lane after the answer, without the rows of its skills.
    """

    params: Params
    query: Query
    correct: Array
    before: State
    after: State
    opens_step: Array
    carry: Carry


def first_query(inputs: Inputs, seed: Any = FIXED_SEED) -> Query:
    """The query as it is for a student with no history."""
    event = inputs.event
    return Query(
        item=event.item,
        skills=inputs.skills,
        weights=skill_weights(jnp.asarray(inputs.slots)),
        position=jnp.int32(0),
        previous_item=jnp.int32(-1),
        elapsed=jnp.zeros(()),
        skill_steps=jnp.zeros(len(inputs.slots)),
        skill_elapsed=jnp.zeros(len(inputs.slots)),
        controls=jnp.asarray(event.controls, float),
        features=jnp.asarray(inputs.features, float),
        classes=event.classes,
        seed=seed,
        seen=inputs.seen,
        extra=event.extra,
    )


def advance(
    model: Filter, params: FlatParams, seed: Any, carry: Carry, inputs: Inputs, stored: Any = None
) -> tuple[Carry, Moment]:
    """Take one lane through one answer. It touches only the rows of that answer's skills.

    `stored` has those rows of the carry's skill arrays, if they have been read already.
    """
    methods, event = Checked(model), inputs.event
    values = answer_params(params, inputs)
    position = jnp.where(event.first, 0, carry.position)
    born = jnp.where(event.first, carry.clock, carry.born)
    started = position > 0
    opens_step = ~started | (event.step != carry.step)
    clock = carry.clock + opens_step
    query = first_query(inputs, seed)._replace(
        position=position,
        previous_item=jnp.where(started, carry.item, -1),
        elapsed=jnp.where(started, _seconds_between(carry.time, event.time), 0.0),
    )

    prior = methods.prior(values, event.classes)
    shared, rows = split_state(prior)
    shared = select(started, carry.shared, shared)

    has_rows = len(carry.skill_clock) > 0
    if has_rows:
        stored = stored or read_rows(carry.skill_arrays(), inputs.slots)
        practised = (stored["skill_clock"] > born) & (inputs.slots >= 0)
        seconds = _seconds_between(stored["skill_time"], event.time[None])
        query = query._replace(
            skill_steps=jnp.where(practised, clock - stored["skill_clock"], 0).astype(float),
            skill_elapsed=jnp.where(practised, seconds, 0.0),
        )
        known = practised | (stored["skill_clock"] == PRESET)
        rows = select(known, stored["skills"], jax.tree.map(lambda row: row[None], rows))
        recalled = methods.recall(values, rows, query._replace(skill_steps=query.skill_steps.clip(min=1)))
        rows = select(query.skill_steps > 0, recalled, rows)

    later_query = query._replace(position=position.clip(min=1))
    forecast = methods.forecast(values, joined_state(prior, shared, rows), later_query)
    shared = select(started & opens_step, split_state(forecast).shared, shared)
    before = joined_state(prior, shared, rows)

    absorbed = event.correct != BLANK
    correct = jnp.where(absorbed, event.correct, 0).astype(float)
    after = methods.update(values, before, query, correct)

    def if_absorbed(new: Any, old: Any) -> Any:
        return jax.tree.map(lambda new, old: jnp.where(absorbed, new, old).astype(old.dtype), new, old)

    carry = carry._replace(
        shared=if_absorbed(split_state(after).shared, carry.shared),
        clock=if_absorbed(clock, carry.clock),
        born=born,
        position=position + absorbed,
        step=if_absorbed(event.step, carry.step),
        item=if_absorbed(event.item, carry.item),
        time=if_absorbed(event.time, carry.time),
    )
    if has_rows:
        spare = len(carry.skill_clock) - 1 - jnp.arange(len(inputs.slots))
        slots = jnp.where(absorbed & (inputs.slots >= 0), inputs.slots, spare)
        new = {"skills": split_state(after).skills, "skill_clock": clock, "skill_time": event.time[None]}
        carry = carry._replace(**write_rows(carry.skill_arrays(), slots, stored, new))
    return carry, Moment(values, query, correct, before, after, opens_step, carry.without_skill_arrays())


def _seconds_between(earlier: Array, later: Array) -> Array:
    """Times are pairs that add up to the seconds, so each half is subtracted on its own."""
    return (later - earlier).astype(float).sum(axis=-1).clip(min=0)
