"""Item difficulty that shrinks towards its skills', as a sum of offsets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxkt.core.interface import Query, Scalar
from jaxkt.core.params.declaration import Param


def difficulty_params(item_sd: float, features: int = 0, learned: bool = False) -> dict[str, Param]:
    """With `features`, an item's content adds an offset too. `learned` estimates the priors' widths."""
    content = Param(np.zeros(features), prior_sd=1.0, learned_prior=True, explains="item_offset")
    return {
        "mean_difficulty": Param(0.0, prior_sd=3.0),
        "skill_offset": Param(0.0, prior_sd=1.0, axis="skill", learned_prior=learned),
        "item_offset": Param(0.0, prior_sd=item_sd, axis="item", learned_prior=learned),
        **({"feature_offset": content} if features else {}),
    }


def difficulty(params: Any, query: Query) -> Scalar:
    total = params["mean_difficulty"] + params.get("skill_offset", 0.0) + params["item_offset"]
    return total + (query.features * params["feature_offset"]).sum() if "feature_offset" in params else total


def without_difficulty(values: Mapping[str, float]) -> Mapping[str, float]:
    """Beside the item's offset, the sum is redundant."""
    return {
        name: value for name, value in values.items() if name != "difficulty" or "item_offset" not in values
    }
