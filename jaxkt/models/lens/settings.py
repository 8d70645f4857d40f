"""LENS's settings, and the parameters that follow from them."""

import json
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import ClassVar, NamedTuple

import numpy as np
from flax import nnx
from jax import Array

from jaxkt.core.parametric import Parametric, computed
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import ITEM, SKILL, Param
from jaxkt.core.parts import Anchor, Minibatches, Training
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.models.lens.forecasts import FORECASTS
from jaxkt.models.shared.difficulty import difficulty_params
from jaxkt.models.shared.networks import FeedForward, lazily_initialised
from jaxkt.settings import require_at_least, require_choice, require_count, require_positive

DEFAULT_BETA = {"predictive": 0.001, "elbo": 1.0}

# Prior sds.
WEIGHT_SD = 0.5
SKILL_VECTOR_SD = 0.5
FEATURE_VECTOR_SD = 0.2
LOG_FADING_SD = 1.0
LOG_RELIABILITY_SD = 1.0

# Where the fit starts.
FORECAST_GAIN = 0.05  # of the forecasts' and the decoder's last layers, which at first should change little
FIRST_FADING = 0.05
LOADING_JITTER = 0.1
SKILL_VECTOR_JITTER = 0.2
ITEM_VECTOR_JITTER = 0.1  # as a share of its prior sd

GAP_KINDS = 2  # a forecast is told the steps missed and the days


class Form(NamedTuple):
    """The settings in which the presets differ."""

    latent_size: int
    skill_size: int
    embedding_size: int
    item_size: int
    decoder_width: int
    objective: str
    item_vector_sd: float


PRESETS = {
    "default": Form(
        latent_size=8,
        skill_size=4,
        embedding_size=16,
        item_size=4,
        decoder_width=0,
        objective="predictive",
        item_vector_sd=0.15,
    ),
    "paper": Form(
        latent_size=16,
        skill_size=0,
        embedding_size=0,
        item_size=16,
        decoder_width=32,
        objective="elbo",
        item_vector_sd=1.0,
    ),
}


@dataclass(frozen=True)
class LENSSettings(Parametric, Training):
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
        controls = (self.controls,) if isinstance(self.controls, str) else tuple(self.controls)
        object.__setattr__(self, "controls", controls)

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

    def _require_weights(self, weights: object) -> None:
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
            window=64,
            usual_epochs=14,
            fewest_answers=10_000,
            curriculum=self.curriculum,
        )

    @property
    def embedding_width(self) -> int:
        """An item's embedding holds its skills' vector, its own vector and its difficulty."""
        return self.form.embedding_size + self.form.item_size + 1

    @property
    def latent_width(self) -> int:
        """An answer meets the shared dimensions and those of its skills."""
        return self.form.latent_size + self.form.skill_size

    @property
    def embeds_skills(self) -> bool:
        return self.form.embedding_size > 0

    @property
    def forecasts_skills(self) -> bool:
        return self.dynamic and self.form.skill_size > 0

    @property
    def has_decoder_network(self) -> bool:
        return self.form.decoder_width > 0

    def networks(self, rngs: nnx.Rngs) -> dict[str, FeedForward]:
        form = self.form

        def forecaster(size: int, controls: int, width: int) -> FeedForward:
            """From a mean, a variance and controls, to a target mean, a gate and a target variance."""
            return FeedForward(
                2 * size + controls + GAP_KINDS, width, 3 * size, rngs=rngs, gain=FORECAST_GAIN
            )

        # From an embedding and an outcome, to a shift and a log precision for each dimension.
        networks = {
            "encoder": FeedForward(self.embedding_width + 1, self.width, 2 * self.latent_width, rngs=rngs)
        }
        if self.dynamic:
            networks["forecast"] = forecaster(form.latent_size, len(self.controls), self.width)
        if self.forecasts_skills:
            networks["recall"] = forecaster(form.skill_size, form.embedding_size, math.ceil(self.width / 2))
        if self.has_decoder_network:
            inputs = self.latent_width + self.embedding_width
            networks["decoder"] = FeedForward(inputs, form.decoder_width, 1, rngs=rngs, gain=FORECAST_GAIN)
        return networks

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        form = self.form
        networks = lazily_initialised(LENSSettings.networks, self, key)
        params = {name: Param(network, prior_sd=WEIGHT_SD) for name, network in networks.items()}
        params |= self._embedding_params(bank.n_features)
        params["loadings"] = Param(np.zeros((self.embedding_width, self.latent_width)), jitter=LOADING_JITTER)
        if self.dynamic:
            params["forecast_fading"] = _fading_param(form.latent_size)
        if self.forecasts_skills:
            params["recall_fading"] = _fading_param(form.skill_size)
        if not self.has_decoder_network:
            # From an embedding and a constant, to a guess and a slip.
            params["limits"] = Param(np.zeros((self.embedding_width + 1, 2)), prior_sd=WEIGHT_SD)
        if self.source is not None:
            params["reliability"] = Param(1.0, Positive(), prior_sd=LOG_RELIABILITY_SD, axis=self.source)
        return params

    def _embedding_params(self, features: int) -> dict[str, Param]:
        form = self.form
        params = difficulty_params(self.item_sd, features, learned=True, by_skill=self.embeds_skills)
        params["item_vector"] = Param(
            np.zeros(form.item_size),
            prior_sd=form.item_vector_sd,
            axis=ITEM,
            jitter=ITEM_VECTOR_JITTER * form.item_vector_sd,
            # Where these alone tell the skills apart, a learned prior would shrink them before they can.
            learned_prior=self.embeds_skills,
        )
        if self.embeds_skills:
            params["skill_vector"] = Param(
                np.zeros(form.embedding_size),
                prior_sd=SKILL_VECTOR_SD,
                axis=SKILL,
                jitter=SKILL_VECTOR_JITTER,
            )
        if features:
            params["feature_vector"] = Param(
                np.zeros((features, form.item_size)),
                prior_sd=FEATURE_VECTOR_SD,
                learned_prior=True,
                explains="item_vector",
            )
        return params

    def anchors(self, bank: ItemBank) -> list[Anchor]:
        weights = self.reliability or {}
        return [({str(self.source): name}, {"reliability": weight}) for name, weight in weights.items()]


def _fading_param(size: int) -> Param:
    return Param(np.full((GAP_KINDS, size), FIRST_FADING), Positive(), prior_sd=LOG_FADING_SD)
