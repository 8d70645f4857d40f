"""The type of floats: float32, or float64 where the user has switched that on in JAX."""

from collections.abc import Iterable

import jax
import numpy as np
from numpy.typing import ArrayLike


def float_dtype() -> np.dtype:
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def as_floats(arrays: Iterable[ArrayLike]) -> tuple[np.ndarray, ...]:
    """Copies on the host, of JAX's float type."""
    return tuple(np.array(array, float_dtype()) for array in arrays)
