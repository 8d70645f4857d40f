"""The information in a static model's marginal likelihood, which allows for the students being unknown."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxkt.batching.jit import compiled, compiled_for_size
from jaxkt.batching.packing.answer_matrix import AnswerMatrix, sum_sheets
from jaxkt.core.inference.marginal import (
    Curves,
    DenseSheet,
    Sheet,
    SparseSheet,
    marginal_log_likelihoods,
    posterior_weights,
)
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.space import Space
from jaxkt.fitting.information.matrix import Information, fits_jointly
from jaxkt.fitting.information.static_model import StaticModel, is_of_items, outer_sums, tangents_at

# The cross-products of the students' scores estimate the information. With `s` students for each value,
# they make standard errors too large by about `1 / (2 * s)`.
PLENTY_OF_STUDENTS = 20
FEWEST_STUDENTS = 3
MOST_HESSIAN_WORK = 3e9  # students times questions times points times values
DIRECTIONS_AT_ONCE = 16
FEW_VALUES = 4  # in a row; more need smaller sheets than those of the E-step


def static_information(
    static: StaticModel,
    space: Space,
    raw: Sequence[Array],
    points: AnyArray,
    curves: Curves,
    matrix: AnswerMatrix,
    sheets: Sequence[Sheet] | None = None,
) -> Information:
    """About the `static.blocks` at `raw`, where the model has these `points` and `curves`.

    The whole matrix is the Hessian of the likelihood. Where that is needlessly slow, or too slow, it is the
    cross-products of the students' scores. Where neither serves, each row gets its own block of the Hessian.
    `sheets` are those of the `matrix`, if they are at hand.
    """
    shapes = [block.stack(space.centre).shape for block in static.blocks]
    informed = [(static.items if is_of_items(block) else 1, block.size) for block in static.blocks]
    values = sum(rows * size for rows, size in informed)
    students_a_value = matrix.students / values
    hessian_is_quick = matrix.students * matrix.width * len(points) * values <= MOST_HESSIAN_WORK

    if fits_jointly(shapes) and students_a_value < PLENTY_OF_STUDENTS and hessian_is_quick:
        hessian = partial(_negative_hessian, static, space, raw)
        joint = sum_sheets(hessian, matrix.dense_sheets(len(points) * DIRECTIONS_AT_ONCE))
    elif fits_jointly(shapes) and students_a_value >= FEWEST_STUDENTS:
        dense = sheets if sheets and matrix.is_dense else matrix.dense_sheets(values)
        gradients = tangents_at(static, space, raw, points).gradients
        joint = sum_sheets(partial(_score_products, static, curves, gradients), dense)
    else:
        size = sum(block.size for block in static.blocks)
        at_hand = sheets if not matrix.is_dense and size <= FEW_VALUES else None
        sparse = at_hand or matrix.sparse_sheets(len(points) * size)
        gradients = tangents_at(static, space, raw, points).gradients
        by_row = sum_sheets(partial(_row_information, static, curves, gradients), sparse)
        return Information([_with_rows(part, rows) for part, (rows, _) in zip(by_row, shapes, strict=True)])

    # No answer bears directly on the rows that follow the items'.
    masks = [
        np.arange(rows * size) < used * size for (rows, size), (used, _) in zip(shapes, informed, strict=True)
    ]
    mask = np.concatenate(masks)
    whole = np.zeros((len(mask), len(mask)))
    whole[np.ix_(mask, mask)] = joint
    return Information.of_matrix(whole, shapes)


def _with_rows(blocks: Array, rows: int) -> np.ndarray:
    """In float64, followed by blocks of zeros up to so many rows."""
    return np.pad(np.asarray(blocks, np.float64), ((0, rows - len(blocks)), (0, 0), (0, 0)))


def _size_of_work(static: StaticModel, *inputs: object) -> int:
    """Of a function whose last input is a sheet."""
    return static.points * cast(Sheet, inputs[-1]).right.size


@compiled_for_size(_size_of_work)
def _negative_hessian(static: StaticModel, space: Space, raw: Sequence[Array], sheet: DenseSheet) -> Array:
    """`[values, values]`: the observed information."""
    # The constraints are taken as linear. Their curvature would pin a value that lies on its bound.
    params, constrain = jax.linearize(space.params, tuple(raw))
    origin = jax.tree.map(jnp.zeros_like, tuple(raw))
    rows = [static.items if is_of_items(block) else 1 for block in static.blocks]
    no_shift, unravel = ravel_pytree(
        [jnp.zeros((count, block.size)) for count, block in zip(rows, static.blocks, strict=True)]
    )

    def loss(shift: Array) -> Array:
        tables = [
            jnp.pad(part, ((0, len(raw[block.members[0]]) - len(part)), (0, 0)))
            if is_of_items(block)
            else part
            for block, part in zip(static.blocks, unravel(shift), strict=True)
        ]
        moved = jax.tree.map(jnp.add, params, constrain(static.shifted(origin, tables)))
        return -marginal_log_likelihoods(static.curves(moved)[1], sheet).sum()

    _, times_hessian = jax.linearize(jax.grad(loss), no_shift)
    values = len(no_shift)
    batches = -(-values // DIRECTIONS_AT_ONCE)
    directions = jnp.eye(batches * DIRECTIONS_AT_ONCE, values).reshape(batches, DIRECTIONS_AT_ONCE, values)
    return jax.lax.map(jax.vmap(times_hessian), directions).reshape(-1, values)[:values]


@compiled(static=0)
def _score_products(
    static: StaticModel, curves: Curves, by_block: Sequence[Array], sheet: DenseSheet
) -> Array:
    """`[values, values]`. A student's score is the posterior mean of their score at a known point."""
    weights = posterior_weights(curves, sheet).T
    p = jax.nn.sigmoid(curves.logits)
    scores = []
    for block, gradients in zip(static.blocks, by_block, strict=True):
        observed = sheet.right.T[:, None] * (gradients @ weights)
        expected = sheet.asked.T[:, None] * ((p[:, None] * gradients) @ weights)
        scores.append(static.sum_by_row(block, observed - expected).reshape(-1, len(sheet.present)))
    whole = jnp.concatenate(scores)
    return whole @ whole.T


