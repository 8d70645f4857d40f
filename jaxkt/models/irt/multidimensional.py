"""Multidimensional item response theory."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import JointGaussian
from jaxkt.core.interface import Query
from jaxkt.core.parametric import computed
from jaxkt.core.params.constraints import Interval, Positive
from jaxkt.core.params.declaration import ITEM, SKILL, Param
from jaxkt.core.precision import float_dtype
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.models.irt.gaussian_abilities import GaussianAbilities, drift_params
from jaxkt.models.irt.item_curves import KINDS, curve_params, equation, item_param
from jaxkt.settings import require_choice, require_count

MOST_ABILITIES = 32
GRID_POINTS = {1: 41, 2: 21, 3: 15}  # a side, by the number of dimensions


@dataclass(frozen=True)
class MIRT(GaussianAbilities):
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

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        names = self.dimensions(bank)
        if len(names) > MOST_ABILITIES:
            raise InputError(
                f"MIRT follows at most {MOST_ABILITIES} abilities, not {len(names)}, as an answer costs "
                "their square. Use a few factors, or fewer skills."
            )
        params = curve_params(self.kind, self.shrink) | (drift_params() if self.drift else {})
        if self.by_skill:
            labels = tuple(f"general_loading[{name}]" for name in names)
            return params | {
                "discrimination": item_param(
                    0.8, self.shrink, 0.4, Positive(), axis=(SKILL, ITEM), separate=True
                ),
                "general_loading": Param(np.full(len(names), 0.7), Interval(0, 0.999), 1.5, labels=labels),
            }
        labels = tuple(f"discrimination_{name}" for name in names)
        start = np.eye(self.factors)[0]
        return params | {"discrimination": item_param(start, self.shrink, 0.4, jitter=0.2, labels=labels)}

    def anchors(self, bank: ItemBank) -> list[tuple[dict[str, str], dict[str, float]]]:
        first_items = enumerate([] if self.by_skill else bank.items.texts[: self.factors - 1], start=1)
        return [
            ({ITEM: item}, {f"discrimination_{later + 1}": 0.0 for later in range(place, self.factors)})
            for place, item in first_items
        ]

    def prior(self, params: Any, student: Any) -> JointGaussian:
        if not self.by_skill:
            return JointGaussian(jnp.zeros(self.factors), jnp.eye(self.factors))
        # Skills unseen in training share one more ability.
        loading = jnp.append(params["general_loading"], params["general_loading"].mean())
        return JointGaussian(jnp.zeros_like(loading), jnp.outer(loading, loading) + jnp.diag(1 - loading**2))

    def slopes(self, params: Any, query: Query) -> Array:
        if not self.by_skill:
            return params["discrimination"]
        own = jnp.where(query.weights > 0, params["discrimination"], 0.0)
        return (own[:, None] * jax.nn.one_hot(query.skills, len(params["general_loading"]) + 1)).sum(axis=0)

    def population(self, params: Any, coarse: bool = False) -> tuple[Any, Any]:
        points = _grid(self.factors).astype(float_dtype())
        return points, -0.5 * (points**2).sum(axis=1)

    def repopulate(
        self, points: np.ndarray, counts: np.ndarray, held: Set[str]
    ) -> tuple[dict[str, Any], np.ndarray]:
        if "intercept" in held:
            return {}, points
        centred = points - np.average(points, axis=0, weights=counts)
        covariance = (counts * centred.T) @ centred / counts.sum() + 1e-6 * np.eye(self.factors)
        # A triangular factor keeps the first items' zero slopes.
        return {}, np.linalg.solve(np.linalg.cholesky(covariance), centred.T).T


@cache
def _grid(factors: int) -> np.ndarray:
    side = np.linspace(-4.5, 4.5, GRID_POINTS[factors])
    points = np.stack(np.meshgrid(*[side] * factors), axis=-1).reshape(-1, factors)
    return points[(points**2).sum(axis=1) < 4.8**2]
