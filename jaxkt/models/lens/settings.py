"""LENS's settings, and the parameters that follow from them."""

import json
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxkt.core.parametric import Parametric, computed
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import Param
from jaxkt.core.parts import Minibatches
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.models.lens.forecasts import FORECASTS
from jaxkt.models.shared.difficulty import difficulty_params
from jaxkt.models.shared.networks import FeedForward, Network
from jaxkt.settings import require_at_least, require_choice, require_count, require_positive

DEFAULT_BETA = {"predictive": 0.001, "elbo": 1.0}
WEIGHT_SD = 0.5


class Form(NamedTuple):
    """The settings in which the presets differ."""

    latent_size: int
    skill_size: int
    embedding_size: int
    item_size: int
    decoder_width: int
    objective: str
    item_vector_sd: float


PRESETS = {"default": Form(8, 4, 16, 4, 0, "predictive", 0.15), "paper": Form(16, 0, 0, 16, 32, "elbo", 1.0)}


@dataclass(frozen=True)
class Settings(Parametric):
    """See `LENS`."""

    preset: str = "default"
    latent_size: int | None = None
    skill_size: int | None = None
    embedding_size: int | None = None
    item_size: int | None = None
    width: int = 32
    decoder_width: int | None = None
    objective: str | None = None
    beta: float | None = None
    forecast_from: str = "moments"
    controls: tuple[str, ...] = ()
    uses_time: bool | None = None
    source: str | None = None
    reliability: Mapping[str, float] | None = field(default=None, hash=False)
    curriculum: int | None = None
    item_sd: float = 0.8
    item_vector_sd: float | None = None
    learning_rate: float = 0.035
    max_epochs: int = 100

    dynamic: ClassVar[bool] = True
    uses_features = True
    search_space = MappingProxyType(
        {
            "latent_size": (4, 8, 16),
            "width": (16, 32, 64),
            "skill_size": (2, 4, 8),
            "learning_rate": (0.02, 0.035, 0.06),
        }
    )

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "controls", (self.controls,) if isinstance(self.controls, str) else tuple(self.controls)
        )

        def given(*names: str) -> list[str]:
            return [name for name in names if getattr(self, name) is not None]

        require_choice(self, "preset", list(PRESETS))
        require_choice(self, "forecast_from", list(FORECASTS))
        if given("objective"):
            require_choice(self, "objective", list(DEFAULT_BETA))
        require_count(self, 1, "width", "max_epochs", *given("latent_size", "item_size", "curriculum"))
        require_count(self, 0, *given("skill_size", "embedding_size", "decoder_width"))
        require_at_least(self, 0, *given("beta"))
        require_positive(self, "item_sd", "learning_rate", *given("item_vector_sd"))
        if self.reliability is not None:
            self._require_weights(self.reliability)

    def _require_weights(self, weights: Any) -> None:
        if self.source is None:
            raise InputError(
                "LENS's reliability needs source=, the column that says where an answer is from."
            )
        if not isinstance(weights, Mapping) or not all(
            isinstance(weight, numbers.Real) and 0 <= float(weight) < np.inf for weight in weights.values()
        ):
            raise InputError(
                f"LENS's reliability gives sources a weight of at least 0, as in {json.dumps({'test': 1})}; "
                f"not {weights!r}."
            )
        object.__setattr__(self, "reliability", {str(name): float(weights[name]) for name in weights})

    @cached_property
    def form(self) -> Form:
        chosen = {name: getattr(self, name) for name in Form._fields if getattr(self, name) is not None}
        return PRESETS[self.preset]._replace(**chosen)

    @computed
    def classes(self) -> tuple[str, ...]:
        return () if self.source is None else (self.source,)

    @computed
    def minibatches(self) -> Minibatches:
        # The ELBO treats a step as a whole, so its windows are long enough to hold a test.
        return Minibatches(
            self.learning_rate,
            self.max_epochs,
            64,
            usual_epochs=14,
            fewest_answers=10_000,
            curriculum=self.curriculum,
        )

    @property
    def sizes(self) -> tuple[int, int]:
        """Of an item's embedding, and of the latent state that an answer meets."""
        return (
            self.form.embedding_size + self.form.item_size + 1,
            self.form.latent_size + self.form.skill_size,
        )

    @property
    def networks(self) -> dict[str, Network]:
        (item, latent), own = self.sizes, self.form.skill_size
        networks = {"encoder": Network(FeedForward, (item + 1, self.width, 2 * latent))}
        if self.dynamic:
            inputs = 2 * self.form.latent_size + len(self.controls) + 2
            networks["forecast"] = Network(FeedForward, (inputs, self.width, 3 * self.form.latent_size))
        if self.dynamic and own:
            networks["recall"] = Network(
                FeedForward, (2 * own + 2 + self.form.embedding_size, -(-self.width // 2), 3 * own)
            )
        if self.form.decoder_width:
            networks["decoder"] = Network(FeedForward, (item + latent, self.form.decoder_width, 1))
        return networks

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Any]:
        form, features = self.form, bank.n_features
        params: dict[str, Any] = {
            **difficulty_params(self.item_sd, features, learned=True),
            "item_vector": Param(
                np.zeros(form.item_size),
                prior_sd=form.item_vector_sd,
                axis="item",
                jitter=form.item_vector_sd / 10,
                # Where these alone tell the skills apart, a learned prior would shrink them before they can.
                learned_prior=form.embedding_size > 0,
            ),
            "loadings": Param(np.zeros(self.sizes), jitter=0.1),
            **{
                name: network.declare(0.3 if name == "encoder" else 0.05, WEIGHT_SD)
                for name, network in self.networks.items()
            },
        }
        for name, size in ("forecast", form.latent_size), ("recall", form.skill_size):
            if name in self.networks:
                params[f"{name}_fading"] = Param(np.full((2, size), 0.05), Positive(), prior_sd=1.0)
        if not form.decoder_width:
            params["limits"] = Param(np.zeros((self.sizes[0] + 1, 2)), prior_sd=WEIGHT_SD)
        if form.embedding_size:
            params["skill_vector"] = Param(
                np.zeros(form.embedding_size), prior_sd=0.5, axis="skill", jitter=0.2
            )
        else:
            del params["skill_offset"]
        if features:
            params["feature_vector"] = Param(
                np.zeros((features, form.item_size)), prior_sd=0.2, learned_prior=True, explains="item_vector"
            )
        if self.source is not None:
            params["reliability"] = Param(1.0, Positive(), prior_sd=1.0, axis=self.source)
        return params

    def anchors(self, bank: ItemBank) -> Sequence[tuple[Mapping[str, str], Mapping[str, float]]]:
        weights = self.reliability or {}
        return [({str(self.source): name}, {"reliability": weight}) for name, weight in weights.items()]
