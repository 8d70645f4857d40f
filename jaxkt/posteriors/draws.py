"""Draws by any of the methods, with their diagnostics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.core.lookup import Events
from jaxkt.core.params.layout import FlatParams
from jaxkt.errors import InputError
from jaxkt.fitting.priors import Priors
from jaxkt.fitting.result import Progress
from jaxkt.posteriors.laplace import laplace
from jaxkt.posteriors.likelihood import Likelihood
from jaxkt.posteriors.target import Target, points_at
from jaxkt.posteriors.unknowns import Unknowns
from jaxkt.settings import require_choice, require_count, require_positive, require_seed

DRAWS = {"laplace": 200, "svi": 200, "nuts": 1000}
MOST_VALUES = 250_000_000  # over all draws
FEWEST_A_CHAIN = 10
# Beyond these, chains are refused; beyond the second of each, they get a warning.
R_HAT, DIVERGENT_SHARE, EFFECTIVE_DRAWS = (1.1, 1.05), (0.01, 0.0), (20, 100)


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
        require_count(self, 2, *["draws"] * (self.draws is not None))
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
    centre, free = unknowns.fitted_point(), len(unknowns.free)
    if len(centre) * how.count > MOST_VALUES:
        raise InputError(
            f"{how.count:,} draws of {len(centre):,} values pass the limit of {MOST_VALUES:,} in all. "
            "Lower draws, or name fewer parameters."
        )
    gaussian = laplace(coding, events, unknowns, centre, how.seed)
    if how.priors or how.method != "laplace":
        likelihood = Likelihood.of(coding, fit, events)
        target = Target.of(unknowns, gaussian, likelihood)
    if how.priors:  # the fit is no longer the mode
        centre = points_at(unknowns, gaussian, target.mode()).astype(np.float64)
        gaussian = laplace(coding, events, unknowns, centre, how.seed)
        target = Target.of(unknowns, gaussian, likelihood)

    statistics: dict[str, np.ndarray] = {}
    found: dict[str, Any] = {"joint": gaussian.roots[0].shape[1] == len(centre)}
    if how.method == "laplace":
        half = np.random.default_rng(how.seed).standard_normal((1, -(-how.count // 2), free), np.float32)
        # In mirrored pairs, so that the draws' mean is the centre itself.
        noise = np.stack([half, -half], axis=2).reshape(1, -1, free)[:, : how.count]
    elif how.method == "svi":
        from jaxkt.posteriors.samplers import svi

        noise, losses = svi(target, how.steps, how.count, how.seed, progress)
        found |= _svi_diagnostics(losses, free)
    else:
        from jaxkt.posteriors.samplers import nuts

        length = -(-how.count // how.chains)
        noise, statistics = nuts(target, how.chains, how.warmup, length, how.acceptance, how.seed, progress)
    points = points_at(unknowns, gaussian, noise)
    if how.method == "nuts":
        r_hat, effective = mixing(points[..., unknowns.free])
        found = {
            "divergences": int(statistics["diverging"].sum()),
            "r_hat": float(np.nan_to_num(r_hat, nan=1e9).max()),
            "effective_draws": float(np.nan_to_num(effective).min()),
        }
    values = {
        fit.layout.names[index]: own.astype(np.float32) for index, own in unknowns.values(points).items()
    }
    size = {"chains": len(noise), "draws": noise.shape[0] * noise.shape[1], "values": free}
    return Drawn(values, statistics, {"method": how.method, **size, **found})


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
    found, level = [], 0 if severe else 1
    if diagnostics.get("divergences", 0) > DIVERGENT_SHARE[level] * diagnostics["draws"]:
        found.append(
            f"{diagnostics['divergences']:,} of {diagnostics['draws']:,} transitions diverged. "
            "Raise acceptance, or narrow the priors."
        )
    if diagnostics.get("r_hat", 1) > R_HAT[level]:
        found.append(
            f"The chains disagree: R-hat reaches {min(diagnostics['r_hat'], 99):.2f}. "
            "Raise warmup and draws, or name fewer parameters."
        )
    if diagnostics.get("effective_draws", np.inf) < EFFECTIVE_DRAWS[level]:
        found.append(f"One value has only {diagnostics['effective_draws']:.0f} effective draws. Raise draws.")
    if not severe and not diagnostics.get("converged", True):
        found.append("The ELBO was still rising at the end. Raise steps.")
    return found


def _svi_diagnostics(losses: np.ndarray, free: int) -> dict[str, Any]:
    before, last = np.array_split(losses.astype(np.float64), 4)[2:]
    gain, error = before.mean() - last.mean(), np.sqrt((before.var() + last.var()) / len(last))
    return {"last_elbo_gain": float(gain), "converged": bool(gain < 3 * error + 0.02 * free)}
