"""The two readings of the paper's forecast, which does not say what its network is given."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import Gaussian

if TYPE_CHECKING:
    from jaxtyping import Float

FORECAST_DRAWS = 8
INPUT_BOUND = 2.0
# The network starts near 0, so a target variance starts near sigmoid(1), a little below the prior's.
FIRST_VARIANCE_LOGIT = 1.0
LEAST_VARIANCE = 1e-6

Network = Callable[[Array], Array]
Memory = tuple[float, float]
"""The log-odds of the share that the first and the last dimension keep, before training."""


def bounded(values: Array) -> Array:
    """Nearly unchanged around 0. It keeps a history longer than any in training from running away."""
    return INPUT_BOUND * jnp.tanh(values / INPUT_BOUND)


def of_moments(
    network: Network, belief: Gaussian, control: Float[Array, "*skills controls"], memory: Memory
) -> Gaussian:
    """The network sees the belief's mean and variance. Each dimension moves part of the way to a target."""
    inputs = jnp.concatenate([bounded(belief.mean), belief.variance - 1, control], axis=-1)
    target_mean, gate, variance_logit = jnp.split(network(inputs), 3, axis=-1)
    target = Gaussian(target_mean, jax.nn.sigmoid(variance_logit + FIRST_VARIANCE_LOGIT))
    # Dimensions start out forgetting at different rates.
    first_gate = np.linspace(memory[0], memory[1], gate.shape[-1])
    moved = belief.faded(jax.nn.sigmoid(gate + np.broadcast_to(first_gate, gate.shape)), target)
    return Gaussian(moved.mean, moved.variance + LEAST_VARIANCE)


def of_draws(
    network: Network, belief: Gaussian, control: Float[Array, "*skills controls"], memory: Memory
) -> Gaussian:
    """The network sees one state. Its Gaussians for several draws are merged by their moments."""

    def of_draw(noise: Float[Array, " latent"]) -> Gaussian:
        state = belief.mean + jnp.sqrt(belief.variance) * jnp.broadcast_to(noise, belief.mean.shape)
        return of_moments(network, Gaussian(state, jnp.zeros_like(state)), control, memory)

    moved = jax.vmap(of_draw)(jnp.asarray(fixed_noise(FORECAST_DRAWS, belief.mean.shape[-1])))
    return Gaussian(moved.mean.mean(axis=0), moved.variance.mean(axis=0) + moved.mean.var(axis=0))


FORECASTS = {"moments": of_moments, "draws": of_draws}


@cache
def fixed_noise(draws: int, size: int) -> Float[np.ndarray, "draws size"]:
    """Draws with mean 0 and variance 1. They never change, so that a belief decides its prediction."""
    half = np.random.default_rng(0).standard_normal((draws // 2, size))
    return np.concatenate([half, -half]) / np.sqrt((half**2).mean(axis=0))
