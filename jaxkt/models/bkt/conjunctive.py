"""Bayesian knowledge tracing for items that need each of their skills."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.combinators.per_skill import PerSkill
from jaxkt.core.interface import Beliefs, Logit, Params, Query, Scalar, SkillState, State, log_loss
from jaxkt.core.params.declaration import map_declared
from jaxkt.data.bank import ItemBank
from jaxkt.models.bkt.equations import MasteryChain, answer_chances, decayed, likelihood_ratio

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class _SkillRows(NamedTuple):
    """`odds` is the log-odds of mastery. It counts only once the skill has been `practised`."""

    odds: Float[Array, " *skills"]
    practised: Bool[Array, " *skills"]


@dataclass(frozen=True)
class Conjunctive(PerSkill):
    """An item is right only if each of its skills is applied rightly (Koedinger et al. 2011).

    Each skill keeps its exact marginal given the answer; what that implies about pairs of skills is dropped.
    """

    chain: MasteryChain
    combines_skills = False

    def init_params(self, key: Array, bank: ItemBank) -> Params:
        return map_declared(lambda spec: replace(spec, separate=True), super().init_params(key, bank))

    def prior(self, params: Params, student: Mapping[str, Array]) -> SkillState:
        """All skills start from one row, so each one's own prior is put in when the row is read."""
        return SkillState((), _SkillRows(odds=jnp.zeros(()), practised=jnp.zeros((), bool)))

    def recall(self, params: Params, skills: State, query: Query) -> State:
        if not self.uses_time:
            return skills
        return skills._replace(odds=decayed(params, skills.odds, query.skill_elapsed))

    def predict(self, params: Params, state: SkillState, query: Query) -> Logit:
        return _logit_of_product(self._log_right(params, state, query))

    def update(self, params: Params, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        log_right = self._log_right(params, state, query)
        spoiled_by_others = -jnp.expm1(log_right.sum() - log_right)
        ratio = likelihood_ratio(params, correct, spoiled_by_others)
        odds = self.chain.updated(params, self._odds(params, state), ratio)
        return SkillState((), _SkillRows(odds, jnp.ones(len(odds), bool)))

    def quantile(self, params: Params, state: SkillState, query: Query, level: Scalar) -> Logit:
        """From each skill's own quantile, which errs towards a wide interval."""
        logits = self.chain.quantile(params, self._odds(params, state), query, level)
        return _logit_of_product(jnp.where(query.weights > 0, jax.nn.log_sigmoid(logits), 0.0))

    def beliefs(self, state: SkillState) -> SkillState:
        """A row holds no belief until its skill has been practised."""
        return state

    def loss(self, params: Params, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        return log_loss(beliefs.logit, correct)

    def describe(self, params: Params, state: SkillState, query: Query) -> dict[str, Array]:
        return self.chain.describe(params, self._odds(params, state), query)

    def explain(self, params: Params, state: SkillState, query: Query, correct: Scalar) -> dict[str, Scalar]:
        return {}

    def _odds(self, params: Params, state: SkillState) -> Float[Array, " skills"]:
        return jnp.where(state.skills.practised, state.skills.odds, self.chain.prior(params, {}))

    def _log_right(self, params: Params, state: SkillState, query: Query) -> Float[Array, " skills"]:
        """The log of each skill's chance to be applied rightly; 0 on padding."""
        right, wrong = answer_chances(params, self._odds(params, state))
        return jnp.where(query.weights > 0, -jnp.log1p(wrong / right), 0.0)


def _logit_of_product(log_chances: Float[Array, " skills"]) -> Logit:
    log_product = log_chances.sum()
    return log_product - jnp.log(-jnp.expm1(log_product))
