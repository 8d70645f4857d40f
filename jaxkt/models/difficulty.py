"""Item difficulty that shrinks towards its skills', which several models share."""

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
