"""A filter run over whole histories: filtering, the likelihood, smoothing and sampling."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.driver.advance import Moment
from jaxkt.core.driver.carry import Carry, split_state
from jaxkt.core.driver.emit import emit_logit
from jaxkt.core.driver.empty_carry import carry_shapes
from jaxkt.core.driver.lookup import Events
from jaxkt.core.driver.states import filter_state
from jaxkt.core.functions.batch import Batch, flat_params
from jaxkt.core.functions.windows import by_answer, in_cells, scan_windows
from jaxkt.core.inference.likelihood import answer_log_likelihoods
from jaxkt.core.inference.sampling import Answering, emit_drawn_answer
from jaxkt.core.inference.smoothing import smooth_lanes
from jaxkt.core.interface import Filter, Params, State
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK

if TYPE_CHECKING:
    from jaxtyping import Float


class Filtered(NamedTuple):
    """What `filter` gives.

    Attributes:
        logits: the log-odds of a right answer, before each answer.
        states: each student's state after their last answer, along a leading axis. In a `SkillState`,
            `skills` has a row for each of `batch.skill_ids`, as it stood after that skill's last answer.
        carries: each student's carry, from which `step` goes on under `jax.vmap`.
    """

    logits: Float[Array, " answers"]
    states: State
    carries: Carry


def filter(tracer: Filter, params: Params, batch: Batch, key: Array | None = None) -> Filtered:
    """Run every student through their answers. `sigmoid(logits)` is what the fitted model's `predict` gives.

    Args:
        key: for a filter that uses `query.key`. Each student then gets random numbers of their own.
    """
    flat, events = flat_params(tracer, params, batch), batch.events()
    carries = _last_carries(tracer, flat, batch, events, key)

    def state_of(carry: Carry, context: Events) -> State:
        return filter_state(tracer, flat, batch.lookup, carry, context, len(batch.skill_ids))

    contexts = jax.tree.map(lambda column: column[batch.first_answer], events)
    # The logits have a scan of their own, so that `jit` drops all work on whatever the caller leaves unused.
    return Filtered(logits(tracer, params, batch, key), jax.vmap(state_of)(carries, contexts), carries)


def logits(
    tracer: Filter, params: Params, batch: Batch, key: Array | None = None
) -> Float[Array, " answers"]:
    """The `logits` of `filter` alone, without the memory for every student's state."""
    return by_answer(tracer, emit_logit, flat_params(tracer, params, batch), batch, batch.events(), key)


def log_likelihood(
    tracer: Filter, params: Params, batch: Batch, key: Array | None = None
) -> Float[Array, " students"]:
    """The log probability of each student's answers, with their state summed out. Blanks add nothing."""
    flat, events = flat_params(tracer, params, batch), batch.events()
    student = jnp.asarray(batch.student)

    def add(totals: Array, rows: Array, logits: Array) -> tuple[Array, None]:
        of_answers = answer_log_likelihoods(logits, in_cells(events, rows).correct)
        return totals.at[student[rows]].add(of_answers), None

    return scan_windows(tracer, emit_logit, flat, batch, events, key, add, jnp.zeros(batch.n_students))[0]


def smooth(tracer: Filter, params: Params, batch: Batch) -> State:
    """The state after each answer, given all of that student's answers, along a leading axis of answers.

    The state must be made of the beliefs in `jaxkt.beliefs`. In a `SkillState`, `skills` has the rows of that
    answer's skills, as the filter's methods see them.
    """
    flat = flat_params(tracer, params, batch)
    rows = jnp.reshape(batch.lanes, (-1, batch.lanes.shape[-1]))
    lookup = jax.tree.map(jnp.asarray, batch.lookup)
    smoothed = smooth_lanes(tracer, flat, lookup, in_cells(batch.events(), rows)).after
    return jax.tree.map(lambda leaf: leaf.reshape(rows.size, *leaf.shape[2:])[batch.cell], smoothed)


def sample(tracer: Filter, params: Params, batch: Batch, key: Array) -> Batch:
    """The batch with its outcomes drawn anew, each given those drawn before it. Blanks stay blank."""
    flat, (answers_key, filter_key) = flat_params(tracer, params, batch), jax.random.split(key)
    events = batch.events()._replace(extra=jax.random.uniform(answers_key, batch.cell.shape))
    drawn = by_answer(Answering(tracer), emit_drawn_answer, flat, batch, events, filter_key)
    return batch.replace(correct=jnp.where(events.correct == BLANK, batch.correct, drawn))


def _last_carries(
    tracer: Filter, params: FlatParams, batch: Batch, events: Events, key: Array | None
) -> Carry:
    """Each student's carry, put together from their last answer and their last answer in each skill."""
    shapes = carry_shapes(tracer, params, batch.lookup, events)
    empty = jax.tree.map(lambda leaf: jnp.zeros((batch.n_students, *leaf.shape), leaf.dtype), shapes)
    student, known = jnp.asarray(batch.student), events.correct != BLANK
    slots = jnp.asarray(batch.lookup.slots)[events.combination]

    # A student's answers lie in one lane, where a later answer has a later cell.
    cell = jnp.where(known, batch.cell, -1)
    is_last = known & (cell == jnp.full(batch.n_students, -1).at[student].max(cell)[student])
    if has_rows := shapes.skill_clock.size > 0:
        skill_cell = jnp.where(slots >= 0, cell[:, None], -1)
        last_cell = jnp.full(empty.skill_clock.shape, -1).at[student[:, None], slots].max(skill_cell)
        is_last_in_skill = (skill_cell >= 0) & (skill_cell == last_cell[student[:, None], slots])

    def write(carries: Carry, rows: Array, emitted: tuple[Carry, Any]) -> tuple[Carry, None]:
        lanes, skill_rows = emitted
        nobody = batch.n_students  # Writes past the last student are dropped.
        owner = jnp.where((rows >= 0) & is_last[rows], student[rows], nobody)
        written = _written(carries.without_skill_arrays(), owner, lanes)
        skill_arrays = carries.skill_arrays()
        if has_rows:
            owner = jnp.where((rows >= 0)[..., None] & is_last_in_skill[rows], student[rows, None], nobody)
            skill_arrays = _written(skill_arrays, (owner, slots[rows]), skill_rows)
        return written._replace(**skill_arrays), None

    return scan_windows(tracer, _emit_carry, params, batch, events, key, write, empty)[0]


def _emit_carry(model: Filter, moment: Moment) -> tuple[Carry, dict[str, Any]]:
    """The lane after an answer, and the rows of that answer's skills."""
    carry, skills = moment.carry, split_state(moment.after).skills
    return carry, {"skills": skills, "skill_clock": carry.clock[None], "skill_time": carry.time[None]}


def _written(arrays: Any, index: Any, values: Any) -> Any:
    return jax.tree.map(
        lambda old, new: old.at[index].set(new.astype(old.dtype), mode="drop"), arrays, values
    )
