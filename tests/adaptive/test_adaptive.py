import numpy as np
import polars as pl
import pytest
from scipy.special import entr

import jaxkt
from jaxkt.errors import InputError
from tests.helpers import sigmoid, table

pytestmark = pytest.mark.slow
ITEMS = 60
RNG = np.random.default_rng(0)
SLOPE, DIFFICULTY = np.exp(RNG.normal(0, 0.4, ITEMS)), RNG.normal(size=ITEMS)
SKILL = np.array(["A", "B", "C"])[np.arange(ITEMS) % 3]
TRUTH = sigmoid(SLOPE * (RNG.normal(size=(128, 1)) - DIFFICULTY))
GRID = np.linspace(-6, 6, 1201)
CURVES = sigmoid(SLOPE * (GRID[:, None] - DIFFICULTY))


@pytest.fixture(scope="module")
def model():
    bank = {"item": np.arange(ITEMS), "skill": SKILL, "discrimination": SLOPE, "difficulty": DIFFICULTY}
    return jaxkt.from_parameters("irt", bank)


def cohort(model, **rules):
    return model.simulate_tests(TRUTH, among=range(ITEMS), **{"length": 12} | rules).cast({"item": int})


def test_the_criteria_match_a_fine_grid(model):
    weights = np.exp(-0.5 * GRID**2) * CURVES[:, 3] * (1 - CURVES[:, 4])
    weights /= weights.sum()
    p, mean = weights @ CURVES, weights @ GRID
    at_mean = sigmoid(SLOPE * (mean - DIFFICULTY))
    expected = {
        "information": entr(p) + entr(1 - p) - weights @ (entr(CURVES) + entr(1 - CURVES)),
        "fisher": SLOPE**2 * at_mean * (1 - at_mean) * (weights @ (GRID - mean) ** 2),
        "success": -np.abs(p - 0.7),
    }
    for criterion, values in expected.items():
        sitting = model.start().update(3, True).update(4, False).begin_test(criterion=criterion)
        assert sitting.scores()["score"].to_numpy() == pytest.approx(values, rel=0.03, abs=1e-3)
        assert int(sitting.next_item()) == np.where(np.isin(range(ITEMS), [3, 4]), -9, values).argmax()


def test_a_simulated_test_is_the_live_one_and_that_of_next_items(model):
    steps = cohort(model).filter(student=5)
    sitting = model.start().begin_test(length=12)
    for row in steps[1:].iter_rows(named=True):
        assert int(sitting.next_item()) == row["item"]
        sitting = sitting.update(row["item"], row["correct"])
        assert sitting.estimate["ability"] == pytest.approx(row["ability"], abs=1e-4)
    assert sitting.stopped == steps["stopped"][-1] == "length reached"
    error = np.sqrt(np.mean((sitting.scores()["p_correct"].to_numpy() - TRUTH[5]) ** 2))
    assert steps["rmse"][-1] == pytest.approx(error, abs=1e-4)
    answers = [(5, item, SKILL[item], right) for item, right in steps[1:].select("item", "correct").rows()]
    homework = table([*answers[:4], (9, *answers[0][1:])])
    chosen = model.next_items(table(answers[4:8]), homework, length=12).cast({"item": int})
    assert dict(chosen.select("student", "item").rows()) == {5: steps["item"][9], 9: steps["item"][2]}


def test_adapting_beats_random_items_and_homework_helps(model):
    def error(tests):
        return (tests.filter(answers=6)["rmse"] ** 2).mean() ** 0.5

    random = cohort(model, top=ITEMS)
    done = random.filter(pl.col("answers") > 6)
    homework = table(
        [
            (student, item, SKILL[item], right)
            for student, item, right in done.select("student", "item", "correct").rows()
        ]
    )
    after = cohort(model, history=homework, students=range(128))
    assert error(after) < error(cohort(model)) < 0.85 * error(random)
    assert after.join(done, on=["student", "item"]).is_empty()


def test_content_exposure_and_repeats_are_kept_to(model):
    asked = cohort(model, content={"A": 2, "B": 1}, exposure=0.5).drop_nulls("item")
    asked = asked.with_columns(skill=SKILL[asked["item"]])
    assert set(asked.group_by("student", "skill").len().select("skill", "len").rows()) == {("A", 8), ("B", 4)}
    assert asked["item"].value_counts()["count"].max() == 64
    assert not asked.select("student", "item").is_duplicated().any()


def test_each_test_stops_as_soon_as_a_rule_is_met(model):
    tests = cohort(model, length=25, least=3, ability_sd=0.4, precision=0.07, mastered_at=0.5)
    precise, sure = (
        (pl.col("ability_sd") <= 0.4) | (pl.col("sd") <= 0.07),
        (pl.col("lower") >= 0.5) | (pl.col("upper") < 0.5),
    )
    over = ((precise | sure) & (pl.col("answers") >= 3)) | (pl.col("answers") == 25)
    assert tests.select((over == pl.col("stopped").is_not_null()).all()).item()
    last = tests.drop_nulls("stopped").with_columns(able=TRUTH.mean(axis=1) > 0.5)
    assert (
        last.filter(stopped="mastered")["able"].mean()
        > 0.85
        > 0.15
        > last.filter(stopped="not mastered")["able"].mean()
    )
    assert "precise enough" in last["stopped"]


def test_replayed_answers_are_the_real_ones_until_they_run_out(model):
    real = [(1, 7, "B", 1), (1, 8, "C", 0), (1, 7, "B", 0), (2, 9, "A", 1)]
    tests = model.simulate_tests(table(real), length=12).cast({"item": int})
    assert sorted(tests.drop_nulls("item").select("student", "item", "correct").rows()) == [
        (1, 7, 1),
        (1, 8, 0),
        (2, 9, 1),
    ]
    assert tests["stopped"].drop_nulls().to_list() == ["bank exhausted"] * 2


def test_a_bank_that_is_too_hard_and_then_runs_out():
    bank = {"item": [*"abcd"], "discrimination": [1, 1, 1e-6, 1], "difficulty": [2, 2, 3, 3.5]}
    sitting, abilities = jaxkt.from_parameters("irt", bank).start().begin_test(length=5), []
    while not sitting.stopped:
        abilities.append(sitting.estimate["ability"])
        sitting = sitting.update(sitting.next_item(), False)
    assert sitting.asked == ("a", "b", "d", "c") and sitting.stopped == "bank exhausted"
    assert (np.diff(abilities) < 0).all() and 0.8 < sitting.estimate["ability_sd"] < 1
    with pytest.raises(InputError, match="No item is left"):
        sitting.next_item()


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"criterion": "best"}, "information, fisher, success"),
        ({"success": 70}, "between 0 and 1"),
        ({"content": {"Z": 1}}, "no skill 'Z'"),
        ({"content": {"A": -1}}, "share above 0"),
        ({"among": ["nothing"]}, "does not know the item"),
        ({"top": 3}, "seed of their own"),
        ({"lenght": 3}, "no rule 'lenght'"),
    ],
)
def test_bad_rules_are_named(model, rules, cause):
    with pytest.raises(InputError, match=cause):
        model.start().next_item(**rules)
