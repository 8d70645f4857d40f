"""The Kalman tracer's equations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxkt.core.beliefs.gaussian import Gaussian, JointGaussian
from jaxkt.core.interface import Filter, Logit, Params, Query, Scalar, SkillState
from jaxkt.core.parts import ParameterColumns
from jaxkt.models.kalman.scales import SITUATIONS
from jaxkt.models.kalman.settings import LEVELS, KalmanSettings
from jaxkt.models.shared.difficulty import content_offset, difficulty, without_difficulty
from jaxkt.models.shared.pauses import pause, steps_missed

if TYPE_CHECKING:
    from jaxtyping import Float, Int

NO_OUTCOMES = 1  # the code of `Skill.recent` before the first answer
NO_ITEM = -1


class Skill(NamedTuple):
    """What is kept of each skill.

    Attributes:
        level: the belief about its lasting and its passing level.
        recent: the last outcomes, as the binary digits after a leading 1. The newest is the lowest digit.
    """

    level: Gaussian
    attempts: Float[Array, " *skills"]
    recent: Int[Array, " *skills"]
    last_item: Int[Array, " *skills"]


@dataclass(frozen=True)
class KalmanTracer(KalmanSettings, Filter, ParameterColumns):
    """Factors that all skills share, and a lasting and a passing level for each skill. All start as N(0, 1).

        logit = discrimination * (loadings . factors + spread . levels) - difficulty + situation

    An item with several skills takes the mean over them. `situation` is what the attempt's number, the last
    outcomes and a retried item add. An answer gives an assumed-density (Kalman) update. Practice then adds,
    with `novelty = 1 / (1 + earlier attempts in the skill)`:

        levels += gain + skill_gain + early_gain * novelty
        factors += transfer * novelty

    Between steps everything fades towards its prior, at rates for a step, for a change of skill, and for the
    square root of the gap in steps and in days.

    How far items and skills differ in each of these is estimated too; see `summary.prior_sds`.

    Args:
        factors: how many are shared. Skills correlate through their loadings on them.
        recent: how many of a skill's last outcomes count in `situation`.
        uses_time: by default, if the training data has times.
    """

    parameterisation = (
        "logit = discrimination * (loadings . factors + spread . levels) - difficulty + situation"
    )

    def prior(self, params: Params, student: Mapping[str, Array]) -> SkillState:
        factors = JointGaussian(jnp.zeros(self.factors), jnp.eye(self.factors))
        skill = Skill(
            level=Gaussian.standard(len(LEVELS)),
            attempts=jnp.zeros(()),
            recent=jnp.int32(NO_OUTCOMES),
            last_item=jnp.int32(NO_ITEM),
        )
        return SkillState(factors, skill)

    def forecast(self, params: Params, state: SkillState, query: Query) -> SkillState:
        switched = query.mean(jnp.where(query.skill_steps == 1, 0.0, 1.0))
        fading = (
            params["factor_fading_a_step"]
            + params["factor_fading_by_time"] * pause(query.elapsed)
            + params["factor_fading_a_switch"] * switched
        )
        limit = JointGaussian(params["factor_limit"], jnp.eye(self.factors))
        return state._replace(shared=state.shared.faded(jnp.exp(-fading), limit))

    def recall(self, params: Params, skills: Skill, query: Query) -> Skill:
        fading = (
            params["level_fading_a_step"][None]
            + jnp.outer(steps_missed(query.skill_steps), params["level_fading_by_steps"])
            + jnp.outer(pause(query.skill_elapsed), params["level_fading_by_time"])
        )
        return skills._replace(level=skills.level.faded(jnp.exp(-fading), Gaussian.standard()))

    def belief(self, params: Params, state: SkillState, query: Query) -> Gaussian:
        """About the log-odds of a right answer."""
        of_factors = state.shared.along(_factor_loadings(params))
        of_levels = state.skills.level.along(_level_loadings(params, query))
        return of_factors.plus(of_levels).plus(
            _situation(params, state.skills, query) - _difficulty(params, query)
        )

    def predict(self, params: Params, state: SkillState, query: Query) -> Logit:
        return self.belief(params, state, query).logit()

    def quantile(self, params: Params, state: SkillState, query: Query, level: Scalar) -> Logit:
        return self.belief(params, state, query).quantile(level)

    def update(self, params: Params, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        skills = state.skills
        evidence = self.belief(params, state, query).evidence(correct)
        factors = state.shared.given(evidence, _factor_loadings(params))
        level = skills.level.given(evidence, _level_loadings(params, query))

        novelty = 1 / (1 + skills.attempts)
        gain = params["gain"][None] + params["skill_gain"] + jnp.outer(novelty, params["early_gain"])
        transfer = params["transfer"] * query.mean(novelty)
        practised = Skill(
            level=level.plus(gain),
            attempts=skills.attempts + 1,
            recent=self._with_outcome(skills.recent, correct),
            last_item=jnp.full_like(skills.last_item, query.item),
        )
        return SkillState(factors._replace(mean=factors.mean + transfer), practised)

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        declared = dict(without_difficulty(values))
        if "item_discrimination" in declared:
            declared.pop("discrimination", None)
        return declared

    def item_values(self, params: Params, query: Query) -> dict[str, Scalar]:
        return {"difficulty": _difficulty(params, query), "discrimination": _discrimination(params)}

    def _with_outcome(self, recent: Int[Array, " skills"], correct: Scalar) -> Int[Array, " skills"]:
        """Append the rounded outcome as a digit. Once there are more than `self.recent`, the oldest goes."""
        longer = 2 * recent + (correct > 0.5)
        leading_one = 2**self.recent
        return jnp.where(longer < 2 * leading_one, longer, leading_one + longer % leading_one)


def _difficulty(params: Params, query: Query) -> Scalar:
    return difficulty(params) + content_offset(params, query)


def _discrimination(params: Params) -> Scalar:
    return params["item_discrimination"] * params["skill_discrimination"]


def _factor_loadings(params: Params) -> Float[Array, " factors"]:
    return _discrimination(params) * (params["loadings"] + params["skill_loadings"])


def _level_loadings(params: Params, query: Query) -> Float[Array, "skills levels"]:
    return _discrimination(params) * jnp.outer(query.weights, params["spread"] * params["skill_spread"])


def _situation(params: Params, skills: Skill, query: Query) -> Scalar:
    steps = jnp.maximum(query.skill_steps, 1)
    by_name = {
        "first": skills.attempts == 0,
        "second": skills.attempts == 1,
        "third": skills.attempts == 2,
        "practice": jnp.log1p(skills.attempts),
        "returning": steps > 1,
        "steps_away": jnp.log(steps),
    }
    signs = query.mean(jnp.stack([by_name[name] for name in SITUATIONS], axis=1))
    of_signs = ((params["situation"] + params["skill_situation"]) * signs).sum()

    is_retry = query.seen & (skills.last_item == query.item)
    after_wrong, after_right = params["retry"]
    of_retry = is_retry * jnp.where(skills.recent % 2 == 1, after_right, after_wrong)
    return of_signs + query.mean(params["recent_outcomes"][skills.recent] + of_retry)
