import itertools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import jaxkt
from jaxkt.errors import InputError
from jaxkt.simulation import BKTStudents
from tests.helpers import fit, learners, sigmoid, table

pytestmark = pytest.mark.slow
PRIOR, LEARN, FORGET, GUESS, SLIP = 0.3, 0.2, 0.1, 0.25, 0.1
VALUES = {"prior": PRIOR, "learn": LEARN, "guess": GUESS, "slip": SLIP}


def bkt(more=None, **settings):
    columns = {name: [value] * 2 for name, value in (VALUES | (more or {})).items()}
    return jaxkt.from_parameters("bkt", {"skill": ["A", "B"], **columns}, **settings)


@pytest.fixture(scope="module")
def forgetful():
    return bkt({"forget": FORGET}, forgets=True)


@pytest.fixture(scope="module")
def drifting():
    bank = {
        "parameter": ["discrimination", "intercept", "persistence", "drift_sd"],
        "value": [1.0, 0.0, 0.95, 0.3],
    }
    return jaxkt.from_parameters("irt", bank | {"item": ["q", "q", None, None]}, drift=True)


def enumerated(answers):
    """P(mastered) before each of the answers and after the last, given all of them."""
    paths = np.array(list(itertools.product((0, 1), repeat=len(answers) + 1)))
    chance = np.column_stack([np.full(len(paths), PRIOR), np.where(paths[:, :-1], 1 - FORGET, LEARN)])
    right = np.where(paths[:, :-1], 1 - SLIP, GUESS)
    weights = np.where(paths, chance, 1 - chance).prod(axis=1) * np.where(answers, right, 1 - right).prod(
        axis=1
    )
    return weights @ paths / weights.sum()


@given(st.lists(st.tuples(st.sampled_from("AB"), st.booleans()), min_size=2, max_size=8))
def test_smoothed_bkt_is_the_sum_over_all_paths(forgetful, answers):
    data = table([(0, skill, skill, right) for skill, right in answers])
    smoothed = forgetful.mastery(data, every_step=True, smoothed=True)
    for skill in "AB":
        practised = np.cumsum([own == skill for own, _ in answers])
        expected = enumerated([right for own, right in answers if own == skill])[practised]
        assert smoothed.filter(skill=skill)["p_mastered"].to_numpy() == pytest.approx(expected, abs=1e-4)


def test_a_smoothed_gaussian_is_near_the_exact_smoother_on_a_grid(drifting):
    answers = [0, 0, 1, 0, 1, 1, 1, 1, 0, 1, 1, 1]
    grid = np.linspace(-6, 6, 601)
    move, right = norm.pdf(grid[None], 0.95 * grid[:, None], 0.3), sigmoid(grid)
    forward, backward = [norm.pdf(grid)], [np.ones(len(grid))]
    for early, late in zip(answers, answers[::-1], strict=True):
        forward.append((forward[-1] * (right if early else 1 - right)) @ move)
        backward.insert(0, move @ backward[0] * (right if late else 1 - right))
    # The belief just after each answer, given all of them, is then carried one step on.
    exact = (np.array(forward) * backward)[:-1] @ move
    exact /= exact.sum(axis=1, keepdims=True)
    data = table([(0, "q", "(none)", one) for one in answers])
    smoothed, filtered = (drifting.trajectories(data, smoothed=own) for own in (True, False))
    assert smoothed["mean"].to_numpy() == pytest.approx(exact @ right, abs=0.01)
    assert smoothed["lower"].to_numpy() == pytest.approx(
        right[(exact.cumsum(axis=1) < 0.05).sum(axis=1)], abs=0.02
    )
    assert np.abs(filtered["mean"].to_numpy() - exact @ right).max() > 0.1


def test_trajectories_are_the_practised_rows_of_every_step(forgetful):
    data = table(
        [
            (student, "q", skill, right)
            for student in (0, 1)
            for skill, right in zip("ABBA", (1, student, 0, 1), strict=True)
        ]
    )
    own = forgetful.trajectories(data)
    whole = own.select("student", "step", "skill").join(
        forgetful.mastery(data, every_step=True), on=["student", "step", "skill"], maintain_order="left"
    )
    assert len(own) == 8 and own["mean"].to_numpy() == pytest.approx(whole["mean"].to_numpy(), abs=1e-6)


