"""The parameters that a posterior is about, as one vector."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxkt.core.params.constraints import Fixed
from jaxkt.core.params.layout import FlatParams, Layout
from jaxkt.core.params.space import Space
from jaxkt.core.precision import as_floats
from jaxkt.errors import InputError
from jaxkt.fitting.information.blocks import Block
from jaxkt.fitting.priors import Priors

MOST_IN_A_ROW = 256  # values; more that all answers share are taken for a network's weights


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Unknowns:
    """A point holds the tables one after another, each row by row, on the unconstrained scale.

    Attributes:
        space: it starts at the fit, and holds every value that is not drawn.
        blocks: for each table, its parameters that have a value to draw.
        free: the places of those values in a point.
    """

    space: Space
    blocks: tuple[Block, ...] = field(metadata={"static": True})
    free: Any

    @classmethod
    def of(
        cls, fit: FlatParams, priors: Priors, names: Sequence[str] | None, overrides: Mapping[str, Any]
    ) -> "Unknowns":
        layout = fit.layout
        centres, precisions = ([part[name].copy() for name in layout.names] for part in priors)
        for name, given in overrides.items():
            _override(layout, centres, precisions, name, given)
        with_prior = [(precision > 0) & np.isfinite(precision) for precision in precisions]
        free = _usual(layout, with_prior) if names is None else _named(layout, with_prior, names)
        if not any(mask.any() for mask in free):
            raise InputError(
                "No free parameter of this model has a prior. Give some with priors=, or declare a prior_sd."
            )
        fixed = tuple(np.asarray(~mask) for mask in free)
        precisions = [np.where(mask, precision, 0) for mask, precision in zip(free, precisions, strict=True)]
        members = [index for index, mask in enumerate(free) if mask.any()]
        blocks = [
            Block(layout, tuple(index for index in members if layout.specs[index].table == table))
            for table in layout.tables
        ]
        used = tuple(block for block in blocks if block.members)
        space = Space(fit, fixed, as_floats(centres), as_floats(precisions))
        places = np.flatnonzero(np.concatenate([block.stack(space.free).ravel() for block in used]))
        return cls(space, used, places.astype(np.int32))

    def flat(self, arrays: Sequence[Any]) -> np.ndarray:
        """From one array for each parameter of the layout."""
        return np.concatenate([block.stack(arrays).ravel() for block in self.blocks])

    def fitted_point(self) -> np.ndarray:
        return self.flat(self.space.host_raw(self.space.start.values))

    def tables(self, points: Any) -> list[Any]:
        """Each block's `[..., rows, size]` part of `[..., length]` points."""
        parts, start = [], 0
        for block in self.blocks:
            stop = start + sum(self.space.fixed[index].size for index in block.members)
            parts.append(points[..., start:stop].reshape(*points.shape[:-1], -1, block.size))
            start = stop
        return parts

    def values(self, points: Any) -> dict[int, Any]:
        """Each drawn parameter's `[..., its shape]` values in natural units, by its index."""
        values = {}
        for block, table in zip(self.blocks, self.tables(points), strict=True):
            for index, raw in block.split(table).items():
                shape = (*points.shape[:-1], *self.space.fixed[index].shape)
                values[index] = self.space.value(index, raw.reshape(shape))
        return values

    def params(self, point: Any) -> FlatParams:
        drawn, fit = self.values(point), self.space.start
        return fit.with_values([drawn.get(index, value) for index, value in enumerate(fit.values)])


def _entries(layout: Layout, name: str) -> tuple[int, np.ndarray]:
    """The index of the parameter with that name or label, and a mask over one row of it."""
    for index, (own, spec) in enumerate(zip(layout.names, layout.specs, strict=True)):
        mask = np.array([name in (own, label) for label in layout.labels(index)], bool)
        if mask.any():
            return index, mask.reshape(np.shape(spec.value))
    known = [
        label for own, spec in zip(layout.names, layout.specs, strict=True) for label in spec.labels or [own]
    ]
    listed = ", ".join([label for label in known if not label.startswith("_")][:30])
    raise InputError(f"The model declares no parameter {name!r}. Choose from {listed}.")


def _usual(layout: Layout, with_prior: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Not a network's weights: a Gaussian around their fit predicts far worse than the fit does."""
    pairs = list(zip(layout.specs, with_prior, strict=True))
    few = sum(mask.sum() for spec, mask in pairs if not spec.table) <= MOST_IN_A_ROW
    return [mask & bool(spec.table or few) for spec, mask in pairs]


def _named(layout: Layout, with_prior: Sequence[np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
    chosen = [np.zeros_like(mask) for mask in with_prior]
    for name in names:
        index, entries = _entries(layout, name)
        if not (with_prior[index] & entries).any():
            raise InputError(f"{name!r} is held, or has no prior. Leave it out, or give it one with priors=.")
        chosen[index] = chosen[index] | (with_prior[index] & entries)
    return chosen


def _override(layout: Layout, centres: list[Any], precisions: list[Any], name: str, given: Any) -> None:
    index, entries = _entries(layout, name)
    pair = tuple(given) if isinstance(given, list | tuple) else ()
    if len(pair) != 2 or not all(isinstance(one, numbers.Real) for one in pair) or not 0 < pair[1] < np.inf:
        raise InputError(
            f"The prior of {name} must be a median and a positive sd, as (0.2, 1), not {given!r}."
        )
    constraint = layout.specs[index].constraint
    nothing = Fixed(np.zeros(centres[index].shape, bool), centres[index])
    # Entries that limit one another are moved together, so that those not named keep their medians.
    medians = np.where(entries, pair[0], constraint.constrain(centres[index], nothing))
    centres[index] = constraint.unconstrain(medians, nothing)
    if not np.allclose(constraint.constrain(centres[index], nothing), medians, atol=1e-3):
        raise InputError(f"The prior's median for {name} must satisfy {constraint.description}.")
    precisions[index] = np.where(entries & np.isfinite(precisions[index]), pair[1] ** -2, precisions[index])
