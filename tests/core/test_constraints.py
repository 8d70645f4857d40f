"""The constraints' maps, and what a `Param` accepts."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from numpyro.distributions import constraints

import jaxkt
from jaxkt import Param
from jaxkt.batching.host_space import declared_space, first_point, host_params
from jaxkt.beliefs import Covariance, Interval, Positive, Real, Simplex
from jaxkt.core.params.constraints import SumBelow
from jaxkt.core.params.layout import Layout
from jaxkt.core.params.ranges import Range
from tests.helpers import fit, learners

SHARES = [0.1, 0.2, 0.3, 0.4]
MATRIX = np.array([[2.0, 0.6, 0.0], [0.6, 1.0, -0.3], [0.0, -0.3, 0.5]])
CORRELATION = MATRIX / np.sqrt(np.outer(MATRIX.diagonal(), MATRIX.diagonal()))
LOWER = np.tri(3, dtype=bool)

# Each declaration, with a mask of the entries that determine its value.
CASES = {
    "positive": (Param([0.5, 3.0], Positive()), [1, 1]),
    "interval": (Param([0.2, 0.5], Interval(0.1, 0.6)), [1, 1]),
    "sum below": (Param([0.3, 0.4], SumBelow()), [1, 1]),
    "sum below, first fixed": (Param([0.7, 0.2], SumBelow(), fixed=[True, False]), [0, 1]),
    "sum below, second fixed": (Param([0.2, 0.7], SumBelow(), fixed=[False, True]), [1, 0]),
    "simplex": (Param(SHARES, Simplex()), [1, 1, 1, 0]),
    "simplex, one fixed": (Param(SHARES, Simplex(), fixed=[False, True, False, False]), [1, 0, 1, 0]),
    "simplex, last fixed": (Param(SHARES, Simplex(), fixed=[False, False, False, True]), [1, 1, 0, 0]),
    "covariance": (Param(MATRIX, Covariance()), LOWER),
    "correlation": (Param(CORRELATION, constraints.corr_matrix), np.tri(3, k=-1)),
    "ordered": (Param([-1.0, 0.0, 2.0], constraints.ordered_vector), [1, 1, 1]),
    "above one": (Param(1.5, constraints.greater_than(1.0)), 1),
}


def space_of(param):
    return declared_space(Layout.of({"value": param}), {}, 0)


@pytest.mark.parametrize(("param", "determining"), CASES.values(), ids=CASES)
def test_a_map_stays_in_range_goes_back_and_knows_its_jacobian(param, determining):
    space = space_of(param)
    (free,) = space.free
    np.testing.assert_allclose(host_params(space, space.centre).values[0], param.value, atol=1e-5)

    @jax.jit
    def mapped(raw):
        value = space.value(0, raw)
        terms = param.constraint.log_jacobian(raw, space.fixed_values(0))
        log_jacobian = (terms * free if terms.shape == raw.shape else terms).sum()
        return value, space.raw([value])[0], log_jacobian, jax.jacfwd(space.value, 1)(0, raw)

    (raw,) = first_point(space, 0, jitter=1.0)
    value, back, log_jacobian, jacobian = jax.device_get(mapped(raw))
    assert param.constraint.contains(value).all()
    np.testing.assert_array_equal(value[space.fixed[0]], space.start.values[0][space.fixed[0]])
    np.testing.assert_allclose(back[free], raw[free], atol=1e-3)
    jacobian = jacobian.reshape(raw.size, raw.size)
    assert not jacobian[:, ~free.ravel()].any()
    square = jacobian[np.flatnonzero(determining)][:, free.ravel()]
    assert log_jacobian == pytest.approx(np.linalg.slogdet(square)[1], abs=1e-3)


def test_values_on_a_bound_map_without_a_nan():
    declared = {
        "chance": Param([0.0, 1.0], Interval()),
        "pair": Param([1.0, 0.0], SumBelow(), fixed=[True, False]),
        "shares": Param([1.0, 0.0, 0.0], Simplex(), fixed=[False, True, False]),
        "rate": Param(0.0, Positive(), fixed=True),
    }
    with jax.debug_nans():
        space = declared_space(Layout.of(declared), {}, 0)
        values = host_params(space, space.centre).values
    assert all(np.isfinite(part).all() for part in space.centre)
    for value, start in zip(values, space.start.values, strict=True):
        np.testing.assert_allclose(value, start, atol=1e-4)


def test_intervals_are_normal_on_the_scale_of_the_range():
    value, error = np.array(0.2), np.array(0.05)
    reach = 1.959964 * 0.05 * np.array([-1, 1])
    np.testing.assert_allclose(Range().interval(value, error), 0.2 + reach)
    np.testing.assert_allclose(Range(low=0).interval(value, error), 0.2 * np.exp(reach / 0.2))
    np.testing.assert_allclose(Range(high=1).interval(value, error), 1 - 0.8 * np.exp(-reach / 0.8))
    log_odds = np.log(0.25) + reach / 0.16
    np.testing.assert_allclose(Range(0, 1).interval(value, error), 1 / (1 + np.exp(-log_odds)))


def test_a_prior_brings_its_support():
    assert Param(0.2, prior=dist.Beta(2, 8)).constraint == Interval()
    assert Param(0.2, prior=dist.LogNormal()).constraint == Positive()
    assert Param([0.0, 0.0], prior=dist.MultivariateNormal(0.0, np.eye(2))).constraint == Real()
    assert Param(SHARES, prior=dist.Dirichlet(np.ones(4))).constraint == Simplex()
    assert Param(0.2, Interval(0, 0.3), prior=dist.Beta(2, 8)).constraint == Interval(0, 0.3)


class Unregistered(dist.Normal):
    """Its `power` is no leaf of its pytree."""

    def __init__(self, power):
        self.power = power
        super().__init__()


@pytest.mark.parametrize(
    "declare",
    [
        lambda number: Param(0.2, prior=dist.Beta(2.0, number)),
        lambda number: Param(SHARES, prior=dist.Dirichlet(jnp.full(4, number))),
        lambda number: Param(1.0, prior=dist.LogNormal(0.0, number)),
        lambda number: Param(1.0, prior=Unregistered(number)),
        lambda number: Param(0.2, constraints.interval(0.0, number)),
    ],
)
def test_declarations_are_equal_when_their_priors_and_constraints_are(declare):
    assert declare(3.0) == declare(3.0) and hash(declare(3.0)) == hash(declare(3.0))
    assert declare(3.0) != declare(4.0)


@pytest.mark.parametrize(
    ("value", "settings", "message"),
    [
        (0.0, {"prior": dist.Normal(), "prior_sd": 1.0}, "either a prior or a prior_sd"),
        (0.0, {"prior": dist.Normal(), "axis": "item", "nested": True}, "nested"),
        (0.0, {"prior": dist.Normal(), "learned_prior": True}, "learned_prior"),
        (0.0, {"prior": (0.2, 1.0)}, "must be a NumPyro distribution"),
        (0.0, {"prior": dist.Poisson(1.0)}, "discrete"),
        (0.0, {"prior": dist.Normal(np.zeros(3))}, r"shape \(3,\), which does not broadcast"),
        (0.0, {"prior": dist.LogNormal()}, "start 0.0 of a Param with a LogNormal prior must satisfy 0 <"),
        (0.5, {"prior": dist.Uniform(), "constraint": Positive()}, "outside the support"),
        ([0.5, 0.6], {"constraint": Simplex()}, "sum = 1"),
        (1.0, {"constraint": Simplex()}, "sum = 1"),
        ([[1.0, 2.0], [2.0, 1.0]], {"constraint": Covariance()}, "positive definite"),
        (np.ones((2, 3)), {"constraint": Covariance()}, "positive definite"),
        (MATRIX, {"constraint": Covariance(), "fixed": LOWER}, "as a whole"),
        ([1.0, 0.0], {"constraint": constraints.ordered_vector}, "OrderedVector"),
        (1.0, {"constraint": constraints.boolean}, "no smooth map"),
        (1.0, {"constraint": "positive"}, "is no constraint"),
    ],
)
def test_a_faulty_declaration_says_what_is_wrong(value, settings, message):
    with pytest.raises(jaxkt.InputError, match=message):
        Param(value, **settings)


@pytest.mark.slow
def test_a_saved_model_predicts_without_numpyro(tmp_path):
    fit("bkt", learners()).save(tmp_path / "model")
    program = (
        "import sys, jaxkt\n"
        "data = jaxkt.from_arrays(student=[0, 0], skill=['A', 'A'], correct=[1, 0])\n"
        "jaxkt.load(sys.argv[1]).predict(data)\n"
        "assert 'numpyro' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "model"], check=True)