@compiled_for_size(_size_of_work)
def _row_information(
    static: StaticModel, curves: Curves, by_block: Sequence[Array], sheet: SparseSheet
) -> list[Array]:
    """Each block's `[rows, size, size]`, by Louis's identity.

    That is the information if the students' points were known, less the posterior variance of their scores.
    """
    by_question = partial(jax.ops.segment_sum, segment_ids=sheet.question, num_segments=len(curves.logits))
    student_weights = posterior_weights(curves, sheet)
    weights = student_weights[sheet.student]
    p = jax.nn.sigmoid(curves.logits)[sheet.question]
    residuals = sheet.right[:, None] - sheet.asked[:, None] * p
    variances = sheet.asked[:, None] * p * (1 - p)

    blocks = []
    for block, gradients in zip(static.blocks, by_block, strict=True):
        scores = residuals[:, None] * gradients[sheet.question]  # [entries, size, points]
        if is_of_items(block):
            # An item's score comes from one entry, so the variance is a mean square less a squared mean.
            means = (scores * weights[:, None]).sum(axis=2)
            information = outer_sums(gradients, by_question(weights * (variances - residuals**2)))
            information += by_question(means[:, :, None] * means[:, None])
            blocks.append(static.sum_by_row(block, information))
        else:
            scores = jax.ops.segment_sum(scores, sheet.student, len(sheet.present))
            deviations = scores - (scores * student_weights[:, None]).sum(axis=2, keepdims=True)
            if_known = outer_sums(gradients, by_question(weights * variances)).sum(axis=0)
            blocks.append((if_known - outer_sums(deviations, student_weights).sum(axis=0))[None])
    return blocks
