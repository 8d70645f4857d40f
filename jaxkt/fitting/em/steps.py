"""The E-step and the M-step.

The E-step spreads each student over the latent points, and counts the answers at each point. Given those
counts, each item is a small logistic regression, and the M-step takes one step of Fisher scoring in each.
"""

from collections.abc import Sequence, Set
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxkt.batching.jit import compiled, compiled_for_size
from jaxkt.batching.packing.answer_matrix import added, map_sheets
from jaxkt.core.inference.marginal import Curves, ExpectedCounts, Sheet, expected_counts
from jaxkt.core.parts import optional
from jaxkt.core.precision import float_dtype
from jaxkt.fitting.em.calibration import FARTHEST, Calibration, Candidate, Estimate
from jaxkt.fitting.information.blocks import Block
from jaxkt.fitting.information.static_model import Tangents, outer_sums

LONGEST_STEP = 1.0  # on the unconstrained scale
PRIOR_ITEMS = 4  # the declared sd of the items' prior weighs as much as this many well-measured items
# These keep a step finite where the answers say nothing of a value, or of a combination of values.
LEAST_CURVATURE = 1e-6
DAMPING = 1e-5


class Population(NamedTuple):
    """What `repopulate` gave: all parameters in natural units, and the points at which the counts now lie."""

    values: tuple[np.ndarray, ...]
    points: np.ndarray


sheet_counts = compiled(static=0)(expected_counts)


def e_step(curves: Curves, sheets: Sequence[Sheet]) -> tuple[float, ExpectedCounts]:
    """The marginal log-likelihood and the expected counts, over all students."""
    by_sheet = []
    total = None
    for by_student, counts in map_sheets(partial(sheet_counts, curves), sheets):
        by_sheet.append(by_student)
        total = counts if total is None else added(total, counts)
    assert total is not None
    return float(np.concatenate(by_sheet).sum(dtype=np.float64)), total


def population_step(
    calibration: Calibration, now: Candidate, students: Array, anchored: Set[str]
) -> Population:
    """The population's part of the M-step. The model does it itself, in NumPy."""
    points = np.asarray(now.points)
    model = optional(calibration.static.model)
    new_values, new_points = model.repopulate(points, np.asarray(students, np.float64), anchored)
    named = zip(now.params.layout.names, now.params.values, strict=True)
    values = [np.asarray(new_values.get(name, old), float_dtype()).reshape(old.shape) for name, old in named]
    return Population(tuple(values), np.asarray(new_points, points.dtype))


@compiled_for_size(lambda calibration, *_: calibration.static.count_logits)
def m_step(
    calibration: Calibration,
    estimate: Estimate,
    counts: ExpectedCounts,
    tangents: Tangents,
    population: tuple[np.ndarray, ...],
) -> tuple[Estimate, Estimate]:
    """The next estimate, and the objective's curvature in each of its values.

    `tangents` are at the points where the `counts` lie, and `population` has the new `Population.values`.
    """
    static = calibration.static
    p = jax.nn.sigmoid(tangents.logits)
    residuals = counts.right - counts.asked * p
    variances = counts.asked * p * (1 - p)

    def score_and_information(block: Block, gradients: Array) -> tuple[Array, Array]:
        score = (gradients * residuals[:, None]).sum(axis=2)
        return static.sum_by_row(block, score), static.sum_by_row(block, outer_sums(gradients, variances))

    score, information = score_and_information(calibration.items, tangents.gradients[0])
    centres = calibration.item_centres(estimate.skills)
    precision = calibration.item_precision(estimate)
    step, item_curvature, covariance = _newton_step(
        score - precision[None] * (estimate.items - centres),
        information + precision[None, None] * _identity(len(precision)),
    )
    limit = calibration.farthest[None]
    items = jnp.where(calibration.free, jnp.clip(estimate.items + step, -limit, limit), estimate.items)
    skills, skill_curvature, log_sd = _prior_step(calibration, estimate, items - centres, covariance)

    shared = shared_curvature = estimate.shared
    if calibration.shared.members:
        score, information = score_and_information(calibration.shared, tangents.gradients[1])
        prior = calibration.shared.expansion(calibration.space, estimate.shared)
        step, shared_curvature, _ = _newton_step(score - prior.gradient, information + prior.curvature)
        shared = jnp.clip(estimate.shared + step, -FARTHEST, FARTHEST)

    raw = calibration.space.raw(population)
    new_population = ravel_pytree([raw[index] for index in calibration.population.members])[0][None]

    moved = Estimate(items, skills, shared, new_population, log_sd)
    # The population follows from the items, so it has no say in when the fit has converged.
    no_curvature = jnp.zeros_like(new_population)
    return moved, Estimate(
        item_curvature, skill_curvature, shared_curvature, no_curvature, jnp.ones_like(log_sd)
    )


