import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as peer

from jaxkt.evaluation.metrics import Bootstrap, auc, with_interval
from tests.helpers import sigmoid


def sample(students, answers, seed):
    rng = np.random.default_rng(seed)
    student = np.repeat(np.arange(students), answers)
    p = sigmoid(rng.normal(size=len(student)))
    # The prediction misses each student's own level, so their errors are correlated.
    truth = sigmoid(np.log(p / (1 - p)) + rng.normal(size=students)[student])
    return student, (rng.random(len(p)) < truth).astype(np.int8), p


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 5)), min_size=2, max_size=40))
def test_auc_counts_pairs_and_halves_ties(rows):
    correct, p = np.array(rows).T
    pairs = [(a > b) + (a == b) / 2 for a in p[correct == 1] for b in p[correct == 0]]
    assert auc(correct, p / 5) == pytest.approx(np.mean(pairs) if pairs else np.nan, nan_ok=True)


def test_estimates_and_resamples_match_scikit_learn():
    student, correct, p = sample(40, 50, seed=0)
    bootstrap = Bootstrap(student, correct)
    ours = bootstrap.metrics(p)
    for resample in (0, 1, 500):
        weight = bootstrap.weights[resample, bootstrap.block]
        bins = [(p * 10).astype(int) == index for index in range(10)]
        expected = {
            "log_loss": peer.log_loss(correct, p, sample_weight=weight),
            "brier": peer.brier_score_loss(correct, p, sample_weight=weight),
            "accuracy": peer.accuracy_score(correct, p >= 0.5, sample_weight=weight),
            "ece": sum(abs(weight[rows] @ (p - correct)[rows]) for rows in bins) / weight.sum(),
        }
        assert {name: ours[name][resample] for name in expected} == pytest.approx(expected)
        exact = peer.roc_auc_score(correct, p, sample_weight=weight)
        assert ours["auc"][resample] == pytest.approx(exact, abs=2e-4 if resample else 1e-12)


@pytest.mark.parametrize(("students", "answers"), [(100, 30), (5000, 4)])
def test_intervals_are_as_wide_as_the_spread_between_samples(students, answers):
    spread = np.std([auc(*sample(students, answers, seed)[1:]) for seed in range(150)])
    student, correct, p = sample(students, answers, seed=999)
    interval = with_interval("auc", Bootstrap(student, correct).metrics(p)["auc"])
    assert (interval["auc_upper"] - interval["auc_lower"]) / 3.92 == pytest.approx(spread, rel=0.25)


def test_what_is_undefined_is_none():
    metrics = Bootstrap(np.zeros(3, int), np.ones(3, np.int8)).metrics(np.array([0.2, 0.6, 0.9]))
    assert with_interval("auc", metrics["auc"])["auc"] is None
    assert with_interval("brier", metrics["brier"]) == {
        "brier": pytest.approx(0.27),
        "brier_lower": None,
        "brier_upper": None,
    }
