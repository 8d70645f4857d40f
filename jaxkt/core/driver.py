"""The one driver: a filter scanned over time and vmapped over lanes.

A lane holds several students' histories end to end. `advance` takes one lane through one answer, and serves
prediction, training and live use alike. A blank answer is a probe: it is predicted and leaves no mark.

A filter's methods also run where their result is thrown away, as on padding. A NaN there would still reach
the gradient, so they are only ever handed a query that a real answer could have.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.checks import Checked
from jaxkt.core.combinators.ensemble import state_copies
from jaxkt.core.interface import Filter, Params, Query, SkillState, State
from jaxkt.core.lookup import Events, Inputs, Lookup, answer_params, look_up, skill_weights
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.skill_rows import read_rows, write_rows
from jaxkt.data.responses import BLANK
from jaxkt.errors import InputError

FIXED_SEED = np.zeros(2, np.uint32)
PRESET = -1  # the stamp of a row that stands in for the prior


class Carry(NamedTuple):
    """All that is remembered of a student between answers: the filter's state, and when things last happened.

    In a lane, one student follows another without the rows of the skills being cleared. A row belongs to
    the current student only if its `skill_clock` is past `born`.

    Attributes:
        shared, skills: the two parts of a `SkillState`; any other state is all `shared`.
        clock: the number of steps that the lane has been through.
        born: the clock when the current student began.
        position: how many of that student's answers have been absorbed.
        step, item, time: those of the last absorbed answer.
        skill_clock, skill_time: when each skill was last practised.
    """

    shared: State
    clock: Any
    born: Any
    position: Any
    step: Any
    item: Any
    time: Any
    skills: State
    skill_clock: Any
    skill_time: Any

    def skill_arrays(self) -> dict[str, Any]:
        """The fields that have a row for each skill."""
        return {"skills": self.skills, "skill_clock": self.skill_clock, "skill_time": self.skill_time}

    def without_skill_arrays(self) -> "Carry":
        return self._replace(skills=None, skill_clock=None, skill_time=None)


class Moment(NamedTuple):
    """One answer as the filter met it.

    Attributes:
        before, after: the state from which the answer is predicted, and the state given the answer.
        carry: the lane after the answer, without the rows of its skills.
    """

    params: Params
    query: Query
    correct: Array
    before: State
    after: State
    opens_step: Array
    carry: Carry


Emit = Callable[[Filter, Moment], Any]
"""Says what to keep of each answer."""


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


def first_query(inputs: Inputs, seed: Any = FIXED_SEED) -> Query:
    """The query as it is for a student with no history."""
    event = inputs.event
    return Query(
        item=event.item,
        skills=inputs.skills,
        weights=skill_weights(jnp.asarray(inputs.slots)),
        position=jnp.int32(0),
        previous_item=jnp.int32(-1),
        elapsed=jnp.zeros(()),
        skill_steps=jnp.zeros(len(inputs.slots)),
        skill_elapsed=jnp.zeros(len(inputs.slots)),
        controls=jnp.asarray(event.controls, float),
        features=jnp.asarray(inputs.features, float),
        classes=event.classes,
        seed=seed,
        seen=inputs.seen,
        extra=event.extra,
    )


def advance(
    model: Filter, params: FlatParams, seed: Any, carry: Carry, inputs: Inputs, stored: Any = None
) -> tuple[Carry, Moment]:
    """Take one lane through one answer. It touches only the rows of that answer's skills.

    `stored` has those rows of the carry's skill arrays, if they have been read already.
    """
    methods, event = Checked(model), inputs.event
    values = answer_params(params, inputs)
    position = jnp.where(event.first, 0, carry.position)
    born = jnp.where(event.first, carry.clock, carry.born)
    started = position > 0
    opens_step = ~started | (event.step != carry.step)
    clock = carry.clock + opens_step
    query = first_query(inputs, seed)._replace(
        position=position,
        previous_item=jnp.where(started, carry.item, -1),
        elapsed=jnp.where(started, _seconds_between(carry.time, event.time), 0.0),
    )

    prior = methods.prior(values, event.classes)
    shared, rows = split_state(prior)
    shared = select(started, carry.shared, shared)

    has_rows = len(carry.skill_clock) > 0
    if has_rows:
        stored = stored or read_rows(carry.skill_arrays(), inputs.slots)
        practised = (stored["skill_clock"] > born) & (inputs.slots >= 0)
        seconds = _seconds_between(stored["skill_time"], event.time[None])
        query = query._replace(
            skill_steps=jnp.where(practised, clock - stored["skill_clock"], 0).astype(float),
            skill_elapsed=jnp.where(practised, seconds, 0.0),
        )
        known = practised | (stored["skill_clock"] == PRESET)
        rows = select(known, stored["skills"], jax.tree.map(lambda row: row[None], rows))
        recalled = methods.recall(values, rows, query._replace(skill_steps=query.skill_steps.clip(min=1)))
        rows = select(query.skill_steps > 0, recalled, rows)

    later_query = query._replace(position=position.clip(min=1))
    forecast = methods.forecast(values, joined_state(prior, shared, rows), later_query)
    shared = select(started & opens_step, split_state(forecast).shared, shared)
    before = joined_state(prior, shared, rows)

    absorbed = event.correct != BLANK
    correct = jnp.where(absorbed, event.correct, 0).astype(float)
    after = methods.update(values, before, query, correct)

    def if_absorbed(new: Any, old: Any) -> Any:
        return jax.tree.map(lambda new, old: jnp.where(absorbed, new, old).astype(old.dtype), new, old)

    carry = carry._replace(
        shared=if_absorbed(split_state(after).shared, carry.shared),
        clock=if_absorbed(clock, carry.clock),
        born=born,
        position=position + absorbed,
        step=if_absorbed(event.step, carry.step),
        item=if_absorbed(event.item, carry.item),
        time=if_absorbed(event.time, carry.time),
    )
    if has_rows:
        spare = len(carry.skill_clock) - 1 - jnp.arange(len(inputs.slots))
        slots = jnp.where(absorbed & (inputs.slots >= 0), inputs.slots, spare)
        new = {"skills": split_state(after).skills, "skill_clock": clock, "skill_time": event.time[None]}
        carry = carry._replace(**write_rows(carry.skill_arrays(), slots, stored, new))
    return carry, Moment(values, query, correct, before, after, opens_step, carry.without_skill_arrays())


def _seconds_between(earlier: Array, later: Array) -> Array:
    """Times are pairs that add up to the seconds, so each half is subtracted on its own."""
    return (later - earlier).astype(float).sum(axis=-1).clip(min=0)


def carry_shapes(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> Carry:
    """The shapes and types of one lane's carry. `events` may have any shape."""
    axes = np.ndim(events.item)
    event = jax.tree.map(lambda column: jax.ShapeDtypeStruct(column.shape[axes:], column.dtype), events)
    return jax.eval_shape(empty_carry, model, params, lookup, event)


