from collections import defaultdict

import numpy as np

from tests.helpers import answers_of, fit, learners, raw_parameters, sigmoid


def test_matches_a_hand_loop_in_float64():
    fitted, test = fit("elo", learners()), learners(students=5, answers=80, seed=1)
    values, expected = raw_parameters(fitted), []
    for answers in answers_of(fitted, test):
        rating, count = defaultdict(float), defaultdict(int)
        for item, skills, correct, _ in answers:
            hard = (
                values["mean_difficulty"]
                + values["skill_offset"][skills].mean()
                + values["item_offset"][item]
            )
            p = sigmoid(rating["overall"] + np.mean([rating[skill] for skill in skills]) - hard)
            expected.append(p)
            for name in ["overall", *skills]:
                step, decay, floor = values["overall" if name == "overall" else "skill"]
                rating[name] += (floor + step / (1 + decay * count[name])) * (correct - p)
                count[name] += 1
    np.testing.assert_allclose(fitted.predict(test), expected, atol=1e-5)


def test_fit_finds_which_items_are_hard():
    items = fit("elo", learners(students=300)).parameters("item")
    assert np.corrcoef([int(item[1:]) for item in items["item"]], items["difficulty"])[0, 1] > 0.97


def test_has_no_intervals():
    fitted, test = fit("elo", learners()), learners(students=2)
    for frame in (fitted.trace(test), fitted.mastery(test)):
        assert frame["lower"].null_count() == frame["upper"].null_count() == len(frame)
