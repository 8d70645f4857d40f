"""Elapsed time, as the models that use it by default see it."""

import jax.numpy as jnp
from jax import Array

from jaxkt.core.interface import DAY

# Many logs stamp an answer when it is submitted. A short gap is then the time that this very answer took,
# which is not known before it.
LONGEST_ANSWER = 600.0  # seconds


def pause(seconds: Array) -> Array:
    """The square root of the days away, as forgetting is quick at first and then slows."""
    return jnp.sqrt(jnp.maximum(seconds - LONGEST_ANSWER, 0) / DAY)


def steps_missed(steps_since: Array) -> Array:
    """The square root of the steps that went to other skills since one was last practised."""
    return jnp.sqrt(jnp.maximum(steps_since - 1, 0))
