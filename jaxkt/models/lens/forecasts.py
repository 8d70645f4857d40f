"""The two readings of the paper's forecast, which does not say what its network is given."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import Gaussian

FORECAST_DRAWS = 8
Net = Callable[[Array], Array]


def of_moments(network: Net, belief: Gaussian, control: Array, memory: tuple[float, float]) -> Gaussian:
    """The network sees the belief's mean and variance. Each dimension moves part of the way to a target."""
    # Bounded inputs keep a history longer than any in training from running away.
    inputs = jnp.concatenate([2 * jnp.tanh(belief.mean / 2), belief.variance - 1, control], axis=-1)
    mean, gate, variance = jnp.split(network(inputs), 3, axis=-1)
    # Dimensions start out forgetting at different rates.
    rates = np.linspace(memory[0], memory[1], gate.shape[-1])
    kept = jax.nn.sigmoid(gate + np.broadcast_to(rates, gate.shape))
    moved = belief.faded(kept, Gaussian(mean, jax.nn.sigmoid(variance + 1)))
    return moved._replace(variance=moved.variance + 1e-6)


def of_draws(network: Net, belief: Gaussian, control: Array, memory: tuple[float, float]) -> Gaussian:
    """The network sees one state. Its Gaussians for several draws are merged by their moments."""

    def of_state(noise: Any) -> Gaussian:
        state = belief.mean + jnp.sqrt(belief.variance) * noise.reshape((1,) * (belief.mean.ndim - 1) + (-1,))
        return of_moments(network, Gaussian(state, jnp.zeros_like(state)), control, memory)

    moved = jax.vmap(of_state)(fixed_noise(FORECAST_DRAWS, belief.mean.shape[-1]))
    return Gaussian(moved.mean.mean(axis=0), moved.variance.mean(axis=0) + moved.mean.var(axis=0))


FORECASTS = {"moments": of_moments, "draws": of_draws}


@cache
def fixed_noise(draws: int, size: int) -> np.ndarray:
    """Draws with mean 0 and variance 1. They never change, so that a belief decides its prediction."""
    half = np.random.default_rng(0).standard_normal((draws // 2, size))
    return np.concatenate([half, -half]) / np.sqrt((half**2).mean(axis=0))
