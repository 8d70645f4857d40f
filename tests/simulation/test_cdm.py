import numpy as np
import polars as pl
import pytest

import jaxkt
from jaxkt.simulation import CDM


@pytest.fixture(scope="module")
def simulation():
    return CDM(students=4000, items=60).simulate(seed=0)


def test_first_mastery_matches_the_exact_marginals():
    states = CDM(students=200_000, steps=1, answers_a_step=1).simulate().true_states()
    exact = {"subtract": 0.2, "simplify": 0.08, "convert": 0.056, "whole-number": 0.0512, "separate": 0.05768}
    assert {skill: states[skill].mean() for skill in exact} == pytest.approx(exact, abs=0.002)


def test_last_mastery_matches_the_exact_chain(simulation):
    last = simulation.true_states().filter(step=99).drop("student", "step").mean().row(0)
    assert last == pytest.approx((0.83, 0.75, 0.64, 0.54, 0.56, 0.47), abs=0.03)


def test_answers_follow_the_true_states(simulation):
    states = simulation.true_states().unpivot(index=["student", "step"], variable_name="skill")
    answers = (
        simulation.data.to_polars()
        .with_columns(p=simulation.p_correct)
        .join(states, ["student", "step", "skill"])
    )
    assert len(answers) == 4000 * 100 * 5
    assert answers.filter(value=1)["p"].min() >= 0.8
    assert answers.filter(value=0)["p"].max() <= 0.3
    by_item = answers.group_by("item", "value").agg((pl.col("correct") - pl.col("p")).mean())
    assert by_item["correct"].abs().max() < 0.02


def test_the_seed_decides_everything():
    first, again, other = (CDM(students=5).simulate(seed).data.correct for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_circular_prerequisites_are_refused():
    with pytest.raises(jaxkt.InputError, match="circle"):
        CDM(prerequisites={"a": ("b",), "b": ("a",)}).simulate()
