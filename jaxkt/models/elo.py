"""Educational Elo."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import jax

from jaxkt.core.interface import Filter, Logit, Query, Scalar, SkillState
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import Param
from jaxkt.data.bank import ItemBank
from jaxkt.models.shared.difficulty import difficulty, difficulty_params, without_difficulty
from jaxkt.settings import require_positive


class Rating(NamedTuple):
    value: Any
    count: Any


@dataclass(frozen=True)
class Elo(Filter):
    """An overall rating and one for each skill, each moved by the surprise of an answer (Pelánek 2016).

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

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        def schedule(level: str, *start: float) -> Param:
            labels = tuple(f"{level}_{name}" for name in ("step", "decay", "floor"))
            return Param(start, Positive(), prior_sd=1.5, labels=labels)

        return {
            "overall": schedule("overall", 0.4, 0.1, 0.02),
            "skill": schedule("skill", 0.4, 0.1, 0.05),
            **difficulty_params(self.item_sd),
        }

    def prior(self, params: Any, student: Any) -> SkillState:
        return SkillState(Rating(0.0, 0.0), Rating(0.0, 0.0))

    def predict(self, params: Any, state: SkillState, query: Query) -> Logit:
        return state.shared.value + query.mean(state.skills.value) - difficulty(params)

    def update(self, params: Any, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        surprise = correct - jax.nn.sigmoid(self.predict(params, state, query))

        def moved(rating: Rating, schedule: Any) -> Rating:
            step, decay, floor = schedule
            return Rating(
                rating.value + (floor + step / (1 + decay * rating.count)) * surprise, rating.count + 1
            )

        return SkillState(moved(state.shared, params["overall"]), moved(state.skills, params["skill"]))

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        return without_difficulty(values)

    def item_values(self, params: Any, query: Query) -> dict[str, Scalar]:
        return {"difficulty": difficulty(params)}
