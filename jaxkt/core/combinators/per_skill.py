"""One independent filter for each skill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.checks import Checked
from jaxkt.core.combinators.base import Combinator, View, undelegated
from jaxkt.core.interface import (
    Beliefs,
    Filter,
    Logit,
    Params,
    Query,
    Scalar,
    SkillState,
    State,
    require_filter,
)
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import SKILL, Param, map_declared
from jaxkt.data.bank import ItemBank


class ChainRow(NamedTuple):
    """One skill's state, with the number of answers in that skill and the item of the last."""

    state: State
    position: Array
    previous_item: Array


@dataclass(frozen=True)
class PerSkill(Combinator):
    """Runs `chain` once for each skill, with parameters of its own, on that skill's answers alone.

    An item with several skills belongs to the chain of their combination. A parameter that the chain
    declares by item or class gets a value for each of them within each skill.
    """

    chain: Filter
    combines_skills = True

    @property
    def members_by_prefix(self) -> Mapping[str, Filter]:
        return {"": self.chain}

    def views(self, params: Params, state: SkillState, query: Query) -> Sequence[View]:
        return [_in_chain(params, state, query)]

    def init_params(self, key: Array, bank: ItemBank) -> Any:
        return map_declared(_for_each_skill, self.chain.init_params(key, bank))

    def prior(self, params: Params, student: Mapping[str, Array]) -> SkillState:
        return SkillState(
            (), ChainRow(Checked(self.chain).prior(params, student), jnp.int32(0), jnp.int32(-1))
        )

    def recall(self, params: Params, skills: ChainRow, query: Query) -> ChainRow:
        _, state, query = _in_chain(params, SkillState((), skills), query)
        # A forecast always follows an answer, even where the driver throws its result away.
        moved = Checked(self.chain).forecast(
            params, state, query._replace(position=query.position.clip(min=1))
        )
        return skills._replace(state=_as_rows(moved))

    def predict(self, params: Params, state: SkillState, query: Query) -> Logit:
        return Checked(self.chain).predict(*_in_chain(params, state, query))

    def update(self, params: Params, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        view = _in_chain(params, state, query)
        row = ChainRow(Checked(self.chain).update(*view, correct), view.query.position + 1, query.item)
        return SkillState((), _as_rows(row))

    def quantile(self, params: Params, state: SkillState, query: Query, level: Scalar) -> Logit | None:
        return Checked(self.chain).quantile(*_in_chain(params, state, query), level)

    def beliefs(self, state: SkillState) -> SkillState:
        return state._replace(skills=state.skills._replace(state=self.chain.beliefs(state.skills.state)))

    def loss(self, params: Params, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        before = _in_chain(params, beliefs.before, query)
        after = _in_chain(params, beliefs.after, query).state
        opens_step = (before.query.position == 0) | (query.skill_steps[0] > 0)
        of_chain = Beliefs(beliefs.logit, before.state, after, settled=after, opens_step=opens_step)
        return Checked(self.chain).loss(params, of_chain, before.query, correct)

    # The chain's whole tables have no axis of skills, so they do not fit this filter's.
    def counted(self, skills: Any, first: np.ndarray) -> Mapping[str, np.ndarray]:
        return {}

    def derived(self, values: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        return {}


def per_skill(chain: Filter) -> Filter:
    """A filter with one independent `chain` a skill. The chain is written as if only one skill existed."""
    require_filter(chain, "per_skill")
    return PerSkill(chain)


def chain_of(model: Parametric) -> Filter | None:
    """The filter of one skill, if the model's skills are independent."""
    model = undelegated(model)
    return model.chain if isinstance(model, PerSkill) and model.combines_skills else None


def _for_each_skill(spec: Param) -> Param:
    if spec.axis in (None, SKILL):
        return replace(spec, axis=SKILL)
    axes = spec.axis if isinstance(spec.axis, tuple) else (spec.axis,)
    return replace(spec, axis=(SKILL, *axes), nested=True)


def _in_chain(params: Params, state: SkillState, query: Query) -> View:
    """The chain's state, and the query as it would be had the student practised nothing else."""
    row = jax.tree.map(lambda leaf: leaf[0], state.skills)
    query = query._replace(
        position=row.position,
        previous_item=row.previous_item,
        elapsed=query.skill_elapsed[0],
        skill_steps=jnp.zeros_like(query.skill_steps),
        skill_elapsed=jnp.zeros_like(query.skill_elapsed),
    )
    return View(params, row.state, query)


def _as_rows(state: State) -> State:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], state)
