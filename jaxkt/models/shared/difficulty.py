"""Item difficulty that shrinks towards its skills', as a sum of offsets."""

from collections.abc import Mapping

import numpy as np

from jaxkt.core.interface import Params, Query, Scalar
from jaxkt.core.params.declaration import ITEM, SKILL, Param

# Prior sds, in log-odds.
MEAN_SD = 3.0
SKILL_SD = 1.0
FEATURE_SD = 1.0


def difficulty_params(
    item_sd: float, features: int = 0, learned: bool = False, by_skill: bool = True
) -> dict[str, Param]:
    """With `features`, an item's content adds an offset too. `learned` estimates the priors' widths."""
    params = {
        "mean_difficulty": Param(0.0, prior_sd=MEAN_SD),
        "item_offset": Param(0.0, prior_sd=item_sd, axis=ITEM, learned_prior=learned),
    }
    if by_skill:
        params["skill_offset"] = Param(0.0, prior_sd=SKILL_SD, axis=SKILL, learned_prior=learned)
    if features:
        params["feature_offset"] = Param(
            np.zeros(features), prior_sd=FEATURE_SD, learned_prior=True, explains="item_offset"
        )
    return params


def difficulty(params: Params, by_skill: bool = True) -> Scalar:
    skill_offset = params["skill_offset"] if by_skill else 0.0
    return params["mean_difficulty"] + skill_offset + params["item_offset"]


def content_offset(params: Params, query: Query) -> Scalar | float:
    """What an item's features add to its difficulty, in a model that `uses_features`."""
    return (query.features * params["feature_offset"]).sum() if len(query.features) else 0.0


def without_difficulty(values: Mapping[str, float]) -> Mapping[str, float]:
    """A row of a user's table, less the difficulty where the offsets that it sums are given too."""
    if "item_offset" not in values:
        return values
    return {name: value for name, value in values.items() if name != "difficulty"}
