"""The one driver: a filter scanned over time and vmapped over lanes.

A lane holds several students' histories end to end. `advance` takes one lane through one answer, and serves
prediction, training and live use alike. A blank answer is a probe: it is predicted and leaves no mark.

A filter's methods also run where their result is thrown away, as on padding. A NaN there would still reach
the gradient, so they are only ever handed a query that a real answer could have.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.combinators.ensemble import state_copies
from jaxkt.core.interface import Filter, Query, SkillState
from jaxkt.core.lookup import Events, Inputs, Lookup, answer_params, look_up, skill_weights
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.skill_rows import read_rows, write_rows
from jaxkt.data.responses import BLANK
from jaxkt.errors import InputError

FIXED_SEED = np.zeros(2, np.uint32)
PRESET = -1  # the stamp of a row that stands in for the prior


class Carry(NamedTuple):
    """A lane's state. A skill's row belongs to the current student only if stamped after `born`."""

    shared: Any
    clock: Any
    born: Any
    position: Any
    step: Any
    item: Any
    time: Any
    skills: Any
    skill_clock: Any
    skill_time: Any

    def skill_arrays(self) -> dict[str, Any]:
        """The fields that have a row for each skill."""
        return {"skills": self.skills, "skill_clock": self.skill_clock, "skill_time": self.skill_time}


class Moment(NamedTuple):
    """One answer as the filter met it."""

    params: Any
    query: Query
    correct: Array
    before: Any
    after: Any
    opens_step: Array


Emit = Callable[[Filter, Moment], Any]


@partial(jax.jit, static_argnums=0)
def _carry_shapes(model: Filter, params: FlatParams, lookup: Lookup, event: Events) -> Carry:
    """A state has the widest types that it ever takes, or a first state of `0` would round every update."""
    inputs = look_up(params, lookup, event)
    state = _parts(model.prior(answer_params(params, inputs), event.classes))
    while not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(state)):
        with _refusing_rounded_writes():
            moment = advance(model, params, FIXED_SEED, _empty_carry(state, lookup, event), inputs)[1]
        after = _parts(moment.after)
        wider = jax.tree.map(lambda old, new: old.astype(_widened(old, new)), state, after)
        if all(jax.tree.leaves(jax.tree.map(lambda old, new: old.dtype == new.dtype, state, wider))):
            break
        state = wider
    return _empty_carry(state, lookup, event)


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


def _widened(old: Array, new: Array) -> Any:
    return old.dtype if jnp.issubdtype(old.dtype, jnp.floating) else jnp.result_type(old, new)


def _empty_carry(state: SkillState, lookup: Lookup, event: Events) -> Carry:
    # Each place in a combination has a spare row for writes that must not count, so that no two collide.
    rows = len(lookup.rows) + lookup.slots.shape[1] if jax.tree.leaves(state.skills) else 0
    skills = jax.tree.map(lambda row: jnp.zeros((rows, *row.shape), row.dtype), state.skills)
    count = jnp.zeros((), jnp.int32)
    stamps = jnp.zeros(rows, jnp.int32), jnp.zeros((rows, *event.time.shape), jnp.float32)
    return Carry(state.shared, count, count, count, count, count, event.time, skills, *stamps)


def first_query(inputs: Inputs, seed: Any = FIXED_SEED) -> Query:
    """The query as it is for a student with no history."""
    event, nothing = inputs.event, np.zeros(len(inputs.slots), np.float32)
    return Query(
        item=event.item,
        skills=inputs.skills,
        weights=skill_weights(inputs.slots),
        position=jnp.int32(0),
        previous_item=jnp.int32(-1),
        elapsed=jnp.float32(0),
        skill_steps=jnp.asarray(nothing),
        skill_elapsed=jnp.asarray(nothing),
        controls=event.controls,
        features=inputs.features,
        classes=event.classes,
        seed=seed,
        extra=event.extra,
    )


def advance(
    model: Filter, params: FlatParams, seed: Any, carry: Carry, inputs: Inputs, stored: Any = None
) -> tuple[Carry, Moment]:
    """Take one lane through one answer. It touches only the rows of that answer's skills.

    `stored` has those rows of the carry's tables, if they have been read already.
    """
    event, own = inputs.event, answer_params(params, inputs)
    absorbed = event.correct != BLANK
    position = jnp.where(event.first, 0, carry.position)
    born = jnp.where(event.first, carry.clock, carry.born)
    started = position > 0
    opens_step = ~started | (event.step != carry.step)
    clock = carry.clock + opens_step
    query = first_query(inputs, seed)._replace(
        position=position,
        previous_item=jnp.where(started, carry.item, -1),
        elapsed=jnp.where(started, (event.time - carry.time).sum().clip(min=0), 0.0),
    )
    declared = model.prior(own, event.classes)
    prior = _parts(declared)
    whole: Any = SkillState if isinstance(declared, SkillState) else lambda shared, _: shared
    shared, rows = _select(started, carry.shared, prior.shared), prior.skills

    has_rows = len(carry.skill_clock) > 0
    if has_rows:
        spare = len(carry.skill_clock) - 1 - jnp.arange(len(inputs.slots))
        slots = jnp.where(absorbed & (inputs.slots >= 0), inputs.slots, spare)
        stored = stored or read_rows(carry.skill_arrays(), inputs.slots)
        stamp, stamp_time = stored["skill_clock"], stored["skill_time"]
        practised = (stamp > born) & (inputs.slots >= 0)
        query = query._replace(
            skill_steps=jnp.where(practised, clock - stamp, 0).astype(jnp.float32),
            skill_elapsed=jnp.where(practised, (event.time[None] - stamp_time).sum(axis=1).clip(min=0), 0.0),
        )
        known = practised | (stamp == PRESET)
        rows = _select(known, stored["skills"], jax.tree.map(lambda row: row[None], rows))
        recalled = model.recall(own, rows, query._replace(skill_steps=query.skill_steps.clip(min=1)))
        rows = _select(query.skill_steps > 0, recalled, rows)

    forecast = model.forecast(own, whole(shared, rows), query._replace(position=position.clip(min=1)))
    shared = _select(started & opens_step, _parts(forecast).shared, shared)
    before = whole(shared, rows)
    correct = jnp.where(absorbed, event.correct, 0).astype(float)
    after = model.update(own, before, query, correct)

    moved = (_parts(after).shared, clock, event.step, event.item, event.time)
    kept = (carry.shared, carry.clock, carry.step, carry.item, carry.time)
    shared, clock, step, item, time = jax.tree.map(_typed_like, _select(absorbed, moved, kept), kept)
    tables = carry.skill_arrays()
    if has_rows:
        new = {"skills": _parts(after).skills, "skill_clock": clock, "skill_time": event.time[None]}
        tables = write_rows(tables, slots, stored, new)
    carry = Carry(shared, clock, born, position + absorbed, step, item, time, **tables)
    return carry, Moment(own, query, correct, before, after, opens_step)


def blank_lanes(model: Filter, params: FlatParams, lookup: Lookup, events: Events, xp: Any = np) -> Carry:
    """An empty carry for each lane of `[steps, lanes]` events, as arrays of the module `xp`."""
    event = jax.tree.map(lambda column: jax.ShapeDtypeStruct(column.shape[2:], column.dtype), events)
    lanes = events.item.shape[1]
    shapes = _carry_shapes.eval_shape(model, params, lookup, event)
    return jax.tree.map(lambda leaf: xp.zeros((lanes, *leaf.shape), leaf.dtype), shapes)


def lane_size(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> int:
    """How many numbers one lane's carry holds. `events` may have any shape."""
    event = jax.tree.map(
        lambda column: jax.ShapeDtypeStruct(column.shape[events.item.ndim :], column.dtype), events
    )
    return sum(leaf.size for leaf in jax.tree.leaves(_carry_shapes.eval_shape(model, params, lookup, event)))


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

    To differentiate with respect to each answer's parameters, give a `shift` to add to them, or the
    `inputs` that hold them.
    """

    # Each step reads the next one's rows after its own write. Were a step to read and then write, XLA would
    # copy the tables of all skills to keep the two apart.
    def with_rows(carry: Carry, slots: Array) -> tuple[Carry, Any]:
        return carry, read_rows(carry.skill_arrays(), slots) if len(carry.skill_clock) else None

    def step(seed: Any, lane: tuple[Carry, Any], turn: tuple[Inputs, Array]) -> tuple[Any, Any]:
        (carry, stored), (inputs, next_slots) = lane, turn
        if state_copies(model) > 1:  # the values of a whole batch would not fit in memory
            inputs = look_up(params, lookup, inputs.event)
        if shift is not None:
            inputs = inputs._replace(values=tuple(map(jnp.add, inputs.values, shift)))
        carry, moment = advance(model, params, seed, carry, inputs, stored)
        return with_rows(carry, next_slots), emit(model, moment)

    carry = blank_lanes(model, params, lookup, events, jnp) if carry is None else carry
    inputs = look_up(params, lookup, events) if inputs is None else inputs
    lanes = jax.vmap(step, in_axes=(None if seeds is None else 0, 0, 0))
    (carry, _), emitted = jax.lax.scan(
        partial(lanes, FIXED_SEED if seeds is None else seeds),
        jax.vmap(with_rows)(carry, inputs.slots[0]),
        (inputs, jnp.roll(inputs.slots, -1, axis=0)),
    )
    return carry, emitted


def emit_logit(model: Filter, moment: Moment) -> Array:
    return model.predict(moment.params, moment.before, moment.query)


def emit_probability(model: Filter, moment: Moment) -> Array:
    return probability(emit_logit(model, moment))


def probability(logit: Array) -> Array:
    """Strictly between 0 and 1, which a float32 sigmoid is not."""
    return jnp.clip(jax.nn.sigmoid(logit), 1e-7, 1 - 1e-7)


def _parts(state: Any) -> SkillState:
    parts = state if isinstance(state, SkillState) else SkillState(state, ())
    return jax.tree.map(jnp.asarray, parts)


def _typed_like(new: Array, old: Array) -> Array:
    return new.astype(old.dtype)


def _select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    def pick(a: Array, b: Array) -> Array:
        return a if a is b else jnp.where(jnp.expand_dims(condition, range(condition.ndim, a.ndim)), a, b)

    return jax.tree.map(pick, chosen, otherwise)
