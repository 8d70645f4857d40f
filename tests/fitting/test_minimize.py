import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from jaxkt.fitting.lbfgs.minimize import minimize

START = np.array([-1.2, 1.0])


def rosenbrock(point):
    return rosen(point.astype(float)), rosen_der(point.astype(float))


def test_it_follows_a_curved_valley_to_the_minimum():
    found = minimize(rosenbrock, START)
    np.testing.assert_allclose(found.best.point, 1, atol=2e-3)
    assert found.converged and found.evaluations < 70


def test_it_says_when_it_runs_out_of_evaluations():
    found = minimize(rosenbrock, START, most_evaluations=10)
    assert not found.converged and 10 <= found.evaluations < 15 and found.best.value < rosen(START)


@pytest.mark.parametrize("outside", [(np.nan, 0.0), (np.inf, 0.0), (-99.0, np.nan)])
def test_a_step_that_ends_where_the_function_is_not_finite_is_shortened(outside):
    tried = []

    def barrier(point):
        tried.append(point.min())
        if point.min() <= 0:
            return outside[0], np.full(2, outside[1])
        return (100 * point - np.log(point)).sum(), 100 - 1 / point

    found = minimize(barrier, np.array([0.5, 0.2]))
    np.testing.assert_allclose(found.best.point, 0.01, rtol=1e-2)
    assert found.converged and min(tried) < 0


def test_a_start_that_is_not_finite_and_a_wrong_gradient_do_not_pass_for_a_minimum():
    broken = minimize(lambda point: (np.nan, point), START)
    assert not broken.converged and not broken.best.is_finite and broken.evaluations == 1
    assert not minimize(lambda point: (rosen(point), -rosen_der(point)), START).converged
