"""The additive factors model (Cen et al. 2006) and performance factors analysis (Pavlik et al. 2009)."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import Gaussian
from jaxkt.core.interface import Filter, Logit, Params, Query, Scalar, SkillState
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import Param
from jaxkt.core.parts import Training
from jaxkt.data.bank import ItemBank
from jaxkt.settings import require_positive


@dataclass(frozen=True)
class _Factors(Filter, Training):
    log_counts: bool = True
    weight_sd: float = 1.0

    search_space = MappingProxyType({"log_counts": (True, False), "weight_sd": (0.1, 0.3, 1.0, 3.0)})

    def __post_init__(self) -> None:
        require_positive(self, "weight_sd")

    def skill_params(self, *counts: str) -> dict[str, Param]:
        """An intercept, and for each skill an easiness and a weight on each of the `counts`."""
        labels = ("easiness", *counts)
        by_skill = Param(
            np.zeros(len(labels)), prior_sd=self.weight_sd, axis="skill", separate=True, labels=labels
        )
        return {"intercept": Param(0.0), "skill": by_skill}

    def total(self, params: Params, counts: Array, query: Query) -> Logit:
        """The log-odds from `[skills, kinds]` counts."""
        easiness = params["skill"][:, 0]
        weights = params["skill"][:, 1:]
        features = jnp.log1p(counts) if self.log_counts else counts
        terms = easiness + (weights * features).sum(axis=1)
        return params["intercept"] + jnp.where(query.weights > 0, terms, 0.0).sum()


@dataclass(frozen=True)
class PFA(_Factors):
    """p = sigmoid(intercept + sum over the item's skills of (easiness + success * wins + failure * fails))

    Args:
        log_counts: take `log(1 + count)`, which predicts better. The paper takes the counts as they are.
        weight_sd: the prior sd of a skill's weights.
    """

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        return self.skill_params("success", "failure")

    def prior(self, params: Params, student: Mapping[str, Array]) -> SkillState:
        return SkillState((), jnp.zeros(2))

    def predict(self, params: Params, state: SkillState, query: Query) -> Logit:
        return self.total(params, state.skills, query)

    def update(self, params: Params, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        return SkillState((), state.skills + jnp.stack([correct, 1 - correct])[None])


@dataclass(frozen=True)
class AFM(_Factors):
    """p = sigmoid(ability + intercept + sum over the item's skills of (easiness + practice * attempts))

    A student's `ability` is inferred from their earlier answers, so new students have one too. The settings
    are those of `PFA`.
    """

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        return self.skill_params("practice") | {"ability_sd": Param(1.0, Positive(), prior_sd=1.0)}

    def prior(self, params: Params, student: Mapping[str, Array]) -> SkillState:
        return SkillState(Gaussian(jnp.zeros(()), params["ability_sd"] ** 2), jnp.zeros(1))

    def predict(self, params: Params, state: SkillState, query: Query) -> Logit:
        return state.shared.mean + self.total(params, state.skills, query)

    def update(self, params: Params, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        # The ability takes one Newton step on this answer's log-likelihood.
        p = jax.nn.sigmoid(self.predict(params, state, query))
        information = p * (1 - p)
        ability = state.shared.times(information, correct - p + information * state.shared.mean)
        return SkillState(ability, state.skills + 1)