def blank_lanes(model: Filter, params: FlatParams, lookup: Lookup, events: Events, xp: Any = np) -> Carry:
    """An empty carry for each lane of `[steps, lanes]` events, as arrays of the module `xp`."""
    lanes, shapes = events.item.shape[1], carry_shapes(model, params, lookup, events)
    return jax.tree.map(lambda leaf: xp.zeros((lanes, *leaf.shape), leaf.dtype), shapes)


def lane_size(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> int:
    """How many numbers one lane's carry holds. `events` may have any shape."""
    return sum(leaf.size for leaf in jax.tree.leaves(carry_shapes(model, params, lookup, events)))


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


def emit_logit(model: Filter, moment: Moment) -> Array:
    return Checked(model).predict(moment.params, moment.before, moment.query)


def emit_probability(model: Filter, moment: Moment) -> Array:
    return probability(emit_logit(model, moment))


def probability(logit: Array) -> Array:
    """Strictly between 0 and 1, which a float32 sigmoid is not."""
    return jnp.clip(jax.nn.sigmoid(logit), 1e-7, 1 - 1e-7)


def split_state(state: State) -> SkillState:
    """Any state as a `SkillState` of arrays. One without rows for skills is all shared."""
    parts = state if isinstance(state, SkillState) else SkillState(state, ())
    return jax.tree.map(jnp.asarray, parts)


def joined_state(like: State, shared: State, skills: State) -> State:
    """The inverse of `split_state`, for a filter whose states are `like` that one."""
    return SkillState(shared, skills) if isinstance(like, SkillState) else shared


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """`jnp.where` over two pytrees, with `condition` along their leading axes."""

    def pick(first: Any, second: Any) -> Array:
        if first is second:
            return first
        trailing = range(jnp.ndim(condition), jnp.ndim(first))
        return jnp.where(jnp.expand_dims(condition, trailing), first, second)

    return jax.tree.map(pick, chosen, otherwise)
