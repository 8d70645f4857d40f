import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_expit

import jaxkt
from jaxkt import IRT, MIRT
from jaxkt.simulation import IRTStudents
from tests.helpers import fit, learners, sigmoid, table

GRID = np.linspace(-9, 9, 3001)
BANK = pl.DataFrame(
    {
        "item": list("abcde"),
        "discrimination": [0.6, 1.0, 1.4, 2.0, 1.1],
        "difficulty": [-1.5, -0.3, 0.2, 0.9, 2.0],
        "guess": [0.1, 0.25, 0.2, 0.15, 0.3],
        "slip": [0.02, 0.1, 0.05, 0.03, 0.08],
    }
)
COLUMNS = {"2pl": 3, "3pl": 4, "4pl": 5}


def curves(bank, abilities):
    """`[items, abilities]`."""
    a, b, guess, slip = (
        bank[name].to_numpy()[:, None] if name in bank.columns else 0.0 for name in BANK.columns[1:]
    )
    return guess + (1 - guess - slip) * sigmoid(a * (abilities - b))


def sitting(answers, **more):
    return table([("s", "abcde"[item], "all", correct) for item, correct in answers], **more)


def with_truth(fitted, simulation):
    true = pl.DataFrame(simulation.parameters).drop("skill")
    true = true.unpivot(index="item", variable_name="parameter", value_name="true")
    return fitted.parameters().join(true, ["item", "parameter"])


answer_lists = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 1)), min_size=1, max_size=30)


@pytest.mark.parametrize("kind", COLUMNS)
@given(answer_lists)
def test_matches_a_dense_grid_in_float64(kind, answers):
    bank = BANK[:, : COLUMNS[kind]]
    model, p, weights, expected = (
        jaxkt.from_parameters(IRT(kind), bank),
        curves(bank, GRID),
        np.exp(-(GRID**2) / 2),
        [],
    )
    for item, correct in answers:
        expected.append(np.average(p[item], weights=weights))
        weights = weights * (p[item] if correct else 1 - p[item])
    np.testing.assert_allclose(model.predict(sitting(answers)), expected, atol=2e-5)
    mean = np.average(GRID, weights=weights)
    sd = np.sqrt(np.average((GRID - mean) ** 2, weights=weights))
    assert model.abilities(sitting(answers)).row(0)[1:] == pytest.approx((mean, sd), abs=1e-4)


def test_drift_matches_moment_matching_on_a_dense_grid():
    answers = np.random.default_rng(0).integers([5, 2], size=(60, 2)).tolist()
    model = jaxkt.from_parameters(IRT(drift=True), BANK[:, :3].with_columns(persistence=0.9, drift_sd=0.3))
    p, mean, variance, expected = curves(BANK[:, :3], GRID), 0.0, 1.0, []
    for item, correct in answers:
        weights = np.exp(-((GRID - mean) ** 2) / (2 * variance))
        expected.append(np.average(p[item], weights=weights))
        weights *= p[item] if correct else 1 - p[item]
        mean = np.average(GRID, weights=weights)
        mean, variance = 0.9 * mean, 0.81 * np.average((GRID - mean) ** 2, weights=weights) + 0.09
    np.testing.assert_allclose(model.predict(sitting(answers)), expected, atol=5e-4)


LSAT = {
    "lsat6": (
        -2466.653,
        [0.8254, 0.7229, 0.8905, 0.6886, 0.6575],
        "difficulty",
        [-3.3597, -1.3696, -0.2799, -1.8659, -3.1236],
    ),
    "lsat7": (
        -2658.805,
        [0.988, 1.081, 1.706, 0.765, 0.736],
        "intercept",
        [1.856, 0.808, 1.804, 0.486, 1.855],
    ),
}


@pytest.mark.parametrize("name", LSAT)
def test_reproduces_the_published_lsat_fits(real_data, name):
    log_likelihood, discrimination, location, values = LSAT[name]
    fitted = fit(IRT(shrink=False), real_data / "lsat" / f"{name}.csv")
    items = fitted.parameters("item")
    assert fitted.summary.log_likelihood == pytest.approx(log_likelihood, abs=0.01)
    np.testing.assert_allclose(items["discrimination"], discrimination, atol=0.003)
    np.testing.assert_allclose(items[location], values, atol=0.006)
    assert "difficulty = -intercept / discrimination" in items["parameterisation"][0]


def test_em_finds_the_maximum_that_a_general_optimiser_does_with_answers_missing():
    answers = IRTStudents(students=600, items=5).simulate().data.correct.reshape(-1, 5).astype(float)
    answers[np.random.default_rng(0).random(answers.shape) < 0.2] = np.nan
    nodes, weights = np.polynomial.hermite_e.hermegauss(61)

    def loss(values):
        logit = values[:5, None] * nodes + values[5:, None]
        joint = (answers == 1) @ log_expit(logit) + (answers == 0) @ log_expit(-logit)
        return -np.log(np.exp(joint) @ weights / weights.sum()).sum()

    best = minimize(loss, np.repeat([1.0, 0.0], 5))
    fitted = fit(IRT(shrink=False), pl.DataFrame(answers, [f"q{n}" for n in range(5)], nan_to_null=True))
    items = fitted.parameters("item")
    assert fitted.summary.log_likelihood == pytest.approx(-best.fun, abs=0.005)
    np.testing.assert_allclose([*items["discrimination"], *items["intercept"]], best.x, atol=0.02)


