"""Bayesian knowledge tracing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.filtering.combinators import PerSkill
from jaxkt.filtering.constraints import Interval, SumBelowOne
from jaxkt.filtering.interface import Filter, Logit, Query, Scalar
from jaxkt.filtering.params import Param

START = {"prior": 0.5, "learn": 0.1, "forget": 0.02, "guess": 0.25, "slip": 0.12}
# Wide enough to leave a skill with data alone, and narrow enough to keep a thin one finite.
PRIOR_SD = 3.0


@dataclass(frozen=True)
class MasteryChain(Filter):
    """One skill. The state is the log-odds of mastery, as a float32 probability would stick at 1."""

    forgets: bool
    fixed: tuple[tuple[str, float], ...]

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        fixed = dict(self.fixed)
        start = START | fixed
        if start["guess"] + start["slip"] >= 1:
            free, held = ("slip", "guess") if "guess" in fixed else ("guess", "slip")
            start[free] = (1 - start[held]) / 2
        rates = ("prior", "learn", "forget") if self.forgets else ("prior", "learn")
        errors = Param(
            (start["guess"], start["slip"]),
            SumBelowOne(1 - fixed.get("slip", 0.0)),
            PRIOR_SD,
            fixed=("guess" in fixed, "slip" in fixed),
            labels=("guess", "slip"),
        )
        return {"errors": errors} | {
            name: Param(start[name], Interval(), PRIOR_SD, name in fixed) for name in rates
        }

    def prior(self, params: Any, student: Any) -> Scalar:
        return jnp.log(params["prior"] / (1 - params["prior"]))

    def predict(self, params: Any, state: Scalar, query: Query) -> Logit:
        guess, slip = params["errors"]
        mastered, not_mastered = jax.lax.logistic(state), jax.lax.logistic(-state)
        return jnp.log(
            (mastered * (1 - slip) + not_mastered * guess) / (mastered * slip + not_mastered * (1 - guess))
        )

    def condition(self, params: Any, state: Scalar, correct: Scalar) -> Scalar:
        guess, slip = params["errors"]
        return state + jnp.log(jnp.where(correct > 0, (1 - slip) / guess, slip / (1 - guess)))

    def learn(self, params: Any, state: Scalar) -> Scalar:
        learn = params["learn"]
        mastered, not_mastered = jax.lax.logistic(state), jax.lax.logistic(-state)
        if self.forgets:
            forget = params["forget"]
            stays = mastered * (1 - forget) + not_mastered * learn
            return jnp.log(stays / (mastered * forget + not_mastered * (1 - learn)))
        # Dividing by `not_mastered` would overflow after a long run of right answers.
        return jax.nn.softplus(state) + jnp.log((mastered + not_mastered * learn) / (1 - learn))

    def update(self, params: Any, state: Scalar, query: Query, correct: Scalar) -> Scalar:
        return self.learn(params, self.condition(params, state, correct))

    def quantile(self, params: Any, state: Scalar, query: Query, level: Scalar) -> Logit:
        guess, slip = params["errors"]
        p = jnp.where(level > jax.nn.sigmoid(-state), 1 - slip, guess)
        return jnp.log(p / (1 - p))

    def describe(self, params: Any, state: Scalar, query: Query) -> dict[str, Scalar]:
        return {"p_mastered": jax.nn.sigmoid(state)}

    def explain(self, params: Any, state: Scalar, query: Query, correct: Scalar) -> dict[str, Scalar]:
        given = self.condition(params, state, correct)
        stages = {"before": state, "given_answer": given, "after": self.learn(params, given)}
        return {f"p_mastered_{stage}": jax.nn.sigmoid(odds) for stage, odds in stages.items()}

    def flags(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {"guess + slip is near 1": parameters["guess"] + parameters["slip"] > 0.9}


@dataclass(frozen=True)
class BKT(PerSkill):
    """A two-state hidden Markov model for each skill (Corbett and Anderson 1995).

        p = mastered * (1 - slip) + (1 - mastered) * guess
        after conditioning on the answer: mastered <- mastered * (1 - forget) + (1 - mastered) * learn

    Guess + slip stays below 1, so a right answer never counts against mastery.

    Args:
        forgets: fit a chance of forgetting after each answer.
        fixed: values to hold for all skills, among `prior`, `learn`, `forget`, `guess` and `slip`.
    """

    forgets: bool = False
    fixed: Mapping[str, float] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "fixed", dict(self.fixed))
        for name, value in self.fixed.items():
            if name not in START:
                raise InputError(f"BKT has no parameter {name!r} to fix. Choose from {', '.join(START)}.")
            if not isinstance(value, int | float) or not 0 < value < 1:
                raise InputError(f"BKT's fixed {name} must lie strictly between 0 and 1, not {value!r}.")
        if "forget" in self.fixed and not self.forgets:
            raise InputError("BKT can only fix `forget` together with forgets=true.")
        if self.fixed.get("guess", 0) + self.fixed.get("slip", 0) >= 1:
            raise InputError("BKT's fixed guess and slip must add up to less than 1.")

    @property
    def chain(self) -> Filter:  # type: ignore[override]
        return MasteryChain(self.forgets, tuple(self.fixed.items()))
