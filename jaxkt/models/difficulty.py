"""Item difficulty that shrinks towards its skills', as a sum of offsets."""

from collections.abc import Mapping
from typing import Any

from jaxkt.filtering.interface import Scalar
from jaxkt.filtering.params import Param


def difficulty_params(item_sd: float) -> dict[str, Param]:
    return {
        "mean_difficulty": Param(0.0, prior_sd=3.0),
        "skill_offset": Param(0.0, prior_sd=1.0, axis="skill"),
        "item_offset": Param(0.0, prior_sd=item_sd, axis="item"),
    }


def difficulty(params: Any) -> Scalar:
    return params["mean_difficulty"] + params["skill_offset"] + params["item_offset"]


def without_difficulty(values: Mapping[str, float]) -> Mapping[str, float]:
    """Beside the item's offset, the sum is redundant."""
    return {
        name: value for name, value in values.items() if name != "difficulty" or "item_offset" not in values
    }
