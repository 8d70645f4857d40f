"""A filter's parameters on the unconstrained scale, and their prior there, for optimisers and samplers."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxkt.core.combinators.ensemble import Ensemble
from jaxkt.core.functions.batch import Batch, flat_params, require_filter_and_batch
from jaxkt.core.interface import Filter, Params
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.space import Space
from jaxkt.errors import InputError


def unconstrain(tracer: Filter, params: Params, batch: Batch) -> Params:
    """The parameters on the scale that fitters search, where every real number is allowed.

    Args:
        params: in natural units.

    Returns:
        The same pytree, with the same shapes. A probability becomes its log-odds, and a positive value its
        logarithm. Entries that move nothing are 0: those of fixed values, and those that a constraint
        determines, such as the last of a simplex.

    Example:
        >>> point = core.unconstrain(tracer, model.params, batch)
    """
    space = space_of(tracer, batch)
    raw = space.raw(flat_params(tracer, params, batch).values)
    used = [jnp.where(free, part, 0) for free, part in zip(space.free, raw, strict=True)]
    return space.start.layout.unflatten(used)


def constrain(tracer: Filter, unconstrained: Params, batch: Batch) -> Params:
    """The inverse of `unconstrain`.

    Args:
        unconstrained: a pytree like the parameters, of any real numbers.

    Returns:
        The parameters in natural units. Each satisfies its constraint, and fixed ones have their values.

    Example:
        >>> def loss(point):
        ...     params = core.constrain(tracer, point, batch)
        ...     return -core.log_likelihood(tracer, params, batch).sum()
    """
    return space_of(tracer, batch).params(flat_params(tracer, unconstrained, batch).values).tree()


def log_prior(tracer: Filter, unconstrained: Params, batch: Batch) -> Array:
    """The log density of the declared prior on the unconstrained scale. It needs no further Jacobian.

    The rows of a nested parameter are centred on their skills' rows. Entries that move nothing are standard
    normal, so that a sampler may treat all entries alike.

    Args:
        unconstrained: as `unconstrain` gives it.

    Returns:
        A scalar. The density is normalised, with two exceptions. A parameter that has no prior adds 0. And a
        distribution lacks a constant if it is cut short, by a narrower constraint or by fixed entries.

    Example:
        >>> def log_posterior(point):
        ...     params = core.constrain(tracer, point, batch)
        ...     return core.log_likelihood(tracer, params, batch).sum() + core.log_prior(tracer, point, batch)
    """
    space = space_of(tracer, batch)
    raw = flat_params(tracer, unconstrained, batch).values
    parents = batch.declared.parents(tracer)
    centres = list(space.centre)
    total = jnp.zeros(())
    for index, (spec, free) in enumerate(zip(space.specs, space.free, strict=True)):
        if spec.nested:
            centres[index] = nested_centre(space, index, raw[index], parents[spec.table])
        precision = space.precision[index][free]
        total += 0.5 * float(np.log(precision[precision > 0] / (2 * np.pi), dtype=np.float64).sum())
        total += jnp.where(free, 0, norm.logpdf(raw[index])).sum()
    return total - replace(space, centre=tuple(centres)).penalty(raw)


def space_of(tracer: Filter, batch: Batch) -> Space:
    require_filter_and_batch(tracer, batch)
    if isinstance(tracer, Ensemble):
        raise InputError("A posterior's draws have no prior or constraints. Give the filter that was fitted.")
    return batch.declared.space(tracer)


def nested_centre(space: Space, index: int, raw: AnyArray, parents: tuple[np.ndarray, np.ndarray]) -> Array:
    """The prior's centre for the nested parameter at `index`, given the skills' rows of its table `raw`."""
    skills, weights = parents
    ids = len(skills)
    # Where a skill's value is fixed, its entry of `raw` says nothing about it.
    of_skills = jnp.where(space.fixed[index], space.raw(space.start.values)[index], raw)[ids:]
    of_ids = jnp.einsum("is,is...->i...", weights, of_skills[skills])
    return jnp.concatenate([of_ids, space.centre[index][ids:]])
