import itertools
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxkt
from jaxkt import BKT
from jaxkt.simulation import BKTStudents
from tests.helpers import fit, learners, table

PLAIN = {"skill": ["A"], "prior": [0.4], "learn": [0.2], "guess": [0.2], "slip": [0.1]}
PYBKT = json.loads((Path(__file__).parent / "pybkt_1.4.3.json").read_text())
chances = st.floats(0.02, 0.45)


def by_enumeration(answers, prior, moves, guess, slip):
    """P(right) before each answer, from every path of mastery. `moves` has each gap's (learn, forget)."""

    def evidence(answers):
        total = 0.0
        for path in itertools.product([0, 1], repeat=len(answers)):
            weight = prior if path[0] else 1 - prior
            for before, after, (learn, forget) in zip(path, path[1:], moves, strict=False):
                held = 1 - forget if before else learn
                weight *= held if after else 1 - held
            for mastered, correct in zip(path, answers, strict=True):
                right = 1 - slip if mastered else guess
                weight *= right if correct else 1 - right
            total += weight
        return total

    return [evidence([*answers[:n], 1]) / (evidence(answers[:n]) if n else 1) for n in range(len(answers))]


def one_skill(answers, **more):
    return table([("s", "q", "A", correct) for correct in answers], **more)


@given(st.lists(st.integers(0, 1), min_size=1, max_size=7), st.tuples(*[chances] * 5), st.booleans())
def test_matches_the_sum_over_all_paths(answers, values, forgets):
    prior, learn, guess, slip, forget = values
    given = dict(zip(["prior", "learn", "guess", "slip", *["forget"] * forgets], values, strict=False))
    model = jaxkt.from_parameters(BKT(forgets=forgets), pl.DataFrame({"skill": "A", **given}))
    expected = by_enumeration(answers, prior, [(learn, forget * forgets)] * 7, guess, slip)
    np.testing.assert_allclose(model.predict(one_skill(answers)), expected, atol=2e-6)


def test_decay_matches_the_sum_over_all_paths():
    answers, days = [1, 1, 0, 1, 1, 0], np.array([0, 0.5, 0.5, 4, 30, 31])
    model = jaxkt.from_parameters(BKT(decays=True), PLAIN | {"decay": [0.1]})
    kept = np.exp(-0.1 * np.diff(days))
    expected = by_enumeration(answers, 0.4, list(zip(0.2 * kept, 1 - kept, strict=True)), 0.2, 0.1)
    np.testing.assert_allclose(
        model.predict(one_skill(answers, time=1.7e9 + 86400 * days)), expected, atol=2e-6
    )


