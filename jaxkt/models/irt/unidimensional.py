"""Item response theory as a filter over one ability."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import JointGaussian
from jaxkt.core.beliefs.grid import GridFilter
from jaxkt.core.combinators.base import Delegate
from jaxkt.core.interface import Filter, Logit, Query, Scalar
from jaxkt.core.parametric import computed
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import Param
from jaxkt.core.precision import float_dtype
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.models.irt.gaussian_abilities import GaussianAbilities, drift_params
from jaxkt.models.irt.item_curves import KINDS, curve, curve_params, equation, item_param
from jaxkt.settings import require_choice

# In standard units. The fine grid resolves the belief after thousands of answers; sums over a population
# are already exact to many digits on the coarse one.
FINE, COARSE = np.linspace(-6, 6, 128), np.linspace(-5, 5, 40)
_SHARE_ALONG = np.linspace(0, 1, len(FINE))
TAIL = 12.0  # nats below its peak, from which a belief may be cut off


@dataclass(frozen=True)
class IRT(Delegate):
    """A belief over one ability, which starts as N(0, 1) unless anchors set the scale.

        p = guess + (1 - guess - slip) * sigmoid(discrimination * ability + intercept)

    `difficulty`, which is `-intercept / discrimination`, is the ability at the curve's midpoint.

    Args:
        kind: `"1pl"` has one discrimination for all items, `"2pl"` one an item, `"3pl"` adds the guess and
            `"4pl"` the slip.
        drift: between steps, `ability <- persistence * ability + noise`. The belief is then Gaussian.
            Without drift it is exact, on a grid.
        shrink: draw rare items towards their skills. Without it, the fit is by marginal likelihood alone.
    """

    kind: str = "2pl"
    drift: bool = False
    shrink: bool = True

    search_space = MappingProxyType({"drift": (False, True)})

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", str(self.kind).lower())
        require_choice(self, "kind", KINDS)

    def choose(self) -> Filter:
        return (DriftingAbility if self.drift else StaticAbility)(self.kind, self.shrink)


@dataclass(frozen=True)
class _OneAbility(Filter):
    kind: str
    shrink: bool
    has_one_ability = True

    @computed
    def parameterisation(self) -> str:
        return equation(self.kind, "discrimination * ability") + "; difficulty = -intercept / discrimination"

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        shared = Param(1.0, Positive(), prior_sd=0.5 if self.shrink else None)
        return {
            "discrimination": shared
            if self.kind == "1pl"
            else item_param(1.0, self.shrink, 0.25, Positive()),
            "ability_mean": Param(0.0, fixed=True),
            "ability_sd": Param(1.0, Positive(), fixed=True),
            **curve_params(self.kind, self.shrink),
        }

    def item_values(self, params: Any, query: Query) -> dict[str, Scalar]:
        return {
            "discrimination": params["discrimination"],
            "difficulty": -params["intercept"] / params["discrimination"],
        }

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        if "difficulty" not in values:
            return values
        # A difficulty alone is on the Rasch scale.
        given = {"discrimination": 1.0, **values} if "intercept" not in values else dict(values)
        difficulty = given.pop("difficulty")
        implied = -difficulty * given.get("discrimination", np.nan)
        # Loose enough for a table that is rounded to two decimals.
        rounding = 0.01 * (1 + abs(difficulty) + abs(given.get("discrimination", 0)))
        if abs(given.setdefault("intercept", implied) - implied) > rounding:
            raise InputError(
                f"A row's difficulty, {difficulty:g}, disagrees with its intercept, {given['intercept']:g}: "
                "difficulty = -intercept / discrimination. Keep only one of the two."
            )
        return given


@dataclass(frozen=True)
class StaticAbility(_OneAbility, GridFilter):
    is_static = is_exchangeable = True
    population_params = ("ability_mean", "ability_sd")

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        """`_grid_reach` is how far the fine grid goes past its usual lower and upper end."""
        return super().init_params(key, bank) | {"_grid_reach": Param([0.0, 0.0], fixed=True, optional=True)}

    def derived(self, values: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """The grid must hold a student who gets every item right, and one who gets every item wrong."""
        mean, sd, slope, intercept = (
            values[name].astype(np.float64)
            for name in ("ability_mean", "ability_sd", "discrimination", "intercept")
        )
        slopes, intercepts = np.broadcast_arrays(slope * sd, intercept + slope * mean)
        ends = [_highest_ability(slopes, sign * intercepts) for sign in (-1, 1)]
        return {"_grid_reach": np.ceil(np.maximum(np.array(ends) - FINE[-1], 0))}

    def population(self, params: Any, coarse: bool = False) -> tuple[Any, Any]:
        below, above = params["_grid_reach"]
        grid = COARSE if coarse else FINE + (above * _SHARE_ALONG - below * _SHARE_ALONG[::-1])
        grid = grid.astype(float_dtype())
        return (params["ability_mean"] + params["ability_sd"] * grid)[:, None], -0.5 * grid**2

    def emission(self, params: Any, points: Any, query: Query) -> Array:
        return curve(params, params["discrimination"] * points[:, 0] + params["intercept"])

    def repopulate(
        self, points: np.ndarray, counts: np.ndarray, held: Set[str]
    ) -> tuple[dict[str, Any], np.ndarray]:
        """Where anchors set the scale, the population moves on it. Elsewhere it is standardised."""
        mean = np.average(points[:, 0], weights=counts)
        sd = np.sqrt(np.average((points[:, 0] - mean) ** 2, weights=counts) + 1e-9)
        new_mean, new_sd = mean if "intercept" in held else 0.0, sd if "discrimination" in held else 1.0
        return {"ability_mean": new_mean, "ability_sd": new_sd}, new_mean + (points - mean) * new_sd / sd

    def quantile(self, params: Any, state: Array, query: Query, level: Scalar) -> Logit:
        weights, points = jax.nn.softmax(state), self.population(params)[0][:, 0]
        ability = jnp.interp(level, jnp.cumsum(weights), points + (points[1] - points[0]) / 2)
        return self.emission(params, ability[None, None], query)[0]

    def latent(self, params: Any, state: Array) -> dict[str, Array]:
        weights, points = jax.nn.softmax(state), self.population(params)[0][:, 0]
        mean = weights @ points
        return {"ability": mean, "sd": jnp.sqrt(weights @ (points - mean) ** 2)}


def _highest_ability(slopes: np.ndarray, intercepts: np.ndarray) -> float:
    """In standard units, where the belief after a right answer to every item ends."""

    def log_belief(ability: float) -> float:
        return -0.5 * ability**2 - np.logaddexp(0, -slopes * ability - intercepts).sum()

    ability, peak, stride = 0.0, log_belief(0.0), 0.25
    while (here := log_belief(ability := ability + stride)) > peak - TAIL:
        peak, stride = max(peak, here), max(stride, ability / 32)
    return ability


@dataclass(frozen=True)
class DriftingAbility(_OneAbility, GaussianAbilities):
    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        return super().init_params(key, bank) | drift_params()

    def prior(self, params: Any, student: Any) -> JointGaussian:
        return JointGaussian(params["ability_mean"][None], params["ability_sd"][None, None] ** 2)

    def slopes(self, params: Any, query: Query) -> Array:
        return params["discrimination"][None]
