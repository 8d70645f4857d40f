"""The one driver: a filter scanned over time and vmapped over lanes.

A lane holds several students' histories end to end. `advance` takes one lane through one answer, and serves
prediction, training and live use alike. A blank answer is a probe: it is predicted and leaves no mark.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkt.filtering.interface import Filter, Query, SkillState
from jaxkt.filtering.params import ITEM, SKILL, Params

FIXED_SEED = np.zeros(2, np.uint32)


class Events(NamedTuple):
    """Answers as numbers, with any leading shape. Padding is blank.

    `time` is a pair of float32s that add up to the seconds, as one alone resolves a date only to minutes.
    """

    first: Any
    item: Any
    combination: Any
    step: Any
    correct: Any
    time: Any
    controls: Any
    classes: Mapping[str, Any]


class SkillTable(NamedTuple):
    """Where a combination's skills are: `slots` in the state (-1 pads), and each slot's row of parameters.

    They differ for unseen skills, which share the fallback parameters but each have a state of their own.
    """

    slots: Any
    rows: Any


class Carry(NamedTuple):
    """A lane's state. A skill's row belongs to the current student only if stamped after `born`."""

    shared: Any
    skills: Any
    skill_clock: Any
    skill_time: Any
    clock: Any
    born: Any
    position: Any
    step: Any
    item: Any
    time: Any

    def tables(self) -> dict[str, Any]:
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


class Inputs(NamedTuple):
    """An event with what was looked up for it. `values` is None for parameters without an axis."""

    event: Events
    slots: Any
    skills: Any
    values: tuple[Any, ...]


Emit = Callable[[Filter, Moment], Any]


def look_up(params: Params, table: SkillTable, events: Events) -> Inputs:
    """Fetch each event's rows of the parameters. Inside the scan, its gradient would sweep whole tables."""
    slots = table.slots[events.combination]
    skills = table.rows[slots]
    values: list[Any] = []
    for spec, value in zip(params.layout.specs, params.values, strict=True):
        if spec.axis is None:
            values.append(None)
        elif spec.axis != SKILL:
            values.append(value[events.item if spec.axis == ITEM else events.classes[spec.axis]])
        elif spec.separate:
            values.append(value[skills])
        elif slots.shape[-1] == 1:
            values.append(value[skills[..., 0]])
        else:
            weights = jnp.expand_dims(_weights(slots), range(slots.ndim, slots.ndim + value.ndim - 1))
            values.append((weights * value[skills]).sum(axis=slots.ndim - 1))
    return Inputs(events, slots, skills, tuple(values))


def own_params(params: Params, inputs: Inputs) -> Any:
    """The pytree that the filter declared, holding the values for one answer."""
    pairs = zip(params.values, inputs.values, strict=True)
    return jax.tree.unflatten(params.layout.tree, [whole if row is None else row for whole, row in pairs])


@partial(jax.jit, static_argnums=0)
def _carry_shapes(model: Filter, params: Params, table: SkillTable, event: Events) -> Carry:
    prior = _parts(model.prior(own_params(params, look_up(params, table, event)), event.classes))
    # Each place in a combination has a spare row for writes that must not count, so that no two collide.
    rows = len(table.rows) + table.slots.shape[1] if jax.tree.leaves(prior.skills) else 0
    skills = jax.tree.map(lambda row: jnp.zeros((rows, *row.shape), row.dtype), prior.skills)
    count = jnp.zeros((), jnp.int32)
    stamps = jnp.zeros(rows, jnp.int32), jnp.zeros((rows, *event.time.shape), jnp.float32)
    return Carry(prior.shared, skills, *stamps, count, count, count, count, count, event.time)


