"""Maps between a parameter's natural range and the unconstrained space, built on NumPyro's transforms.

They add two things to those. Any entry of a value may be fixed, and then limits the others. And the
unconstrained array, `raw`, has the shape of the value, even where fewer numbers determine that value.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.params.ranges import SMALLEST_SHARE, Range

if TYPE_CHECKING:
    from numpyro.distributions.transforms import Transform

# Fitted probabilities stay this clear of 0 and 1, where float32 logarithms lose all precision.
EDGE = 1e-5
SLACK = 1e-3  # a given value may lie this far outside its range, as tables are rounded
TINY = 1e-30
FARTHEST = -math.log(SMALLEST_SHARE)  # where a value on a bound lies on the unconstrained scale
SATURATED = 1e3  # the sigmoid of this is 1 in any precision

AnyArray = np.ndarray | Array


class Fixed(NamedTuple):
    """Which entries of a parameter are fixed, and at what. `values` counts only where `mask` is true."""

    mask: AnyArray
    values: AnyArray


def transforms() -> ModuleType:
    """NumPyro's transforms. They are slow to import, and a model that only predicts never needs them."""
    from numpyro.distributions import transforms

    return transforms


class Constraint(ABC):
    """A smooth one-to-one map. Subclass it as a frozen dataclass, as it is part of what gets compiled.

    `constrain`, `unconstrain` and `log_jacobian` are JAX functions, and the other methods run in NumPy.
    All of them take any leading axes, such as the rows of a table.
    """

    # Whether the map flattens out at both ends, so that a value which starts there cannot move.
    saturates: ClassVar[bool] = False

    @property
    def description(self) -> str:
        return repr(self)

    @property
    def event_ndim(self) -> int:
        """How many of a value's last axes hold entries that limit one another."""
        return 0

    @abstractmethod
    def constrain(self, raw: Array, fixed: Fixed) -> Array:
        """The value in natural units. The caller puts the fixed values in their places."""

    @abstractmethod
    def unconstrain(self, value: Array, fixed: Fixed) -> Array:
        """The inverse of `constrain`. It is finite on the bounds too."""

    @abstractmethod
    def log_jacobian(self, raw: Array, fixed: Fixed) -> Array:
        """Of `constrain`: one term for each entry, or for each vector or matrix that is mapped as a whole."""

    def free(self, fixed: AnyArray) -> AnyArray:
        """From the mask of the fixed values, a mask of the entries of `raw` that the value depends on."""
        return ~fixed

    def entry_range(self, index: int, shape: tuple[int, ...]) -> Range:
        """The range of the entry at a flat `index` of a value of that `shape`."""
        return Range()

    @abstractmethod
    def contains(self, value: np.ndarray) -> np.ndarray:
        """A mask of the entries that satisfy the constraint."""

    def violations(self, value: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """A mask of the given values that must be refused.

        A constraint that can move a free value into its range refuses only fixed ones, beyond the `SLACK`.
        """
        return ~self.contains(value)

    def usable(self, value: np.ndarray) -> np.ndarray:
        """A given value, moved off an end of its range where its logarithm would be infinite."""
        return value

    def require_fixable(self, fixed: np.ndarray) -> None:  # noqa: B027
        """Raise if the entries in this mask cannot be fixed while the others are fitted."""


@dataclass(frozen=True)
class Real(Constraint):
    """Any value."""

    def constrain(self, raw: Array, fixed: Fixed) -> Array:
        return raw

    def unconstrain(self, value: Array, fixed: Fixed) -> Array:
        return value

    def log_jacobian(self, raw: Array, fixed: Fixed) -> Array:
        return jnp.zeros_like(raw)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return np.ones(value.shape, bool)


@dataclass(frozen=True)
class Positive(Constraint):
    """Above zero; fitted as its logarithm."""

    description = "0 < value"

    def constrain(self, raw: Array, fixed: Fixed) -> Array:
        return transforms().ExpTransform()(raw)

    def unconstrain(self, value: Array, fixed: Fixed) -> Array:
        return transforms().ExpTransform().inv(jnp.maximum(value, TINY))

    def log_jacobian(self, raw: Array, fixed: Fixed) -> Array:
        return log_jacobian_of(transforms().ExpTransform(), raw)

    def entry_range(self, index: int, shape: tuple[int, ...]) -> Range:
        return Range(low=0.0)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return value > 0

    def violations(self, value: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        return fixed & (value < -SLACK)

    def usable(self, value: np.ndarray) -> np.ndarray:
        return np.maximum(value, TINY)


@dataclass(frozen=True)
class Interval(Constraint):
    """Between two bounds, by default those of a probability; fitted as the log-odds of its place there."""

    low: float = 0.0
    high: float = 1.0
    saturates = True

    @property
    def description(self) -> str:
        return f"{self.low:g} <= value <= {self.high:g}"

    def constrain(self, raw: Array, fixed: Fixed) -> Array:
        return _between(self.low, self.high)(raw)

    def unconstrain(self, value: Array, fixed: Fixed) -> Array:
        return _log_odds_between(self.low, self.high, value)

    def log_jacobian(self, raw: Array, fixed: Fixed) -> Array:
        return log_jacobian_of(_between(self.low, self.high), raw)

    def entry_range(self, index: int, shape: tuple[int, ...]) -> Range:
        return Range(self.low, self.high)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return (self.low <= value) & (value <= self.high)

    def violations(self, value: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        return fixed & ((value < self.low - SLACK) | (value > self.high + SLACK))

    def usable(self, value: np.ndarray) -> np.ndarray:
        return _off_zero_and_one(value) if self.low >= 0 and self.high <= 1 else value


@dataclass(frozen=True)
class SumBelow(Constraint):
    """Two probabilities on the last axis, each between its bounds, that add up to less than `limit`."""

    first: Interval = Interval()
    second: Interval = Interval()
    limit: float = 1.0
    event_ndim = 1
    saturates = True

    @property
    def description(self) -> str:
        return f"{self.first.description}, then {self.second.description}, and sum < {self.limit:g}"

    def constrain(self, raw: Array, fixed: Fixed) -> Array:
        return self._transform(raw, fixed)(raw)

    def unconstrain(self, value: Array, fixed: Fixed) -> Array:
        return _log_odds_between(self._lows(), self._highs(value[..., 0], fixed), value)

    def log_jacobian(self, raw: Array, fixed: Fixed) -> Array:
        # The first value does not depend on the second, so the Jacobian's diagonal gives its determinant.
        return log_jacobian_of(self._transform(raw, fixed), raw)

    def entry_range(self, index: int, shape: tuple[int, ...]) -> Range:
        entry, other = (self.second, self.first) if index % 2 else (self.first, self.second)
        return Range(entry.low, min(entry.high, self.limit - other.low))

    def contains(self, value: np.ndarray) -> np.ndarray:
        each = np.stack([self.first.contains(value[..., 0]), self.second.contains(value[..., 1])], axis=-1)
        return each & (value.sum(axis=-1, keepdims=True) < self.limit)

    def violations(self, value: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        first = self.first.violations(value[..., 0], fixed[..., 0])
        second = self.second.violations(value[..., 1], fixed[..., 1])
        least_sum = np.where(fixed, value, self._lows()).sum(axis=-1, keepdims=True)
        return np.stack([first, second], axis=-1) | (fixed & (least_sum > self.limit + SLACK))

    def usable(self, value: np.ndarray) -> np.ndarray:
        return _off_zero_and_one(value)

    def _transform(self, raw: Array, fixed: Fixed) -> "Transform":
        first = _between(self.first.low, self._first_high(fixed))(raw[..., 0])
        first = jnp.where(fixed.mask[..., 0], fixed.values[..., 0], first)
        return _between(self._lows(), self._highs(first, fixed))

    def _first_high(self, fixed: Fixed) -> Array:
        least_second = jnp.where(fixed.mask[..., 1], fixed.values[..., 1], self.second.low + 2 * EDGE)
        return jnp.minimum(self.first.high, self.limit - least_second)

    def _lows(self) -> np.ndarray:
        return np.array([self.first.low, self.second.low])

    def _highs(self, first: Array, fixed: Fixed) -> Array:
        second_high = jnp.minimum(self.second.high, self.limit - first)
        return jnp.stack(jnp.broadcast_arrays(self._first_high(fixed), second_high), axis=-1)


@dataclass(frozen=True)
class Simplex(Constraint):
    """Probabilities on the last axis that add up to 1; fitted by breaking a stick.

    Some entries may be fixed. The others then share what is left.
    """

    description = "0 <= value, and sum = 1"
    event_ndim = 1
    saturates = True

    def constrain(self, raw: Array, fixed: Fixed) -> Array:
        return jnp.where(fixed.mask, fixed.values, self._left(fixed) * self._shares(raw, fixed))

    def unconstrain(self, value: Array, fixed: Fixed) -> Array:
        shares = jnp.where(fixed.mask, TINY, jnp.maximum(value, TINY))
        shares = shares / shares.sum(axis=-1, keepdims=True)
        breaks = transforms().StickBreakingTransform().inv(shares)
        raw = jnp.zeros_like(shares).at[..., :-1].set(breaks.clip(-FARTHEST, FARTHEST))
        return jnp.where(self.free(fixed.mask), raw, 0)

    def log_jacobian(self, raw: Array, fixed: Fixed) -> Array:
        # The determinant of stick-breaking is the product of the shares. Each break is then scaled.
        of_breaking = jnp.where(fixed.mask, 0, jnp.log(self._shares(raw, fixed)))
        of_scaling = jnp.where(self.free(fixed.mask), jnp.log(self._left(fixed)), 0)
        return (of_breaking + of_scaling).sum(axis=-1)

    def free(self, fixed: AnyArray) -> AnyArray:
        """The last entry that is not fixed takes what is left, and so needs no number of its own."""
        moving = ~fixed
        return moving & (moving.cumsum(axis=-1) < moving.sum(axis=-1, keepdims=True))

    def entry_range(self, index: int, shape: tuple[int, ...]) -> Range:
        return Range(0.0, 1.0)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return (value >= 0) & ~self.violations(value, np.ones(value.shape, bool))

    def violations(self, value: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        excess = np.where(fixed, value, 0).sum(axis=-1, keepdims=True) - 1
        missed = np.where(fixed.all(axis=-1, keepdims=True), np.abs(excess), excess)
        return fixed & ((value < -SLACK) | (missed > SLACK * value.shape[-1]))

    def usable(self, value: np.ndarray) -> np.ndarray:
        return _off_zero_and_one(value)

    def _left(self, fixed: Fixed) -> Array:
        taken = jnp.where(fixed.mask, fixed.values, 0).sum(axis=-1, keepdims=True)
        return jnp.maximum(1 - taken, SMALLEST_SHARE)

    def _shares(self, raw: Array, fixed: Fixed) -> Array:
        """Of what is left. A fixed entry breaks off nothing, and the last of the others all the rest."""
        forced = jnp.where(fixed.mask, -SATURATED, SATURATED)
        breaks = jnp.where(self.free(fixed.mask), raw, forced)
        return jnp.maximum(transforms().StickBreakingTransform()(breaks[..., :-1]), TINY)


def log_jacobian_of(transform: "Transform", raw: Array) -> Array:
    return jnp.asarray(transform.log_abs_det_jacobian(raw, transform(raw)))


def _scaling(low: AnyArray | float, high: AnyArray | float) -> "Transform":
    """From the unit interval to the range, less its edges. A fixed value may leave another no room."""
    return transforms().AffineTransform(low + EDGE, jnp.maximum(high - low - 2 * EDGE, 1e-12))


def _between(low: AnyArray | float, high: AnyArray | float) -> "Transform":
    return transforms().ComposeTransform([transforms().SigmoidTransform(), _scaling(low, high)])


def _log_odds_between(low: AnyArray | float, high: AnyArray | float, value: Array) -> Array:
    share = jnp.clip(_scaling(low, high).inv(value), SMALLEST_SHARE, 1 - SMALLEST_SHARE)
    return transforms().SigmoidTransform().inv(share)


def _off_zero_and_one(probability: np.ndarray) -> np.ndarray:
    return np.clip(probability, 1e-12, 1 - np.finfo(np.float32).epsneg)
