"""The equations of Bayesian knowledge tracing, for one skill and for several needed together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy

from jaxkt.core.beliefs.discrete import Binary
from jaxkt.core.combinators.per_skill import PerSkill
from jaxkt.core.interface import DAY, Beliefs, Filter, Logit, Query, Scalar, SkillState, log_loss
from jaxkt.core.parametric import computed
from jaxkt.core.params.constraints import Interval, Positive, SumBelow
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM, SKILL, Param
from jaxkt.data.bank import ItemBank

START = {"prior": 0.5, "learn": 0.1, "forget": 0.02, "guess": 0.25, "slip": 0.12, "decay": 0.01}
ITEM_PAIR = "item_pair"
# On the log-odds scale. It leaves a skill with data alone, and keeps a thin one near typical values.
SKILL_SD = 2.0


@dataclass(frozen=True)
class MasteryChain(Filter):
    """One skill. The state is the log-odds of mastery, as a float32 probability would stick at 1.

    Its equations are elementwise, so they serve for several skills at once too.
    """

    settings: Any

    @computed
    def classes(self) -> tuple[str, ...]:
        named = self.settings.prior_by, self.settings.learn_by, self.settings.guess_slip_by
        return tuple(
            dict.fromkeys(
                PREVIOUS_ITEM if name == ITEM_PAIR else name for name in named if name not in (None, ITEM)
            )
        )

    @computed
    def uses_time(self) -> bool:
        return self.settings.decays

    @computed
    def restarts(self) -> int:
        return self.settings.restarts

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        settings = self.settings
        ranges = {name: Interval(*settings.bounds.get(name, (0, 1))) for name in START}
        start = {
            name: START[name]
            if within.low < START[name] < within.high
            else within.low + (within.high - within.low) / 4
            for name, within in ranges.items()
        }
        if start["guess"] + start["slip"] >= 1:
            room = (1 - ranges["guess"].low - ranges["slip"].low) / 3
            start |= {name: min(start[name], ranges[name].low + room) for name in ("guess", "slip")}

        def declared(value: Any, constraint: Any, by: str | None, **more: Any) -> Param:
            sds = {"prior_sd": SKILL_SD, "nested_sd": settings.class_sd} if settings.shrink else {}
            return Param(
                value, constraint, axis=(PREVIOUS_ITEM, ITEM) if by == ITEM_PAIR else by, **sds, **more
            )

        errors = SumBelow(ranges["guess"], ranges["slip"], 1.0 if settings.monotone else 2.0)
        params = {
            "errors": declared(
                (start["guess"], start["slip"]), errors, settings.guess_slip_by, labels=("guess", "slip")
            ),
            "prior": declared(start["prior"], ranges["prior"], settings.prior_by),
            "learn": declared(start["learn"], ranges["learn"], settings.learn_by),
        }
        if settings.forgets:
            params["forget"] = declared(start["forget"], ranges["forget"], settings.learn_by)
        if settings.decays:
            params["decay"] = declared(START["decay"], Positive(), None)
        return params

    def anchors(self, bank: ItemBank) -> list[tuple[dict[str, str], dict[str, float]]]:
        entries: list[tuple[dict[str, str], dict[str, float]]] = []
        for name, given in self.settings.fixed.items():
            by_skill = given.items() if isinstance(given, Mapping) else [(None, given)]
            entries += [({} if skill is None else {SKILL: skill}, {name: value}) for skill, value in by_skill]
        return entries

    def prior(self, params: Any, student: Any) -> Array:
        return jnp.log(params["prior"] / (1 - params["prior"]))

    def beliefs(self, state: Array) -> Binary:
        return Binary(state)

    def forecast(self, params: Any, state: Array, query: Query) -> Array:
        return self.decayed(params, state, query.elapsed) if self.settings.decays else state

    def decayed(self, params: Any, state: Array, seconds: Array) -> Array:
        lost = params["decay"] * seconds / DAY
        return jnp.where(
            lost > 0, -lost - jnp.log(jnp.exp(-state.clip(min=-80)) - jnp.expm1(-lost) + 1e-15), state
        )

    def chances(self, params: Any, state: Array) -> tuple[Array, Array]:
        """Of a right and of a wrong answer."""
        guess, slip = _errors(params)
        mastered, not_mastered = jax.lax.logistic(state), jax.lax.logistic(-state)
        return mastered * (1 - slip) + not_mastered * guess, mastered * slip + not_mastered * (1 - guess)

    def predict(self, params: Any, state: Array, query: Query) -> Logit:
        right, wrong = self.chances(params, state)
        return jnp.log(right) - jnp.log(wrong)

    def evidence(self, params: Any, correct: Scalar, other_fault: Any = 0.0) -> Array:
        """The log of the answer's likelihood with mastery, over that without.

        Another skill spoils the answer with the chance `other_fault`.
        """
        guess, slip = _errors(params)
        if_right = (1 - slip) / guess
        if_wrong = (slip + (1 - slip) * other_fault) / (1 - guess + guess * other_fault)
        return xlogy(correct, if_right) + xlogy(1 - correct, if_wrong)

    def learned(self, params: Any, state: Array) -> Array:
        """After the chance to learn or to forget."""
        learn = params["learn"]
        if not self.settings.forgets:
            return jnp.logaddexp(state, jnp.log(learn)) - jnp.log1p(-learn)
        forget = params["forget"]
        mastered, not_mastered = jax.lax.logistic(state), jax.lax.logistic(-state)
        return jnp.log(
            (mastered * (1 - forget) + not_mastered * learn)
            / (mastered * forget + not_mastered * (1 - learn))
        )

    def update(self, params: Any, state: Array, query: Query, correct: Scalar) -> Array:
        return self.learned(params, state + self.evidence(params, correct))

    def quantile(self, params: Any, state: Array, query: Query, level: Scalar) -> Logit:
        guess, slip = _errors(params)
        low_chance = jax.nn.sigmoid(jnp.where(guess < 1 - slip, -state, state))
        p = jnp.where(level > low_chance, jnp.maximum(guess, 1 - slip), jnp.minimum(guess, 1 - slip))
        return jnp.log(p / (1 - p))

    def describe(self, params: Any, state: Array, query: Query) -> dict[str, Array]:
        p = jax.nn.sigmoid(state)
        return {"p_mastered": p, "reached_threshold": p >= self.settings.threshold}

    def explain(self, params: Any, state: Array, query: Query, correct: Scalar) -> dict[str, Scalar]:
        given = state + self.evidence(params, correct)
        stages = {"before": state, "given_answer": given, "after": self.update(params, state, query, correct)}
        return {f"p_mastered_{stage}": jax.nn.sigmoid(odds) for stage, odds in stages.items()}

    def flags(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return (
            {"guess + slip near 1": parameters["guess"] + parameters["slip"] > 0.9}
            if "guess" in parameters
            else {}
        )


class _Row(NamedTuple):
    odds: Any
    practised: Any


@dataclass(frozen=True)
class Conjunctive(PerSkill):
    """An item is right only if each of its skills is applied rightly (Koedinger et al. 2011).

    Each skill keeps its exact marginal given the answer; what that implies about pairs of skills is dropped.
    """

    chain: MasteryChain
    combines_skills = False

    def init_params(self, key: Any, bank: ItemBank) -> Any:
        return jax.tree.map(lambda spec: replace(spec, separate=True), super().init_params(key, bank))

    def prior(self, params: Any, student: Any) -> SkillState:
        return SkillState((), _Row(0.0, False))

    def beliefs(self, state: SkillState) -> SkillState:
        """A row holds no belief until its skill has been practised."""
        return state

    def loss(self, params: Any, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        return log_loss(beliefs.logit, correct)

    def _odds(self, params: Any, rows: _Row) -> Array:
        return jnp.where(rows.practised, rows.odds, self.chain.prior(params, {}))

    def recall(self, params: Any, skills: Any, query: Query) -> Any:
        return (
            skills._replace(odds=self.chain.decayed(params, skills.odds, query.skill_elapsed))
            if self.uses_time
            else skills
        )

    def _log_chances(self, params: Any, state: SkillState, query: Query) -> Array:
        right, wrong = self.chain.chances(params, self._odds(params, state.skills))
        return jnp.where(query.weights > 0, -jnp.log1p(wrong / right), 0.0)

    def predict(self, params: Any, state: SkillState, query: Query) -> Logit:
        log_right = self._log_chances(params, state, query).sum()
        return log_right - jnp.log(-jnp.expm1(log_right))

    def update(self, params: Any, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        each = self._log_chances(params, state, query)
        evidence = self.chain.evidence(params, correct, -jnp.expm1(each.sum() - each))
        odds = self.chain.learned(params, self._odds(params, state.skills) + evidence)
        return SkillState((), _Row(odds, jnp.ones(len(each), bool)))

    def quantile(self, params: Any, state: SkillState, query: Query, level: Scalar) -> Logit:
        """From each skill's own quantile, which errs towards a wide interval."""
        each = jax.nn.log_sigmoid(self.chain.quantile(params, self._odds(params, state.skills), query, level))
        log_right = jnp.where(query.weights > 0, each, 0.0).sum()
        return log_right - jnp.log(-jnp.expm1(log_right))

    def describe(self, params: Any, state: SkillState, query: Query) -> dict[str, Array]:
        return self.chain.describe(params, self._odds(params, state.skills), query)

    def explain(self, params: Any, state: SkillState, query: Query, correct: Scalar) -> dict[str, Scalar]:
        return {}


def _errors(params: Any) -> tuple[Array, Array]:
    return params["errors"][..., 0], params["errors"][..., 1]
