"""Draws by any of the methods, with their diagnostics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.jit import compiled
from jaxkt.core.driver.lookup import Events
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.precision import float_dtype
from jaxkt.errors import InputError
from jaxkt.fitting.priors import Priors
from jaxkt.fitting.result import Progress
from jaxkt.posteriors.laplace import Laplace, laplace
from jaxkt.posteriors.likelihood import Likelihood
from jaxkt.posteriors.target import Target
from jaxkt.posteriors.unknowns import Point, Unknowns
from jaxkt.settings import require_choice, require_count, require_positive, require_seed

DRAWS = {"laplace": 200, "svi": 200, "nuts": 1000}
MOST_VALUES = 250_000_000  # over all draws
FEWEST_A_CHAIN = 10
ELBO_GAIN_A_VALUE = 0.02  # nats that are not worth more steps


class Limits(NamedTuple):
    """What a sampler's chains must stay within."""

    r_hat: float
    divergent_share: float
    effective_draws: int


REFUSED_BEYOND = Limits(r_hat=1.1, divergent_share=0.01, effective_draws=20)
WARNED_BEYOND = Limits(r_hat=1.05, divergent_share=0.0, effective_draws=100)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """See `jaxkt.posterior`."""

    method: str = "laplace"
    parameters: Sequence[str] | None = None
    priors: Mapping[str, Any] = field(default_factory=dict)
    draws: int | None = None
    chains: int = 4
    warmup: int = 200
    acceptance: float = 0.9
    steps: int = 500
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice(self, "method", tuple(DRAWS))
        require_count(self, 1, "chains", "warmup")
        require_count(self, 50, "steps")
        if self.draws is not None:
            require_count(self, 2, "draws")
        require_positive(self, "acceptance")
        require_seed(self.seed)
        if self.acceptance >= 1:
            raise InputError(f"acceptance is a share below 1, such as 0.95, not {self.acceptance}.")
        if not isinstance(self.priors, Mapping):
            raise InputError('priors maps names to a median and an sd, as {"learn": (0.1, 1)}.')
        if isinstance(self.parameters, str):
            object.__setattr__(self, "parameters", [name.strip() for name in self.parameters.split(",")])
        if self.method == "nuts" and self.count < FEWEST_A_CHAIN * self.chains:
            raise InputError(
                f"{self.chains} chains need at least {FEWEST_A_CHAIN * self.chains} draws in all."
            )

    @property
    def count(self) -> int:
        return self.draws or DRAWS[self.method]


class Drawn(NamedTuple):
    """`[chains, draws, ...]` values by parameter, the sampler's statistics, and JSON diagnostics."""

    values: Mapping[str, np.ndarray]
    statistics: Mapping[str, np.ndarray]
    diagnostics: dict[str, Any]


def draw(
    coding: Coding, fit: FlatParams, priors: Priors, events: Events, how: Sampling, progress: Progress
) -> Drawn:
    unknowns = Unknowns.of(fit, priors, how.parameters, how.priors)
    centre = unknowns.fitted_point()
    length = sum(table.size for table in centre)
    if length * how.count > MOST_VALUES:
        raise InputError(
            f"{how.count:,} draws of {length:,} values pass the limit of {MOST_VALUES:,} in all. "
            "Lower draws, or name fewer parameters."
        )
    gaussian = laplace(coding, events, unknowns, centre, how.seed)
    if how.priors or how.method != "laplace":
        likelihood = Likelihood.of(coding, fit, events)
        target = Target.of(unknowns, gaussian, likelihood)
    if how.priors:  # the fit is no longer the mode
        mode = _point_at(unknowns, gaussian, target.mode().astype(float_dtype()))
        gaussian = laplace(coding, events, unknowns, mode, how.seed)
        target = Target.of(unknowns, gaussian, likelihood)

    free = len(unknowns.free)
    statistics: Mapping[str, np.ndarray] = {}
    if how.method == "laplace":
        noise = _mirrored_noise(how.count, free, how.seed)
        found: dict[str, Any] = {"joint": gaussian.is_joint}
    elif how.method == "svi":
        noise, found = _by_svi(target, how, progress)
    else:
        noise, statistics, found = _by_nuts(target, how, progress)
    by_index = _values_at(unknowns, gaussian, noise)
    values = {fit.layout.names[index]: np.asarray(by_index[index]) for index in unknowns.members}
    size = {"chains": len(noise), "draws": noise.shape[0] * noise.shape[1], "values": free}
    return Drawn(values, statistics, {"method": how.method, **size, **found})


