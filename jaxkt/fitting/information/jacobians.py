"""Functions of an item's parameters, with their derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxkt.batching.jit import compiled
from jaxkt.core.driver import first_query
from jaxkt.core.interface import Filter, Query
from jaxkt.core.lookup import Events, Inputs, Lookup, answer_params, look_up
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional
from jaxkt.fitting.information.blocks import Block


@compiled(static=3)
def with_jacobian(
    model: Filter,
    function: Callable[[Filter, Any, Query, Any], Any],
    members: tuple[int, ...],
    params: FlatParams,
    lookup: Lookup,
    questions: Events,
    argument: Any = None,
) -> Any:
    """`function` of each question, and its `[questions, size, ...]` derivatives by the `members`."""
    block = Block(params.layout, members)

    def one(inputs: Inputs) -> Any:
        def shifted(shift: Any) -> Any:
            shifts, pairs = block.split(shift), enumerate(zip(params.values, inputs.values, strict=True))
            values = tuple(
                (whole if own is None else own) + shifts.get(index, 0) for index, (whole, own) in pairs
            )
            return function(
                model, answer_params(params, inputs._replace(values=values)), first_query(inputs), argument
            )

        def along(direction: Any) -> Any:
            return jax.jvp(shifted, (jnp.zeros(block.size, jnp.float32),), (direction,))

        return jax.vmap(along, out_axes=(None, 0))(np.eye(block.size, dtype=np.float32))

    return jax.vmap(one)(look_up(params, lookup, questions))


def emission(model: Filter, params: Any, query: Query, points: Any) -> Any:
    return optional(model).emission(params, points, query)


def item_values(model: Filter, params: Any, query: Query, _: None) -> Any:
    return optional(model).item_values(params, query)
