"""Beliefs, combinators and simulation, each against enumeration or quadrature."""

import itertools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, norm

import jaxkt
from jaxkt.beliefs import Discrete, Gaussian, JointGaussian
from tests.helpers import fit, learners, sigmoid

LOGITS = np.array([-1.5, 2.0], np.float32)
MOVES = np.array([[0.8, 0.2], [0.1, 0.9]], np.float32)


@dataclass(frozen=True)
class TwoStates(jaxkt.Filter):
    moves: bool = True

    def init_params(self, key, bank):
        return {"start": jaxkt.Param(-1.0)}

    def prior(self, params, student):
        return Discrete(jnp.array([0.0, params["start"]]))

    def forecast(self, params, state, query):
        return state.moved(MOVES) if self.moves else state

    def predict(self, params, state, query):
        return state.logit(LOGITS)

    def update(self, params, state, query, correct):
        return state.given(correct, LOGITS)

    def quantile(self, params, state, query, level):
        return state.quantile(level, LOGITS)


def chance(answers, start, moves):
    """Of a whole history, summed over every path of states."""
    total, first = 0.0, [sigmoid(-start), sigmoid(start)]
    for path in itertools.product([0, 1], repeat=len(answers)):
        steps = [moves[pair] for pair in itertools.pairwise(path)]
        emitted = sigmoid((2 * np.array(answers) - 1) * LOGITS[list(path)])
        total += first[path[0]] * np.prod(steps) * emitted.prod()
    return total


def given_values(model, **values):
    return jaxkt.from_parameters(model, {"parameter": list(values), "value": list(values.values())})


def chance_by(fitted, answers):
    p = fitted.predict(jaxkt.from_arrays(student=[0] * len(answers), correct=answers))
    return np.where(answers, p, 1 - p).prod()


histories = st.lists(st.integers(0, 1), min_size=1, max_size=7)


@given(histories)
def test_a_discrete_belief_equals_enumeration(answers):
    fitted = given_values(TwoStates(), start=-1.0)
    assert chance_by(fitted, answers) == pytest.approx(chance(answers, -1, MOVES), rel=1e-4)


@given(histories)
def test_forgetting_is_a_chance_of_starting_afresh(answers):
    fitted = given_values(jaxkt.with_forgetting(TwoStates()), start=0.5, half_life_steps=3.0)
    kept = 0.5 ** (1 / 3)
    moves = MOVES @ (kept * np.eye(2) + (1 - kept) * sigmoid(np.array([[-0.5, 0.5]])))
    assert chance_by(fitted, answers) == pytest.approx(chance(answers, 0.5, moves), rel=1e-4)


def test_forgetting_by_days_reaches_a_skill_that_was_left_alone():
    model = jaxkt.with_forgetting(jaxkt.per_skill(TwoStates(moves=False)), unit="days")
    table = {
        "parameter": ["start", "start", "half_life_days"],
        "skill": ["A", "B", None],
        "value": [0.0, 0.0, 2.0],
    }
    new = jaxkt.from_parameters(model, table).start()
    student = new.update("A", True, time=0).update("B", False, time=86_400)
    at_once, later = new.update("A", True, time=0).predict("A"), student.predict("A", time=4 * 86_400)
    assert later - new.predict("A") == pytest.approx((at_once - new.predict("A")) / 4, rel=1e-4)


@given(histories)
def test_a_mixture_gives_the_weighted_sum_of_its_members_likelihoods(answers):
    values = {"0.start": -1.0, "1.start": 1.0, "log_share[0]": 0.0, "log_share[1]": np.log(3)}
    fitted = given_values(jaxkt.mixture(TwoStates(), TwoStates(moves=False)), **values)
    expected = 0.25 * chance(answers, -1, MOVES) + 0.75 * chance(answers, 1, np.eye(2))
    assert chance_by(fitted, answers) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_mixture_of_equal_members_finds_two_kinds_of_student():
    rng = np.random.default_rng(0)
    kind, item = np.repeat(np.arange(200) % 2, 30), np.tile(np.arange(30) % 6, 200)
    data = jaxkt.from_arrays(
        student=np.arange(6000) // 30,
        item=item,
        correct=rng.random(6000) < np.where(item % 2 == kind, 0.85, 0.2),
    )
    classes = fit(jaxkt.mixture(jaxkt.Elo(), jaxkt.Elo()), data).abilities(data)
    agree = ((classes["probability"][::2] > 0.5).to_numpy() == np.arange(200) % 2).mean()
    assert max(agree, 1 - agree) > 0.98


def test_simulated_histories_have_the_filters_own_distribution():
    fitted = given_values(TwoStates(), start=-1.0)
    data = fitted.simulate(students=20_000, answers=4, seed=0)
    counts = np.bincount(data.correct.reshape(-1, 4) @ [8, 4, 2, 1])
    expected = np.array([chance(answers, -1, MOVES) for answers in itertools.product([0, 1], repeat=4)])
    assert chisquare(counts, expected / expected.sum() * 20_000).pvalue > 0.01
    assert np.array_equal(fitted.simulate(data, seed=0).correct, data.correct)
    assert not np.array_equal(fitted.simulate(data, seed=1).correct, data.correct)


@given(st.floats(-3, 3), st.floats(0.01, 2), st.integers(0, 1))
def test_a_gaussian_update_is_near_the_exact_posterior(mean, variance, correct):
    points = norm.ppf((np.arange(4000) + 0.5) / 4000, mean, variance**0.5)
    weights = sigmoid((2 * correct - 1) * points)
    exact_mean = np.average(points, weights=weights)
    belief = Gaussian(np.float32(mean), np.float32(variance))
    after = belief.given(belief.evidence(correct))
    assert after.mean == pytest.approx(exact_mean, abs=0.002 * variance)
    assert after.variance == pytest.approx(np.average((points - exact_mean) ** 2, weights=weights), rel=0.004)


def test_a_joint_gaussian_update_is_the_information_form():
    root, loadings = np.random.default_rng(0).normal(size=(3, 3)), np.array([0.5, -1.0, 0.2])
    belief = JointGaussian(np.array([0.1, 0.4, -0.3]), root @ root.T)
    logit = belief.along(loadings)
    evidence = logit.evidence(1.0)
    precision = float(1 / (1 / evidence.curvature - logit.variance))
    expected = np.linalg.inv(np.linalg.inv(belief.covariance) + precision * np.outer(loadings, loadings))
    np.testing.assert_allclose(belief.given(evidence, loadings).covariance, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: jaxkt.mixture(jaxkt.Elo()), "at least two"),
        (lambda: jaxkt.mixture(jaxkt.Elo(), jaxkt.SAKT()), "takes filters"),
        (lambda: jaxkt.with_forgetting("bkt"), "takes filters"),
        (lambda: jaxkt.with_forgetting(jaxkt.Elo(), unit="weeks"), "steps, days"),
        (lambda: fit(jaxkt.with_forgetting(jaxkt.Elo(), unit="days"), learners()), "no times"),
        (lambda: given_values(TwoStates(), start=0.0).simulate(students=0), "whole numbers"),
    ],
)
def test_misuse_is_named(attempt, message):
    with pytest.raises(jaxkt.InputError, match=message):
        attempt()
