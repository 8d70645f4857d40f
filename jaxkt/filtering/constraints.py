"""Maps between a parameter's natural range and the whole real line, where fitters work.

`constrain` takes NumPy or JAX arrays and answers in kind, so the host never compiles anything for it.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

# Keeps probabilities clear of 0 and 1, where float32 logarithms lose all precision.
EDGE = 1e-5


class Constraint(Protocol):
    """A smooth one-to-one map. It must be hashable, as it is part of what gets compiled."""

    def constrain(self, raw: Any) -> Any: ...

    def unconstrain(self, value: np.ndarray) -> np.ndarray: ...


def _squash(raw: Any, low: Any, high: Any) -> Any:
    return low + (high - low) * (0.5 + 0.5 * raw.__array_namespace__().tanh(0.5 * raw))


def _stretch(value: np.ndarray, low: Any, high: Any) -> np.ndarray:
    share = np.clip((value - low) / (high - low), 1e-7, 1 - 1e-7)
    return np.log(share / (1 - share))


@dataclass(frozen=True)
class Real:
    """Any value."""

    def constrain(self, raw: Any) -> Any:
        return raw

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        return value


@dataclass(frozen=True)
class Positive:
    """Above zero; fitted as its logarithm."""

    def constrain(self, raw: Any) -> Any:
        return raw.__array_namespace__().exp(raw)

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(value, 1e-30))


@dataclass(frozen=True)
class Interval:
    """Between two bounds, by default a probability; fitted as log-odds."""

    low: float = EDGE
    high: float = 1 - EDGE

    def constrain(self, raw: Any) -> Any:
        return _squash(raw, self.low, self.high)

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        return _stretch(value, self.low, self.high)


@dataclass(frozen=True)
class SumBelowOne:
    """Two probabilities on the last axis that add up to less than one. The first is at most `first_high`."""

    first_high: float = 1.0

    def constrain(self, raw: Any) -> Any:
        first = _squash(raw[..., 0], EDGE, self.first_high - 3 * EDGE)
        second = _squash(raw[..., 1], EDGE, 1 - EDGE - first)
        return raw.__array_namespace__().stack([first, second], axis=-1)

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        first = _stretch(value[..., 0], EDGE, self.first_high - 3 * EDGE)
        return np.stack([first, _stretch(value[..., 1], EDGE, 1 - EDGE - value[..., 0])], axis=-1)
