"""What EM estimates, and what stays the same throughout a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.nested import parent_skills
from jaxkt.batching.jit import compiled_for_size
from jaxkt.batching.packing.answer_matrix import AnswerMatrix
from jaxkt.core.inference.marginal import Curves
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.declaration import SHARED
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.precision import as_floats
from jaxkt.fitting.information.blocks import Block
from jaxkt.fitting.information.static_model import ITEMS, StaticModel

# An item that everybody gets right would run off for ever, so values stop here on the unconstrained scale.
FARTHEST = 12.0
ANCHOR_REACH = 4.0  # anchors may put the whole scale far out, so the limit grows by this times the largest


class Estimate(NamedTuple):
    """All that EM moves, on the unconstrained scale.

    Attributes:
        items, skills: `[rows, size]`. An item's prior is centred on its skills' values.
        shared, population: `[1, size]`. The model's `repopulate` sets the population's parameters.
        log_sd: `[size]`, of the items' prior.
    """

    items: AnyArray
    skills: AnyArray
    shared: AnyArray
    population: AnyArray
    log_sd: AnyArray


class Candidate(NamedTuple):
    """The model under one `Estimate`. The `space` has the items' prior as it is estimated."""

    space: Space
    raw: tuple[Array, ...]
    params: FlatParams
    points: Array
    curves: Curves


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Calibration:
    """The constants of a fit.

    Attributes:
        free: `[items, size]`, false for anchors.
        skill_rows, skill_shares: `[items, skills]`: the skills of each item, and their shares in its centre.
        shrinks: `[size]`: which of an item's values have a Gaussian prior.
        declared_centre, declared_sd: `[size]`, of that prior.
        farthest: `[size]`, the limit of each value.
    """

    items: Block = field(metadata={"static": True})
    shared: Block = field(metadata={"static": True})
    population: Block = field(metadata={"static": True})
    static: StaticModel
    space: Space
    free: AnyArray
    skill_rows: AnyArray
    skill_shares: AnyArray
    shrinks: AnyArray
    declared_centre: AnyArray
    declared_sd: AnyArray
    farthest: AnyArray

    @classmethod
    def of(cls, coding: Coding, space: Space, matrix: AnswerMatrix) -> Self:
        layout = coding.layout
        of_population = optional(coding.model).population_params
        hidden = [name for name in layout.names if name.startswith("_")]
        items = Block.of(layout, ITEMS)
        shared = Block.of(layout, SHARED, without=[*of_population, *hidden])
        population = Block(layout, tuple(map(layout.names.index, of_population)))
        static = StaticModel.of(coding, space.start, matrix, [items, shared] if shared.members else [items])

        # EM moves the population even where other fitters must hold it, and gives it no Gaussian prior.
        zeros = np.zeros((1, population.size))
        space = replace(
            space,
            fixed=population.into(space.fixed, zeros),
            precision=population.into(space.precision, zeros),
        )
        free = items.stack(space.free) > 0
        largest_anchor = np.abs(np.where(free, 0, items.stack(space.start.values))).max(axis=0)
        precision = items.stack(space.precision)[0]
        skill_rows, skill_shares = parent_skills(coding, ITEMS)
        return cls(
            items=items,
            shared=shared,
            population=population,
            static=static,
            space=space,
            free=free[: static.items],
            skill_rows=skill_rows,
            skill_shares=skill_shares,
            shrinks=precision > 0,
            declared_centre=items.stack(space.centre)[-1],
            declared_sd=np.where(precision > 0, precision, 1) ** -0.5,
            farthest=FARTHEST + ANCHOR_REACH * largest_anchor,
        )

    def estimate_at(self, raw: Sequence[np.ndarray]) -> Estimate:
        """On the host, with the items' prior as wide as it was declared."""
        items, skills = np.split(self.items.stack(raw), [self.static.items])
        log_sd = np.log(np.asarray(self.declared_sd))
        return Estimate(
            *as_floats([items, skills, self.shared.stack(raw), self.population.stack(raw), log_sd])
        )

    def item_centres(self, skills: AnyArray) -> Array:
        """`[items, size]`: the weighted mean of each item's skills' values."""
        return (self.skill_shares[..., None] * skills[self.skill_rows]).sum(axis=1)

    def item_precision(self, estimate: Estimate) -> Array:
        """`[size]`, of the items' prior."""
        return jnp.where(self.shrinks, jnp.exp(-2 * estimate.log_sd), 0)


@compiled_for_size(lambda calibration, *_: calibration.static.count_logits)
def candidate_at(calibration: Calibration, estimate: Estimate) -> Candidate:
    space = calibration.space
    items = calibration.items
    raw = _with_block(items, space.centre, jnp.concatenate([estimate.items, estimate.skills]))
    raw = _with_block(calibration.shared, raw, estimate.shared)
    raw = _with_block(calibration.population, raw, estimate.population)

    # The skills' own rows have no Gaussian prior here.
    centre = jnp.concatenate([calibration.item_centres(estimate.skills), estimate.skills])
    precision = jnp.broadcast_to(calibration.item_precision(estimate), estimate.items.shape)
    precision = jnp.concatenate([precision, jnp.zeros_like(estimate.skills)])
    space = replace(
        space,
        centre=_with_block(items, space.centre, centre),
        precision=_with_block(items, space.precision, precision),
    )
    params = space.params(raw)
    points, curves = calibration.static.curves(params)
    return Candidate(space, raw, params, points, curves)


def _with_block(block: Block, arrays: Sequence[Array], vectors: AnyArray) -> tuple[Array, ...]:
    """`Block.into`, for compiled code."""
    parts = block.split(vectors) if block.members else {}
    return tuple(
        parts[index].reshape(array.shape) if index in parts else array for index, array in enumerate(arrays)
    )
