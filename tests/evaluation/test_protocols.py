import numpy as np
import pytest

import jaxkt
from jaxkt.data.history import join
from jaxkt.evaluation.protocols import Protocol
from jaxkt.evaluation.scores import score
from tests.helpers import learners, table


class Counter:
    """Predicts a hundredth for each outcome that it was shown before."""

    def probabilities(self, history, targets):
        both, is_target = join(history, targets)
        shown = both.correct >= 0
        before = np.cumsum(shown) - shown
        return (before - np.repeat(before[both.starts], both.lengths))[is_target] / 100


DATA = table(
    [("a", f"q{n}", "A", correct) for n, correct in enumerate([1, 0, -1, 1, 1, 0])] + [("b", "q0", "A", 1)],
    step=[0, 0, 1, 1, 1, 2, 0],
)


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        (Protocol("next"), [0, 1, 2, 2, 3, 4, 0]),
        (Protocol("next-step"), [0, 0, 2, 2, 2, 4, 0]),
        (Protocol("holdout", 2, 2), [np.nan, np.nan, np.nan, 2, 2, np.nan, np.nan]),
    ],
)
def test_each_protocol_shows_what_it_says(protocol, expected):
    np.testing.assert_allclose(100 * protocol.predict(Counter(), DATA), expected)


def test_a_history_cut_inside_a_step_does_not_show_that_step():
    early = DATA.position < 4
    p = Protocol("next-step").predict(Counter(), DATA.take(~early), DATA.take(early))
    np.testing.assert_allclose(100 * p, [2, 4])


def test_holdout_counts_short_students_and_refuses_when_all_are():
    result = jaxkt.evaluate(Counter(), DATA, protocol="holdout", seen=2, targets=2)
    assert (result.protocol, result.answers, result.students_left_out) == ("holdout", 2, 1)
    with pytest.raises(jaxkt.InputError, match="longest history has 5"):
        jaxkt.evaluate(Counter(), DATA, protocol="holdout")


def test_a_history_that_holds_the_targets_or_later_answers_is_refused():
    early = DATA.position < 2
    for targets, history in [(DATA, DATA), (DATA.take(early), DATA.take(~early))]:
        with pytest.raises(jaxkt.InputError, match="history of student 'a'"):
            jaxkt.evaluate(Counter(), targets, history)


def test_the_same_answers_read_twice_are_refused_as_their_own_history():
    with pytest.raises(jaxkt.InputError, match="history"):
        jaxkt.evaluate(Counter(), learners(), learners())


def test_paired_gaps_are_tighter_than_the_separate_intervals():
    data = learners()
    p = 0.8 - np.array([int(item[1:]) for item in data.bank.items.texts])[data.item] / 25
    scores = score(data, {"good": p, "worse": p**0.1}, Protocol())
    worse = scores["worse"]
    assert worse.log_loss_gap == pytest.approx(worse.log_loss - scores["good"].log_loss)
    assert worse.auc_gap_lower == pytest.approx(0) == worse.auc_gap_upper
    assert worse.auc_upper - worse.auc_lower > 0.02


def test_a_prediction_that_is_no_probability_is_refused():
    with pytest.raises(jaxkt.InputError, match="no probability"):
        score(DATA, {"broken": np.full(len(DATA), np.nan)}, Protocol())
