"""Many possible futures of one student, who answers planned questions as the model expects."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.batching.jit import compiled
from jaxkt.batching.probes import answered, ask, emit_spread, over_lanes
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import emit_probability
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.interface import Filter
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK

Future = tuple[Array, dict[str, Array]]


@compiled()
def futures(
    model: Filter,
    params: FlatParams,
    lookup: Lookup,
    carry: Carry,
    plan: Events,
    uniforms: Array,
    items: Array,
    combinations: Array,
) -> Future:
    """`[paths, steps]` chances of the planned answers, and `emit_spread` of the `items` after each.

    A blank in the `plan` stays blank. `uniforms` has a random draw for each path and step.
    """

    def step(carry: Carry, turn: tuple[Events, Array]) -> tuple[Carry, Future]:
        event, uniform = turn
        p = ask(
            model, emit_probability, params, lookup, carry, event, event.item[None], event.combination[None]
        )[0]
        correct = jnp.where(event.correct == BLANK, BLANK, uniform < p).astype(jnp.int8)
        carry = answered(model, params, lookup, carry, event._replace(correct=correct))
        next_step = event._replace(step=carry.step + 1)
        return carry, (p, ask(model, emit_spread, params, lookup, carry, next_step, items, combinations))

    def path(path_uniforms: Array) -> Future:
        _, future = jax.lax.scan(step, carry, (plan, path_uniforms))
        return future

    return over_lanes(model, path, uniforms, len(items))
