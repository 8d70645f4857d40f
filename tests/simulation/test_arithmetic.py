import itertools
import math
import random
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxkt
from jaxkt.data.building import from_arrays
from jaxkt.simulation import Arithmetic
from jaxkt.simulation.arithmetic import rules
from jaxkt.simulation.arithmetic.bayes import ArithmeticBayes

SLOTS = ["no-carry", "round-down", "times", "times", "number", "big-operand", "negatives"]
COUNTS = [0.1, *(0.9 * weight / 1.25 for weight in (0.1, 0.2, 0.3, 0.3, 0.2, 0.1, 0.05))]
DIVIDE = "What is {} / {}, rounded to the nearest integer?".format
pytestmark = pytest.mark.filterwarnings("ignore::jaxkt.FitWarning")


def parsed(text):
    a, sign, b = re.match(r"What is (\d+) (.) (\d+)", text).groups()
    return int(a), sign, int(b)


def chance(question, misconceptions):
    """Works the sum as the student would, keeping every answer that they might give."""
    a, sign, b = question
    key = round(a / b) if sign == "/" else {"+": a + b, "-": a - b, "*": a * b}[sign]
    answers = [key]
    for kind, x in misconceptions:
        if kind == "no-carry" and sign == "+" and a + b >= 10:
            answers = [int(f"{a // 10 + b // 10}{(a % 10 + b % 10) % 10}")]
        elif kind == "round-down" and sign == "/":
            answers = [a // b]
        elif x in (a, b) and (kind == "number" or sign == "*"):
            answers = [answer + miss for answer in answers for miss in (-1, 1)]
        elif kind == "big-operand" and max(a, b) > 10:
            answers = [answer + 10**6 for answer in answers]
        elif kind == "negatives" and key < 0:
            answers = [answer + 10**6 * (answer < 0) for answer in answers]
    return answers.count(key) / len(answers)


def one_student(texts, correct):
    return from_arrays(student=[0] * len(texts), item=texts, item_text=texts, correct=correct)


@pytest.fixture(scope="module")
def simulation():
    return Arithmetic().simulate(seed=0)


def test_students_are_as_able_and_as_varied_as_the_papers(simulation):
    accuracy = simulation.data.correct.reshape(2000, 210).mean(axis=1)
    assert abs(accuracy.mean() - 0.55) < 0.02 and abs(accuracy.std() - 0.20) < 0.02
    assert simulation.states["misconception_count"].mean() == pytest.approx(3.276, abs=0.12)


def test_questions_and_single_misconceptions_have_the_counts_worked_out_by_hand():
    assert np.bincount(rules.questions().operation).tolist() == [256, 256, 100, 55]
    for kind, wrong in [("no-carry", 76), ("round-down", 10), ("negatives", 120)]:
        assert (rules.chances_if_mastered([rules.Misconception(kind)], "in-order") == 0).sum() == wrong


@given(st.permutations(SLOTS), st.integers(0, 7), st.randoms(use_true_random=False))
def test_any_profile_answers_as_the_sums_worked_one_by_one(order, count, rng):
    held = [(kind, rng.randint(6, 9) if kind in ("times", "number") else None) for kind in order[:count]]
    questions = list(map(parsed, rules.questions().codes))
    ours = [rules.Misconception(*pair) for pair in held]
    assert rules.chances_if_mastered(ours, "in-order").tolist() == [chance(q, held) for q in questions]
    each_alone = [all(chance(q, [one]) for one in held) for q in questions]
    assert rules.chances_if_mastered(ours, "any").tolist() == each_alone


def test_the_written_states_explain_the_answers(simulation):
    answers = simulation.data.to_polars()
    for state in random.Random(0).sample(simulation.true_states().to_dicts(), 20):
        words = [word for word in state["misconceptions"].split() if word != "none"]
        held = [(word[:-2], int(word[-1])) if word[-1].isdigit() else (word, None) for word in words]
        for row in answers.filter(student=state["student"]).to_dicts():
            assert abs(row["correct"] - state[row["skill"]] * chance(parsed(row["item_text"]), held)) < 1
        always_wrong = re.search(r"Always wrong: (.*?)\.", state["description"])[1]
        assert all((name in always_wrong) != state[name] for name in rules.OPERATIONS)
        assert all(str(x) in state["description"] for _, x in held if x)


@pytest.mark.slow
def test_bayes_equals_the_sum_over_every_ordered_state():
    texts = ["What is 12 + 3?", "What is 6 + 11?", "What is 6 * 7?", DIVIDE(6, 3), "What is 6 - 2?"]
    texts += ["What is 6 * 7?", DIVIDE(7, 2), "What is 2 - 12?", "What is 13 + 1?", "What is 6 + 2?"]
    correct = np.array([1, 1, 1, 1, 0, 0, 0, 0, 1, 0])
    questions, weights, chances = list(map(parsed, texts)), [], []
    for count in range(8):
        for order in set(itertools.permutations(SLOTS, count)):
            ways = (2 if "times" in order else 1) / math.perm(7, count)
            # No question here has the operand 8 or 9, so one stands for both.
            options = [[6, 7, 8] if kind in ("times", "number") else [None] for kind in order]
            for xs in itertools.product(*options):
                weights.append(COUNTS[count] * ways * math.prod(0.5 if x == 8 else 0.25 for x in xs if x))
                chances.append([chance(q, zip(order, xs, strict=True)) for q in questions])
    evidence = np.zeros(len(texts))
    for mastered in itertools.product([0, 1], repeat=4):
        p = np.array(chances) * [mastered["+-*/".index(sign)] for _, sign, _ in questions]
        prior = np.array(weights) * math.prod(0.75 if held else 0.25 for held in mastered)
        evidence += prior @ np.where(correct, p, 1 - p).cumprod(axis=1)
    of_outcome = evidence / [1, *evidence[:-1]]
    predicted = ArithmeticBayes().probabilities(None, one_student(texts, correct))
    np.testing.assert_allclose(predicted, np.where(correct, of_outcome, 1 - of_outcome), atol=1e-12)


@pytest.mark.parametrize("rule", rules.RULES)
@pytest.mark.slow
def test_the_ceiling_is_calibrated_and_found_again_in_the_written_file(tmp_path, rule):
    Arithmetic(students=300, answers=70, rule=rule).simulate(seed=1).write(tmp_path / "a.csv")
    data = jaxkt.read(tmp_path / "a.csv")
    assert Arithmetic.ceiling(data) == ArithmeticBayes(rule)
    direct = jaxkt.evaluate(ArithmeticBayes(rule), data, protocol="holdout", targets=20)
    assert direct.accuracy > 0.97 and direct.ece < 0.01
    (row,) = jaxkt.compare(["elo"], data, data, protocol="holdout", targets=20).to_dicts()
    assert row["majority_rate"] < row["accuracy"] < row["ceiling_accuracy"] == direct.accuracy


@pytest.mark.slow
def test_other_students_on_the_same_questions_get_no_ceiling():
    data = Arithmetic(students=210, answers=30).simulate().data
    coins = np.random.default_rng(0).integers(2, size=len(data), dtype=np.int8)
    for changed in (data.student >= 0, data.student >= 205):
        other = replace(data, correct=np.where(changed, coins, data.correct))
        assert "ceiling_auc" not in jaxkt.compare(["elo"], other, other).columns
        with pytest.raises(jaxkt.InputError, match="cannot give"):
            ArithmeticBayes().probabilities(None, other)


@pytest.mark.parametrize("settings", [{"students": 0}, {"rule": "all"}, {"students": 10**7}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(jaxkt.InputError):
        Arithmetic(**settings)
