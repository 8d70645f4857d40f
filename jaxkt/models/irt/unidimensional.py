"""Item response theory as a filter over one ability."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import JointGaussian
from jaxkt.core.beliefs.grid import GridFilter
from jaxkt.core.combinators.base import Delegate
from jaxkt.core.interface import Filter, Logit, Params, Query, Scalar
from jaxkt.core.parametric import computed
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import Param
from jaxkt.core.parts import ParameterColumns, StateColumns, Training
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.models.irt.ability_grid import coarse_grid, fine_grid, needed_reach
from jaxkt.models.irt.gaussian_abilities import GaussianAbilities, drift_params
from jaxkt.models.irt.item_curves import KINDS, curve, curve_params, equation
from jaxkt.models.shared.item_params import item_param
from jaxkt.settings import require_choice

if TYPE_CHECKING:
    from jaxtyping import Float

ROUNDING = 0.01  # A user's table may be rounded to two decimals.
LEAST_VARIANCE = 1e-9  # of a population, should all students fall on one point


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
        if self.drift:
            return DriftingAbility(self.kind, self.shrink)
        return StaticAbility(self.kind, self.shrink)


@dataclass(frozen=True)
class _OneAbility(Filter, ParameterColumns):
    """The parameters, with or without drift."""

    kind: str
    shrink: bool
    has_one_ability = True

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        if self.kind == "1pl":
            discrimination = Param(1.0, Positive(), prior_sd=0.5 if self.shrink else None)
        else:
            discrimination = item_param(1.0, self.shrink, item_sd=0.25, constraint=Positive())
        return {
            "discrimination": discrimination,
            "ability_mean": Param(0.0, fixed=True),
            "ability_sd": Param(1.0, Positive(), fixed=True),
            **curve_params(self.kind, self.shrink),
        }

    @computed
    def parameterisation(self) -> str:
        return equation(self.kind, "discrimination * ability") + "; difficulty = -intercept / discrimination"

    def item_values(self, params: Params, query: Query) -> dict[str, Scalar]:
        return {
            "discrimination": params["discrimination"],
            "difficulty": -params["intercept"] / params["discrimination"],
        }

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        if "difficulty" not in values:
            return values
        declared = dict(values)
        difficulty = declared.pop("difficulty")
        if "intercept" not in declared:
            # A difficulty alone is on the Rasch scale.
            declared.setdefault("discrimination", 1.0)
            declared["intercept"] = -difficulty * declared["discrimination"]
        elif "discrimination" in declared:
            _require_agreement(difficulty, declared["discrimination"], declared["intercept"])
        return declared


@dataclass(frozen=True)
class StaticAbility(_OneAbility, GridFilter, Training, StateColumns):
    """The state is a log weight for each ability on a grid."""

    is_static = True
    is_exchangeable = True
    population_params = ("ability_mean", "ability_sd")

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        """`_grid_reach` is how far the fine grid goes past its usual lower and upper end."""
        return super().init_params(key, bank) | {"_grid_reach": Param([0.0, 0.0], fixed=True, optional=True)}

    def population(
        self, params: Params, coarse: bool = False
    ) -> tuple[Float[Array, "points 1"], Float[Array, " points"]]:
        standard = coarse_grid() if coarse else fine_grid(params["_grid_reach"])
        abilities = params["ability_mean"] + params["ability_sd"] * standard
        return abilities[:, None], -0.5 * standard**2

    def emission(
        self, params: Params, points: Float[Array, "points 1"], query: Query
    ) -> Float[Array, " points"]:
        return curve(self.kind, params, params["discrimination"] * points[:, 0] + params["intercept"])

    def quantile(self, params: Params, state: Float[Array, " points"], query: Query, level: Scalar) -> Logit:
        abilities = self._abilities(params)
        # Each point stands for the abilities around it, which end halfway to the next point.
        upper_ends = abilities + (abilities[1] - abilities[0]) / 2
        ability = jnp.interp(level, jnp.cumsum(jax.nn.softmax(state)), upper_ends)
        return self.emission(params, ability[None, None], query)[0]

    def latent(self, params: Params, state: Float[Array, " points"]) -> dict[str, Array]:
        weights = jax.nn.softmax(state)
        abilities = self._abilities(params)
        mean = weights @ abilities
        return {"ability": mean, "sd": jnp.sqrt(weights @ (abilities - mean) ** 2)}

    def repopulate(
        self, points: np.ndarray, counts: np.ndarray, held: Set[str]
    ) -> tuple[dict[str, Any], np.ndarray]:
        """Where anchors set the scale, the population moves on it. Elsewhere it is standardised."""
        mean = np.average(points[:, 0], weights=counts)
        sd = np.sqrt(np.average((points[:, 0] - mean) ** 2, weights=counts) + LEAST_VARIANCE)
        new_mean = mean if "intercept" in held else 0.0
        new_sd = sd if "discrimination" in held else 1.0
        return {"ability_mean": new_mean, "ability_sd": new_sd}, new_mean + (points - mean) * new_sd / sd

    def derived(self, values: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        discrimination = values["discrimination"].astype(np.float64)
        slopes = discrimination * values["ability_sd"]
        intercepts = values["intercept"] + discrimination * values["ability_mean"]
        return {"_grid_reach": needed_reach(slopes, intercepts)}

    def _abilities(self, params: Params) -> Float[Array, " points"]:
        points, _ = self.population(params)
        return points[:, 0]


@dataclass(frozen=True)
class DriftingAbility(_OneAbility, GaussianAbilities):
    drift = True

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        return super().init_params(key, bank) | drift_params()

    def prior(self, params: Params, student: Mapping[str, Array]) -> JointGaussian:
        return JointGaussian(params["ability_mean"][None], params["ability_sd"][None, None] ** 2)

    def slopes(self, params: Params, query: Query) -> Float[Array, " 1"]:
        return params["discrimination"][None]


def _require_agreement(difficulty: float, discrimination: float, intercept: float) -> None:
    allowed = ROUNDING * (1 + abs(difficulty) + abs(discrimination))
    if abs(intercept + difficulty * discrimination) > allowed:
        raise InputError(
            f"A row's difficulty, {difficulty:g}, disagrees with its intercept, {intercept:g}: "
            "difficulty = -intercept / discrimination. Keep only one of the two."
        )
