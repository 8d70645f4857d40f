"""Neural cognitive diagnosis: NCDM and KaNCD (Wang et al. 2020, 2022)."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxkt.core.beliefs.gaussian import Evidence, Gaussian
from jaxkt.core.interface import Logit, Params, Query, Scalar, SkillState
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import Param
from jaxkt.data.bank import ItemBank
from jaxkt.models.neural.base import Dropout, NeuralFilter, by_item, no_dropout
from jaxkt.settings import require_count, require_positive


class Monotone(nnx.Module):
    """The layers after the first. Their weights count as positive, so more mastery never lowers p."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        half = math.ceil(width / 2)
        self.hidden = nnx.Linear(width, half, rngs=rngs)
        self.last = nnx.Linear(half, 1, rngs=rngs)

    def __call__(self, values: Array, drop: Dropout) -> Array:
        for layer in (self.hidden, self.last):
            assert layer.bias is not None
            values = drop(jnp.tanh(values)) @ jnp.abs(layer.kernel[...]) + layer.bias[...]
        return values[0]


@dataclass(frozen=True)
class Diagnosis(NeuralFilter):
    """p = sigmoid(network(discrimination * (mastery - difficulty))), over the item's skills.

    The papers give each training student free parameters. Here a student's are inferred from their earlier
    answers, by one Gauss-Newton step an answer, in training and afterwards alike.

    Args:
        item_sd: the prior sd of an item's parameters.
    """

    width: int = 16
    dropout: float = 0.0
    weight_sd: float = 0.3
    learning_rate: float = 0.02
    item_sd: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "item_sd")

    def network(self, rngs: nnx.Rngs) -> nnx.Module:
        return Monotone(self.width, rngs=rngs)

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        return {
            "discrimination": by_item(self.item_sd),
            "first_layer": Param(np.ones(self.width), prior_sd=1.0, axis="skill", separate=True, jitter=0.5),
            "first_bias": self.weights(self.width),
            "skill_difficulty": Param(0.0, prior_sd=1.0, axis="skill", separate=True),
            "student_variance": Param(1.0, Positive(), prior_sd=1.0),
        }

    @abstractmethod
    def log_odds(self, params: Params, student: Array) -> tuple[Array, Array]:
        """Of the mastery and of the difficulty of each of the item's skills."""

    def respond(self, params: Params, query: Query, drop: Dropout) -> Callable[[Array], Logit]:
        def logit(student: Array) -> Logit:
            mastery, difficulty = self.log_odds(params, student)
            gaps = jax.nn.sigmoid(mastery) - jax.nn.sigmoid(difficulty + params["skill_difficulty"])
            inputs = jax.nn.sigmoid(params["discrimination"]) * gaps * (query.weights > 0)
            first = (inputs[:, None] * jnp.abs(params["first_layer"])).sum(axis=0) + params["first_bias"]
            return params["network"](first, drop)

        return logit

    def inferred(self, params: Params, belief: Gaussian, query: Query, correct: Scalar) -> Gaussian:
        """One Gauss-Newton step, of which the covariance's diagonal is kept."""
        logit, gradient = jax.value_and_grad(self.respond(params, query, no_dropout))(belief.mean)
        p = jax.nn.sigmoid(logit)
        information = p * (1 - p)
        damping = 1 / (1 + information * belief.along(gradient).variance)
        return belief.given(
            Evidence(slope=damping * (correct - p), curvature=damping * information), gradient
        )


@dataclass(frozen=True)
class NCDM(Diagnosis):
    """A student has one mastery for each skill, and an item one difficulty for each of its skills."""

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        by_pair = Param(
            0.0, axis=("skill", "item"), nested=True, separate=True, prior_sd=1.0, nested_sd=self.item_sd
        )
        return super().embeddings(bank) | {"item_difficulty": by_pair}

    def prior(self, params: Params, student: Mapping[str, Array]) -> SkillState:
        return SkillState((), Gaussian(jnp.zeros(()), params["student_variance"]))

    def log_odds(self, params: Params, student: Array) -> tuple[Array, Array]:
        return student, params["item_difficulty"]

    def read(self, params: Params, state: SkillState, query: Query, drop: Dropout) -> Logit:
        return self.respond(params, query, drop)(state.skills.mean)

    def update(self, params: Params, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        return SkillState((), self.inferred(params, state.skills, query, correct))


@dataclass(frozen=True)
class KaNCD(Diagnosis):
    """Students, items and skills are vectors of size `rank`, so an answer tells of unpractised skills too.

    mastery[skill] = sigmoid(w . (student * skill)); difficulty[skill] = sigmoid(w' . (item * skill))
    """

    rank: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, 1, "rank")

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        start = np.full(self.rank, self.rank**-0.5)
        return super().embeddings(bank) | {
            "item": by_item(self.item_sd, self.rank),
            "skill": Param(start, prior_sd=self.weight_sd, axis="skill", separate=True, jitter=0.1),
            "readouts": Param(np.ones((2, self.rank))),
        }

    def prior(self, params: Params, student: Mapping[str, Array]) -> Gaussian:
        return Gaussian(jnp.zeros(self.rank), jnp.full(self.rank, params["student_variance"]))

    def log_odds(self, params: Params, student: Array) -> tuple[Array, Array]:
        both = params["readouts"] * jnp.stack([student, params["item"]])
        mastery, difficulty = (both[:, None] * params["skill"][None]).sum(axis=-1)
        return mastery, difficulty

    def read(self, params: Params, state: Gaussian, query: Query, drop: Dropout) -> Logit:
        return self.respond(params, query, drop)(state.mean)

    def update(self, params: Params, state: Gaussian, query: Query, correct: Scalar) -> Gaussian:
        return self.inferred(params, state, query, correct)
