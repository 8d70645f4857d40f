"""The Kalman tracer's settings, and the parameters that follow from them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np
from jax import Array

from jaxkt.core.parametric import Parametric, computed
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import ITEM, SKILL, Param
from jaxkt.core.parts import Minibatches, Training
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.models.kalman import scales
from jaxkt.models.kalman.scales import Scaled
from jaxkt.models.shared.difficulty import difficulty_params
from jaxkt.settings import require_count, require_positive

MOST_FACTORS = 64
MOST_RECENT = 8
LEVELS = ("lasting", "passing")
# The sds that the factors together, and each of a skill's levels, give an item's log-odds before training.
FIRST_FACTOR_SPREAD = 0.9
FIRST_LEVEL_SPREAD = 0.5


@dataclass(frozen=True)
class KalmanSettings(Parametric, Training):
    """See `KalmanTracer`."""

    factors: int = 8
    recent: int = 4
    uses_time: bool | None = None
    learning_rate: float = 0.05
    max_epochs: int = 100

    uses_features = True
    search_space = MappingProxyType(
        {"factors": (4, 8, 16), "recent": (0, 2, 4, 6), "learning_rate": (0.02, 0.05, 0.1)}
    )

    def __post_init__(self) -> None:
        require_count(self, 1, "factors", "max_epochs")
        require_count(self, 0, "recent")
        require_positive(self, "learning_rate")
        if self.factors > MOST_FACTORS or self.recent > MOST_RECENT:
            raise InputError(f"KalmanTracer takes at most {MOST_FACTORS} factors, and recent={MOST_RECENT}.")

    @computed
    def minibatches(self) -> Minibatches:
        return Minibatches(self.learning_rate, self.max_epochs, window=64, usual_epochs=12)

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        return {
            **difficulty_params(item_sd=0.8, features=bank.n_features, learned=True),
            **self._loading_params(),
            **self._learning_params(),
            **self._fading_params(),
            **self._situation_params(),
        }

    def _loading_params(self) -> dict[str, Param]:
        loadings = np.full(self.factors, FIRST_FACTOR_SPREAD / np.sqrt(self.factors))
        spread = np.full(len(LEVELS), FIRST_LEVEL_SPREAD)
        skill_spread = Param(
            np.ones(len(LEVELS)), Positive(), prior_sd=0.3, labels=_labels("skill_spread", LEVELS)
        )
        return {
            "item_discrimination": _by(ITEM, Param(1.0, Positive(), prior_sd=0.35)),
            "skill_discrimination": _by(SKILL, Param(1.0, Positive(), prior_sd=0.25)),
            "loadings": Param(loadings, prior_sd=1.0),
            "skill_loadings": _by(SKILL, Param(np.zeros(self.factors), prior_sd=0.15, jitter=0.05)),
            "spread": Param(spread, Positive(), prior_sd=2.0, labels=_labels("spread", LEVELS)),
            "skill_spread": _by(SKILL, skill_spread),
        }

    def _learning_params(self) -> dict[str, Param]:
        def gain(name: str, scale: float, prior_sd: float) -> Param:
            return Param(np.zeros(len(LEVELS)), Scaled(scale), prior_sd, labels=_labels(name, LEVELS))

        skill_gain = gain("skill_gain", scales.SKILL_GAIN, prior_sd=0.25)
        return {
            "gain": gain("gain", scales.GAIN, prior_sd=1.0),
            "early_gain": gain("early_gain", scales.GAIN, prior_sd=1.0),
            "skill_gain": _by(SKILL, replace(skill_gain, separate=True)),
            "transfer": _by(SKILL, Param(np.zeros(self.factors), Scaled(scales.TRANSFER), prior_sd=0.12)),
        }

    def _fading_params(self) -> dict[str, Param]:
        def rates(count: int, log_slowest: float, log_fastest: float) -> Param:
            """The rates start far apart, so that each factor or level takes a time scale of its own."""
            return Param(np.exp(np.linspace(log_slowest, log_fastest, count)), Positive(), prior_sd=2.0)

        return {
            "factor_limit": Param(np.zeros(self.factors), prior_sd=3.0),
            "factor_fading_a_step": rates(self.factors, -7, -1),
            "factor_fading_a_switch": rates(self.factors, -5, -2),
            "factor_fading_by_time": rates(self.factors, -4, 0),
            "level_fading_a_step": rates(len(LEVELS), -4, -1),
            "level_fading_by_steps": rates(len(LEVELS), -4, -1),
            "level_fading_by_time": rates(len(LEVELS), -3, 0),
        }

    def _situation_params(self) -> dict[str, Param]:
        def weights(name: str, prior_sd: float) -> Param:
            signs = scales.SITUATIONS
            return Param(
                np.zeros(len(signs)), Scaled(tuple(signs.values())), prior_sd, labels=_labels(name, signs)
            )

        return {
            "situation": weights("situation", prior_sd=1.0),
            "skill_situation": _by(SKILL, weights("skill_situation", prior_sd=0.25)),
            # There is one value for each code of `Skill.recent`.
            "recent_outcomes": Param(np.zeros(2 ** (self.recent + 1)), prior_sd=0.2, learned_prior=True),
            "retry": Param(np.zeros(2), prior_sd=1.0, labels=("retry_after_wrong", "retry_after_right")),
        }


def _by(axis: str, param: Param) -> Param:
    """One value an id. Training estimates how far they differ, starting from the `prior_sd`."""
    return replace(param, axis=axis, learned_prior=True)


def _labels(name: str, entries: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{name}_{entry}" for entry in entries)
