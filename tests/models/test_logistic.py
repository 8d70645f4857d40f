"""Each regression against scikit-learn's, on features counted by a plain loop."""

import jax
import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

import jaxkt
from jaxkt.fitting.lbfgs import fit as lbfgs
from jaxkt.fitting.lbfgs.minimize import minimize
from tests.helpers import answers_of, fit, learners, raw_parameters, sigmoid

DATA = learners(time=np.cumsum(np.random.default_rng(0).choice([0, 600, 3600, 90_000, 700_000], 1800)) * 1.0)
SPANS = [3600, 86_400, 7 * 86_400, 30 * 86_400]
UNPENALISED = 1e4  # scikit-learn has a prior on every weight, which a feature this large makes negligible


def features(name, fitted):
    times = iter(DATA.time)
    for answers in answers_of(fitted, DATA):
        past = []
        for item, skills, correct, _ in answers:
            now, row = next(times), {}
            groups = {f"skill {skill}": [one for one in past if skill in one[1]] for skill in skills}
            row |= dict.fromkeys(groups, 1.0) | ({} if name == "pfa" else {f"item {item}": 1.0})
            if name == "das3h":
                groups |= {
                    f"{key} within {span}": [one for one in group if now - one[3] < span]
                    for key, group in groups.items()
                    for span in SPANS
                }
            if name == "best-lr":
                groups |= {"free, item": [one for one in past if one[0] == item], "free, all": past}
            for key, group in groups.items():
                wins, scale = sum(one[2] for one in group), UNPENALISED if key.startswith("free") else 1
                others = len(group) - wins * (name == "pfa")
                row |= {f"{key} wins": scale * np.log1p(wins), f"{key} others": scale * np.log1p(others)}
            yield row
            past.append((item, skills, correct, now))


@pytest.mark.parametrize("name", ["pfa", "best-lr", "das3h"])
@pytest.mark.slow
def test_matches_scikit_learn(name, monkeypatch):
    settings = {} if name == "pfa" else {"item_sd": 1.0}
    stopped_as_usual = fit(name, DATA, **settings)
    matrix = DictVectorizer().fit_transform(features(name, stopped_as_usual)).toarray()
    theirs = LogisticRegression(C=1, solver="newton-cholesky", tol=1e-10).fit(matrix, DATA.correct)
    expected = theirs.predict_proba(matrix)[:, 1]

    # A fit stops once it gains next to nothing: on all answers together, it is then within 0.02 nats.
    p = stopped_as_usual.predict(DATA)
    assert entropy([expected, 1 - expected], [p, 1 - p]).sum() < 0.02

    def to_the_optimum(function, start, **options):
        return minimize(function, start, **options | {"tolerance": 0, "gradient_tolerance": 1e-7})

    monkeypatch.setattr(lbfgs, "minimize", to_the_optimum)
    with jax.enable_x64():
        np.testing.assert_allclose(fit(name, DATA, **settings).predict(DATA), expected, atol=1e-5, rtol=0)


def test_afm_matches_a_loop_in_float64():
    fitted, expected = fit(jaxkt.AFM(log_counts=False), DATA), []
    values = raw_parameters(fitted)
    for answers in answers_of(fitted, DATA):
        ability, precision, attempts = 0.0, values["ability_sd"] ** -2, np.zeros(9)
        for _, skills, correct, _ in answers:
            terms = sum(values["skill"][skill] @ [1, attempts[skill]] for skill in skills)
            expected.append(p := sigmoid(ability + values["intercept"] + terms))
            precision += p * (1 - p)
            ability += (correct - p) / precision
            attempts[skills] += 1
    np.testing.assert_allclose(fitted.predict(DATA), expected, atol=1e-5)


def test_a_model_without_a_state_still_traces_and_lists_its_parameters():
    fitted = fit("best-lr", DATA)
    trace = fitted.trace(DATA)
    np.testing.assert_allclose(trace["p_correct"], fitted.predict(DATA))
    assert trace["lower"].is_null().all() and not trace["unseen_item"].any()
    assert {"easiness", "wins_in_skill"} <= set(fitted.parameters("skill").columns)
    with pytest.raises(jaxkt.InputError, match="keeps no state"):
        fitted.start()


def test_das3h_needs_times():
    with pytest.raises(jaxkt.InputError, match="no times"):
        fit("das3h", learners())
