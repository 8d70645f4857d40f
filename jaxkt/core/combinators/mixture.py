"""Several filters as latent classes of students."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.discrete import Discrete
from jaxkt.core.checks import Checked
from jaxkt.core.combinators.base import Combinator, View
from jaxkt.core.interface import Filter, Logit, Params, Query, Scalar, SkillState, State, require_filter
from jaxkt.core.params.declaration import Param, map_declared
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError

QUANTILES = 100  # so many, evenly spaced, stand for each member's belief
JITTER = 0.1  # Without noise at the start, equal members would stay equal.


class _Shared(NamedTuple):
    """A member with a `SkillState` keeps it here, but with None for the skills."""

    membership: Discrete
    states: tuple[State, ...]


@dataclass(frozen=True)
class Mixture(Combinator):
    """See `mixture`."""

    members: tuple[Filter, ...]

    def __post_init__(self) -> None:
        if len(self.members) < 2:
            raise InputError("A mixture needs at least two filters: mixture(first, second).")
        for member in self.members:
            require_filter(member, "mixture")

    @property
    def members_by_prefix(self) -> Mapping[str, Filter]:
        return {f"{index}.": member for index, member in enumerate(self.members)}

    def views(self, params: Params, state: SkillState, query: Query) -> Sequence[View]:
        views = []
        for index, member in enumerate(self.members):
            member_state = state.shared.states[index]
            if isinstance(member_state, SkillState):
                member_state = member_state._replace(skills=state.skills[index])
            views.append(View(params[str(index)], member_state, self._query_for(member, query)))
        return views

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Any]:
        members = {
            str(index): map_declared(partial(_of_member, index), member.init_params(key, bank))
            for index, member in enumerate(self.members)
        }
        return {**members, "log_share": Param(np.zeros(len(members)), prior_sd=2.0)}

    def prior(self, params: Params, student: Mapping[str, Array]) -> SkillState:
        states = [
            Checked(member).prior(params[str(index)], student) for index, member in enumerate(self.members)
        ]
        return _joined(Discrete(params["log_share"]), states)

    def forecast(self, params: Params, state: SkillState, query: Query) -> SkillState:
        moved = [Checked(member).forecast(*view) for member, view in self._each(params, state, query)]
        return _joined(state.shared.membership, moved)

    def recall(self, params: Params, skills: tuple[State, ...], query: Query) -> tuple[State, ...]:
        return tuple(
            None
            if rows is None
            else Checked(member).recall(params[str(index)], rows, self._query_for(member, query))
            for index, (member, rows) in enumerate(zip(self.members, skills, strict=True))
        )

    def predict(self, params: Params, state: SkillState, query: Query) -> Logit:
        return state.shared.membership.logit(self._logits(params, state, query))

    def update(self, params: Params, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        updated = [
            Checked(member).update(*view, correct) for member, view in self._each(params, state, query)
        ]
        return _joined(state.shared.membership.given(correct, self._logits(params, state, query)), updated)

    def quantile(self, params: Params, state: SkillState, query: Query, level: Scalar) -> Logit | None:
        points: list[Any] = [
            jax.vmap(partial(member.quantile, *view))((jnp.arange(QUANTILES) + 0.5) / QUANTILES)
            for member, view in self._each(params, state, query)
        ]
        if any(of_member is None for of_member in points):
            return None
        pooled = Discrete(jnp.repeat(state.shared.membership.log_weights, QUANTILES))
        return pooled.quantile(level, jnp.concatenate(points))

    def beliefs(self, state: SkillState) -> Discrete:
        return state.shared.membership

    def latent(self, params: Params, state: SkillState) -> dict[str, Array]:
        return {"probability": state.shared.membership.probabilities}

    def dimensions(self, bank: ItemBank) -> list[str]:
        return [str(index) for index in range(len(self.members))]

    def _logits(self, params: Params, state: SkillState, query: Query) -> Array:
        return jnp.stack(
            [Checked(member).predict(*view) for member, view in self._each(params, state, query)]
        )

    def _each(self, params: Params, state: SkillState, query: Query) -> list[tuple[Filter, View]]:
        return list(zip(self.members, self.views(params, state, query), strict=True))

    def _query_for(self, member: Filter, query: Query) -> Query:
        """The query with only the member's controls, and without time if the member uses none."""
        places = np.array([self.controls.index(name) for name in member.controls], int)
        query = query._replace(controls=query.controls[places])
        if member.uses_time is False:
            query = query._replace(
                elapsed=jnp.zeros_like(query.elapsed), skill_elapsed=jnp.zeros_like(query.skill_elapsed)
            )
        return query


def mixture(*members: Filter) -> Filter:
    """Each student follows one of `members` throughout. Their answers tell which, by Bayes' rule.

    All are fitted together, on the mixture's log-loss. `abilities` gives each student's probability of each.
    If one member counts a combination of skills as one skill, as BKT does, all of them do.
    """
    return Mixture(members)


def _of_member(index: int, spec: Param) -> Param:
    labels = tuple(f"{index}.{label}" for label in spec.labels)
    return replace(spec, jitter=spec.jitter or JITTER, labels=labels)


def _joined(membership: Discrete, states: Sequence[State]) -> SkillState:
    shared = tuple(
        state._replace(skills=None) if isinstance(state, SkillState) else state for state in states
    )
    rows = tuple(state.skills if isinstance(state, SkillState) else None for state in states)
    return SkillState(_Shared(membership, shared), rows)
