"""Reading and writing a few rows of arrays that have one for each skill, at a cost that ignores the rest."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_TRUSTED: dict[str, Any] = {"unique_indices": True, "mode": "promise_in_bounds"}


def read_rows(arrays: Any, slots: Array) -> Any:
    return jax.tree.map(lambda array: array.at[slots].get(mode="promise_in_bounds"), arrays)


def write_rows(arrays: Any, slots: Array, old: Any, new: Any) -> Any:
    """`arrays`, with `new` in place of the rows `old` that they have at `slots`."""

    def write(array: Array, old: Array, new: Array) -> Array:
        replace = _replaced_differentiably if jnp.issubdtype(array.dtype, jnp.floating) else _replaced
        return replace(array, slots, old, new.astype(array.dtype))

    return jax.tree.map(write, arrays, old, new)


def _replaced(array: Array, slots: Array, old: Array, new: Array) -> Array:
    return array.at[slots].set(new, **_TRUSTED)


_replaced_differentiably = jax.custom_jvp(_replaced)


@_replaced_differentiably.defjvp
def _replaced_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The gradient of a plain write reads a row and then clears it, for which XLA copies the whole array.
    (_, slots, _, _), (array, _, old, new) = primals, tangents
    return _replaced(*primals), array.at[slots].add(new - old, **_TRUSTED)
