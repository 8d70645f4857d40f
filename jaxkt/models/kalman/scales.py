"""The scales on which the Kalman tracer's small parameters are fitted.

Adam moves every unconstrained value by about the same step, which suits a value of about 1. A gain is added
at every answer and must stay much smaller, so it is fitted as `scale * raw`. That shrinks its steps, and its
`prior_sd`, by the scale. The equations, `params` and the tables all have the value itself.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.params.constraints import Constraint, Fixed

GAIN = 0.5
SKILL_GAIN = 0.15
TRANSFER = 0.3
# Two of the signs are logarithms of counts, which grow to several times the size of the others.
SITUATIONS = {"first": 1.0, "second": 1.0, "third": 1.0, "practice": 0.5, "returning": 1.0, "steps_away": 0.3}


@dataclass(frozen=True)
class Scaled(Constraint):
    """Any value, fitted as a multiple of `scale`, which is a number or one for each entry of a vector."""

    scale: float | tuple[float, ...]

    def constrain(self, raw: Array, fixed: Fixed) -> Array:
        return raw * self.scales_like(raw)

    def unconstrain(self, value: Array, fixed: Fixed) -> Array:
        return value / self.scales_like(value)

    def log_jacobian(self, raw: Array, fixed: Fixed) -> Array:
        return jnp.broadcast_to(np.log(self.scales_like(raw)), raw.shape)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return np.ones(value.shape, bool)

    def scales_like(self, values: Array | np.ndarray) -> np.ndarray:
        """The scales, with as many axes as `values` and of its type."""
        return np.array(self.scale, values.dtype, ndmin=values.ndim)


def scale_of(label: str) -> float:
    """The scale of the value that a table of parameters lists under `label`."""
    if label.startswith(("situation_", "skill_situation_")):
        return SITUATIONS.get(label.partition("situation_")[2], 1.0)
    by_prefix = {"gain_": GAIN, "early_gain_": GAIN, "skill_gain_": SKILL_GAIN, "transfer[": TRANSFER}
    return next((scale for prefix, scale in by_prefix.items() if label.startswith(prefix)), 1.0)
