"""Multidimensional item response theory."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import JointGaussian
from jaxkt.core.interface import Params, Query
from jaxkt.core.parametric import computed
from jaxkt.core.params.constraints import Interval, Positive
from jaxkt.core.params.declaration import ITEM, SKILL, Param
from jaxkt.core.parts import Anchor, ParameterColumns, Training
from jaxkt.core.precision import float_dtype
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.models.irt.gaussian_abilities import GaussianAbilities, drift_params
from jaxkt.models.irt.item_curves import KINDS, curve_params, equation
from jaxkt.models.shared.item_params import item_param
from jaxkt.settings import require_choice, require_count

if TYPE_CHECKING:
    from jaxtyping import Float

MOST_ABILITIES = 32
SLOPE_SD = 0.4  # the prior sd of an item's slope around its skills'
LEAST_VARIANCE = 1e-6  # of a population in any direction

GRID_POINTS = {1: 41, 2: 21, 3: 15}  # a side, by the number of dimensions
GRID_END = 4.5
GRID_RADIUS = 4.8  # Points in the corners beyond this have next to no weight, and are left out.


@dataclass(frozen=True)
class MIRT(GaussianAbilities, Training, ParameterColumns):
    """A Gaussian belief over several abilities, which make up for one another.

        p = guess + (1 - guess - slip) * sigmoid(discriminations . abilities + intercept)

    Args:
        factors: the number of independent abilities to look for. Any rotation of them fits as well; the one
            reported gives the first item a slope on the first alone, the second on the first two, and so on.
        by_skill: in place of factors, one ability for each skill, on which only its items have a slope.
            Two skills' abilities correlate by the product of their `general_loading`s.
        kind, drift, shrink: as for `IRT`, without the 1PL.
    """

    factors: int = 2
    by_skill: bool = False
    kind: str = "2pl"
    drift: bool = False
    shrink: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", str(self.kind).lower())
        require_choice(self, "kind", KINDS[1:])
        require_count(self, 1, "factors")

    @computed
    def is_static(self) -> bool:
        return not self.by_skill and not self.drift and self.factors in GRID_POINTS

    @computed
    def is_exchangeable(self) -> bool:
        return not self.drift

    @computed
    def parameterisation(self) -> str:
        return equation(self.kind, "sum of discrimination * ability")

    def dimensions(self, bank: ItemBank) -> list[str]:
        return bank.skills.texts if self.by_skill else [str(factor + 1) for factor in range(self.factors)]

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        names = self.dimensions(bank)
        if len(names) > MOST_ABILITIES:
            raise InputError(
                f"MIRT follows at most {MOST_ABILITIES} abilities, not {len(names)}, as an answer costs "
                "their square. Use a few factors, or fewer skills."
            )
        params = curve_params(self.kind, self.shrink)
        if self.drift:
            params |= drift_params()
        return params | (self._skill_slopes(names) if self.by_skill else self._factor_slopes(names))

    def _skill_slopes(self, skills: list[str]) -> dict[str, Param]:
        slope = item_param(0.8, self.shrink, SLOPE_SD, Positive())
        labels = tuple(f"general_loading[{skill}]" for skill in skills)
        # At a loading of 1 the abilities' covariance would be singular.
        loading = Param(np.full(len(skills), 0.7), Interval(0, 0.999), prior_sd=1.5, labels=labels)
        return {
            "discrimination": replace(slope, axis=(SKILL, ITEM), separate=True),
            "general_loading": loading,
        }

    def _factor_slopes(self, factors: list[str]) -> dict[str, Param]:
        labels = tuple(f"discrimination_{factor}" for factor in factors)
        on_first_factor = np.eye(self.factors)[0]
        slopes = item_param(on_first_factor, self.shrink, SLOPE_SD, labels=labels)
        # A slope of exactly 0 on the other factors would have no gradient.
        return {"discrimination": replace(slopes, jitter=0.2)}

    def anchors(self, bank: ItemBank) -> list[Anchor]:
        """These choose the rotation: the n-th item has no slope on the factors after the n-th."""
        if self.by_skill:
            return []
        anchors: list[Anchor] = []
        for place, item in enumerate(bank.items.texts[: self.factors - 1], start=1):
            later_factors = range(place + 1, self.factors + 1)
            anchors.append(({ITEM: item}, {f"discrimination_{factor}": 0.0 for factor in later_factors}))
        return anchors

    def prior(self, params: Params, student: Mapping[str, Array]) -> JointGaussian:
        if not self.by_skill:
            return JointGaussian(jnp.zeros(self.factors), jnp.eye(self.factors))
        # Skills unseen in training share one more ability.
        loading = jnp.append(params["general_loading"], params["general_loading"].mean())
        return JointGaussian(jnp.zeros_like(loading), jnp.outer(loading, loading) + jnp.diag(1 - loading**2))

    def slopes(self, params: Params, query: Query) -> Float[Array, " abilities"]:
        if not self.by_skill:
            return params["discrimination"]
        on_skills = jnp.where(query.weights > 0, params["discrimination"], 0.0)
        ability_of_skill = jax.nn.one_hot(query.skills, len(params["general_loading"]) + 1)
        return (on_skills[:, None] * ability_of_skill).sum(axis=0)

    def population(
        self, params: Params, coarse: bool = False
    ) -> tuple[Float[np.ndarray, "points factors"], Float[np.ndarray, " points"]]:
        points = _grid(self.factors).astype(float_dtype())
        return points, -0.5 * (points**2).sum(axis=1)

    def repopulate(
        self, points: np.ndarray, counts: np.ndarray, held: Set[str]
    ) -> tuple[dict[str, Any], np.ndarray]:
        if "intercept" in held:
            return {}, points
        centred = points - np.average(points, axis=0, weights=counts)
        covariance = (counts * centred.T) @ centred / counts.sum() + LEAST_VARIANCE * np.eye(self.factors)
        # A triangular factor keeps the first items' zero slopes.
        return {}, np.linalg.solve(np.linalg.cholesky(covariance), centred.T).T


@cache
def _grid(factors: int) -> Float[np.ndarray, "points factors"]:
    side = np.linspace(-GRID_END, GRID_END, GRID_POINTS[factors])
    points = np.stack(np.meshgrid(*(side for _ in range(factors))), axis=-1).reshape(-1, factors)
    return points[(points**2).sum(axis=1) < GRID_RADIUS**2]
