"""The parameters that a posterior is about."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.host_space import host_raw
from jaxkt.core.params.constraints import AnyArray, Fixed
from jaxkt.core.params.declaration import SHARED
from jaxkt.core.params.layout import FlatParams, Layout
from jaxkt.core.params.space import Space
from jaxkt.core.precision import as_floats
from jaxkt.errors import InputError
from jaxkt.fitting.information.blocks import Block
from jaxkt.fitting.priors import Priors

MOST_IN_A_ROW = 256  # values; more that all answers share are taken for a network's weights
MOST_LISTED = 30  # names in a message

Point = tuple[AnyArray, ...]
"""For each block of the `Unknowns`, its `[rows, size]` values on the unconstrained scale."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Unknowns:
    """`raw`, `values` and `params` are for compiled code.

    Attributes:
        space: it starts at the fit, and holds every value that is not drawn.
        blocks: for each table, its parameters that have a value to draw.
        free: the places of those values in a `Point` that `ravel_pytree` has flattened.
    """

    space: Space
    blocks: tuple[Block, ...] = field(metadata={"static": True})
    free: AnyArray

    @classmethod
    def of(
        cls, fit: FlatParams, priors: Priors, names: Sequence[str] | None, overrides: Mapping[str, object]
    ) -> Self:
        """Those with these `names`, or by default all that have a prior. `overrides` replace priors."""
        layout = fit.layout
        centres = [priors.centre[name].copy() for name in layout.names]
        precisions = [priors.precision[name].copy() for name in layout.names]
        for name, given in overrides.items():
            _override(layout, centres, precisions, name, given)
        with_prior = [
            np.isfinite(precision) & ((precision > 0) | (spec.prior is not None))
            for spec, precision in zip(layout.specs, precisions, strict=True)
        ]
        drawn = _usual(layout, with_prior) if names is None else _named(layout, with_prior, names)
        if not any(mask.any() for mask in drawn):
            raise InputError(
                "No free parameter of this model has a prior. Give some with priors=, or declare a prior_sd."
            )
        fixed = tuple(np.asarray(~mask) for mask in drawn)
        for spec, mask in zip(layout.specs, fixed, strict=True):
            spec.constraint.require_fixable(mask)
        precisions = [np.where(mask, 0, precision) for mask, precision in zip(fixed, precisions, strict=True)]
        space = Space(fit, fixed, as_floats(centres), as_floats(precisions))

        held = [name for name, mask in zip(layout.names, fixed, strict=True) if mask.all()]
        by_table = [Block.of(layout, table, without=held) for table in layout.tables]
        blocks = tuple(block for block in by_table if block.members)
        free = np.flatnonzero(np.concatenate([block.stack(space.free).ravel() for block in blocks]))
        if not len(free):
            raise InputError("The constraints leave these values nothing to vary. Name the whole parameter.")
        return cls(space, blocks, free.astype(np.int32))

    @property
    def members(self) -> list[int]:
        """The indices of the parameters that have a value to draw."""
        return [index for block in self.blocks for index in block.members]

    def fitted_point(self) -> Point:
        raw = host_raw(self.space, self.space.start.values)
        return as_floats(block.stack(raw) for block in self.blocks)

    def raw(self, point: Point) -> dict[int, Array]:
        """Each drawn parameter on the unconstrained scale, by its index."""
        return {
            index: part.reshape(self.space.fixed[index].shape)
            for block, table in zip(self.blocks, point, strict=True)
            for index, part in block.split(table).items()
        }

    def values(self, point: Point) -> dict[int, Array]:
        """Each drawn parameter in natural units, by its index."""
        return {index: self.space.value(index, raw) for index, raw in self.raw(point).items()}

    def params(self, point: Point) -> FlatParams:
        drawn = self.values(point)
        fit = self.space.start
        return fit.with_values([drawn.get(index, value) for index, value in enumerate(fit.values)])


def _entries(layout: Layout, name: str) -> tuple[int, np.ndarray]:
    """The index of the parameter with that name or label, and a mask over one row of it."""
    known = []
    for index, (declared, spec) in enumerate(zip(layout.names, layout.specs, strict=True)):
        mask = np.array([name in (declared, label) for label in layout.labels(index)], bool)
        if mask.any():
            return index, mask.reshape(np.shape(spec.value))
        known += [label for label in spec.labels or [declared] if not label.startswith("_")]
    listed = ", ".join(known[:MOST_LISTED])
    raise InputError(f"The model declares no parameter {name!r}. Choose from {listed}.")


def _usual(layout: Layout, with_prior: Sequence[np.ndarray]) -> list[np.ndarray]:
    """All but a network's weights: a Gaussian around their fit predicts far worse than the fit does."""
    pairs = list(zip(layout.specs, with_prior, strict=True))
    has_network = sum(mask.sum() for spec, mask in pairs if spec.table == SHARED) > MOST_IN_A_ROW
    return [np.zeros_like(mask) if has_network and spec.table == SHARED else mask for spec, mask in pairs]


def _named(layout: Layout, with_prior: Sequence[np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
    chosen = [np.zeros_like(mask) for mask in with_prior]
    for name in names:
        index, entries = _entries(layout, name)
        if not (with_prior[index] & entries).any():
            raise InputError(f"{name!r} is held, or has no prior. Leave it out, or give it one with priors=.")
        chosen[index] = chosen[index] | (with_prior[index] & entries)
    return chosen


def _override(
    layout: Layout, centres: list[np.ndarray], precisions: list[np.ndarray], name: str, given: object
) -> None:
    """Put the Gaussian prior that the user gave, as a median and an sd, into `centres` and `precisions`."""
    index, entries = _entries(layout, name)
    pair = tuple(given) if isinstance(given, list | tuple) else ()
    if len(pair) != 2 or not all(isinstance(one, numbers.Real) for one in pair) or not 0 < pair[1] < np.inf:
        raise InputError(
            f"The prior of {name} must be a median and a positive sd, as (0.2, 1), not {given!r}."
        )
    median, sd = pair
    constraint = layout.specs[index].constraint
    nothing = Fixed(np.zeros(centres[index].shape, bool), centres[index])
    # Entries that limit one another are moved together, so that those not named keep their medians.
    medians = jnp.where(entries, median, constraint.constrain(jnp.asarray(centres[index]), nothing))
    centre = constraint.unconstrain(medians, nothing)
    centres[index] = np.asarray(centre)
    if not np.allclose(constraint.constrain(centre, nothing), medians, atol=1e-3):
        raise InputError(f"The prior's median for {name} must satisfy {constraint.description}.")
    precisions[index] = np.where(entries & np.isfinite(precisions[index]), sd**-2, precisions[index])
