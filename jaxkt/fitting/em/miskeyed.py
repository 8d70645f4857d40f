"""Items that abler students get wrong more often, which a model with positive slopes cannot show."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit, logit, ndtri

from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.answer_matrix import AnswerMatrix, sum_sheets
from jaxkt.core.inference.marginal import Curves, Sheet
from jaxkt.core.precision import float_dtype

FALSE_ALARMS = 0.05  # the chance of any, were all the suspects to have a slope of zero
FEWEST_ANSWERS = 20
MOST_SUSPECTS = 100
MOST_STUDENTS = 5000  # for each suspect
SCORING_STEPS = 12


def miskeyed_items(
    matrix: AnswerMatrix, sheets: Sequence[Sheet], curves: Curves, abilities: np.ndarray, outcomes: np.ndarray
) -> dict[int, float]:
    """By item row, the slope that it takes if that may be negative and the other items stay as they are.

    `abilities` are the points of the `curves`, and `outcomes` the `[items, 2]` wrong and right answers.
    """
    suspects = _suspects(matrix, sheets, outcomes)
    if not len(suspects):
        return {}
    critical_deviance = ndtri(FALSE_ALARMS / (2 * len(suspects))) ** 2
    item, correct, beliefs = _answers_to(suspects, matrix, curves)
    found = {}
    for suspect in suspects.tolist():
        rows = np.flatnonzero(item == suspect)[:MOST_STUDENTS]
        if len(rows) >= FEWEST_ANSWERS and np.ptp(correct[rows]):
            slope, deviance = _free_slope(beliefs[rows], correct[rows], abilities.astype(np.float64))
            if slope < 0 and deviance > critical_deviance:
                found[suspect] = slope
    return found


def _suspects(matrix: AnswerMatrix, sheets: Sequence[Sheet], outcomes: np.ndarray) -> np.ndarray:
    """The items whose outcomes go against the same students' other answers, the clearest first."""
    answers = outcomes.sum(axis=1)
    share_right = (outcomes[:, 1] / np.maximum(answers, 1)).astype(float_dtype())
    by_question = sum_sheets(partial(_item_rest_products, share_right[matrix.questions.item]), sheets)
    products = np.asarray(by_question)[: len(answers)]
    items = np.flatnonzero((products < 0) & (answers >= FEWEST_ANSWERS))
    return items[np.argsort(products[items] / np.sqrt(answers[items]))[:MOST_SUSPECTS]]


@compiled(static=0)
def _item_rest_products(share_right: Array, sheet: Sheet) -> Array:
    """For each question, the sum of its residuals times the mean of the same student's other residuals."""
    ones = jnp.ones_like(share_right)
    if_right = jnp.stack([ones, jnp.zeros_like(ones)], axis=1)
    if_asked = jnp.stack([-share_right, ones], axis=1)
    by_student, sums_by_question = jax.vjp(sheet.student_sums, if_right, if_asked)
    residuals, answers = by_student.T
    weight = 1 / jnp.maximum(answers - 1, 1)
    right, asked = sums_by_question(jnp.stack([residuals * weight, weight], axis=1))

    with_all = right[:, 0] - share_right * asked[:, 0]
    with_itself = (1 - 2 * share_right) * right[:, 1] + share_right**2 * asked[:, 1]
    return with_all - with_itself


def _answers_to(
    suspects: np.ndarray, matrix: AnswerMatrix, curves: Curves
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The item and outcome of answers to the suspects, and the student's posterior given the other answers.

    Students who answered an item more than once are left out for that item.
    """
    wanted = np.zeros(matrix.width, int)
    wanted[suspects] = MOST_STUDENTS
    logits = np.asarray(curves.logits)
    found = []
    for run, weights in matrix.posteriors(curves):
        rows = np.flatnonzero(wanted[run.question] > 0)
        pairs = run.student[rows].astype(np.int64) * matrix.width + run.question[rows]
        _, first, repeats = np.unique(pairs, return_index=True, return_counts=True)
        rows = rows[first[repeats == 1]]
        found.append((run.question[rows], run.correct[rows], run.without_answer(rows, weights, logits)))
        wanted -= np.bincount(run.question[rows], minlength=matrix.width)
        if wanted.max() <= 0:
            break
    item, correct, beliefs = map(np.concatenate, zip(*found, strict=True))
    return item, correct, beliefs


def _free_slope(beliefs: np.ndarray, correct: np.ndarray, abilities: np.ndarray) -> tuple[float, float]:
    """The slope of a logistic curve, by Fisher scoring on the marginal likelihood, and its deviance.

    The deviance is twice the gain in log-likelihood over a slope of zero.
    """
    share_right = correct.mean()
    centred = abilities - beliefs.mean(axis=0) @ abilities
    design = np.stack([centred, np.ones_like(centred)])
    line = np.array([0, logit(share_right)])  # the slope and the intercept
    for _ in range(SCORING_STEPS):
        curve = expit(line @ design)
        p = (beliefs @ curve).clip(1e-9, 1 - 1e-9)
        gradients = beliefs @ (design * curve * (1 - curve)).T
        scaled = gradients.T / (p * (1 - p))
        step = np.linalg.solve(scaled @ gradients + 1e-6 * np.eye(2), scaled @ (correct - p))
        line = line + step.clip(-1, 1)
    gain = np.log(np.where(correct, p / share_right, (1 - p) / (1 - share_right))).sum()
    return float(line[0]), float(2 * gain)
