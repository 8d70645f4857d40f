"""A batch's lanes, scanned a window of steps at a time, so that memory does not grow with their length."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import Emit
from jaxkt.core.driver.empty_carry import blank_lanes
from jaxkt.core.driver.lookup import Events
from jaxkt.core.driver.scan import scan_lanes
from jaxkt.core.functions.batch import Batch
from jaxkt.core.interface import Filter
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK

Total = TypeVar("Total")


def in_cells(events: Events, rows: Array) -> Events:
    """The flat `events` at `rows`. Padding is a blank copy of a real answer, which keeps it finite."""
    taken = jax.tree.map(lambda column: column[rows], events)
    return taken._replace(first=taken.first & (rows >= 0), correct=jnp.where(rows >= 0, taken.correct, BLANK))


def scan_windows(
    model: Filter,
    emit: Emit,
    params: FlatParams,
    batch: Batch,
    events: Events,
    key: Array | None,
    gather: Callable[[Total, Array, Any], tuple[Total, Any]],
    total: Total,
) -> tuple[Total, Any]:
    """Run the batch's flat `events`, and reduce what `emit` makes of them.

    Args:
        key: if given, each student's `Query.key` derives from it.
        gather: takes the `total` so far, a window's `[steps, lanes]` answers and what was emitted for them.
            It gives the new total, and anything to stack over the windows.
    """
    lookup, lanes = jax.tree.map(jnp.asarray, (batch.lookup, batch.lanes))
    seeds = None if key is None else student_seeds(key, batch.n_students)[batch.student]

    # A gradient keeps only the carry between windows, and works out the rest again.
    @jax.checkpoint
    def window(so_far: tuple[Carry, Total], rows: Array) -> tuple[tuple[Carry, Total], Any]:
        carry, total = so_far
        window_seeds = None if seeds is None else seeds[rows]
        carry, emitted = scan_lanes(model, emit, params, lookup, in_cells(events, rows), carry, window_seeds)
        total, stacked = gather(total, rows, emitted)
        return (carry, total), stacked

    carry = blank_lanes(model, params, lookup, jax.eval_shape(in_cells, events, lanes[0]), jnp)
    (_, total), stacked = jax.lax.scan(window, (carry, total), lanes)
    return total, stacked


def by_answer(
    model: Filter, emit: Emit, params: FlatParams, batch: Batch, events: Events, key: Array | None
) -> Any:
    """What `emit` makes of each answer, in the batch's order."""
    _, emitted = scan_windows(model, emit, params, batch, events, key, _stack_all, None)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[3:])[batch.cell], emitted)


def _stack_all(total: None, rows: Array, emitted: Any) -> tuple[None, Any]:
    return total, emitted


def student_seeds(key: Array, students: int) -> Array:
    """The `[students, 2]` data of keys for `Query.seed`, from a key of any kind."""
    return jax.random.bits(key, (students, 2), jnp.uint32)
