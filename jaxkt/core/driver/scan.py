"""`advance`, scanned over time and vmapped over lanes. A lane holds histories end to end."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.combinators.ensemble import state_copies
from jaxkt.core.driver.advance import FIXED_SEED, advance
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import Emit
from jaxkt.core.driver.empty_carry import blank_lanes
from jaxkt.core.driver.lookup import Events, Inputs, Lookup, look_up
from jaxkt.core.driver.skill_rows import read_rows
from jaxkt.core.interface import Filter
from jaxkt.core.params.layout import FlatParams


def scan_lanes(
    model: Filter,
    emit: Emit,
    params: FlatParams,
    lookup: Lookup,
    events: Events,
    carry: Carry | None = None,
    seeds: Array | None = None,
    shift: Sequence[Array] | None = None,
    inputs: Inputs | None = None,
) -> tuple[Carry, Any]:
    """Run `[steps, lanes]` events, from `carry` or afresh, and stack what `emit` makes of each moment.

    Args:
        seeds: for `Query.key`, the data of a key for each lane, or for each step and lane.
        shift, inputs: to differentiate by each answer's parameters, a shift to add to them, or the inputs
            that hold them.
    """

    # Each step reads the next one's rows after its own write. Were a step to read and then write, XLA would
    # copy the rows of all skills to keep the two apart.
    def with_rows(carry: Carry, slots: Array) -> tuple[Carry, Any]:
        return carry, read_rows(carry.skill_arrays(), slots) if len(carry.skill_clock) else None

    def step(lane: tuple[Carry, Any], turn: tuple[Inputs, Array, Array | None]) -> tuple[Any, Any]:
        carry, stored = lane
        inputs, next_slots, seed = turn
        if state_copies(model) > 1:  # Every answer's values under every draw would not fit in memory.
            inputs = look_up(params, lookup, inputs.event)
        if shift is not None:
            inputs = inputs._replace(values=tuple(map(jnp.add, inputs.values, shift)))
        carry, moment = advance(model, params, FIXED_SEED if seed is None else seed, carry, inputs, stored)
        return with_rows(carry, next_slots), emit(model, moment)

    carry = blank_lanes(model, params, lookup, events, jnp) if carry is None else carry
    inputs = look_up(params, lookup, events) if inputs is None else inputs
    if seeds is not None:
        seeds = jnp.broadcast_to(seeds, (*events.item.shape, 2))
    first = jax.vmap(with_rows)(carry, inputs.slots[0])
    turns = inputs, jnp.roll(inputs.slots, -1, axis=0), seeds
    (carry, _), emitted = jax.lax.scan(jax.vmap(step), first, turns)
    return carry, emitted
