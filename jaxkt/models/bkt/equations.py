"""The equations of Bayesian knowledge tracing, for one skill."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import sigmoid
from jax.scipy.special import logit

from jaxkt.core.beliefs.discrete import Binary
from jaxkt.core.interface import DAY, Filter, Logit, Params, Query, Scalar
from jaxkt.core.parametric import computed
from jaxkt.core.params.constraints import TINY
from jaxkt.core.params.declaration import SKILL, Param
from jaxkt.core.parts import Anchor, ParameterColumns, StateColumns, Training
from jaxkt.data.bank import ItemBank
from jaxkt.models.bkt.settings import BKTSettings
from jaxkt.models.shared.flags import guess_slip_flags

if TYPE_CHECKING:
    from jaxtyping import Float

    # A scalar, or one value for each skill of a conjunctive item.
    LogOdds = Float[Array, " *skills"]
    Chance = Float[Array, " *skills"]


@dataclass(frozen=True)
class MasteryChain(Filter, Training, ParameterColumns, StateColumns):
    """One skill. The state is the log-odds of mastery, as a float32 probability would stick at 1."""

    settings: BKTSettings

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        return self.settings.chain_params()

    def prior(self, params: Params, student: Mapping[str, Array]) -> LogOdds:
        return logit(params["prior"])

    def forecast(self, params: Params, state: LogOdds, query: Query) -> LogOdds:
        return decayed(params, state, query.elapsed) if self.settings.decays else state

    def predict(self, params: Params, state: LogOdds, query: Query) -> Logit:
        right, wrong = answer_chances(params, state)
        return jnp.log(right) - jnp.log(wrong)

    def update(self, params: Params, state: LogOdds, query: Query, correct: Scalar) -> LogOdds:
        return self.practised(params, given_answer(params, state, correct))

    def practised(self, params: Params, state: LogOdds) -> LogOdds:
        """`mastered <- mastered * (1 - forget) + (1 - mastered) * learn`"""
        learn = params["learn"]
        if not self.settings.forgets:
            # That is `odds <- (odds + learn) / (1 - learn)`, and these odds can outgrow any float. So
            # odds above 1 are factored out. `logaddexp` would do the same, but more slowly.
            above, below = jnp.maximum(state, 0), jnp.minimum(state, 0)
            return above + jnp.log((jnp.exp(below) + learn * jnp.exp(-above)) / (1 - learn))
        mastered, not_mastered = sigmoid(state), sigmoid(-state)
        now_mastered = mastered * (1 - params["forget"]) + not_mastered * learn
        now_not_mastered = mastered * params["forget"] + not_mastered * (1 - learn)
        return jnp.log(now_mastered / now_not_mastered)

    def quantile(self, params: Params, state: LogOdds, query: Query, level: Scalar) -> Logit:
        """The chance of a right answer is one of two values: `1 - slip` with mastery, and `guess` without."""
        with_mastery, without = 1 - params["slip"], params["guess"]
        chance_of_lower = sigmoid(jnp.where(without < with_mastery, -state, state))
        lower, higher = jnp.minimum(with_mastery, without), jnp.maximum(with_mastery, without)
        return logit(jnp.where(level > chance_of_lower, higher, lower))

    def beliefs(self, state: LogOdds) -> Binary:
        return Binary(state)

    @computed
    def classes(self) -> tuple[str, ...]:
        return self.settings.chain_classes()

    @computed
    def uses_time(self) -> bool:
        return self.settings.decays

    @computed
    def restarts(self) -> int:
        return self.settings.restarts

    def anchors(self, bank: ItemBank) -> list[Anchor]:
        anchors: list[Anchor] = []
        for name, given in self.settings.fixed.items():
            if isinstance(given, Mapping):
                anchors += [({SKILL: skill}, {name: value}) for skill, value in given.items()]
            else:
                anchors.append(({}, {name: given}))
        return anchors

    def describe(self, params: Params, state: LogOdds, query: Query) -> dict[str, Array]:
        mastered = sigmoid(state)
        return {"p_mastered": mastered, "reached_threshold": mastered >= self.settings.threshold}

    def explain(self, params: Params, state: LogOdds, query: Query, correct: Scalar) -> dict[str, Scalar]:
        return {
            "p_mastered_before": sigmoid(state),
            "p_mastered_given_answer": sigmoid(given_answer(params, state, correct)),
            "p_mastered_after": sigmoid(self.update(params, state, query, correct)),
        }

    def flags(self, parameters: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return guess_slip_flags(parameters)


def answer_chances(params: Params, state: LogOdds) -> tuple[Chance, Chance]:
    """The chances of a right and of a wrong answer. Each is summed apart, to keep its digits near 0."""
    guess, slip = params["guess"], params["slip"]
    mastered, not_mastered = sigmoid(state), sigmoid(-state)
    right = mastered * (1 - slip) + not_mastered * guess
    wrong = mastered * slip + not_mastered * (1 - guess)
    return right, wrong


def given_answer(params: Params, state: LogOdds, correct: Scalar, spoiled: Chance | float = 0.0) -> LogOdds:
    """Bayes' rule: the odds of mastery, times the answer's likelihood with mastery over that without.

    `spoiled` is the chance that another of the item's skills turns a right answer into a wrong one.
    """
    guess, slip = params["guess"], params["slip"]
    if_right = _log_ratio(1 - slip, guess)
    if_wrong = _log_ratio(slip + (1 - slip) * spoiled, 1 - guess + guess * spoiled)
    return state + correct * if_right + (1 - correct) * if_wrong


def _log_ratio(first: Chance, second: Chance) -> LogOdds:
    """It is finite even where a chance is 0, so that the outcome which did not happen adds nothing."""
    return jnp.log((first + TINY) / (second + TINY))


def decayed(params: Params, state: LogOdds, seconds: Float[Array, " *skills"]) -> LogOdds:
    """`mastered <- mastered * kept`, with `kept = exp(-decay * days)`.

    That is `odds <- kept / (1 / odds + 1 - kept)`.
    """
    log_kept = -params["decay"] * seconds / DAY
    has_decayed = log_kept < 0
    # Where nothing is lost, a stand-in keeps the logarithm of 0 out of the gradient.
    log_lost = jnp.log(-jnp.expm1(jnp.where(has_decayed, log_kept, -1.0)))
    return jnp.where(has_decayed, log_kept - jnp.logaddexp(-state, log_lost), state)
