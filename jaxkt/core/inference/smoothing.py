"""Beliefs given later answers too.

The gradient of the later answers' log-likelihood by a belief says how they would move it. For a discrete
belief that is the forward-backward algorithm, and for a Gaussian the Bryson-Frazier smoother. So the backward
pass is the derivative of the filter's own forward pass, and no model has to write one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.combinators.base import Wrapper
from jaxkt.core.driver.advance import Moment
from jaxkt.core.driver.emit import emit_logit
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.driver.scan import scan_lanes
from jaxkt.core.inference.likelihood import answer_log_likelihoods
from jaxkt.core.interface import Filter, Logit, Params, Query, Scalar, SkillState, State, is_belief
from jaxkt.core.params.layout import FlatParams
from jaxkt.errors import InputError


class Around(NamedTuple):
    """Something of the state before an answer, and of the state after it."""

    before: State
    after: State


@dataclass(frozen=True)
class _Perturbed(Wrapper):
    """Adds each event's `extra` to the states around it. That is zero, and serves to take gradients by."""

    inner: Filter

    def predict(self, params: Params, state: State, query: Query) -> Logit:
        return super().predict(params, _plus(state, query.extra.before), query)

    def update(self, params: Params, state: State, query: Query, correct: Scalar) -> State:
        after = super().update(params, _plus(state, query.extra.before), query, correct)
        return _plus(after, query.extra.after)


def smooth_lanes(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> Around:
    """For `[steps, lanes]` events, the states around each, given all of that student's answers."""
    _, (_, shapes) = jax.eval_shape(lambda: scan_lanes(model, _emit_states, params, lookup, events))
    _require_beliefs(model, shapes.before)
    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), shapes)

    def log_likelihood(perturbations: Around) -> tuple[Array, Around]:
        perturbed = events._replace(extra=perturbations)
        _, (logits, states) = scan_lanes(_Perturbed(model), _emit_states, params, lookup, perturbed)
        return answer_log_likelihoods(logits, events.correct).sum(), states

    def of_answer(states: Around, gradients: Around) -> Around:
        return Around(*(_smoothed(model, *pair) for pair in zip(states, gradients, strict=True)))

    gradients, states = jax.grad(log_likelihood, has_aux=True)(zeros)
    return jax.vmap(jax.vmap(of_answer))(states, gradients)


def _emit_states(model: Filter, moment: Moment) -> tuple[Array, Around]:
    return emit_logit(model, moment), Around(moment.before, moment.after)


def _plus(state: State, perturbation: State) -> State:
    def add(leaf: Any, change: Array) -> Any:
        dtype = jnp.result_type(leaf)
        return leaf + change.astype(dtype) if jnp.issubdtype(dtype, jnp.floating) else leaf

    return jax.tree.map(add, state, perturbation)


def _require_beliefs(model: Filter, state: State) -> None:
    typed = model.beliefs(state)
    is_whole = len(jax.tree.leaves(typed)) == len(jax.tree.leaves(state))
    if not is_whole or not any(map(is_belief, jax.tree.leaves(typed, is_belief))):
        raise InputError(
            "Smoothing needs a state that is one discrete or Gaussian belief, as in bkt, irt, dina, "
            "kalman or lens, and this model's is not. For a posterior, use its `point`."
        )


def _smoothed(model: Filter, state: State, gradient: State) -> State:
    """Each belief in `state`, moved by its gradient. Whatever else the state holds stays as it is."""

    def smoothed_part(part: Any, part_gradient: Any) -> Any:
        return part.smoothed(part_gradient) if is_belief(part) else part

    def smoothed_tree(tree: State, tree_gradient: State) -> State:
        return jax.tree.map(smoothed_part, tree, tree_gradient, is_leaf=is_belief)

    typed, gradient = model.beliefs(state), model.beliefs(gradient)
    if isinstance(state, SkillState):
        shared, skills = smoothed_tree(typed.shared, gradient.shared), typed.skills
        if jax.tree.leaves(skills):
            skills = jax.vmap(smoothed_tree)(skills, gradient.skills)
        typed = SkillState(shared, skills)
    else:
        typed = smoothed_tree(typed, gradient)
    return jax.tree.unflatten(jax.tree.structure(state), jax.tree.leaves(typed))