def advance(model: Filter, params: Params, seed: Any, carry: Carry, inputs: Inputs) -> tuple[Carry, Moment]:
    """Take one lane through one answer. It touches only the rows of that answer's skills."""
    event, own = inputs.event, own_params(params, inputs)
    absorbed = event.correct >= 0
    position = jnp.where(event.first, 0, carry.position)
    born = jnp.where(event.first, carry.clock, carry.born)
    started = position > 0
    opens_step = ~started | (event.step != carry.step)
    clock = carry.clock + opens_step
    width = len(inputs.slots)
    query = Query(
        item=event.item,
        skills=inputs.skills,
        weights=_weights(inputs.slots),
        position=position,
        previous_item=jnp.where(started, carry.item, -1),
        elapsed=jnp.where(started, (event.time - carry.time).sum(), 0.0),
        skill_steps=jnp.zeros(width, jnp.float32),
        skill_elapsed=jnp.zeros(width, jnp.float32),
        controls=event.controls,
        classes=event.classes,
        seed=seed,
    )
    declared = model.prior(own, event.classes)
    prior = _parts(declared)
    whole: Any = SkillState if isinstance(declared, SkillState) else lambda shared, _: shared
    shared, rows = _select(started, carry.shared, prior.shared), prior.skills

    has_rows = len(carry.skill_clock) > 0
    if has_rows:
        spare = len(carry.skill_clock) - 1 - jnp.arange(width)
        slots = jnp.where(absorbed & (inputs.slots >= 0), inputs.slots, spare)
        read = partial(jax.tree.map, lambda table: table.at[inputs.slots].get(mode="promise_in_bounds"))
        stored, stamp, stamp_time = read((carry.skills, carry.skill_clock, carry.skill_time))
        practised = (stamp > born) & (inputs.slots >= 0)
        query = query._replace(
            skill_steps=jnp.where(practised, clock - stamp, 0).astype(jnp.float32),
            skill_elapsed=jnp.where(practised, (event.time[None] - stamp_time).sum(axis=1), 0.0),
        )
        rows = _select(practised, stored, jax.tree.map(lambda row: row[None], rows))
        rows = _select(query.skill_steps > 0, model.recall(own, rows, query), rows)

    shared = _select(
        started & opens_step, _parts(model.forecast(own, whole(shared, rows), query)).shared, shared
    )
    before = whole(shared, rows)
    correct = (event.correct > 0).astype(jnp.float32)
    after = model.update(own, before, query, correct)

    moved = (_parts(after).shared, clock, event.step, event.item, event.time)
    kept = (carry.shared, carry.clock, carry.step, carry.item, carry.time)
    shared, clock, step, item, time = jax.tree.map(_typed_like, _select(absorbed, moved, kept), kept)
    tables = carry.skills, carry.skill_clock, carry.skill_time
    if has_rows:
        tables = jax.tree.map(
            lambda table, new: table.at[slots].set(
                _typed_like(new, table), unique_indices=True, mode="promise_in_bounds"
            ),
            tables,
            (_parts(after).skills, clock, event.time[None]),
        )
    carry = Carry(shared, *tables, clock, born, position + absorbed, step, item, time)
    return carry, Moment(own, query, correct, before, after, opens_step)


def blank_lanes(model: Filter, params: Params, table: SkillTable, events: Events, xp: Any = np) -> Carry:
    """An empty carry for each lane of `[steps, lanes]` events, as arrays of the module `xp`."""
    event = jax.tree.map(lambda column: jax.ShapeDtypeStruct(column.shape[2:], column.dtype), events)
    lanes = events.item.shape[1]
    shapes = _carry_shapes.eval_shape(model, params, table, event)
    return jax.tree.map(lambda leaf: xp.zeros((lanes, *leaf.shape), leaf.dtype), shapes)


def scan_lanes(
    model: Filter,
    emit: Emit,
    params: Params,
    table: SkillTable,
    events: Events,
    carry: Carry | None = None,
    seeds: Array | None = None,
    shift: Sequence[Array] | None = None,
) -> tuple[Carry, Any]:
    """Run `[steps, lanes]` events, from `carry` or afresh, and stack what `emit` makes of each moment.

    `shift` is added to the parameters looked up for each answer, to differentiate with respect to them.
    """

    def step(seed: Any, carry: Carry, inputs: Inputs) -> tuple[Carry, Any]:
        if shift is not None:
            inputs = inputs._replace(values=tuple(map(jnp.add, inputs.values, shift)))
        carry, moment = advance(model, params, seed, carry, inputs)
        return carry, emit(model, moment)

    lanes = jax.vmap(step, in_axes=(None if seeds is None else 0, 0, 0))
    return jax.lax.scan(
        partial(lanes, FIXED_SEED if seeds is None else seeds),
        blank_lanes(model, params, table, events, jnp) if carry is None else carry,
        look_up(params, table, events),
    )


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


def _weights(slots: Array) -> Array:
    real = (slots >= 0).astype(jnp.float32)
    return real / real.sum(axis=-1, keepdims=True)


def _select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    def pick(a: Array, b: Array) -> Array:
        return a if a is b else jnp.where(jnp.expand_dims(condition, range(condition.ndim, a.ndim)), a, b)

    return jax.tree.map(pick, chosen, otherwise)
