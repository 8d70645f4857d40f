"""NumPyro's distributions and constraints as hashable values, by which compiled code is found again."""

import weakref
from collections.abc import Hashable, Mapping
from types import FunctionType, MethodType
from typing import cast

import jax
import numpy as np


def contents(value: object) -> Hashable:
    """Equal for two objects of one class whose attributes are equal, arrays included.

    It reads the attributes and not the pytree, which leaves out any that a user's subclass did not register.
    """
    if isinstance(value, jax.core.Tracer):
        return id(value)
    if isinstance(value, np.ndarray | jax.Array):
        return value.shape, str(value.dtype), np.asarray(value).tobytes()
    if isinstance(value, list | tuple):
        return tuple(contents(part) for part in value)
    if isinstance(value, Mapping):
        return frozenset((name, contents(part)) for name, part in value.items())
    if isinstance(value, weakref.ref):
        return None  # a transform's cache of its inverse
    if hasattr(value, "__dict__") and not isinstance(value, type | FunctionType | MethodType):
        return cast(Hashable, type(value)), contents(vars(value))
    return value if isinstance(value, Hashable) else id(value)
