import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

import jaxkt
from jaxkt import testing
from jaxkt.simulation import GrowthStudents, IRTStudents
from tests import make_saved
from tests.helpers import answers_of, fit, learners, raw_parameters, sigmoid, with_parameters

DAY = 86_400


def timed_learners(students=60, seed=0):
    step = np.arange(students * 30) * 2 // 3
    return learners(
        students, seed=seed, step=step, time=np.cumsum(np.diff(step, prepend=0) * (step % 4) * DAY / 3)
    )


@pytest.fixture(scope="module")
def fitted():
    return fit("kalman", timed_learners())


def away(days):
    return np.sqrt(max(days - 10 / (24 * 60), 0))


def reference(fitted, data):
    """The logit's mean and variance, by the textbook Kalman equations on one joint state for each answer."""
    v, size, times = raw_parameters(fitted), fitted.filter.factors, iter(data.time / DAY)
    for answers in answers_of(fitted, data):
        mean, covariance, rows, clock, last_step, last_time = np.zeros(size), np.eye(size), {}, 0, None, None
        for (item, skills, correct, step), now in zip(answers, times, strict=False):
            clock += step != last_step
            gaps = np.array([clock - rows[skill]["clock"] if skill in rows else 0 for skill in skills])
            if last_step not in (None, step):
                rates = v["factor_fading_a_step"] + v["factor_fading_by_time"] * away(now - last_time)
                kept = np.diag(np.exp(-rates - v["factor_fading_a_switch"] * np.mean(gaps != 1)))
                mean = v["factor_limit"] + kept @ (mean - v["factor_limit"])
                covariance = kept @ covariance @ kept + np.eye(size) - kept @ kept
            situation = 0
            for skill, gap in zip(skills, gaps, strict=True):
                row = rows.setdefault(
                    skill, {"mean": np.zeros(2), "variance": np.ones(2), "past": [], "item": -1}
                )
                if gap:
                    rates = v["level_fading_a_step"] + v["level_fading_by_steps"] * np.sqrt(gap - 1)
                    kept = np.exp(-rates - v["level_fading_by_time"] * away(now - row["time"]))
                    row["mean"], row["variance"] = kept * row["mean"], 1 + kept**2 * (row["variance"] - 1)
                n = len(row["past"])
                signs = [n == 0, n == 1, n == 2, np.log1p(n), gap > 1, np.log(max(gap, 1))]
                situation += (v["situation"] + v["skill_situation"][skills].mean(axis=0)) @ signs
                situation += v["recent_outcomes"][int("".join(map(str, [1, *row["past"][-4:]])), 2)]
                situation += v["retry"][row["past"][-1]] if row["item"] == item else 0
            of_skills = {
                name: v[name][skills].mean(axis=0) for name in v if name.startswith(("skill_", "transfer"))
            }
            on_levels = np.tile(v["spread"] * of_skills["skill_spread"] / len(skills), len(skills))
            h = np.r_[v["loadings"] + of_skills["skill_loadings"], on_levels]
            h *= v["item_discrimination"][item] * of_skills["skill_discrimination"]
            x = np.concatenate([mean, *(rows[skill]["mean"] for skill in skills)])
            p = np.diag(np.concatenate([np.zeros(size), *(rows[skill]["variance"] for skill in skills)]))
            p[:size, :size] = covariance
            hard = v["mean_difficulty"] + of_skills["skill_offset"] + v["item_offset"][item]
            logit, spread = h @ x - hard + situation / len(skills), h @ p @ h
            yield logit, spread

            offsets, weights = np.polynomial.hermite_e.hermegauss(11)
            offsets *= spread**0.5
            weights *= sigmoid((2 * correct - 1) * (logit + offsets))
            moved = np.average(offsets, weights=weights)
            narrowed = spread - np.average((offsets - moved) ** 2, weights=weights)
            gain = p @ h / spread
            x, p = x + gain * moved, p - np.outer(gain, gain) * narrowed
            novelty = np.array([1 / (1 + len(rows[skill]["past"])) for skill in skills])
            mean, covariance = x[:size] + of_skills["transfer"] * novelty.mean(), p[:size, :size]
            for place, skill in enumerate(skills):
                own = slice(size + 2 * place, size + 2 * place + 2)
                gain = v["gain"] + v["early_gain"] * novelty[place] + v["skill_gain"][skill]
                rows[skill] |= {"mean": x[own] + gain, "variance": np.diag(p)[own], "item": item}
                rows[skill] |= {"clock": clock, "time": now, "past": [*rows[skill]["past"], correct]}
            last_step, last_time = step, now


def test_matches_the_kalman_equations_in_float64(fitted):
    rng, test = np.random.default_rng(0), timed_learners(4, seed=1)
    # Far from the fit, so that no term is too small to be missed.
    moved = {name: value * rng.uniform(0.5, 2, value.shape) for name, value in raw_parameters(fitted).items()}
    moved |= {
        name: rng.normal(0, 0.5, moved[name].shape)
        for name in ("retry", "recent_outcomes", "transfer", "skill_gain")
    }
    model = with_parameters(fitted, **moved)
    mean, variance = np.array(list(reference(model, test))).T
    trace = model.trace(test)
    np.testing.assert_allclose(
        trace["p_correct"], sigmoid(mean / np.sqrt(1 + np.pi * variance / 8)), atol=2e-5
    )
    np.testing.assert_allclose(trace["lower"], sigmoid(norm.ppf(0.05, mean, np.sqrt(variance))), atol=2e-5)