def _mirrored_noise(count: int, free: int, seed: int) -> np.ndarray:
    """`[1, count, free]`, in pairs of opposite sign, so that the draws' mean is the centre itself."""
    half = np.random.default_rng(seed).standard_normal((-(-count // 2), free), float_dtype())
    return np.stack([half, -half], axis=1).reshape(1, -1, free)[:, :count]


def _by_svi(target: Target, how: Sampling, progress: Progress) -> tuple[np.ndarray, dict[str, Any]]:
    """The noise and the diagnostics."""
    from jaxkt.posteriors.samplers import svi  # NumPyro's samplers are slow to import

    noise, losses = svi(target, how.steps, how.count, how.seed, progress)
    # The ELBO has settled if its last quarter gained little on the third, beside its noise.
    third, last = np.array_split(losses.astype(np.float64), 4)[2:]
    gain = third.mean() - last.mean()
    error = np.sqrt((third.var() + last.var()) / len(last))
    converged = gain < 3 * error + ELBO_GAIN_A_VALUE * len(target.unknowns.free)
    return noise, {
        "joint": target.laplace.is_joint,
        "last_elbo_gain": float(gain),
        "converged": bool(converged),
    }


def _by_nuts(
    target: Target, how: Sampling, progress: Progress
) -> tuple[np.ndarray, Mapping[str, np.ndarray], dict[str, Any]]:
    """The noise, the sampler's statistics and the diagnostics."""
    from jaxkt.posteriors.samplers import nuts  # NumPyro's samplers are slow to import

    length = -(-how.count // how.chains)
    noise, statistics = nuts(target, how.chains, how.warmup, length, how.acceptance, how.seed, progress)
    r_hat, effective = mixing(np.asarray(_free_values_at(target.unknowns, target.laplace, noise)))
    diagnostics = {
        "divergences": int(statistics["diverging"].sum()),
        "r_hat": float(np.nan_to_num(r_hat, nan=1e9).max()),
        "effective_draws": float(np.nan_to_num(effective).min()),
    }
    return noise, statistics, diagnostics


@compiled(static=0)
def _point_at(unknowns: Unknowns, gaussian: Laplace, noise: Array) -> Point:
    return gaussian.at(noise, unknowns.free)


@compiled(static=0)
def _values_at(unknowns: Unknowns, gaussian: Laplace, noise: Array) -> dict[int, Array]:
    """The drawn parameters in natural units, for `[chains, draws, free]` noise."""
    return jax.vmap(jax.vmap(lambda one: unknowns.values(gaussian.at(one, unknowns.free))))(noise)


@compiled(static=0)
def _free_values_at(unknowns: Unknowns, gaussian: Laplace, noise: Array) -> Array:
    """`[chains, draws, free]` on the unconstrained scale."""
    return jax.vmap(jax.vmap(lambda one: ravel_pytree(gaussian.at(one, unknowns.free))[0][unknowns.free]))(
        noise
    )


def mixing(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The split R-hat and the effective number of `[chains, draws, ...]`. NaN for what never moved."""
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

    draws = draws.astype(np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        effective = effective_sample_size(draws)
        # Chains that swing from side to side can give an estimate below zero.
        return split_gelman_rubin(draws), np.where(effective < 0, draws.shape[0] * draws.shape[1], effective)


def faults(diagnostics: Mapping[str, Any], severe: bool) -> list[str]:
    """What is wrong with the draws, each with its remedy."""
    limits = REFUSED_BEYOND if severe else WARNED_BEYOND
    found = []
    if diagnostics.get("divergences", 0) > limits.divergent_share * diagnostics["draws"]:
        found.append(
            f"{diagnostics['divergences']:,} of {diagnostics['draws']:,} transitions diverged. "
            "Raise acceptance, or narrow the priors."
        )
    if diagnostics.get("r_hat", 1) > limits.r_hat:
        found.append(
            f"The chains disagree: R-hat reaches {min(diagnostics['r_hat'], 99):.2f}. "
            "Raise warmup and draws, or name fewer parameters."
        )
    if diagnostics.get("effective_draws", np.inf) < limits.effective_draws:
        found.append(f"One value has only {diagnostics['effective_draws']:.0f} effective draws. Raise draws.")
    if not severe and not diagnostics.get("converged", True):
        found.append("The ELBO was still rising at the end. Raise steps.")
    return found
