"""Empirical Bayes during minibatch training: each marked prior's width follows the evidence (MacKay 1992).

    width² = sum of squared deviations from the centre / number of values that the data determine

A value counts as determined by the share of its posterior precision that comes from the data, which the
squared gradients estimate. Skills and items that differ little are thereby shrunk hard, and others hardly.

Gradients are taken at draws from that posterior, as in variational Bayes. At its mode, the other parameters
would learn to trust a rare item's values as if they had not been fitted to the very answers being scored.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.space import Space

MEMORY = 100  # updates over which squared gradients are averaged
WAIT = 40  # updates before a width moves; values that have not yet spread out would collapse it
PACE = 0.02  # the share of the way to its estimate, on the log scale, that a variance moves in one update
DECLARED_WORTH = 10  # the declared width counts as so many determined values
TINY = 1e-6  # keeps the estimate finite before any value is determined


class LearnedPrior(NamedTuple):
    """`information` is the Fisher information that all the data hold on each of a parameter's values."""

    information: AnyArray
    variance: AnyArray


LearnedPriors = dict[int, LearnedPrior]
"""By the index of the parameter."""


def declared(space: Space) -> LearnedPriors:
    priors = {}
    for index, (spec, centre) in enumerate(space.each(space.centre)):
        if spec.learned_prior and spec.prior_sd:
            priors[index] = LearnedPrior(np.zeros_like(centre), np.asarray(spec.prior_sd**2, centre.dtype))
    return priors


def variances(priors: LearnedPriors) -> dict[int, AnyArray]:
    return {index: prior.variance for index, prior in priors.items()}


def updated(
    priors: LearnedPriors,
    space: Space,
    raw: Sequence[AnyArray],
    gradient: Sequence[AnyArray],
    to_information: AnyArray,
    updates: AnyArray,
) -> LearnedPriors:
    """`to_information` turns the square of a minibatch's mean `gradient` into that in all of the data."""
    moved = {}
    for index, (information, variance) in priors.items():
        information += (to_information * gradient[index] ** 2 - information) / jnp.minimum(updates, MEMORY)
        determined = (1 - 1 / (1 + information * variance)).sum()
        deviations = jnp.where(information > 0, raw[index] - space.centre[index], 0)
        estimate = ((deviations**2).sum() + TINY) / (determined + TINY)
        declared_variance = (space.specs[index].prior_sd or 0) ** 2
        trust = determined / (determined + DECLARED_WORTH)
        wanted = declared_variance * (estimate / declared_variance) ** trust
        pace = jnp.where(updates > WAIT, PACE, 0)
        moved[index] = LearnedPrior(information, variance * (wanted / variance) ** pace)
    return moved


def applied(priors: LearnedPriors, space: Space) -> Space:
    """`space`, with the learned widths in its prior."""
    precision = list(space.precision)
    for index, prior in priors.items():
        precision[index] = 1 / prior.variance
    return replace(space, precision=tuple(precision))


def drawn(priors: LearnedPriors, raw: Sequence[AnyArray], key: Array) -> tuple[AnyArray, ...]:
    """`raw`, with each value that has a learned prior moved by its posterior sd, up or down at random."""
    sizes = [prior.information.size for prior in priors.values()]
    # Two points stand for the normal: one draw of bytes costs far less than a normal draw for each table.
    coins = jax.random.bits(key, (sum(sizes),), jnp.uint8) < 128
    by_parameter = jnp.split(coins, np.cumsum(sizes, dtype=int))
    point = list(raw)
    for (index, (information, variance)), goes_up in zip(priors.items(), by_parameter, strict=False):
        sd = jax.lax.rsqrt(information + 1 / variance)
        point[index] += jnp.where(goes_up.reshape(sd.shape), sd, -sd)
    return tuple(point)
