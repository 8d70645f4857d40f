import itertools

import numpy as np
import polars as pl
import pytest

import jaxkt
from jaxkt import DINA
from jaxkt.simulation import CDM
from tests.helpers import fit, table

pytestmark = pytest.mark.slow
Q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]] * 3, bool)


def sitting(chance_of, students=4000):
    """`chance_of` takes `[students, items]` shares of an item's skills that are held."""
    rng = np.random.default_rng(0)
    held = rng.random((students, 3)) < [0.3, 0.5, 0.7]
    correct = rng.random((students, len(Q))) < chance_of(held @ Q.T.astype(int) / Q.sum(axis=1))
    student, item = np.indices(correct.shape).reshape(2, -1)
    skills = np.array(["~~".join(np.array(list("abc"))[row]) for row in Q])
    return jaxkt.from_arrays(student=student, item=item, skill=skills[item], correct=correct.ravel()), held


def by_enumeration(fitted, data):
    """The log-likelihood of a static DINA or DINO, and each student's chance of each skill, in float64."""
    shares = fitted.parameters().filter(pl.col("parameter").str.starts_with("profile"))
    profiles = [set(name[len("profile[") : -1].split("+")) for name in shares["parameter"]]
    errors = {
        str(item): rest for item, *rest in fitted.parameters("item").select("item", "guess", "slip").rows()
    }
    joint, needs = (
        np.tile(np.log(shares["value"] / shares["value"].sum()), (data.n_students, 1)),
        all if fitted.filter.link == "dina" else any,
    )
    for code, item in enumerate(data.bank.items.texts):
        skills = data.bank.combinations.texts[data.bank.item_combination[code]].split("~~")
        (guess, slip), own = errors[item], data.item == code
        p = np.array([1 - slip if needs(skill in held for skill in skills) else guess for held in profiles])
        joint[data.student[own]] += np.log(np.where(data.correct[own, None], p, 1 - p))
    evidence = np.logaddexp.reduce(joint, axis=1)
    holds = [[skill in held for skill in data.bank.skills.texts] for held in profiles]
    return evidence.sum(), np.exp(joint - evidence[:, None]) @ np.array(holds)


def assert_matches_enumeration(fitted, data):
    log_likelihood, mastered = by_enumeration(fitted, data)
    p = fitted.probabilities(None, data).astype(float)
    assert fitted.summary.log_likelihood == pytest.approx(log_likelihood, abs=0.02)
    assert np.log(np.where(data.correct, p, 1 - p)).sum() == pytest.approx(log_likelihood, abs=0.05)
    np.testing.assert_allclose(fitted.mastery(data)["p_mastered"], mastered.ravel(), atol=1e-4)


@pytest.mark.parametrize(("link", "enough"), [("dina", 1.0), ("dino", 0.5)])
def test_recovers_guess_and_slip_and_matches_enumeration(link, enough):
    data, _ = sitting(lambda share: np.where(share >= enough, 0.9, 0.2))
    fitted = fit(DINA(link), data)
    np.testing.assert_allclose(
        fitted.parameters("item").select("guess", "slip"), [[0.2, 0.1]] * 18, atol=0.04
    )
    assert_matches_enumeration(fitted, data)


def test_fits_the_fraction_subtraction_test(real_data):
    data = jaxkt.read(real_data / "fraction_subtraction" / "responses.csv")
    fitted = fit(DINA(shrink=False), data)
    assert fitted.summary.converged and fitted.summary.log_likelihood > -4402.5
    assert_matches_enumeration(fitted, data)


def test_gdina_finds_partial_success():
    data, held = sitting(lambda share: 0.1 + 0.8 * share)
    fitted = fit(DINA("gdina"), data)
    pairs = fitted.parameters("item").drop_nulls("lacking_2")
    expected = {"lacking_none": 0.9, "lacking_1": 0.5, "lacking_2": 0.5, "lacking_1_2": 0.1}
    assert len(pairs) == 9 and {name: pairs[name].mean() for name in expected} == pytest.approx(
        expected, abs=0.03
    )
    assert ((fitted.mastery(data)["p_mastered"] > 0.5) == held.ravel()).mean() > 0.95


def test_with_the_true_parameters_the_dynamic_model_is_the_simulators_exact_filter():
    cdm = CDM(
        students=3,
        steps=25,
        items=12,
        prerequisites={"a": (), "b": ("a",), "c": ("a", "b")},
        learn=(0.2, 0.02),
    )
    simulation, states = cdm.simulate(), list(itertools.product([0, 1], repeat=3))
    true = {(name, item): value for name, _, item, value in zip(*simulation.parameters.values(), strict=True)}

    def chance(now, before=None):
        total = 1.0
        for skill, held in enumerate(now):
            unready = not all(now[:skill])
            p = (
                cdm.initial[unready]
                if before is None
                else 1 - cdm.forget[unready]
                if before[skill]
                else cdm.learn[unready]
            )
            total *= p if held else 1 - p
        return total

    moves, expected = np.array([[chance(now, before) for now in states] for before in states]), []
    rows = simulation.data.to_polars().select("item", "skill", "correct").rows()
    for place, (item, skill, correct) in enumerate(rows):
        if place % 125 == 0:
            belief = np.array([chance(now) for now in states])
        elif place % 5 == 0:
            belief = belief @ moves
        p = np.array(
            [1 - true["slip", item] if now["abc".index(skill)] else true["guess", item] for now in states]
        )
        expected.append(np.average(p, weights=belief))
        belief = belief * (p if correct else 1 - p)
    exact = jaxkt.from_parameters(cdm.model(), simulation.parameters)
    np.testing.assert_allclose(exact.predict(simulation.data), expected, atol=1e-5)


def test_the_dynamic_model_is_fitted_nearly_to_its_ceiling():
    cdm = CDM(students=400, steps=30, items=30, prerequisites={"a": (), "b": ("a",), "c": ("b",)})
    simulation = cdm.simulate()
    train, test = simulation.data.split(0.3)
    ceiling = jaxkt.evaluate(jaxkt.from_parameters(cdm.model(), simulation.parameters), test)
    assert jaxkt.evaluate(fit(cdm.model(), train), test).log_loss == pytest.approx(
        ceiling.log_loss, abs=0.003
    )


def test_the_sweep_for_many_skills_equals_the_matrix(monkeypatch):
    cdm = CDM(students=2, steps=10, items=60)
    simulation = cdm.simulate()
    by_matrix = jaxkt.from_parameters(cdm.model(), simulation.parameters).predict(simulation.data)
    monkeypatch.setattr("jaxkt.models.dina.MATRIX_UP_TO", 0)
    # Other settings, so that the program is compiled anew.
    swept = jaxkt.from_parameters(cdm.model(), simulation.parameters, shrink=False)
    np.testing.assert_allclose(swept.predict(simulation.data), by_matrix, atol=1e-5)


def test_too_many_skills_are_refused():
    with pytest.raises(jaxkt.InputError, match=r"at most 12 skills, but the data has 40.*conjunctive"):
        fit("dina", table([("s", f"q{n}", f"k{n}", n % 2) for n in range(40)]))


def test_a_prerequisite_that_is_no_skill_is_refused():
    with pytest.raises(jaxkt.InputError, match="'z'"):
        fit(DINA(dynamic=True, prerequisites={"a": ["z"]}), sitting(lambda share: share, 10)[0])