def _newton_step(gradient: Array, curvature: Array) -> tuple[Array, Array, Array]:
    """For each row: the step uphill, the diagonal of the curvature, and its inverse."""
    identity = _identity(gradient.shape[1])
    curvature = curvature * (1 + DAMPING * identity) + LEAST_CURVATURE * identity
    covariance = _inverse(curvature)
    step = _times(covariance, gradient)
    longest = jnp.abs(step).max(axis=1, keepdims=True)
    return step / jnp.maximum(longest / LONGEST_STEP, 1), _diagonal(curvature), covariance


def _prior_step(
    calibration: Calibration, estimate: Estimate, offsets: Array, covariance: Array
) -> tuple[Array, Array, Array]:
    """Empirical Bayes for the items' prior: the skills' values, their curvature, and the log of its sd.

    `offsets` lead from the prior's centres to the new items, and `covariance` is that of each item.
    """
    precision = calibration.item_precision(estimate)
    identity = _identity(len(precision))
    free = calibration.free
    # An item counts by the share of its estimate that comes from answers, and not from this prior.
    evidence = identity - covariance * precision[None, None] * free[:, :, None] * free[:, None]

    def sum_by_skill(by_item: Array) -> Array:
        shares = jnp.expand_dims(calibration.skill_shares, range(2, by_item.ndim + 1))
        totals = jnp.zeros((len(estimate.skills), *by_item.shape[1:]))
        return totals.at[calibration.skill_rows].add(shares * by_item[:, None])

    # Each skill is drawn to the mean of all skills as if by one more item.
    overall = (estimate.skills[:-1].sum(axis=0) + calibration.declared_centre) / len(estimate.skills)
    weight = sum_by_skill(evidence) + identity
    pull = sum_by_skill(offsets) + overall[None] - estimate.skills
    skills = jnp.add(estimate.skills, jnp.clip(_times(_inverse(weight), pull), -LONGEST_STEP, LONGEST_STEP))

    squares = (offsets**2).sum(axis=0) + PRIOR_ITEMS * calibration.declared_sd**2
    variance = squares / (_diagonal(evidence).sum(axis=0) + PRIOR_ITEMS)
    log_sd = jnp.where(calibration.shrinks, 0.5 * jnp.log(variance), 0)
    return skills, _diagonal(weight) * precision[None], log_sd


def _identity(size: int) -> np.ndarray:
    return np.eye(size, dtype=float_dtype())[None]


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices * vectors[:, None]).sum(axis=2)


def _diagonal(matrices: Array) -> Array:
    return (matrices * _identity(matrices.shape[1])).sum(axis=2)


def _inverse(matrices: Array) -> Array:
    """Of `[rows, size, size]` matrices that need no pivoting, by Gauss-Jordan elimination in all at once.

    `jnp.linalg.inv` calls LAPACK for each row, which is 15 times slower for matrices of 2 by 2.
    """
    size = matrices.shape[1]

    def eliminate(pivot: Array, matrices: Array) -> Array:
        is_pivot = jnp.arange(size)[None] == pivot
        row = jnp.where(is_pivot, 1, matrices[:, pivot]) / matrices[:, pivot, pivot, None]
        others = jnp.where(is_pivot[:, None], 0, matrices) - matrices[:, :, pivot, None] * row[:, None]
        return jnp.where(is_pivot[:, :, None], row[:, None], others)

    return jax.lax.fori_loop(0, size, eliminate, matrices)
