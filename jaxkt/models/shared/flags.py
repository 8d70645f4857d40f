"""Doubts about fitted values that several models raise."""

from collections.abc import Mapping

import numpy as np

# At a guess + slip of 1, an answer says nothing about mastery.
DOUBTFUL_SUM = 0.9


def guess_slip_flags(parameters: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    if "guess" not in parameters:
        return {}
    return {"guess + slip near 1": parameters["guess"] + parameters["slip"] > DOUBTFUL_SUM}
