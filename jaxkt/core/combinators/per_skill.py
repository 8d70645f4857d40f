"""Filters made from filters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.interface import (
    Beliefs,
    Filter,
    Logit,
    Query,
    Scalar,
    SkillState,
    has_custom_loss,
    require_filter,
    undelegated,
)
from jaxkt.core.parametric import Minibatches
from jaxkt.core.params.declaration import SKILL, Param
from jaxkt.data.bank import ItemBank


class _Row(NamedTuple):
    state: Any
    position: Any
    previous_item: Any


@dataclass(frozen=True)
class PerSkill(Filter):
    """Runs `chain` once for each skill, with parameters of its own, on that skill's answers alone.

    An item with several skills belongs to the chain of their combination. A parameter that the chain
    declares by item or class gets a value for each of them within each skill.
    """

    chain: Filter
    combines_skills = True

    @property
    def controls(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.chain.controls

    @property
    def classes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.chain.classes

    @property
    def uses_time(self) -> bool | None:  # type: ignore[override]
        return self.chain.uses_time

    @property
    def uses_features(self) -> bool:  # type: ignore[override]
        return self.chain.uses_features

    @property
    def restarts(self) -> int:  # type: ignore[override]
        return self.chain.restarts

    @property
    def minibatches(self) -> Minibatches | None:
        return self.chain.minibatches

    @property
    def loss(self) -> Any:  # type: ignore[override]
        return self._loss_of_chain if has_custom_loss(self.chain) else super().loss

    def _loss_of_chain(self, params: Any, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        (before, asked), (after, _) = _in_chain(beliefs.before, query), _in_chain(beliefs.after, query)
        opens_step = (asked.position == 0) | (query.skill_steps[0] > 0)
        return self.chain.loss(
            params, Beliefs(beliefs.logit, before, after, after, opens_step), asked, correct
        )

    def init_params(self, key: Any, bank: ItemBank) -> Any:
        def for_each_skill(leaf: Any) -> Param:
            spec = leaf if isinstance(leaf, Param) else Param(leaf)
            if spec.axis in (None, SKILL):
                return replace(spec, axis=SKILL)
            parts = spec.axis if isinstance(spec.axis, tuple) else (spec.axis,)
            return replace(spec, axis=(SKILL, *parts), nested=True, nested_sd=spec.nested_sd or spec.prior_sd)

        return jax.tree.map(for_each_skill, self.chain.init_params(key, bank))

    def prior(self, params: Any, student: Mapping[str, Array]) -> SkillState:
        return SkillState((), _Row(self.chain.prior(params, student), jnp.int32(0), jnp.int32(-1)))

    def recall(self, params: Any, skills: _Row, query: Query) -> _Row:
        state, asked = _in_chain(SkillState((), skills), query)
        moved = self.chain.forecast(params, state, asked._replace(position=asked.position.clip(min=1)))
        return skills._replace(state=_as_rows(moved))

    def predict(self, params: Any, state: SkillState, query: Query) -> Logit:
        return self.chain.predict(params, *_in_chain(state, query))

    def update(self, params: Any, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        inner, asked = _in_chain(state, query)
        row = _Row(self.chain.update(params, inner, asked, correct), asked.position + 1, query.item)
        return SkillState((), _as_rows(row))

    def quantile(self, params: Any, state: SkillState, query: Query, level: Scalar) -> Logit | None:
        return self.chain.quantile(params, *_in_chain(state, query), level)

    def describe(self, params: Any, state: SkillState, query: Query) -> dict[str, Array]:
        return self.chain.describe(params, *_in_chain(state, query))

    def explain(self, params: Any, state: SkillState, query: Query, correct: Scalar) -> dict[str, Scalar]:
        return self.chain.explain(params, *_in_chain(state, query), correct)

    def beliefs(self, state: SkillState) -> SkillState:
        return state._replace(skills=state.skills._replace(state=self.chain.beliefs(state.skills.state)))

    def anchors(self, bank: ItemBank) -> Any:
        return self.chain.anchors(bank)

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        return self.chain.declared_values(values)

    def flags(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return self.chain.flags(parameters)


def per_skill(chain: Filter) -> Filter:
    """A filter with one independent `chain` a skill. The chain is written as if only one skill existed."""
    require_filter(chain, "per_skill")
    return PerSkill(chain)


def chain_of(model: Any) -> Filter | None:
    """The filter of one skill, if the model's skills are independent."""
    model = undelegated(model)
    return model.chain if isinstance(model, PerSkill) and model.combines_skills else None


def _in_chain(state: SkillState, query: Query) -> tuple[Any, Query]:
    """The chain's state, and the query as it would be had the student practised nothing else."""
    row = jax.tree.map(lambda leaf: leaf[0], state.skills)
    return row.state, query._replace(
        position=row.position,
        previous_item=row.previous_item,
        elapsed=query.skill_elapsed[0],
        skill_steps=jnp.zeros_like(query.skill_steps),
        skill_elapsed=jnp.zeros_like(query.skill_elapsed),
    )


def _as_rows(state: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], state)