def test_a_planned_run_follows_the_markov_chain(forgetful):
    forecast = forgetful.start().forecast(["A"] * 6, paths=1024)
    limit = LEARN / (LEARN + FORGET)
    expected = limit + (PRIOR - limit) * (1 - LEARN - FORGET) ** np.arange(7)
    assert forecast["p_mastered"].to_numpy() == pytest.approx(expected, abs=0.01)
    assert forecast["p_correct"][1:].to_numpy() == pytest.approx(
        GUESS + (1 - SLIP - GUESS) * expected[:-1], abs=0.01
    )
    assert (
        forecast["lower"][0] == forecast["upper"][0]
        and forecast["lower"][3] < forecast["mean"][3] < forecast["upper"][3]
    )


def test_the_practice_needed_matches_a_tree_of_all_answers():
    waiting, reached = [(1.0, PRIOR)], [0.0]
    for _ in range(8):
        grown = []
        for (weight, known), (if_known, if_not) in itertools.product(
            waiting, [(1 - SLIP, GUESS), (SLIP, 1 - GUESS)]
        ):
            chance = known * if_known + (1 - known) * if_not
            grown.append((weight * chance, known * if_known / chance * (1 - LEARN) + LEARN))
        waiting = [one for one in grown if one[1] < 0.9]
        reached.append(1 - sum(weight for weight, _ in waiting))
    found = bkt().start().practice_needed("A", most=8, paths=1024).row(0, named=True)
    assert found["answers_needed"] == np.argmax(np.array(reached) >= 0.5) and found["upper"] is None
    assert found["p_within_most"] == pytest.approx(reached[-1], abs=0.02)
    cohort = bkt().practice_needed(table([(7, "A", "A", 1)] * 4), most=8, paths=1024)
    assert cohort.select("student", "skill", "answers_needed").rows() == [(7, "A", 0)]


def test_a_gap_decays_mastery_and_needs_a_model_of_time(forgetful):
    student = bkt({"decay": 0.1}, decays=True).start().update("A", True, time=0)
    now, later = (student.mastery("A", after_days=days)["p_mastered"][0] for days in (0, 7))
    assert later == pytest.approx(now * np.exp(-0.7), rel=1e-4)
    with pytest.raises(InputError, match="knows nothing of time"):
        forgetful.start().mastery(after_days=7)


def test_the_chance_of_mastery_and_the_distribution_are_the_beliefs(drifting, forgetful):
    student = drifting.start().update("q", True).update("q", True)
    belief = student.belief()["shared"]
    expected = norm.sf(np.log(0.7 / 0.3), belief.mean()[0], belief.stddev()[0])
    assert student.mastery(mastered_at=0.7)["p_mastered"][0] == pytest.approx(expected, abs=1e-3)
    assert float(forgetful.start().belief("B")["skill"].probs) == pytest.approx(PRIOR)


def test_a_check_passes_the_true_model_and_catches_another():
    simulation = BKTStudents(students=200, skills=2).simulate(1)
    model, data = jaxkt.from_parameters("bkt", simulation.parameters), simulation.data
    assert model.predictive_check(data, replicates=60)["p_value"].min() > 0.04
    shuffled = replace(data, correct=np.random.default_rng(0).permutation(data.correct))
    doubted = model.predictive_check(shuffled, replicates=60).filter(pl.col("p_value") < 0.04)
    assert {"spread of students", "right after a right answer"} <= set(doubted["statistic"])


def test_a_state_that_is_no_belief_is_refused():
    elo = fit("elo", data := learners())
    for asking in (
        lambda: elo.trajectories(data, smoothed=True),
        lambda: elo.start().belief(),
        lambda: elo.start().mastery(mastered_at=0.7),
        lambda: elo.start().next_item(criterion="information"),
        lambda: elo.start().next_item(precision=0.1),
    ):
        with pytest.raises(InputError, match="belief"):
            asking()
