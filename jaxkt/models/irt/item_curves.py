"""The item response curves that IRT and multidimensional IRT share."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.params.constraints import Interval
from jaxkt.core.params.declaration import ITEM, Param

KINDS = ("1pl", "2pl", "3pl", "4pl")


def item_param(value: Any, shrink: bool, sd: float, *constraint: Any, **more: Any) -> Param:
    """One value an item, which shrinks towards its skills'."""
    sds = {"prior_sd": 2 * sd, "nested_sd": sd} if shrink else {}
    return Param(value, *constraint, **{"axis": ITEM, "nested": True, **sds, **more})


def curve_params(kind: str, shrink: bool) -> dict[str, Param]:
    """All but the slopes."""
    params = {"intercept": item_param(0.0, shrink, 0.7)}
    if kind in ("3pl", "4pl"):
        params["guess"] = item_param(0.15, shrink, 0.5, Interval(0, 0.5))
    if kind == "4pl":
        params["slip"] = item_param(0.04, shrink, 0.5, Interval(0, 0.5))
    return params


def curve(params: Any, logit: Array) -> Array:
    """The log-odds of a right answer, once guesses and slips are allowed for."""
    if "guess" not in params:
        return logit
    return with_guess_and_slip(logit, params["guess"], params.get("slip", 0.0))


def with_guess_and_slip(logit: Array, guess: Array, slip: Array) -> Array:
    span = 1 - guess - slip
    return jnp.log(guess + span * jax.nn.sigmoid(logit) + 1e-30) - jnp.log(
        slip + span * jax.nn.sigmoid(-logit) + 1e-30
    )


def equation(kind: str, linear: str) -> str:
    logistic = f"sigmoid({linear} + intercept)"
    if kind in ("3pl", "4pl"):
        return f"p = guess + (1 - guess{' - slip' if kind == '4pl' else ''}) * {logistic}"
    return f"p = {logistic}"
