"""The shapes and types of a carry, and lanes that hold no student yet."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.checks import Checked
from jaxkt.core.driver.advance import FIXED_SEED, advance
from jaxkt.core.driver.carry import Carry, split_state
from jaxkt.core.driver.lookup import Events, Lookup, answer_params, look_up
from jaxkt.core.interface import Filter, SkillState, State
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.precision import float_dtype
from jaxkt.errors import InputError


def carry_shapes(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> Carry:
    """The shapes and types of one lane's carry. `events` may have any shape."""
    axes = np.ndim(events.item)
    event = jax.tree.map(lambda column: jax.ShapeDtypeStruct(column.shape[axes:], column.dtype), events)
    leaves, tree = jax.tree.flatten((model, params, lookup, event))
    return _traced_shapes(tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves), float_dtype())


# Live calls ask again and again, and tracing would take longer than all else that they do.
@lru_cache(maxsize=256)
def _traced_shapes(tree: Any, types: tuple[tuple[tuple[int, ...], np.dtype], ...], floats: np.dtype) -> Carry:
    """`floats` only keeps the results for float32 and float64 apart."""
    return jax.eval_shape(empty_carry, *tree.unflatten(jax.ShapeDtypeStruct(*kind) for kind in types))


def blank_lanes(model: Filter, params: FlatParams, lookup: Lookup, events: Events, xp: Any = np) -> Carry:
    """An empty carry for each lane of `[steps, lanes]` events, as arrays of the module `xp`."""
    lanes, shapes = events.item.shape[1], carry_shapes(model, params, lookup, events)
    return jax.tree.map(lambda leaf: xp.zeros((lanes, *leaf.shape), leaf.dtype), shapes)


def lane_size(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> int:
    """How many numbers one lane's carry holds. `events` may have any shape."""
    return sum(leaf.size for leaf in jax.tree.leaves(carry_shapes(model, params, lookup, events)))


def empty_carry(model: Filter, params: FlatParams, lookup: Lookup, event: Events) -> Carry:
    """A lane before its first student, for events like this one.

    A state gets the widest types that it ever takes, or a first state of `0` would round every update.
    """
    inputs = look_up(params, lookup, event)
    state = split_state(Checked(model).prior(answer_params(params, inputs), event.classes))
    while not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(state)):
        with _refusing_rounded_writes():
            _, moment = advance(model, params, FIXED_SEED, _zeros_for(state, lookup, event), inputs)
        wider = jax.tree.map(_widened, state, split_state(moment.after))
        if _dtypes(wider) == _dtypes(state):
            break
        state = wider
    return _zeros_for(state, lookup, event)


@contextmanager
def _refusing_rounded_writes() -> Iterator[None]:
    """`.at[].add` keeps an array's type, so that there only JAX's warning shows the rounding."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "scatter inputs have incompatible types.*dtype=float.*to dtype=int")
        try:
            yield
        except FutureWarning as error:
            raise InputError(
                "The filter writes a float into an array of integers, which would round it. "
                "Let `prior` give floats, such as jnp.zeros(2)."
            ) from error


def _widened(old: Array, new: Array) -> Array:
    return old if jnp.issubdtype(old.dtype, jnp.floating) else old.astype(jnp.result_type(old, new))


def _dtypes(state: State) -> list[np.dtype]:
    return [leaf.dtype for leaf in jax.tree.leaves(state)]


def _zeros_for(state: SkillState, lookup: Lookup, event: Events) -> Carry:
    # Each place in a combination has a spare row for writes that must not count, so that no two collide.
    rows = len(lookup.rows) + lookup.slots.shape[1] if jax.tree.leaves(state.skills) else 0
    zero = jnp.zeros((), jnp.int32)
    return Carry(
        shared=jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), state.shared),
        clock=zero,
        born=zero,
        position=zero,
        step=zero,
        item=zero,
        time=jnp.zeros_like(event.time),
        skills=jax.tree.map(lambda row: jnp.zeros((rows, *row.shape), row.dtype), state.skills),
        skill_clock=jnp.zeros(rows, jnp.int32),
        skill_time=jnp.zeros((rows, *event.time.shape), event.time.dtype),
    )
