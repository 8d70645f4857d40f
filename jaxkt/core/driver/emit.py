"""What to keep of each answer as the driver passes it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.checks import Checked
from jaxkt.core.driver.advance import Moment
from jaxkt.core.interface import Filter

Emit = Callable[[Filter, Moment], Any]
"""Says what to keep of each answer."""


def emit_logit(model: Filter, moment: Moment) -> Array:
    return Checked(model).predict(moment.params, moment.before, moment.query)


def emit_probability(model: Filter, moment: Moment) -> Array:
    return probability(emit_logit(model, moment))


def probability(logit: Array) -> Array:
    """Strictly between 0 and 1, which a float32 sigmoid is not."""
    return jnp.clip(jax.nn.sigmoid(logit), 1e-7, 1 - 1e-7)
