"""The Kalman tracer: a Gaussian filter whose every parameter has a meaning."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import Gaussian, JointGaussian
from jaxkt.core.interface import Filter, Logit, Query, Scalar, SkillState
from jaxkt.core.parametric import computed
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import Param
from jaxkt.core.parts import Minibatches
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.models.shared.difficulty import content_offset, difficulty, difficulty_params, without_difficulty
from jaxkt.models.shared.pauses import pause
from jaxkt.settings import require_count, require_positive

MOST_FACTORS, MOST_RECENT = 64, 8
SITUATIONS = ("first", "second", "third", "practice", "returning", "steps_away")
PARTS = ("lasting", "passing")


class Skill(NamedTuple):
    """`recent` has the last outcomes as the binary digits after a leading 1."""

    level: Gaussian
    attempts: Any
    recent: Any
    last_item: Any


@dataclass(frozen=True)
class KalmanTracer(Filter):
    """Factors that all skills share, and a lasting and a passing level for each skill. All start as N(0, 1).

        logit = discrimination * (loadings . factors + spread . levels) - difficulty + situation

    An item with several skills takes the mean over them. An answer gives an assumed-density (Kalman) update,
    and then practice raises the skill's levels, and the factors a little. Between steps everything fades
    towards its prior, at rates for a step, for a change of skill, and for the square root of the gap in steps
    and in days. `situation` is what the attempt's number, the last outcomes and a retried item add.

    How far items and skills differ in each of these is estimated too; see `summary.prior_sds`.

    Args:
        factors: how many are shared. Skills correlate through their loadings on them.
        recent: how many of a skill's last outcomes count in `situation`.
        uses_time: by default, if the training data has times.
    """

    factors: int = 8
    recent: int = 4
    uses_time: bool | None = None
    learning_rate: float = 0.05
    max_epochs: int = 100

    uses_features = True
    search_space = MappingProxyType(
        {"factors": (4, 8, 16), "recent": (0, 2, 4, 6), "learning_rate": (0.02, 0.05, 0.1)}
    )

    def __post_init__(self) -> None:
        require_count(self, 1, "factors", "max_epochs")
        require_count(self, 0, "recent")
        require_positive(self, "learning_rate")
        if self.factors > MOST_FACTORS or self.recent > MOST_RECENT:
            raise InputError(f"KalmanTracer takes at most {MOST_FACTORS} factors, and recent={MOST_RECENT}.")

    @computed
    def minibatches(self) -> Minibatches:
        return Minibatches(self.learning_rate, self.max_epochs, window=64, usual_epochs=12)

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        def rates(slowest: float, fastest: float, count: int) -> Param:
            return Param(np.exp(np.linspace(slowest, fastest, count)), Positive(), prior_sd=2.0)

        def varying(axis: str, start: Any, sd: float, **more: Any) -> Param:
            return Param(start, prior_sd=sd, axis=axis, learned_prior=True, **more)

        def named(prefix: str, names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(f"{prefix}_{name}" for name in names)

        factors, parts, situations = np.zeros(self.factors), np.zeros(2), np.zeros(len(SITUATIONS))
        return {
            **difficulty_params(0.8, bank.n_features, learned=True),
            "item_discrimination": varying("item", 1.0, 0.35, constraint=Positive()),
            "skill_discrimination": varying("skill", 1.0, 0.25, constraint=Positive()),
            "loadings": Param(np.full(self.factors, 0.9 * self.factors**-0.5), prior_sd=1.0),
            "skill_loadings": varying("skill", factors, 0.15, jitter=0.05),
            "spread": Param(parts + 0.5, Positive(), prior_sd=2.0, labels=named("spread", PARTS)),
            "skill_spread": varying(
                "skill", parts + 1, 0.3, constraint=Positive(), labels=named("skill_spread", PARTS)
            ),
            "gain": Param(parts, prior_sd=1.0, labels=named("gain", PARTS)),
            "early_gain": Param(parts, prior_sd=1.0, labels=named("early_gain", PARTS)),
            "skill_gain": varying("skill", parts, 0.25, separate=True, labels=named("skill_gain", PARTS)),
            "transfer": varying("skill", factors, 0.12),
            "factor_limit": Param(factors, prior_sd=3.0),
            "factor_fading_a_step": rates(-7, -1, self.factors),
            "factor_fading_a_switch": rates(-5, -2, self.factors),
            "factor_fading_by_time": rates(-4, 0, self.factors),
            "level_fading_a_step": rates(-4, -1, 2),
            "level_fading_by_steps": rates(-4, -1, 2),
            "level_fading_by_time": rates(-3, 0, 2),
            "situation": Param(situations, prior_sd=1.0, labels=named("situation", SITUATIONS)),
            "skill_situation": varying(
                "skill", situations, 0.25, labels=named("skill_situation", SITUATIONS)
            ),
            "recent_outcomes": Param(np.zeros(2 << self.recent), prior_sd=0.2, learned_prior=True),
            "retry": Param(parts, prior_sd=1.0, labels=("retry_after_wrong", "retry_after_right")),
            "_trained_items": Param(float(len(bank.items) * bank.has_items), fixed=True),
        }

    def prior(self, params: Any, student: Any) -> SkillState:
        skill = Skill(Gaussian(jnp.zeros(2), jnp.ones(2)), 0.0, jnp.int32(1), jnp.int32(-1))
        return SkillState(JointGaussian(jnp.zeros(self.factors), jnp.eye(self.factors)), skill)

    def forecast(self, params: Any, state: SkillState, query: Query) -> SkillState:
        fading = params["factor_fading_a_step"] + params["factor_fading_by_time"] * pause(query.elapsed)
        fading += params["factor_fading_a_switch"] * query.mean(1.0 * (query.skill_steps != 1))
        limit = JointGaussian(params["factor_limit"], jnp.eye(self.factors))
        return state._replace(shared=state.shared.faded(jnp.exp(-fading), limit))

    def recall(self, params: Any, skills: Skill, query: Query) -> Skill:
        away = jnp.sqrt(jnp.maximum(query.skill_steps - 1, 0))
        fading = params["level_fading_a_step"][None] + jnp.outer(away, params["level_fading_by_steps"])
        fading += jnp.outer(pause(query.skill_elapsed), params["level_fading_by_time"])
        return skills._replace(
            level=skills.level.faded(jnp.exp(-fading), Gaussian(jnp.zeros(()), jnp.ones(())))
        )

    def _loadings(self, params: Any, query: Query) -> tuple[Array, Array]:
        """The logit's, on the factors and on the `[skills, 2]` levels."""
        discrimination = _discrimination(params)
        on_levels = jnp.outer(query.weights, params["spread"] * params["skill_spread"])
        return discrimination * (params["loadings"] + params["skill_loadings"]), discrimination * on_levels

    def _situation(self, params: Any, skills: Skill, query: Query) -> Scalar:
        attempts, steps = skills.attempts, jnp.maximum(query.skill_steps, 1)
        signs = [
            *(attempts == n for n in range(3)),
            0.5 * jnp.log1p(attempts),
            steps > 1,
            0.3 * jnp.log(steps),
        ]
        usual = (params["situation"] + params["skill_situation"]) * query.mean(jnp.stack(signs, axis=1))
        # Unseen items share a row, so two of them must not pass for a retry.
        retried = (skills.last_item == query.item) & (query.item < params["_trained_items"])
        retry = jnp.where(skills.recent % 2 == 1, params["retry"][1], params["retry"][0])
        return usual.sum() + query.mean(params["recent_outcomes"][skills.recent] + retried * retry)

    def belief(self, params: Any, state: SkillState, query: Query) -> Gaussian:
        """About the log-odds of a right answer."""
        on_factors, on_levels = self._loadings(params, query)
        known = self._situation(params, state.skills, query) - (
            difficulty(params) + content_offset(params, query)
        )
        return state.shared.along(on_factors).plus(state.skills.level.along(on_levels)).plus(known)

    def predict(self, params: Any, state: SkillState, query: Query) -> Logit:
        return self.belief(params, state, query).logit()

    def quantile(self, params: Any, state: SkillState, query: Query, level: Scalar) -> Logit:
        return self.belief(params, state, query).quantile(level)

    def update(self, params: Any, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        evidence, skills = self.belief(params, state, query).evidence(correct), state.skills
        on_factors, on_levels = self._loadings(params, query)
        factors, novelty = state.shared.given(evidence, on_factors), 1 / (1 + skills.attempts)
        transfer = 0.3 * params["transfer"] * query.mean(novelty)
        gain = params["gain"][None] + jnp.outer(novelty, params["early_gain"]) + 0.3 * params["skill_gain"]
        recent, full = 2 * skills.recent + (correct > 0.5), 1 << self.recent
        skills = Skill(
            skills.level.given(evidence, on_levels).plus(0.5 * gain),
            skills.attempts + 1,
            jnp.where(recent < 2 * full, recent, full + recent % full),
            jnp.full_like(skills.last_item, query.item),
        )
        return SkillState(factors._replace(mean=factors.mean + transfer), skills)

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        derived = "discrimination" if "item_discrimination" in values else None
        return {name: value for name, value in without_difficulty(values).items() if name != derived}

    def item_values(self, params: Any, query: Query) -> dict[str, Scalar]:
        return {
            "difficulty": (difficulty(params) + content_offset(params, query)),
            "discrimination": _discrimination(params),
        }


def _discrimination(params: Any) -> Scalar:
    return params["item_discrimination"] * params["skill_discrimination"]