@pytest.fixture(scope="module", params=["kalman", "lens"])
def either(request, fitted):
    return fitted if request.param == "kalman" else fit("lens", timed_learners())


@pytest.mark.slow
def test_the_time_that_an_answer_took_is_not_used(either):
    student = either.start().update("q0", True, time=0.0)
    assert (
        student.predict("q0", time=2.0)
        == student.predict("q0", time=500.0)
        != student.predict("q0", time=DAY)
    )


@pytest.mark.slow
def test_intervals_narrow_with_evidence_widen_over_a_gap_and_level_off(either):
    def width(answers, days):
        rows = jaxkt.from_arrays(
            student=[0] * (answers + 1),
            item=["q0"] * (answers + 1),
            skill=["A"] * (answers + 1),
            correct=np.arange(answers + 1) % 2,
            time=np.append(np.arange(answers), answers + days * DAY),
        )
        lower, upper = either.trace(rows).select("lower", "upper").row(-1)
        return np.log(upper / (1 - upper) * (1 - lower) / lower)

    assert width(1, 0) > width(5, 0) > width(30, 0)
    assert width(30, 0) < width(30, 1) < width(30, 100) < width(30, 1e6)
    assert width(30, 1e7) == pytest.approx(width(30, 1e6), rel=0.01)


def test_times_are_used_if_training_has_them(fitted, tmp_path):
    test = timed_learners(4, seed=1)
    assert np.abs(fitted.predict(test) - fitted.predict(replace(test, time=test.time * 100))).max() > 0.01
    with pytest.raises(jaxkt.InputError, match=r"no times.*uses_time=False"):
        fitted.predict(replace(test, time=None))
    student = fitted.start().update("q0", True, time=5.0)
    assert student.update("q1", True).predict("q2") == student.update("q1", True, time=5.0).predict("q2")


def test_two_unseen_items_are_no_retry(fitted):
    plain, marked = (with_parameters(fitted, retry=value).start() for value in (0.0, 3.0))
    new = [student.update("x", True, skills="A").predict("y", skills="A") for student in (plain, marked)]
    again = [student.update("q0", True).predict("q0") for student in (plain, marked)]
    assert new[0] == new[1] and again[1] > again[0] + 0.02


def test_a_table_of_its_parameters_is_the_model(fitted):
    test = timed_learners(4, seed=1)
    copy = jaxkt.from_parameters("kalman", fitted.parameters())
    np.testing.assert_allclose(copy.predict(test), fitted.predict(test), atol=1e-5)


def test_its_tables_list_the_values_that_the_equations_apply(fitted):
    """The test of the equations shows that these are the stored ones."""
    stored, table = raw_parameters(fitted), fitted.parameters("skill")
    np.testing.assert_allclose(table["transfer[0]"], stored["transfer"][:-1, 0])
    np.testing.assert_allclose(fitted.params["gain"], stored["gain"])
    assert not any(name.startswith("_") for name in fitted.params)


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A posterior, its students and its fit's table, from a release that listed gains over their scales."""
    folder = tmp_path_factory.mktemp("earlier")
    with zipfile.ZipFile(make_saved.FOLDER / "kalman-earlier-units.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.mark.slow
def test_a_posterior_in_earlier_units_keeps_its_students_also_once_saved_again(earlier, tmp_path):
    columns, expected = testing.Case.of("bkt").columns, json.loads((earlier / "expected.json").read_text())
    jaxkt.load(earlier / "model").save(tmp_path / "again")
    for model in jaxkt.load(earlier / "model"), jaxkt.load(tmp_path / "again"):
        found = make_saved.observed(
            model, [model.restore(earlier / name) for name in ("student", "cohort")], columns
        )
        for name in "predictions", "cohort", "student":
            np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)
        model.point.restore(earlier / "point-student")
    changed = model.point.with_params(model.point.params | {"gain": np.ones(2)})
    with pytest.raises(jaxkt.InputError, match="saved under another model"):
        changed.restore(earlier / "point-student")


@pytest.mark.slow
def test_a_whole_table_in_earlier_units_is_converted(earlier):
    with pytest.warns(jaxkt.DataWarning, match="earlier release"):
        imported = jaxkt.from_parameters(jaxkt.KalmanTracer(factors=2), earlier / "parameters.csv")
    saved = raw_parameters(jaxkt.load(earlier / "model").point)
    for name in "gain", "early_gain", "skill_gain", "transfer", "situation", "skill_situation", "retry":
        np.testing.assert_allclose(raw_parameters(imported)[name], saved[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("name", "simulator"),
    [("kalman", IRTStudents(2000)), ("lens", GrowthStudents(700, 60, skills=3, items=60))],
)
@pytest.mark.slow
def test_intervals_hold_the_truth_nine_times_in_ten(name, simulator):
    simulation = simulator.simulate(seed=3)
    train, test = simulation.data.split(0.3)
    trace = fit(name, train).trace(test)
    truth = simulation.p_correct[trace["source_row"]]
    assert 0.85 < ((trace["lower"] <= truth) & (trace["upper"] >= truth)).mean() < 0.95
