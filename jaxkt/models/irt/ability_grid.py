"""The grids of abilities on which IRT holds its belief, in standard units."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxkt.core.precision import float_dtype

if TYPE_CHECKING:
    from jaxtyping import Float

# The fine grid resolves the belief after thousands of answers. Sums over a population are already exact to
# many digits on the coarse one.
FINE_POINTS = 128
FINE_END = 6.0
COARSE_POINTS = 40
COARSE_END = 5.0

TAIL = 12.0  # nats below its peak, from which a belief may be cut off
# The search for that place walks in strides of this length, or of this share of the way so far if more.
SHORTEST_STRIDE = 0.25
STRIDE_SHARE = 1 / 32


def coarse_grid() -> Float[np.ndarray, " points"]:
    return np.linspace(-COARSE_END, COARSE_END, COARSE_POINTS, dtype=float_dtype())


def fine_grid(reach: Float[Array, " 2"]) -> Float[Array, " points"]:
    """`reach` is how far it goes past its usual lower and upper end."""
    usual = np.linspace(-FINE_END, FINE_END, FINE_POINTS, dtype=float_dtype())
    share_along = np.linspace(0, 1, FINE_POINTS, dtype=float_dtype())
    return usual + (reach[1] * share_along - reach[0] * share_along[::-1])


def needed_reach(
    slopes: Float[np.ndarray, " #items"], intercepts: Float[np.ndarray, " items"]
) -> Float[np.ndarray, " 2"]:
    """The grid must hold a student who gets every item wrong, and one who gets every item right."""
    ends = np.array([_highest_ability(slopes, -intercepts), _highest_ability(slopes, intercepts)])
    return np.ceil(np.maximum(ends - FINE_END, 0))


def _highest_ability(slopes: Float[np.ndarray, " #items"], intercepts: Float[np.ndarray, " items"]) -> float:
    """Where the belief after a right answer to every item ends."""

    def log_belief(ability: float) -> float:
        return -0.5 * ability**2 - np.logaddexp(0, -slopes * ability - intercepts).sum()

    ability = 0.0
    peak = log_belief(ability)
    while True:
        ability += max(SHORTEST_STRIDE, STRIDE_SHARE * ability)
        here = log_belief(ability)
        if not here > peak - TAIL:
            return ability
        peak = max(peak, here)
