"""The values that a model derives from an item's parameters, with their Jacobians."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.batching.jit import compiled
from jaxkt.core.driver.advance import first_query
from jaxkt.core.driver.lookup import Events, Inputs, Lookup, answer_params, look_up
from jaxkt.core.interface import Filter
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional
from jaxkt.fitting.information.blocks import Block


@compiled(static=2)
def item_values_and_jacobians(
    model: Filter, members: tuple[int, ...], params: FlatParams, lookup: Lookup, questions: Events
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The model's `item_values` of each question, and their `[questions, size]` derivatives by `members`."""
    block = Block(params.layout, members)

    def of_question(inputs: Inputs) -> tuple[dict[str, Array], dict[str, Array]]:
        def shifted(shift: Array) -> dict[str, Array]:
            values = list(inputs.values)
            for index, part in block.split(shift).items():
                values[index] = part + (params.values[index] if values[index] is None else values[index])
            moved = answer_params(params, inputs._replace(values=tuple(values)))
            return optional(model).item_values(moved, first_query(inputs))

        no_shift = jnp.zeros(block.size)
        return shifted(no_shift), jax.jacfwd(shifted)(no_shift)

    return jax.vmap(of_question)(look_up(params, lookup, questions))
