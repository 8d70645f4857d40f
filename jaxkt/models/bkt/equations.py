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
        return self.updated(params, state, likelihood_ratio(params, correct))

    def updated(self, params: Params, state: LogOdds, ratio: Float[Array, " *skills"]) -> LogOdds:
        """Bayes' rule for an answer with this `likelihood_ratio`, and then the chance to learn or forget."""
        mastered = sigmoid(state) * ratio
        not_mastered = sigmoid(-state)
        learn = params["learn"]
        if not self.settings.forgets:
            return _over_not_mastered((mastered + not_mastered * learn) / (1 - learn), state)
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
            "p_mastered_given_answer": sigmoid(state + jnp.log(likelihood_ratio(params, correct))),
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


def likelihood_ratio(
    params: Params, correct: Scalar, spoiled: Chance | float = 0.0
) -> Float[Array, " *skills"]:
    """The answer's likelihood with mastery, over that without.

    `spoiled` is the chance that another of the item's skills turns a right answer into a wrong one.
    """
    guess, slip = params["guess"], params["slip"]
    with_mastery = correct * (1 - slip) + (1 - correct) * (slip + (1 - slip) * spoiled)
    without = correct * guess + (1 - correct) * (1 - guess + guess * spoiled)
    # The ratio stays finite and above 0 even where a guess or a slip is exactly 0.
    return (with_mastery + TINY) / (without + TINY)


def _over_not_mastered(weight: Float[Array, " *skills"], state: LogOdds) -> LogOdds:
    """`log(weight / sigmoid(-state))`, which holds after a run of right answers takes that sigmoid to 0."""
    likelier = jnp.where(state > 0, sigmoid(state), sigmoid(-state))
    return jnp.log(weight / likelier) + jnp.where(state > 0, state, 0)


def decayed(params: Params, state: LogOdds, seconds: Float[Array, " *skills"]) -> LogOdds:
    """`mastered <- mastered * kept`, with `kept = exp(-decay * days)`.

    That is `odds <- kept / (1 / odds + 1 - kept)`.
    """
    log_kept = -params["decay"] * seconds / DAY
    has_decayed = log_kept < 0
    # Where nothing is lost, a stand-in keeps the logarithm of 0 out of the gradient.
    log_lost = jnp.log(-jnp.expm1(jnp.where(has_decayed, log_kept, -1.0)))
    return jnp.where(has_decayed, log_kept - jnp.logaddexp(-state, log_lost), state)