def test_each_probability_has_its_own_name():
    model = jaxkt.from_parameters(BKT(threshold=0.79), PLAIN)
    first, second = model.trace(one_skill([1, 0])).rows(named=True)
    expected = {
        "p_correct": 0.48,
        "p_mastered_before": 0.4,
        "p_mastered_given_answer": 0.75,
        "p_mastered_after": 0.8,
    }
    assert {name: first[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert second["p_correct"] == pytest.approx(0.76, abs=1e-6)
    assert model.mastery(one_skill([1])).select("p_mastered", "reached_threshold").row(0) == (
        pytest.approx(0.8),
        True,
    )
    assert not model.start().mastery()["reached_threshold"][0]


def test_conjunctive_matches_the_joint_posterior_of_one_answer():
    values = {"prior": [0.3, 0.6], "learn": [0.1, 0.2], "guess": [0.2, 0.3], "slip": [0.1, 0.05]}
    model = jaxkt.from_parameters(BKT(conjunctive=True), {"skill": ["A", "B"], **values})
    prior, learn, guess, slip = map(np.array, values.values())
    states = np.array(list(itertools.product([0, 1], repeat=2)))
    weight = np.where(states, prior, 1 - prior).prod(axis=1)
    right = np.where(states, 1 - slip, guess).prod(axis=1)
    for correct in (0, 1):
        data = table([("s", "q", "A~~B", correct)])
        joint = weight * (right if correct else 1 - right)
        given = joint @ states / joint.sum()
        assert model.predict(data)[0] == pytest.approx(weight @ right, abs=1e-6)
        np.testing.assert_allclose(model.mastery(data)["p_mastered"], given + (1 - given) * learn, atol=1e-6)


OUR_SETTINGS = {
    "plain": {},
    "forgets": {"forgets": True},
    "multigs": {"guess_slip_by": "item"},
    "multilearn": {"learn_by": "item"},
    "multipair": {"learn_by": "item_pair"},
    "multiprior": {"prior_by": "room"},
    "together": {"guess_slip_by": "item", "learn_by": "item", "forgets": True},
}


@pytest.mark.parametrize("variant", OUR_SETTINGS)
def test_pybkts_parameters_give_pybkts_predictions(variant):
    model, recorded = BKT(**OUR_SETTINGS[variant]), PYBKT["variants"][variant]
    theirs = pl.DataFrame(recorded["parameters"], ["skill", "param", "class", "value"], orient="row")
    theirs = theirs.with_columns(pl.col("skill").str.strip_chars("se"))
    predicted = jaxkt.from_parameters(model, theirs).predict(pl.DataFrame(PYBKT["answers"]))
    np.testing.assert_allclose(predicted, recorded["predictions"], atol=1e-5)


@pytest.mark.slow
def test_all_options_with_equal_values_are_plain_bkt():
    rng = np.random.default_rng(0)
    columns = {"room": np.repeat(rng.integers(2, size=60), 30), "resource": rng.integers(3, size=1800)}
    data = learners(skills=("A",), columns=columns, time=np.arange(1800) * 60.0)
    values = {name: value[0] for name, value in PLAIN.items() if name != "skill"}
    settings = {"prior_by": "room", "learn_by": "resource", "guess_slip_by": "item", "conjunctive": True}
    model = BKT(forgets=True, decays=True, fixed=values | {"forget": 0, "decay": 0}, **settings)
    plain = jaxkt.from_parameters("bkt", PLAIN)
    np.testing.assert_allclose(fit(model, data).predict(data), plain.predict(data), atol=1e-5)


@pytest.mark.slow
def test_classes_get_their_own_values():
    rng, students = np.random.default_rng(0), 3000
    room, video = np.arange(students) % 2, rng.integers(2, size=(8, students))
    mastered, correct = rng.random(students) < np.where(room, 0.7, 0.2), []
    item = rng.integers(2, size=(8, students))
    for step in range(8):
        correct.append(rng.random(students) < np.where(mastered, 0.9, np.where(item[step], 0.4, 0.1)))
        mastered |= rng.random(students) < np.where(video[step], 0.3, 0.05)
    columns = {"student": np.arange(students), "room": room, "item": item, "video": video, "correct": correct}
    frame = pl.DataFrame(
        {name: np.broadcast_to(column, (8, students)).T.ravel() for name, column in columns.items()}
    )
    model = fit(BKT(prior_by="room", learn_by="video", guess_slip_by="item"), frame, standard_errors=True)
    for by, name, true in [
        ("room", "prior", [0.2, 0.7]),
        ("video", "learn", [0.05, 0.3]),
        ("item", "guess", [0.1, 0.4]),
    ]:
        values = model.parameters(by).sort(by)
        np.testing.assert_allclose(values[name], true, atol=0.04)
        assert values[f"{name}_se"].is_between(0.003, 0.025).all()


@pytest.mark.parametrize("forgets", [False, True])
@pytest.mark.slow
def test_intervals_cover_the_true_parameters(forgets):
    simulation = BKTStudents(students=1000, skills=150, forgets=forgets).simulate(seed=0)
    true = pl.DataFrame(simulation.parameters).unpivot(
        index="skill", variable_name="parameter", value_name="true"
    )
    both = fit(BKT(forgets=forgets), simulation.data).parameters().join(true, ["skill", "parameter"])
    assert len(both) == len(true) and (both["value"] - both["true"]).abs().mean() < 0.015
    assert 0.92 <= both["true"].is_between(both["lower"], both["upper"]).mean() <= 0.98


def test_a_right_answer_never_counts_against_mastery():
    data = table([(student, "q", "A", correct) for student in range(80) for correct in (1, 1, 1, 0, 0, 0)])
    with pytest.warns(jaxkt.FitWarning, match=r"guess \+ slip near 1: skill 'A'"):
        (values,) = jaxkt.fit("bkt", data, progress=False).parameters("skill").rows(named=True)
    assert values["guess"] + values["slip"] < 1


@pytest.mark.parametrize("by", [None, "item"])
def test_bounds_hold_during_the_fit_and_fixed_values_stay(by):
    data = BKTStudents(students=500, skills=2).simulate().data
    lucky = np.random.default_rng(1).random(len(data)) < 0.35
    frame = data.to_polars().with_columns(correct=data.correct | lucky)
    model = BKT(guess_slip_by=by, bounds={"guess": (0, 0.3), "slip": (0, 0.3)}, fixed={"learn": {1: 0.1}})
    capped, free = fit(model, frame), fit("bkt", frame).parameters("skill")
    values = capped.parameters()
    assert (
        free["guess"].min() > 0.35 and values.filter(parameter="guess")["value"].is_between(0.25, 0.3).all()
    )
    assert values.filter(parameter="learn", skill=1).select("value", "se").row(0) == (np.float32(0.1), None)
    clipped = jaxkt.from_parameters("bkt", free.with_columns(guess=0.3))
    assert jaxkt.evaluate(capped, frame).log_loss < jaxkt.evaluate(clipped, frame).log_loss - 0.002


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bounds": {"guess": (0.4, 0.2)}}, "a lower and a higher"),
        ({"bounds": {"guess": (0.6, 0.9), "slip": (0.5, 0.9)}}, "no room"),
        ({"bounds": {"guess": (0, 0.3)}, "fixed": {"guess": 0.5}}, "outside"),
        ({"fixed": {"guess": 0.7, "slip": 0.6}}, "outside"),
        ({"fixed": {"forget": 0.1}}, "some of prior, learn"),
        ({"fixed": {"learn": {"Z": 0.1}}}, "'Z'"),
        ({"prior_by": "correct"}, "only after the answer"),
        ({"prior_by": "room"}, "column 'room'"),
        ({"decays": True}, "no times"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, cause):
    with pytest.raises(jaxkt.InputError, match=re.escape(cause)):
        fit("bkt", learners(), **settings)


def test_odd_skills_leave_the_others_unharmed():
    rows = learners(skills=("ordinary",)).to_polars().rows()
    odd = [(student, "easy", "all right", 1) for student in range(60)] + [(0, "rare", "one row", 0)]
    for shrink in (True, False):
        alone, among = (fit(BKT(shrink=shrink), table(part)).parameters() for part in (rows, rows + odd))
        assert among["value"].is_between(0, 1).all()
        assert among.filter(skill="all right")["flag"].str.contains("only right answers").all()
        np.testing.assert_allclose(among.filter(skill="ordinary")["value"], alone["value"], atol=1e-4)


def test_restarts_never_end_worse():
    once, often = (fit(BKT(shrink=False, restarts=count), learners()).summary for count in (0, 4))
    assert often.passes > once.passes and often.log_likelihood >= once.log_likelihood


@pytest.mark.parametrize("by", [None, "item"])
@pytest.mark.slow
def test_a_fit_continues_with_new_rows_items_and_skills(by):
    everything = BKTStudents(students=400, skills=3).simulate().data.to_polars()
    earlier = fit(BKT(guess_slip_by=by), everything.filter(pl.col("skill") < 2))
    continued = fit(BKT(guess_slip_by=by), everything.filter(pl.col("skill") > 0), start=earlier)
    afresh = fit(BKT(guess_slip_by=by), everything)
    assert (
        continued.parameters().filter(skill=0)["value"].equals(earlier.parameters().filter(skill=0)["value"])
    )
    np.testing.assert_allclose(continued.predict(everything), afresh.predict(everything), atol=0.02)
