"""NumPyro distributions as priors on a parameter's value in natural units."""

import copy
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.params.constraints import AnyArray, Constraint, Fixed, Real
from jaxkt.core.params.supports import as_constraint
from jaxkt.errors import InputError

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


def require_distribution(prior: "Distribution", shape: tuple[int, ...], owner: str) -> None:
    """Raise unless `prior` is a continuous distribution that broadcasts to a value of that `shape`."""
    from numpyro.distributions import Distribution

    if not isinstance(prior, Distribution):
        raise InputError(
            f"The prior of {owner} must be a NumPyro distribution, such as Beta(2, 8), not {prior!r}."
        )
    name = type(prior).__name__
    if prior.is_discrete:
        raise InputError(f"The prior of {owner} is a {name}, which is discrete. Give a continuous one.")
    drawn = prior.shape()
    aligned = shape[len(shape) - len(drawn) :]
    batch_fits = all(size in (1, wanted) for size, wanted in zip(prior.batch_shape, aligned, strict=False))
    if len(drawn) > len(shape) or not batch_fits or aligned[len(prior.batch_shape) :] != prior.event_shape:
        raise InputError(
            f"The prior of {owner} is a {name} of shape {drawn}, which does not broadcast to {shape}. "
            "Give it the shape of the value."
        )


def constraint_under(prior: "Distribution", declared: Constraint, shape: tuple[int, ...]) -> Constraint:
    """The prior's support, or the `declared` constraint if there is one. That may only be narrower."""
    support = as_constraint(prior.support)
    if declared == Real():
        return support
    if declared != support and not _lies_within(declared, support, shape):
        raise InputError(
            f"The constraint ({declared.description}) allows values outside the support of the "
            f"{type(prior).__name__} prior ({support.description}). Leave the constraint out, or narrow it."
        )
    return declared


def _lies_within(inner: Constraint, outer: Constraint, shape: tuple[int, ...]) -> bool:
    if outer.event_ndim:
        return False
    for index in range(int(np.prod(shape))):
        narrow, wide = inner.entry_range(index, shape), outer.entry_range(index, shape)
        if narrow.low < wide.low or narrow.high > wide.high:
            return False
    return True


def log_density_terms(
    prior: "Distribution", constraint: Constraint, raw: Array, fixed: Fixed, counted: AnyArray
) -> tuple[Array, Array]:
    """The log density of `raw`, as the terms of the prior and those of the constraint's Jacobian.

    Only the entries in the mask `counted` have terms. A vector or matrix has one if any of its entries does.
    """
    value = constraint.constrain(raw, fixed)
    events = _any_over_last(counted, prior.event_dim)
    # A fixed value may lie where the density is 0, so it enters only where free entries depend on it.
    needed = fixed.mask & jnp.expand_dims(events, range(-prior.event_dim, 0))
    of_prior = _unchecked(prior).log_prob(jnp.where(needed, fixed.values, value))
    of_jacobian = constraint.log_jacobian(raw, fixed)
    mapped = _any_over_last(counted, raw.ndim - of_jacobian.ndim)
    return jnp.where(events, of_prior, 0), jnp.where(mapped, of_jacobian, 0)


def is_traced(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _any_over_last(mask: AnyArray, axes: int) -> Array:
    return jnp.any(mask, axis=tuple(range(-axes, 0)))


def _unchecked(prior: "Distribution") -> "Distribution":
    """A copy that does not check its argument. NumPyro takes rounding in float32 for leaving the support."""
    from numpyro.distributions import Distribution

    unchecked = copy.copy(prior)
    for name, part in vars(prior).items():
        if isinstance(part, Distribution):
            setattr(unchecked, name, _unchecked(part))
    unchecked._validate_args = False
    return unchecked
