"""Beliefs given later answers too.

The gradient of the later answers' log-likelihood by a belief says how they would move it. For a discrete
belief that is the forward-backward algorithm, and for a Gaussian the Bryson-Frazier smoother. So the backward
pass is the derivative of the filter's own forward pass, and no model has to write one.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxkt.batching.jit import compiled
from jaxkt.batching.lanes import gather
from jaxkt.batching.runs import carried, lanes_that_fit, run, side_by_side, students_at_once
from jaxkt.core.driver import PRESET, Carry, Moment, blank_lanes, emit_logit, lane_size, scan_lanes
from jaxkt.core.interface import Filter, SkillState, is_belief, log_loss
from jaxkt.core.lookup import Events, Lookup
from jaxkt.core.params.layout import FlatParams
from jaxkt.errors import InputError

MOST_KEPT = 1_000_000_000  # numbers, in the states of one history


def smoothed_after(
    model: Filter, params: FlatParams, lookup: Lookup, events: Events, wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, Carry]]:
    """As `states_after`, with each belief conditioned on the student's whole history."""
    starts = np.flatnonzero(events.first)
    longest = int(np.diff(starts, append=len(events.first)).max())
    if longest * lane_size(model, params, lookup, events) > MOST_KEPT:
        raise InputError(f"A history of {longest:,} answers is too long to smooth with this model. Cut it.")
    lanes = lanes_that_fit(model, params, lookup, events, students_at_once(len(starts)), longest)
    empty = blank_lanes(model, params, lookup, gather(events, np.zeros((1, lanes), int)))
    _require_beliefs(model, _state(empty))
    priors = run(model, _emit_prior_row, params, lookup, events) if empty.skill_clock.size else None
    for group in side_by_side(events, lanes, 1):
        carries = [empty if priors is None else _preset(empty, priors, lookup, events, group[:, 0])]
        for rows in group:
            carries.append(carried(model, params, lookup, gather(events, rows), carries[-1]))
        slopes = _state(empty)
        for rows in group[::-1]:
            after, latest = carries.pop(), np.where(wanted[rows[0]], rows[0], -1)
            if latest.max() >= 0:
                yield latest, _smoothed(model, after, slopes)
            slopes = _earlier_slopes(model, params, lookup, gather(events, rows), carries[-1], slopes)


def _require_beliefs(model: Filter, state: Any) -> None:
    typed = model.beliefs(state)
    whole = len(jax.tree.leaves(typed)) == len(jax.tree.leaves(state))
    if not whole or not any(map(is_belief, jax.tree.leaves(typed, is_belief))):
        raise InputError(
            "Smoothing needs a state that is one discrete or Gaussian belief, as in bkt, irt, dina, "
            "kalman or lens, and this model's is not. For a posterior, use its `point`."
        )


def _state(carry: Carry) -> Any:
    return SkillState(carry.shared, carry.skills) if jax.tree.leaves(carry.skills) else carry.shared


def _with_state(carry: Carry, state: Any) -> Carry:
    return (
        carry._replace(**state._asdict()) if isinstance(state, SkillState) else carry._replace(shared=state)
    )


def _emit_prior_row(model: Filter, moment: Moment) -> Any:
    return jax.tree.map(jnp.asarray, model.prior(moment.params, moment.query.classes).skills)


def _preset(empty: Carry, priors: Any, lookup: Lookup, events: Events, rows: np.ndarray) -> Carry:
    """Each skill's prior is written out in advance, so that later answers can bear on it too."""
    slots = np.asarray(lookup.slots)[events.combination[rows]]
    step, lane, place = np.nonzero((slots >= 0) & ((rows >= 0) & (events.correct[rows] >= 0))[..., None])
    _, first = np.unique(slots[step, lane, place].astype(np.int64) * rows.shape[1] + lane, return_index=True)
    cells, source = (lane[first], slots[step, lane, place][first]), rows[step, lane][first]

    def written(old: np.ndarray, values: Any) -> np.ndarray:
        (new := old.copy())[cells] = values
        return new

    skills = jax.tree.map(lambda old, prior: written(old, prior[source]), empty.skills, priors)
    return empty._replace(skills=skills, skill_clock=written(empty.skill_clock, PRESET))


@compiled()
def _earlier_slopes(
    model: Filter, params: FlatParams, lookup: Lookup, events: Events, carry: Carry, slopes: Any
) -> Any:
    """From the slopes by the state after `events` to those by the state before."""

    def later_likelihood(state: Any) -> Any:
        after, logits = scan_lanes(model, emit_logit, params, lookup, events, _with_state(carry, state))
        linear = jax.tree.map(lambda leaf, slope: (leaf * slope).sum(), _state(after), slopes)
        own = jnp.where(events.correct >= 0, log_loss(logits, events.correct), 0).sum()
        return sum(jax.tree.leaves(linear)) - own

    found = jax.grad(later_likelihood, allow_int=True)(_state(carry))
    return jax.tree.map(lambda new, old: old if new.dtype == jax.dtypes.float0 else new, found, slopes)


@compiled()
def _smoothed(model: Filter, carry: Carry, slopes: Any) -> Carry:
    def moved(part: Any, slope: Any) -> Any:
        return jax.tree.map(lambda a, b: a.smoothed(b) if is_belief(a) else a, part, slope, is_leaf=is_belief)

    def lane(state: Any, slope: Any) -> Any:
        typed, slope = model.beliefs(state), model.beliefs(slope)
        if isinstance(state, SkillState):
            typed = moved(typed.shared, slope.shared), jax.vmap(moved)(typed.skills, slope.skills)
        else:
            typed = moved(typed, slope)
        return jax.tree.unflatten(jax.tree.structure(state), jax.tree.leaves(typed))

    return _with_state(carry, jax.vmap(lane)(_state(carry), slopes))
