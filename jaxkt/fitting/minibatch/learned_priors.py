"""Empirical Bayes during minibatch training: each marked prior's width follows the evidence (MacKay 1992).

    width² = sum of squared deviations from the centre / number of values that the data determine

A value counts as determined by the share of its posterior precision that comes from the data, which the
squared gradients estimate. Skills and items that differ little are thereby shrunk hard, and others hardly.

Gradients are taken at draws from that posterior, as in variational Bayes. At its mode, the other parameters
would learn to trust a rare item's values as if they had not been fitted to the very answers being scored.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxkt.core.params.space import Space

MEMORY = 100  # updates over which squared gradients are averaged
WAIT = 40  # updates before a width moves; values that have not yet spread out would collapse it
PACE = 0.02
DECLARED_WORTH = 10  # the declared width counts as so many determined values


class Prior(NamedTuple):
    information: Any
    variance: Any


def declared(space: Space) -> dict[int, Prior]:
    """By the index of the parameter."""
    return {
        index: Prior(np.zeros_like(centre), np.float32(spec.prior_sd**2))
        for index, (spec, centre) in enumerate(space.each(space.centre))
        if spec.learned_prior and spec.prior_sd
    }


def updated(
    priors: dict[int, Prior], space: Space, raw: Sequence[Any], gradient: Any, scale: Any, updates: Any
) -> dict[int, Prior]:
    """`scale` turns the square of a batch's mean `gradient` into the information in all of the data."""
    moved = {}
    for index, (information, variance) in priors.items():
        information += (scale * gradient[index] ** 2 - information) / jnp.minimum(updates, MEMORY)
        determined = (1 - 1 / (1 + information * variance)).sum()
        spread = jnp.where(information > 0, raw[index] - space.centre[index], 0) ** 2
        start = (space.specs[index].prior_sd or 0) ** 2
        found = (spread.sum() + 1e-6) / (determined + 1e-6)
        wanted = start * (found / start) ** (determined / (determined + DECLARED_WORTH))
        moved[index] = Prior(information, variance * (wanted / variance) ** (PACE * (updates > WAIT)))
    return moved


def applied(priors: dict[int, Prior], space: Space) -> Space:
    precision = [1 / priors[at].variance if at in priors else old for at, old in enumerate(space.precision)]
    return replace(space, precision=tuple(precision))


def drawn(priors: dict[int, Prior], raw: Sequence[Any], key: Any) -> tuple[Any, ...]:
    """`raw`, with each value that has a learned prior moved by its posterior sd, up or down at random."""
    point, sizes = list(raw), [prior.information.size for prior in priors.values()]
    # Two points stand for the normal: one draw of bytes costs far less than a normal draw for each table.
    coins = jnp.split(jax.random.bits(key, (sum(sizes),), jnp.uint8) < 128, np.cumsum(sizes, dtype=int))
    for (index, (information, variance)), heads in zip(priors.items(), coins, strict=False):
        sd = jax.lax.rsqrt(information + 1 / variance)
        point[index] += jnp.where(heads.reshape(sd.shape), sd, -sd)
    return tuple(point)
