"""The marginal likelihood and the information matrix, against sums and Hessians in float64."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import log_expit, logsumexp

import jaxkt
from jaxkt.batching.jit import compiled
from jaxkt.batching.packing import answer_matrix
from jaxkt.batching.packing.answer_matrix import AnswerMatrix
from jaxkt.core.inference.marginal import Curves, question_logits
from jaxkt.fitting.em.steps import e_step
from jaxkt.fitting.information import matrix, static_information
from jaxkt.fitting.information.matrix import Information, linked_groups
from tests.helpers import fit, irt_hessian, sigmoid

ITEMS = 6


def practice(students, guess=0.0):
    """Some answers are missing and some repeated, and every third item has two skills."""
    rng = np.random.default_rng(0)
    student, item = np.indices((students, ITEMS)).reshape(2, -1)
    times = rng.choice(3, len(item), p=[0.15, 0.7, 0.15])
    student, item = student.repeat(times), item.repeat(times)
    logits = (
        np.linspace(1, 2, ITEMS)[item] * rng.normal(size=students)[student] + np.linspace(-1, 1, ITEMS)[item]
    )
    correct = rng.random(len(item)) < guess + (1 - guess) * sigmoid(logits)
    skill = np.array(["x", "y", "x~~y"])[item % 3]
    return jaxkt.from_arrays(student=student, item=item, skill=skill, correct=correct)


def errors_of(model, names):
    items = model.parameters("item")
    return np.concatenate([items[f"{name}_se"] for name in names])


@pytest.mark.filterwarnings("ignore:.*under different skills")
@pytest.mark.parametrize("dense_above", [0, 10])
def test_expected_counts_are_those_of_bayes_rule_in_dense_and_sparse_sheets(dense_above, monkeypatch):
    monkeypatch.setattr(answer_matrix, "DENSE_ABOVE", dense_above)
    monkeypatch.setattr(answer_matrix, "VALUES_A_SHEET", 600)
    log = practice(100).to_polars()
    # These answers meet their item under another skill, and so are other questions.
    data = jaxkt.read(log.with_columns(skill=np.where(np.arange(len(log)) % 9 == 0, "z", log["skill"])))
    coding = jaxkt.from_parameters("irt", {"item": range(ITEMS), "difficulty": np.zeros(ITEMS)}).coding
    events, coding = coding.encode(data)
    answers = AnswerMatrix.of(coding, [events])
    logits = np.random.default_rng(0).normal(size=(answers.width, 5))
    log_prior = np.log([0.1, 0.2, 0.4, 0.2, 0.1])
    sheets = list(answers.sheets(5))
    log_likelihood, counts = e_step(Curves(logits, log_expit(-logits), log_prior), sheets)

    pairs = list(zip(answers.questions.item, answers.questions.combination, strict=True))
    question = np.array([pairs.index(pair) for pair in zip(events.item, events.combination, strict=True)])
    student = np.cumsum(events.first) - 1
    joint = np.tile(log_prior, (student[-1] + 1, 1))
    np.add.at(joint, student, log_expit(np.where(events.correct[:, None], 1, -1) * logits[question]))
    weights = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    to_questions = np.eye(answers.width)[question].T
    assert len(sheets) > 1 and answers.width > ITEMS
    assert log_likelihood == pytest.approx(logsumexp(joint, axis=1).sum(), abs=1e-3)
    np.testing.assert_allclose(counts.students, weights.sum(axis=0), rtol=1e-5)
    np.testing.assert_allclose(counts.asked, to_questions @ weights[student], rtol=1e-4)
    np.testing.assert_allclose(counts.right, to_questions * events.correct @ weights[student], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("students", "slack"), [(200, 0.003), (10_000, 0.03)])
def test_errors_are_those_of_the_hessian_with_few_students_and_near_them_with_many(students, slack):
    data = practice(students)
    model = fit(jaxkt.IRT(shrink=False), data)
    expected = np.sqrt(np.linalg.inv(irt_hessian(model, data)).diagonal())
    np.testing.assert_allclose(errors_of(model, ["discrimination", "intercept"]), expected, rtol=slack)


@pytest.mark.slow
def test_the_hessian_counts_the_bend_of_a_curve_with_guessing(monkeypatch):
    monkeypatch.setattr(static_information, "PLENTY_OF_STUDENTS", np.inf)
    data = practice(10_000, guess=0.2)
    model = fit(jaxkt.IRT("3pl", shrink=False), data)
    expected = np.sqrt(np.linalg.inv(irt_hessian(model, data)).diagonal())
    np.testing.assert_allclose(
        errors_of(model, ["discrimination", "intercept", "guess"]), expected, rtol=0.01
    )


@pytest.mark.slow
def test_beyond_the_limit_each_item_gets_its_own_block_of_the_hessian(monkeypatch):
    monkeypatch.setattr(matrix, "MOST_JOINT", 0)
    data = practice(200)
    model = fit(jaxkt.IRT(shrink=False), data)
    blocks = np.einsum("aibi->iab", irt_hessian(model, data).reshape(2, ITEMS, 2, ITEMS))
    expected = np.sqrt(np.linalg.inv(blocks).diagonal(axis1=1, axis2=2)).T.ravel()
    np.testing.assert_allclose(errors_of(model, ["discrimination", "intercept"]), expected, rtol=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("most_joint", [0, 100])
@pytest.mark.parametrize("students", [100, 10_000])
def test_a_shared_slope_gets_its_error_too(students, most_joint, monkeypatch):
    monkeypatch.setattr(matrix, "MOST_JOINT", most_joint)
    data = practice(students)
    model = fit(jaxkt.IRT("1pl", shrink=False), data)
    tied = sparse.block_diag([np.ones((ITEMS, 1)), np.eye(ITEMS)]).toarray()
    hessian = tied.T @ irt_hessian(model, data) @ tied
    variance = np.linalg.inv(hessian)[0, 0] if most_joint else 1 / hessian[0, 0]
    assert model.errors["discrimination"] == pytest.approx(np.sqrt(variance), rel=0.02)


@pytest.mark.parametrize("most_joint", [5, 100])
def test_linked_rows_are_inverted_together_unless_they_are_too_many(most_joint, monkeypatch):
    monkeypatch.setattr(matrix, "MOST_JOINT", most_joint)
    # The tables have 4 rows of 2 values and 2 rows of 1. These groups of values share their histories.
    small, large = [0, 1, 8], [2, 3, 4, 5, 6, 7, 9]
    scores = np.zeros((60, 10))
    scores[:30, small] = np.random.default_rng(0).normal(1, size=(30, 3))
    scores[30:, large] = np.random.default_rng(1).normal(1, size=(30, 7))
    batches = [
        [sparse.bsr_array(part[:, :8], blocksize=(1, 2)), sparse.bsr_array(part[:, 8:], blocksize=(1, 1))]
        for part in (scores[::2], scores[1::2])
    ]
    shapes = [(4, 2), (2, 1)]
    information = Information.of_scores(batches, shapes, linked_groups(batches, shapes))
    found = information.covariances([np.tile(2 * np.eye(size), (rows, 1, 1)) for rows, size in shapes])

    precision = scores.T @ scores + 2 * np.eye(10)
    if most_joint < len(large):
        together = np.array([0, 0, 1, 1, 2, 2, 3, 3, 0, 4])
        precision *= together[:, None] == together
    expected = np.linalg.inv(precision)
    np.testing.assert_allclose(
        found[0], np.einsum("iaib->iab", expected[:8, :8].reshape(4, 2, 4, 2)), rtol=1e-3
    )
    np.testing.assert_allclose(found[1].ravel(), expected.diagonal()[8:], rtol=1e-3)


def test_a_direction_of_slightly_negative_curvature_gets_a_large_error():
    covariance = matrix.inverse(np.array([[1.0, 1.001], [1.001, 1.0]]))
    np.testing.assert_allclose(covariance.diagonal(), 500, rtol=0.01)


@dataclass(frozen=True)
class TwoClasses(jaxkt.beliefs.GridFilter):
    """Its `repopulate` works on NumPy arrays only."""

    is_static = True
    population_params = ("share",)

    def init_params(self, key, bank):
        return {
            "ease": jaxkt.Param(0.0, axis="item", nested=True),
            "share": jaxkt.Param(0.5, jaxkt.beliefs.Interval()),
        }

    def population(self, params, coarse=False):
        return np.array([[-2.0], [2.0]]), jnp.log(jnp.array([1 - params["share"], params["share"]]))

    def emission(self, params, points, query):
        return points[:, 0] + params["ease"]

    def repopulate(self, points, counts, held):
        assert type(points) is type(counts) is np.ndarray
        return {"share": float(counts[1] / counts.sum())}, points


@pytest.mark.slow
def test_a_users_own_step_for_the_population_gets_numpy_arrays():
    rng = np.random.default_rng(0)
    student, item = np.indices((2000, 10)).reshape(2, -1)
    able = rng.random(2000) < 0.8
    correct = rng.logistic(size=len(item)) < np.where(able, 2, -2)[student]
    model = fit(TwoClasses(), jaxkt.from_arrays(student=student, item=item, correct=correct))
    assert model.summary.method == "EM" and model.params["share"] == pytest.approx(able.mean(), abs=0.005)


def test_stacked_parameters_each_get_their_own_logits_on_items_with_several_skills():
    """On a CPU, jaxlib 0.10 can give them all the first one's, once the arrays are large."""
    bank = {"item": ["a"], "skill": ["w~~x~~y~~z"], "difficulty": [0.0]}
    model = jaxkt.from_parameters("irt", bank)
    questions = model.coding.asking(np.zeros(5000), np.zeros(5000))
    points = np.linspace(-2, 2, 40, dtype=np.float32)[:, None]

    def logits(params, lookup, questions, points):
        return question_logits(model.filter, params, lookup, questions, points)

    stacked = jax.tree.map(lambda value: np.stack([value, value + 1]), model.flat_params)
    of_stack = compiled(static=0)(jax.vmap(logits, (0, None, None, None)))
    found = of_stack(stacked, model.coding.lookup, questions, points)
    assert model.coding.lookup.slots.shape[1] == 4
    np.testing.assert_allclose(found[:, -1], [points[:, 0], 2 * points[:, 0] + 1], atol=1e-5)


@pytest.mark.parametrize("size", [3, 300])
def test_the_inverse_is_right_for_small_and_large_matrices_in_any_units(size):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2, 3 * size, size))
    units = np.outer(*[np.geomspace(1e-6, 1e6, size)] * 2)
    precision = scores.mT @ scores
    np.testing.assert_allclose(matrix.inverse(precision * units) * units, np.linalg.inv(precision), atol=1e-5)


@pytest.mark.slow
def test_em_works_in_float64_and_while_looking_for_nans():
    data = practice(200)
    with jax.enable_x64(), jax.debug_nans():
        precise = np.asarray(fit("irt", data).params["intercept"])
    assert precise.dtype == np.float64
    np.testing.assert_allclose(precise, fit("irt", data).params["intercept"], atol=1e-3)
