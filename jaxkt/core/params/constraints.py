"""Maps between a parameter's natural range and the whole real line, where fitters work.

`constrain` takes NumPy or JAX arrays and answers in kind, so the host never compiles anything for it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

# Fitted probabilities stay this clear of 0 and 1, where float32 logarithms lose all precision.
EDGE = 1e-5
Z_95 = 1.959964


class Constraint(ABC):
    """A smooth one-to-one map. Subclass it as a frozen dataclass, as it is part of what gets compiled."""

    unbounded = True  # on one side at least

    @property
    def description(self) -> str:
        return repr(self)

    @abstractmethod
    def constrain(self, raw: Any, held: Any) -> Any:
        """`held` has the values that are fixed, and NaN elsewhere, for entries that limit one another."""

    @abstractmethod
    def unconstrain(self, value: np.ndarray, held: np.ndarray) -> np.ndarray: ...

    def contains(self, value: np.ndarray) -> np.ndarray:
        """A mask of the numbers that lie in the range. By default, those that the map leads back to."""
        free = np.full(np.shape(value), np.nan)
        with np.errstate(all="ignore"):
            mapped = self.constrain(self.unconstrain(value.astype(np.float64), free), free)
        return np.isclose(mapped, value, rtol=1e-5, atol=EDGE)

    def of_entry(self, index: int) -> "Constraint":
        """The range of one of the numbers in a value."""
        return self

    def usable(self, value: np.ndarray) -> np.ndarray:
        """A given value, moved off an end of its range where its logarithm would be infinite."""
        return value

    def interval(self, value: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A 95% interval from a standard error, on a scale where the estimate is nearly normal."""
        return value - Z_95 * error, value + Z_95 * error


@dataclass(frozen=True)
class Real(Constraint):
    """Any value."""

    def constrain(self, raw: Any, held: Any) -> Any:
        return raw

    def unconstrain(self, value: np.ndarray, held: np.ndarray) -> np.ndarray:
        return value


@dataclass(frozen=True)
class Positive(Constraint):
    """Above zero; fitted as its logarithm."""

    description = "0 < value"

    def constrain(self, raw: Any, held: Any) -> Any:
        return raw.__array_namespace__().exp(raw)

    def unconstrain(self, value: np.ndarray, held: np.ndarray) -> np.ndarray:
        return np.log(self.usable(value))

    def contains(self, value: np.ndarray) -> np.ndarray:
        return value > 0

    def usable(self, value: np.ndarray) -> np.ndarray:
        return np.maximum(value, 1e-30)

    def interval(self, value: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        factor = np.exp(np.minimum(Z_95 * error / value, 30))
        return value / factor, value * factor


@dataclass(frozen=True)
class Interval(Constraint):
    """Between two bounds, by default those of a probability; fitted as the log-odds of its place there."""

    low: float = 0.0
    high: float = 1.0
    unbounded = False

    @property
    def description(self) -> str:
        return f"{self.low:g} <= value <= {self.high:g}"

    def constrain(self, raw: Any, held: Any) -> Any:
        return _squash(raw, self.low + EDGE, self.high - EDGE)

    def unconstrain(self, value: np.ndarray, held: np.ndarray) -> np.ndarray:
        return _stretch(value, self.low + EDGE, self.high - EDGE)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return (self.low <= value) & (value <= self.high)

    def usable(self, value: np.ndarray) -> np.ndarray:
        return np.clip(value, 1e-12, 1 - 6e-8) if self.low >= 0 and self.high <= 1 else value

    def interval(self, value: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        odds = _stretch(value, self.low, self.high)
        share = _squash(odds, 0, 1)
        reach = Z_95 * error / ((self.high - self.low) * share * (1 - share))
        return _squash(odds - reach, self.low, self.high), _squash(odds + reach, self.low, self.high)


@dataclass(frozen=True)
class SumBelow(Constraint):
    """Two probabilities on the last axis, each between its bounds, that add up to less than `limit`."""

    first: Interval = Interval()
    second: Interval = Interval()
    limit: float = 1.0
    unbounded = False

    @property
    def description(self) -> str:
        return f"{self.first.description}, then {self.second.description}, and sum < {self.limit:g}"

    def constrain(self, raw: Any, held: Any) -> Any:
        xp = raw.__array_namespace__()
        first = _squash(raw[..., 0], *self._first_range(held, xp))
        limiting = xp.where(xp.isnan(held[..., 0]), first, held[..., 0])
        return xp.stack([first, _squash(raw[..., 1], *self._second_range(limiting, xp))], axis=-1)

    def unconstrain(self, value: np.ndarray, held: np.ndarray) -> np.ndarray:
        first = _stretch(value[..., 0], *self._first_range(held, np))
        return np.stack([first, _stretch(value[..., 1], *self._second_range(value[..., 0], np))], axis=-1)

    def contains(self, value: np.ndarray) -> np.ndarray:
        each = np.stack([self.first.contains(value[..., 0]), self.second.contains(value[..., 1])], axis=-1)
        return each & (value.sum(axis=-1, keepdims=True) < self.limit)

    def of_entry(self, index: int) -> Interval:
        own, other = (self.second, self.first) if index % 2 else (self.first, self.second)
        return Interval(own.low, min(own.high, self.limit - other.low))

    def usable(self, value: np.ndarray) -> np.ndarray:
        return Interval().usable(value)

    def _first_range(self, held: Any, xp: Any) -> tuple[Any, Any]:
        least_second = xp.where(xp.isnan(held[..., 1]), self.second.low + 2 * EDGE, held[..., 1])
        return self.first.low + EDGE, xp.minimum(self.first.high, self.limit - least_second) - EDGE

    def _second_range(self, first: Any, xp: Any) -> tuple[Any, Any]:
        return self.second.low + EDGE, xp.minimum(self.second.high, self.limit - first) - EDGE


def _squash(raw: Any, low: Any, high: Any) -> Any:
    return low + (high - low) * (0.5 + 0.5 * raw.__array_namespace__().tanh(0.5 * raw))


def _stretch(value: np.ndarray, low: Any, high: Any) -> np.ndarray:
    share = np.clip((value - low) / np.maximum(high - low, 1e-12), 1e-7, 1 - 1e-7)
    return np.log(share / (1 - share))
