"""Educational Elo."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.interface import Filter, Logit, Params, Query, Scalar, SkillState
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import Param
from jaxkt.core.parts import ParameterColumns, Training
from jaxkt.data.bank import ItemBank
from jaxkt.models.shared.difficulty import difficulty, difficulty_params, without_difficulty
from jaxkt.settings import require_positive


class Rating(NamedTuple):
    value: Array
    count: Array  # type: ignore[assignment]  # It hides a tuple's method, but saved students have this name.


@dataclass(frozen=True)
class Elo(Filter, Training, ParameterColumns):
    """An overall rating and one for each skill, each moved by the error of its prediction (Pelánek 2016).

        p = sigmoid(overall + mean of the item's skill ratings - difficulty)
        rating += (floor + step / (1 + decay * count)) * (correct - p)

    `count` is the number of earlier updates of that rating. Step, decay, floor and the difficulties are all
    fitted, and then stay fixed. Elo holds no belief, so it gives no intervals.

    Args:
        item_sd: the prior sd of an item's difficulty around that of its skills.
    """

    item_sd: float = 0.6

    search_space = MappingProxyType({"item_sd": (0.3, 0.45, 0.6, 0.9, 1.5)})

    def __post_init__(self) -> None:
        require_positive(self, "item_sd")

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        def schedule(level: str, step: float, decay: float, floor: float) -> Param:
            labels = (f"{level}_step", f"{level}_decay", f"{level}_floor")
            return Param((step, decay, floor), Positive(), prior_sd=1.5, labels=labels)

        return {
            "overall": schedule("overall", step=0.4, decay=0.1, floor=0.02),
            "skill": schedule("skill", step=0.4, decay=0.1, floor=0.05),
            **difficulty_params(self.item_sd),
        }

    def prior(self, params: Params, student: Mapping[str, Array]) -> SkillState:
        unrated = Rating(value=jnp.zeros(()), count=jnp.zeros(()))
        return SkillState(unrated, unrated)

    def predict(self, params: Params, state: SkillState, query: Query) -> Logit:
        return state.shared.value + query.mean(state.skills.value) - difficulty(params)

    def update(self, params: Params, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        error = correct - jax.nn.sigmoid(self.predict(params, state, query))

        def moved(rating: Rating, schedule: Array) -> Rating:
            step, decay, floor = schedule
            rate = floor + step / (1 + decay * rating.count)
            return Rating(rating.value + rate * error, rating.count + 1)

        return SkillState(moved(state.shared, params["overall"]), moved(state.skills, params["skill"]))

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        return without_difficulty(values)

    def item_values(self, params: Params, query: Query) -> dict[str, Scalar]:
        return {"difficulty": difficulty(params)}
