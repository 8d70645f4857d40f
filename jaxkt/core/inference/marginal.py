"""The likelihood of a static model, with each student's latent state summed out.

A static model has a finite set of latent points, and answers are independent given a student's point. So a
student's answers count only through their totals for each question, which is an item with its skills:

    log p(answers, point) = log_prior[point] + sum over questions of right * logit + asked * log P(wrong)
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.driver.advance import first_query
from jaxkt.core.driver.lookup import Events, Inputs, Lookup, answer_params, look_up
from jaxkt.core.interface import Filter
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional

if TYPE_CHECKING:
    from jaxtyping import Float, Int

LEAST_LOG_WEIGHT = -50.0  # of a point, beside the student's likeliest


class DenseSheet(NamedTuple):
    """Some students' numbers of right answers, and of all answers, to every question.

    Attributes:
        asked: one column stands for all, where each student answered each question once.
        present: 1 for a student, and 0 for a row of padding.
    """

    right: Float[AnyArray, "students questions"]
    asked: Float[AnyArray, "students #questions"]
    present: Float[AnyArray, " students"]

    def student_sums(self, if_right: Array, if_asked: Array) -> Float[Array, "students columns"]:
        """`right @ if_right + asked @ if_asked`, for two `[questions, columns]` arrays."""
        if self.asked.shape[1] == 1:
            if_asked = if_asked.sum(axis=0, keepdims=True)
        return jnp.matmul(self.right, if_right) + jnp.matmul(self.asked, if_asked)


class SparseSheet(NamedTuple):
    """A `DenseSheet`, as one entry for each student and question that met. They are sorted by student."""

    student: Int[AnyArray, " entries"]
    question: Int[AnyArray, " entries"]
    right: Float[AnyArray, " entries"]
    asked: Float[AnyArray, " entries"]
    present: Float[AnyArray, " students"]

    def student_sums(self, if_right: Array, if_asked: Array) -> Float[Array, "students columns"]:
        """`right @ if_right + asked @ if_asked`, for two `[questions, columns]` arrays."""
        terms = self.right[:, None] * if_right[self.question] + self.asked[:, None] * if_asked[self.question]
        return jax.ops.segment_sum(terms, self.student, len(self.present), indices_are_sorted=True)


Sheet = DenseSheet | SparseSheet


class Curves(NamedTuple):
    """The response curves and the population, on the latent points."""

    logits: Float[Array, "questions points"]
    log_wrong: Float[Array, "questions points"]
    log_prior: Float[Array, " points"]


class ExpectedCounts(NamedTuple):
    """How many right answers, answers and students the posteriors put on each latent point."""

    right: Float[Array, "questions points"]
    asked: Float[Array, "questions points"]
    students: Float[Array, " points"]


def question_logits(
    model: Filter, params: FlatParams, lookup: Lookup, questions: Events, points: Array
) -> Float[Array, "questions points"]:
    """The log-odds of a right answer to each question, at each of `[points, dimensions]` latent states."""

    def emission(inputs: Inputs) -> Array:
        return optional(model).emission(answer_params(params, inputs), points, first_query(inputs))

    return jax.vmap(emission)(look_up(params, lookup, questions))


def response_curves(
    model: Filter, params: FlatParams, lookup: Lookup, questions: Events, coarse: bool = True
) -> tuple[Array, Curves]:
    """The latent points of the model's population, and the curves on them."""
    points, log_weights = optional(model).population(params.tree(), coarse)
    points = jnp.asarray(points)
    logits = question_logits(model, params, lookup, questions, points)
    log_prior = jax.nn.log_softmax(jnp.asarray(log_weights, logits.dtype))
    return points, Curves(logits, jax.nn.log_sigmoid(-logits), log_prior)


def log_joint(curves: Curves, sheet: Sheet) -> Float[Array, "students points"]:
    """The log probability that a student is at a point and gives the answers that they gave."""
    return sheet.student_sums(curves.logits, curves.log_wrong) + curves.log_prior[None]


def marginal_log_likelihoods(curves: Curves, sheet: Sheet) -> Float[Array, " students"]:
    """The log probability of each student's answers; 0 on padding."""
    joint = log_joint(curves, sheet)
    peak = jax.lax.stop_gradient(joint.max(axis=1))
    # This is `logsumexp`, with a floor that keeps denormal weights out of the gradient's products.
    weights = jnp.exp(jnp.maximum(joint - peak[:, None], LEAST_LOG_WEIGHT))
    return (peak + jnp.log(weights.sum(axis=1))) * sheet.present


def posterior_weights(curves: Curves, sheet: Sheet) -> Float[Array, "students points"]:
    """The probability of each point, given all of a student's answers."""
    return jax.nn.softmax(log_joint(curves, sheet), axis=1)


def expected_counts(curves: Curves, sheet: Sheet) -> tuple[Float[Array, " students"], ExpectedCounts]:
    """The E-step, with the marginal log-likelihoods.

    The log joint is linear in the curves, with the counts as its coefficients. So the gradient of the
    marginal log-likelihood by the curves is the counts' expectation under the posterior.
    """
    log_likelihoods, backward = jax.vjp(lambda curves: marginal_log_likelihoods(curves, sheet), curves)
    (gradient,) = backward(jnp.ones_like(log_likelihoods))
    return log_likelihoods, ExpectedCounts(gradient.logits, gradient.log_wrong, gradient.log_prior)
