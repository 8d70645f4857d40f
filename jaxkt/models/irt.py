"""Item response theory as a filter over ability."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxkt.data.bank import ItemBank
from jaxkt.filtering.constraints import Interval, Positive
from jaxkt.filtering.gaussian import WEIGHTS, Gaussian, mean_logit
from jaxkt.filtering.interface import Filter, Logit, Query, Scalar
from jaxkt.filtering.params import Param
from jaxkt.models.difficulty import difficulty, difficulty_params
from jaxkt.settings import require_choice, require_positive


@dataclass(frozen=True)
class IRT(Filter):
    """A Gaussian belief over one ability, which starts as N(0, 1) and so pins the scale.

        P(correct | ability) = sigmoid(discrimination * ability - difficulty)

    Each answer updates the belief by matching the posterior's mean and variance. With drift, between steps
    `ability <- persistence * ability + noise`.

    Args:
        kind: `"2pl"`, or `"1pl"` for one discrimination shared by all items.
        drift: let ability move between steps.
        item_sd: the prior sd of an item's difficulty around that of its skills.
        discrimination_sd: the prior sd of an item's log discrimination around that of its skills.
    """

    kind: str = "2pl"
    drift: bool = False
    item_sd: float = 0.6
    discrimination_sd: float = 0.25

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", str(self.kind).lower())
        require_choice(self, "kind", ("1pl", "2pl"))
        require_positive(self, "item_sd", "discrimination_sd")

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        params = {
            "mean_discrimination": Param(1.0, Positive(), prior_sd=0.5),
            **difficulty_params(self.item_sd),
        }
        if self.kind == "2pl":
            params["skill_factor"] = Param(1.0, Positive(), prior_sd=0.25, axis="skill")
            params["item_factor"] = Param(1.0, Positive(), prior_sd=self.discrimination_sd, axis="item")
        if self.drift:
            params["persistence"] = Param(0.995, Interval(), prior_sd=2.0)
            params["drift_sd"] = Param(0.1, Positive(), prior_sd=1.0)
        return params

    @property
    def stages(self) -> tuple[tuple[str, ...], ...]:
        # Fitted all at once, abilities drift off centre, where discriminations act as unshrunk difficulties.
        # So the 1PL pins the scale first.
        held = ("skill_factor", "item_factor"), ("mean_discrimination", "mean_difficulty", "skill_offset")
        return held if self.kind == "2pl" else ((),)

    def discrimination(self, params: Any) -> Scalar:
        return (
            params["mean_discrimination"] * params.get("skill_factor", 1.0) * params.get("item_factor", 1.0)
        )

    def emission(self, params: Any, ability: Array, query: Query) -> Array:
        """The log-odds of a right answer at each given ability."""
        return self.discrimination(params) * ability - difficulty(params)

    def prior(self, params: Any, student: Any) -> Gaussian:
        return Gaussian(jnp.float32(0), jnp.float32(1))

    def forecast(self, params: Any, state: Gaussian, query: Query) -> Gaussian:
        if not self.drift:
            return state
        kept = params["persistence"]
        return Gaussian(kept * state.mean, kept**2 * state.variance + params["drift_sd"] ** 2)

    def predict(self, params: Any, state: Gaussian, query: Query) -> Logit:
        return mean_logit(self.emission(params, state.nodes(), query), WEIGHTS)

    def update(self, params: Any, state: Gaussian, query: Query, correct: Scalar) -> Gaussian:
        sign = 2 * correct - 1
        return state.conditioned(lambda ability: jax.nn.sigmoid(sign * self.emission(params, ability, query)))

    def quantile(self, params: Any, state: Gaussian, query: Query, level: Scalar) -> Logit:
        return self.emission(params, state.quantile(level), query)

    def latent(self, params: Any, state: Gaussian) -> dict[str, Scalar]:
        return {"ability": state.mean, "sd": jnp.sqrt(state.variance)}

    def item_values(self, params: Any) -> dict[str, Scalar]:
        discrimination = self.discrimination(params)
        return {"discrimination": discrimination, "difficulty": difficulty(params) / discrimination}
