"""Reading and writing a few rows of tables that have one for each skill, at a cost that ignores the rest."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_TRUSTED: dict[str, Any] = {"unique_indices": True, "mode": "promise_in_bounds"}


def read_rows(tables: Any, slots: Array) -> Any:
    return jax.tree.map(lambda table: table.at[slots].get(mode="promise_in_bounds"), tables)


def write_rows(tables: Any, slots: Array, old: Any, new: Any) -> Any:
    """`tables`, with `new` in place of the rows `old` that they have at `slots`."""

    def write(table: Array, old: Array, new: Array) -> Array:
        replace = _replaced_smoothly if jnp.issubdtype(table.dtype, jnp.floating) else _replaced
        return replace(table, slots, old, new.astype(table.dtype))

    return jax.tree.map(write, tables, old, new)


def _replaced(table: Array, slots: Array, old: Array, new: Array) -> Array:
    return table.at[slots].set(new, **_TRUSTED)


_replaced_smoothly = jax.custom_jvp(_replaced)


@_replaced_smoothly.defjvp
def _as_a_sum(values: Any, changes: Any) -> tuple[Array, Array]:
    # The gradient of a plain write reads a row and then clears it, for which XLA copies the whole table.
    (_, slots, _, _), (table, _, old, new) = values, changes
    return _replaced(*values), table.at[slots].add(new - old, **_TRUSTED)