@pytest.mark.parametrize("shrink", [True, False])
@pytest.mark.parametrize("kind", ["1pl", "2pl", "3pl"])
@pytest.mark.slow
def test_intervals_cover_the_true_parameters(kind, shrink):
    simulations = [IRTStudents(students=4000, kind=kind).simulate(seed) for seed in range(8)]
    both = pl.concat(with_truth(fit(IRT(kind, shrink=shrink), one.data), one) for one in simulations)
    assert (both["value"] - both["true"]).abs().median() < 0.1
    assert 0.92 <= both["true"].is_between(both["lower"], both["upper"]).mean() <= 0.98


def test_the_4pl_finds_its_ceilings():
    simulation = IRTStudents(students=10_000, kind="4pl").simulate()
    errors = with_truth(fit(IRT("4pl"), simulation.data), simulation).group_by("parameter")
    errors = dict(errors.agg((pl.col("value") - pl.col("true")).abs().mean()).rows())
    assert errors["slip"] < 0.025 and errors["guess"] < 0.045 and errors["difficulty"] < 0.15


def test_holes_in_a_matrix_are_no_wrong_answers():
    wide = pl.DataFrame(
        {"student": ["x", "y", "z"], "q1": [1, None, 0], "q2": [None, None, 1], "q3": [0, 1, None]}
    )
    long = wide.unpivot(index="student", variable_name="item", value_name="correct").drop_nulls()
    from_wide, from_long = (fit("irt", data).parameters("item").sort("item") for data in (wide, long))
    np.testing.assert_allclose(from_wide["difficulty"], from_long["difficulty"], atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_the_scale_is_never_upside_down(seed):
    rows = (
        IRTStudents(students=40, items=10)
        .simulate(seed)
        .data.to_polars()
        .select("student", "item", "skill", "correct")
        .rows()
    )
    rows += [(100 + right, item, 0, right) for right in (0, 1) for item in range(10)]
    fitted = fit("irt", table(rows), seed=seed)
    ability = dict(fitted.abilities(table(rows)).select("student", "ability").rows())
    assert fitted.parameters("item")["discrimination"].min() > 0
    assert (ability[100], ability[101]) == (min(ability.values()), max(ability.values()))


def test_a_bank_that_is_too_hard_does_not_pull_the_estimate_up():
    model = jaxkt.from_parameters("irt", {"item": list("abcde"), "difficulty": np.linspace(2, 3.5, 5)})
    path = [model.abilities(sitting([(item, 0) for item in range(n)])).row(0) for n in range(1, 6)]
    _, ability, sd = np.array(path, object).T
    assert ability[0] < 0 and (np.diff(ability) < 0).all() and ((sd > 0.5) & (sd < 1)).all()


@pytest.mark.parametrize("shrink", [True, False])
def test_an_item_that_nobody_got_right_is_flagged_and_harms_no_other(shrink):
    frame = IRTStudents(students=1000, items=20).simulate().data.to_polars()
    spoiled = frame.with_columns(correct=pl.col("correct") * (pl.col("item") != 19))
    with pytest.warns(jaxkt.FitWarning, match="only wrong answers: item '19'"):
        items = jaxkt.fit(IRT(shrink=shrink), spoiled, progress=False).parameters("item")
    without = fit(IRT(shrink=shrink), frame.filter(pl.col("item") != 19)).parameters("item")
    assert items["difficulty"].is_finite().all()
    np.testing.assert_allclose(items["difficulty"][:19], without["difficulty"], atol=0.06)


def test_anchors_put_an_abler_group_on_the_banks_scale():
    rng = np.random.default_rng(0)
    bank = pl.DataFrame(
        {"item": range(20), "discrimination": rng.uniform(0.8, 1.8, 20), "difficulty": rng.normal(1, 1, 20)}
    )
    item, student = np.indices((20, 5000)).reshape(2, -1)
    correct = rng.random((20, 5000)) < curves(bank, rng.normal(1, 1.3, 5000))
    fitted = fit(
        "irt", jaxkt.from_arrays(student=student, item=item, correct=correct.ravel()), anchors=bank[:8]
    )
    items, shared = fitted.parameters("item"), dict(fitted.parameters().select("parameter", "value").rows())
    np.testing.assert_allclose(items["difficulty"][:8], bank["difficulty"][:8], atol=1e-5)
    np.testing.assert_allclose(items["difficulty"], bank["difficulty"], atol=0.15)
    assert items["difficulty_se"].is_null().to_list() == [True] * 8 + [False] * 12
    assert (shared["ability_mean"], shared["ability_sd"]) == pytest.approx((1, 1.3), abs=0.06)


def test_information_follows_the_textbook_formula():
    model, at = jaxkt.from_parameters(IRT("3pl"), BANK[:, :4]), np.array([-2.0, 0.0, 1.5])
    p, a, guess = (
        curves(BANK[:, :4], at),
        BANK["discrimination"].to_numpy()[:, None],
        BANK["guess"].to_numpy()[:, None],
    )
    expected = a**2 * (1 - p) / p * ((p - guess) / (1 - guess)) ** 2
    np.testing.assert_allclose(model.item_information(at)["information"], expected.ravel(), atol=2e-4)
    np.testing.assert_allclose(
        model.test_information(at, ["b", "c"])["se"], expected[1:3].sum(axis=0) ** -0.5, rtol=2e-3
    )


def test_reliability_is_the_squared_correlation_with_true_ability():
    simulation = IRTStudents(students=4000, items=20).simulate()
    fitted = fit("irt", simulation.data)
    true = np.corrcoef(fitted.abilities(simulation.data)["ability"], simulation.states["ability"])[0, 1] ** 2
    assert fitted.reliability(simulation.data) == pytest.approx(true, abs=0.015)


def test_item_fit_singles_out_an_item_that_able_students_overthink():
    simulation = IRTStudents(students=3000, items=60).simulate()
    frame, middling = simulation.data.to_polars(), np.abs(simulation.states["ability"] - 0.3) < 0.7
    frame = frame.with_columns(
        correct=np.where(frame["item"] == 0, middling[frame["student"]], frame["correct"])
    )
    items = fit("irt", frame).item_fit(frame)
    assert items["p_value"][0] < 1e-9 and (items["p_value"][1:] < 0.05).mean() < 0.15
    assert items["infit"][1:].is_between(0.95, 1.05).all()


def two_abilities(correlation, students=3000):
    rng = np.random.default_rng(0)
    ability = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], students)
    slopes = np.tile([[1.5, 0], [0, 1.5], [1.0, 1.0]], (8, 1))
    student, item = np.indices((students, 24)).reshape(2, -1)
    correct = rng.logistic(size=(students, 24)) < ability @ slopes.T + np.linspace(-1, 1, 24)
    skill = np.array(["x", "y", "x~~y"])[item % 3]
    return (
        jaxkt.from_arrays(student=student, item=item, skill=skill, correct=correct.ravel()),
        ability,
        slopes,
    )


