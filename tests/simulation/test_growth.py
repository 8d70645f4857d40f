import numpy as np
import pytest

from jaxkt.simulation import GrowthStudents


def test_skills_grow_and_correlate_and_answers_follow_their_chances():
    simulation = GrowthStudents(students=3000, steps=10, correlation=0.5).simulate(seed=0)
    first, second = (simulation.states[f"ability_{skill}"].reshape(3000, 10) for skill in (0, 1))
    assert (first[:, -1] - first[:, 0]).mean() == pytest.approx(1.9, abs=0.1)
    assert np.corrcoef(first[:, 0], second[:, 0])[0, 1] == pytest.approx(0.5, abs=0.04)
    likely = simulation.p_correct > 0.7
    assert simulation.data.correct[likely].mean() == pytest.approx(
        simulation.p_correct[likely].mean(), abs=0.01
    )


def test_an_adaptive_test_repeats_no_item_and_aims_at_even_odds():
    adaptive, random = (
        GrowthStudents(200, 3, 52, items=500, adaptive=adaptive).simulate(seed=0)
        for adaptive in (True, False)
    )
    assert (np.diff(np.sort(adaptive.data.item.reshape(-1, 52))) > 0).all()
    assert np.abs(adaptive.p_correct - 0.5).mean() < 0.7 * np.abs(random.p_correct - 0.5).mean()
