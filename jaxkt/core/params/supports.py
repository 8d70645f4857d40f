"""Constraints that use NumPyro's transform for a support as it is: covariances, and any that a user gives."""

import math
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.params.constraints import (
    FARTHEST,
    SLACK,
    AnyArray,
    Constraint,
    Fixed,
    Interval,
    Positive,
    Real,
    Simplex,
    log_jacobian_of,
    transforms,
)
from jaxkt.core.params.contents import contents
from jaxkt.core.params.ranges import Range
from jaxkt.errors import InputError

if TYPE_CHECKING:
    from numpyro.distributions.constraints import Constraint as NumPyroConstraint
    from numpyro.distributions.transforms import Transform


class _Transformed(Constraint):
    """A value is mapped one event at a time: a number, or a vector or matrix on its last axes.

    The numbers that determine an event fill the first of its entries in `raw`, and the rest are unused.
    """

    @property
    @abstractmethod
    def transform(self) -> "Transform": ...

    @property
    def event_axes(self) -> tuple[int, ...]:
        return tuple(range(-self.event_ndim, 0))

    def constrain(self, raw: Array, fixed: Fixed) -> Array:
        return jnp.asarray(self.transform(self._used(raw)))

    def unconstrain(self, value: Array, fixed: Fixed) -> Array:
        leading = value.shape[: value.ndim - self.event_ndim]
        used = jnp.reshape(self.transform.inv(value), (*leading, self._count(value.shape)))
        raw = jnp.zeros_like(self._flat(value)).at[..., : used.shape[-1]].set(used).reshape(value.shape)
        # The inverse of a value on a bound is infinite.
        return jnp.where(jnp.isinf(raw), jnp.sign(raw) * FARTHEST, raw)

    def log_jacobian(self, raw: Array, fixed: Fixed) -> Array:
        return log_jacobian_of(self.transform, self._used(raw))

    def free(self, fixed: AnyArray) -> AnyArray:
        event = self._event_shape(fixed.shape)
        is_used = np.arange(math.prod(event)).reshape(event) < self._count(fixed.shape)
        return ~fixed & is_used

    def require_fixable(self, fixed: np.ndarray) -> None:
        if (fixed.any(axis=self.event_axes) != fixed.all(axis=self.event_axes)).any():
            raise InputError(
                f"A value that must satisfy {self.description} is fixed as a whole or not at all. "
                "Fix all of its entries, or declare its parts as parameters of their own."
            )

    def _event_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[len(shape) - self.event_ndim :]

    def _count(self, shape: tuple[int, ...]) -> int:
        """How many numbers determine one event."""
        return math.prod(self.transform.inverse_shape(self._event_shape(shape)))

    def _flat(self, array: Array) -> Array:
        """`[..., entries of an event]`."""
        leading = array.shape[: array.ndim - self.event_ndim]
        return array.reshape(*leading, math.prod(self._event_shape(array.shape)))

    def _used(self, raw: Array) -> Array:
        used = self._flat(raw)[..., : self._count(raw.shape)]
        return used.reshape(self.transform.inverse_shape(raw.shape))


@dataclass(frozen=True)
class Covariance(_Transformed):
    """A symmetric, positive definite matrix on the last two axes; fitted through its Cholesky factor."""

    description = "symmetry and positive definiteness"
    event_ndim = 2

    @property
    def transform(self) -> "Transform":
        from numpyro.distributions import constraints

        return transforms().biject_to(constraints.positive_definite)

    def entry_range(self, index: int, shape: tuple[int, ...]) -> Range:
        row, column = np.unravel_index(index, shape)[-2:]
        return Range(low=0.0) if row == column else Range()

    def contains(self, value: np.ndarray) -> np.ndarray:
        if value.shape[-2] != value.shape[-1]:
            return np.zeros(value.shape, bool)
        symmetric = np.isclose(value, value.mT, rtol=SLACK).all(axis=self.event_axes)
        definite = np.linalg.eigvalsh(value)[..., 0] > 0
        return np.broadcast_to((symmetric & definite)[..., None, None], value.shape)


@dataclass(frozen=True)
class Support(_Transformed):
    """One of NumPyro's constraints, which cannot be hashed themselves."""

    support: "NumPyroConstraint" = field(compare=False)
    _contents: Hashable = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_contents", contents(self.support))

    @property
    def description(self) -> str:
        return f"NumPyro's {self.support!r}"

    @property
    def transform(self) -> "Transform":
        return transforms().biject_to(self.support)

    @property
    def event_ndim(self) -> int:
        return self.support.event_dim

    def entry_range(self, index: int, shape: tuple[int, ...]) -> Range:
        from numpyro.distributions import constraints

        if self.support is constraints.corr_matrix or self.support is constraints.corr_cholesky:
            return Range(-1.0, 1.0)
        if self.support is constraints.positive_ordered_vector:
            return Range(low=0.0)
        low = np.broadcast_to(getattr(self.support, "lower_bound", -np.inf), shape)
        high = np.broadcast_to(getattr(self.support, "upper_bound", np.inf), shape)
        return Range(float(low.flat[index]), float(high.flat[index]))

    def contains(self, value: np.ndarray) -> np.ndarray:
        # In float32, NumPyro allows for the rounding that a saved or tabled value has been through.
        inside = np.asarray(self.support(value.astype(np.float32)))
        return np.broadcast_to(np.expand_dims(inside, self.event_axes), value.shape)


def as_constraint(given: "Constraint | NumPyroConstraint") -> Constraint:
    """A NumPyro constraint becomes the ready one that means the same, where there is one."""
    if isinstance(given, Constraint):
        return given
    from numpyro.distributions import constraints

    if not isinstance(given, constraints.Constraint):
        raise InputError(
            f"{given!r} is no constraint. Give one from jaxkt.beliefs, such as Positive(), "
            "or one from numpyro.distributions.constraints."
        )
    while isinstance(given, constraints.independent):
        given = given.base_constraint
    ready = [
        (constraints.real, Real()),
        (constraints.positive, Positive()),
        (constraints.nonnegative, Positive()),
        (constraints.unit_interval, Interval()),
        (constraints.simplex, Simplex()),
        (constraints.positive_definite, Covariance()),
    ]
    for support, constraint in ready:
        if given is support:
            return constraint
    try:
        transforms().biject_to(given)
    except NotImplementedError:
        raise InputError(
            f"NumPyro has no smooth map onto {given!r}, so no gradient can fit it. Use a continuous range."
        ) from None
    return Support(given)