def test_exploratory_mirt_recovers_the_slopes_up_to_a_reflection():
    data, _, slopes = two_abilities(0.0)
    fitted = fit(MIRT(shrink=False), data)
    found = fitted.parameters("item").select("discrimination_1", "discrimination_2").to_numpy()
    assert np.abs(np.abs(found) - slopes).mean() < 0.1
    assert fitted.summary.log_likelihood > fit(IRT(shrink=False), data).summary.log_likelihood + 1000


@pytest.mark.slow
def test_mirt_by_skill_recovers_each_ability_and_their_correlation():
    data, ability, _ = two_abilities(0.5)
    fitted = fit(MIRT(by_skill=True), data)
    found = fitted.abilities(data).pivot("dimension", index="student", values="ability")
    assert min(np.corrcoef(found[name], ability[:, at])[0, 1] for at, name in enumerate("xy")) > 0.85
    loadings = fitted.parameters().filter(pl.col("parameter").str.starts_with("general_loading"))["value"]
    assert loadings.product() == pytest.approx(0.5, abs=0.08)


def test_a_gaussian_belief_stays_near_the_exact_one_in_two_dimensions():
    slopes = np.array([[1.2, 0], [0.3, 1.0], [0.8, 0.8], [0.1, 1.4], [1.0, 0.4]])
    bank = {"item": list("abcde"), "discrimination_1": slopes[:, 0], "discrimination_2": slopes[:, 1]}
    model = jaxkt.from_parameters("mirt", bank | {"intercept": np.linspace(-1, 1, 5)})
    points = np.stack(np.meshgrid(GRID[::20], GRID[::20])).reshape(2, -1)
    p, weights = (
        sigmoid(slopes @ points + np.linspace(-1, 1, 5)[:, None]),
        np.exp(-(points**2).sum(axis=0) / 2),
    )
    answers, expected = np.random.default_rng(0).integers([5, 2], size=(25, 2)).tolist(), []
    for item, correct in answers:
        expected.append(np.average(p[item], weights=weights))
        weights = weights * (p[item] if correct else 1 - p[item])
    np.testing.assert_allclose(model.predict(sitting(answers)), expected, atol=0.01)


def test_the_table_of_a_fit_without_items_gives_the_model_back():
    log = learners().to_polars().drop("item")
    fitted = fit(IRT(), log)
    rebuilt = jaxkt.from_parameters("irt", fitted.parameters())
    np.testing.assert_allclose(rebuilt.predict(log), fitted.predict(log), atol=1e-5)
