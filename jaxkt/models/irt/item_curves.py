"""The item response curves that IRT and multidimensional IRT share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
from jax import Array

from jaxkt.core.beliefs.gaussian import safe_log
from jaxkt.core.interface import Params, Scalar
from jaxkt.core.params.constraints import Interval
from jaxkt.core.params.declaration import Param
from jaxkt.models.shared.item_params import item_param

if TYPE_CHECKING:
    from jaxtyping import Float

KINDS = ("1pl", "2pl", "3pl", "4pl")
WITH_GUESS = ("3pl", "4pl")
WITH_SLIP = ("4pl",)
# A guess and a slip each stay below one half, so that the curve never falls.
LIMIT_RANGE = Interval(0, 0.5)


def curve_params(kind: str, shrink: bool) -> dict[str, Param]:
    """All but the slopes."""
    params = {"intercept": item_param(0.0, shrink, item_sd=0.7)}
    if kind in WITH_GUESS:
        params["guess"] = item_param(0.15, shrink, item_sd=0.5, constraint=LIMIT_RANGE)
    if kind in WITH_SLIP:
        params["slip"] = item_param(0.04, shrink, item_sd=0.5, constraint=LIMIT_RANGE)
    return params


def curve(kind: str, params: Params, linear: Float[Array, " *points"]) -> Float[Array, " *points"]:
    """The log-odds of a right answer, from the item's linear term `discrimination * ability + intercept`."""
    if kind not in WITH_GUESS:
        return linear
    return with_guess_and_slip(linear, params["guess"], params["slip"] if kind in WITH_SLIP else 0.0)


def with_guess_and_slip(
    linear: Float[Array, " *points"], guess: Scalar, slip: Scalar | float
) -> Float[Array, " *points"]:
    """The log-odds of `guess + (1 - guess - slip) * sigmoid(linear)`."""
    span = 1 - guess - slip
    right = guess + span * jax.nn.sigmoid(linear)
    wrong = slip + span * jax.nn.sigmoid(-linear)
    return safe_log(right) - safe_log(wrong)


def equation(kind: str, linear: str) -> str:
    logistic = f"sigmoid({linear} + intercept)"
    if kind in WITH_SLIP:
        return f"p = guess + (1 - guess - slip) * {logistic}"
    if kind in WITH_GUESS:
        return f"p = guess + (1 - guess) * {logistic}"
    return f"p = {logistic}"
