"""A Gaussian around a point, whose precision is the data's information plus the prior's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from scipy import sparse

from jaxkt.batching.host_space import host_params
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.answer_matrix import AnswerMatrix
from jaxkt.batching.runs import STATE_VALUES_A_BATCH
from jaxkt.core.driver.lookup import Events
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.parts import optional
from jaxkt.core.precision import as_floats, float_dtype
from jaxkt.fitting.information.history_scores import history_scores
from jaxkt.fitting.information.matrix import Information, Scores, fits_jointly, one_group
from jaxkt.fitting.information.static_information import static_information
from jaxkt.fitting.information.static_model import StaticModel, has_marginal_form
from jaxkt.fitting.result import require_finite
from jaxkt.posteriors.likelihood import histories
from jaxkt.posteriors.unknowns import MOST_IN_A_ROW, Point, Unknowns

# A filter's information is a mean over rounds of random signs. It takes enough rounds to be inverted, and
# more while they are cheap.
SCORES_A_VALUE = 20
CHEAP_SIGNS = 1_000_000
FEWEST_ROUNDS = 4
MOST_CHEAP_ROUNDS = 32
MOST_ROUNDS = 256


class Laplace(NamedTuple):
    """`roots` are square roots of the covariance, as `[blocks, size, size]` arrays along its diagonal."""

    centre: Point
    roots: tuple[AnyArray, ...]

    @property
    def is_joint(self) -> bool:
        """Whether it keeps the correlations between all values."""
        return len(self.roots) == len(self.roots[0]) == 1

    def at(self, noise: Array, free: AnyArray) -> Point:
        """The point for standard normal noise, which has an entry for each of the `free` places."""
        centre, unravel = ravel_pytree(self.centre)
        spread = jnp.zeros_like(centre).at[free].set(noise)
        edges = np.cumsum([len(root) * root.shape[1] for root in self.roots])
        offsets = [
            jnp.einsum("bij,bj->bi", root, part.reshape(root.shape[:2])).ravel()
            for root, part in zip(self.roots, jnp.split(spread, edges[:-1]), strict=True)
        ]
        return unravel(centre + jnp.concatenate(offsets))


def laplace(coding: Coding, events: Events, unknowns: Unknowns, centre: Point, seed: int) -> Laplace:
    space = unknowns.space
    local = [block.host_expansion(space, table) for block, table in zip(unknowns.blocks, centre, strict=True)]
    priors = [np.asarray(part.curvature) for part in local]
    raw = space.centre
    for block, table in zip(unknowns.blocks, centre, strict=True):
        raw = block.into(raw, table)

    if _only_curves_are_unknown(coding, unknowns):
        matrix = AnswerMatrix.of(coding, [events])
        static = StaticModel.of(coding, space.start, matrix, unknowns.blocks)
        points, curves = _curves(static, host_params(space, raw))
        information = static_information(static, space, raw, points, curves, matrix)
    else:
        jacobians = [np.asarray(part.jacobian) for part in local]
        information = _fisher_information(coding, events, unknowns, raw, jacobians, seed)
        for place, (_, size) in enumerate(information.shapes):
            if size < unknowns.blocks[place].size:
                priors[place] = np.diagonal(priors[place], axis1=1, axis2=2).reshape(-1, 1, 1)
    for table in information.rows:
        require_finite(table, "the information", "at the fit")
    return Laplace(as_floats(centre), as_floats(information.covariance_roots(priors)))


_curves = compiled(static=0)(StaticModel.curves)


def _only_curves_are_unknown(coding: Coding, unknowns: Unknowns) -> bool:
    """Whether the model is static, and none of its population's parameters are drawn."""
    drawn = {coding.layout.names[index] for index in unknowns.members}
    of_population = optional(coding.model).population_params
    return has_marginal_form(coding, unknowns.space.start) and drawn.isdisjoint(of_population)


def _fisher_information(
    coding: Coding,
    events: Events,
    unknowns: Unknowns,
    raw: Sequence[np.ndarray],
    jacobians: Sequence[np.ndarray],
    seed: int,
) -> Information:
    """Of a filter's predictions. Unless all is joint, each value of a very long row is a row of its own."""
    shapes = [jacobian.shape[:2] for jacobian in jacobians]
    if fits_jointly(shapes):
        inverted_together = sum(rows * size for rows, size in shapes)
    else:
        shapes = [(rows, size) if size <= MOST_IN_A_ROW else (rows * size, 1) for rows, size in shapes]
        inverted_together = max(size for _, size in shapes)

    params = host_params(unknowns.space, raw)
    cells = 2 * STATE_VALUES_A_BATCH // sum(block.size for block in unknowns.blocks)
    model, batches = histories(coding, params, events, cells)
    needed = SCORES_A_VALUE * inverted_together // sum(int(batch.first.sum()) for batch in batches)
    cheap = min(CHEAP_SIGNS // len(events.item), MOST_CHEAP_ROUNDS)
    rounds = min(max(needed, cheap, FEWEST_ROUNDS), MOST_ROUNDS)

    def scores() -> Iterator[Scores]:
        rng = np.random.default_rng([seed, 2])
        # Signs of this size make the sum over the rounds their mean.
        choices = (np.array([-1, 1]) / np.sqrt(rounds)).astype(float_dtype())
        for batch in batches:
            for _ in range(rounds):
                signs = rng.choice(choices, batch.item.shape)
                tables = history_scores(
                    model, unknowns.blocks, jacobians, params, coding.lookup, batch, signs
                )
                yield [_in_blocks_of(size, table) for table, (_, size) in zip(tables, shapes, strict=True)]

    return Information.of_scores(scores(), shapes, one_group(shapes))


def _in_blocks_of(size: int, scores: sparse.bsr_array) -> sparse.bsr_array:
    return scores if scores.blocksize[1] == size else scores.tocsr().tobsr((1, size))
