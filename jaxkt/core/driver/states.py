"""The filter's own state within a carry."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.checks import Checked
from jaxkt.core.driver.carry import Carry, joined_state, select, split_state
from jaxkt.core.driver.lookup import Events, Lookup, answer_params, look_up
from jaxkt.core.interface import Filter, State
from jaxkt.core.params.layout import FlatParams


def filter_state(
    model: Filter, params: FlatParams, lookup: Lookup, carry: Carry, context: Events, skills: int
) -> State:
    """One student's state, in which the prior stands wherever they have given no answer yet.

    Args:
        context: an event with the student's classes. Its item and skills are those of a shared prior.
        skills: how many skills the bank has. A `SkillState` gets a row for each.
    """

    def prior_for(lookup: Lookup, event: Events) -> State:
        return Checked(model).prior(answer_params(params, look_up(params, lookup, event)), event.classes)

    def prior_of_skill(slot: Array) -> State:
        only_skill = jnp.full_like(lookup.slots[:1], -1).at[0, 0].set(slot)
        event = context._replace(combination=jnp.int32(0))
        return split_state(prior_for(lookup._replace(slots=only_skill), event)).skills

    lookup = jax.tree.map(jnp.asarray, lookup)
    prior = prior_for(lookup, context)
    shared = select(carry.position > 0, carry.shared, split_state(prior).shared)
    if not len(carry.skill_clock):
        return joined_state(prior, shared, carry.skills)
    practised = carry.skill_clock[:skills] > carry.born
    rows = jax.tree.map(lambda rows: rows[:skills], carry.skills)
    priors = jax.vmap(prior_of_skill)(jnp.arange(skills, dtype=jnp.int32))
    return joined_state(prior, shared, select(practised, rows, priors))
