"""A correct filter works, however it is written; and the contract finds one that is not."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxkt
from jaxkt import testing
from jaxkt.beliefs import Evidence, Interval, JointGaussian
from jaxkt.core.parts import Minibatches
from tests.helpers import fit, learners

COLUMNS = testing.training_columns(())
TIMED = testing.table_of(COLUMNS)


@dataclass(frozen=True)
class Walk(jaxkt.Filter):
    first: float = 0.0

    def init_params(self, key, bank):
        return {"bias": jaxkt.Param(0.0, prior_sd=1.0), "step": jaxkt.Param(0.3, Interval(0, 0.5))}

    def prior(self, params, student):
        return self.first

    def predict(self, params, state, query):
        return params["bias"] + state

    def update(self, params, state, query, correct):
        return state + params["step"] * (correct - jax.nn.sigmoid(params["bias"] + state))


def fading(by):
    @dataclass(frozen=True)
    class Fading(Walk):
        uses_time = True

        def forecast(self, params, state, query):
            return state * jnp.exp(-1e-3 * by(params["step"], query))

    return Fading()


@pytest.mark.parametrize(
    "model",
    [
        fading(lambda step, query: step * jnp.sqrt(query.elapsed)),
        jaxkt.per_skill(fading(lambda step, query: step * jnp.sqrt(query.elapsed) + step / query.position)),
    ],
)
def test_padding_looks_like_an_answer_in_any_order_of_students(model):
    number = np.char.replace(COLUMNS["student"], "student-", "").astype(int)
    kept = COLUMNS["step"] <= 3 + number % 7 * 3
    fits = []
    for sign in (1, -1):
        columns = COLUMNS | {"student": 100 + sign * number, "time": COLUMNS["time"] + number * 1e6}
        fits.append(fit(model, testing.table_of({name: own[kept] for name, own in columns.items()})))
    assert fits[0].summary.log_likelihood == pytest.approx(fits[1].summary.log_likelihood, abs=0.05)


def test_the_contract_finds_a_gradient_that_is_infinite_when_no_time_passes():
    with pytest.raises(AssertionError, match=r"not finite.*`query.elapsed` is 0"):
        testing.check_model(fading(lambda step, query: jnp.sqrt(step * query.elapsed)))


def test_the_contract_finds_an_overflow_after_a_long_gap():
    case = testing.Case.of(fading(lambda step, query: -1e-2 * step * query.elapsed))
    with pytest.raises(AssertionError, match="not finite when years pass"):
        testing.any_gap_in_time_is_borne(case)


@pytest.mark.parametrize("wrap", [lambda own: own, jaxkt.per_skill, jaxkt.with_forgetting])
def test_a_first_state_of_0_is_as_good_as_0_point_0(wrap):
    class Whole(Walk):
        def prior(self, params, student):
            return 0

    whole, real = (fit(wrap(own), TIMED) for own in (Whole(), Walk()))
    np.testing.assert_allclose(whole.predict(TIMED), real.predict(TIMED), atol=1e-5)
    live = [model.start().update("item-1", True).predict(["item-1"]) for model in (whole, real)]
    assert live[0] == pytest.approx(live[1], abs=1e-5) != real.start().predict(["item-1"])


def test_per_skill_trains_on_its_chains_loss():
    class Pulled(Walk):
        def loss(self, params, beliefs, query, correct):
            return (params["bias"] - 3) ** 2 + 0 * beliefs.after

    biases = fit(jaxkt.per_skill(Pulled()), TIMED).parameters(by="skill")["bias"]
    np.testing.assert_allclose(biases, 3, atol=0.05)


def test_per_skill_trains_on_its_chains_minibatches():
    class Stochastic(Walk):
        minibatches = Minibatches(max_epochs=2)

    assert fit(jaxkt.per_skill(Stochastic()), TIMED).summary.method == fit(Stochastic(), TIMED).summary.method


def test_forgetting_keeps_its_filters_fitter_and_likelihood():
    assert "scoring" in fit(jaxkt.per_skill(jaxkt.with_forgetting(Walk())), TIMED).summary.method
    model = fit(jaxkt.with_forgetting(jaxkt.Elo()), TIMED)
    p = model.predict(TIMED, protocol="next")
    expected = np.log(np.where(COLUMNS["correct"], p, 1 - p)).sum()
    assert model.summary.log_likelihood == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_filter_inside_a_combinator_is_tuned():
    table = jaxkt.compare([jaxkt.with_forgetting(jaxkt.Elo())], learners(), tune=3)
    assert table["error"][0] is None and table["auc"][0] > 0.6


def test_a_comparison_shows_where_a_users_filter_broke():
    class Broken(Walk):
        def predict(self, params, state, query):
            return params["misspelt"]

    with pytest.warns(jaxkt.FitWarning, match=r'(?s)Traceback.*test_traps.py.*params\["misspelt"\]'):
        jaxkt.compare([Broken(), "elo"], learners())


def test_an_interval_stays_within_its_parameters_bounds():
    step = (
        fit(Walk(), learners(students=4, answers=6), standard_errors=True)
        .parameters()
        .filter(parameter="step")
    )
    assert 0 <= step["lower"][0] < step["value"][0] < step["upper"][0] <= 0.5


@jax.jit
def observed(loadings, values, noise):
    def step(belief, row):
        along = belief.along(row[0])
        precision = 1 / (along.variance + noise)
        return belief.given(Evidence((row[1] - along.mean) * precision, precision), row[0]), None

    size = loadings.shape[1]
    return jax.lax.scan(step, JointGaussian(jnp.zeros(size), jnp.eye(size)), (loadings, values))[0]


@given(st.integers(0, 99), st.sampled_from([2, 8]), st.sampled_from([0, 1e-4, 1e-2]), st.integers(2, 12))
def test_a_joint_gaussian_bears_precise_and_nearly_collinear_evidence(seed, size, spread, digits):
    rng, noise = np.random.default_rng(seed), 10.0**-digits
    loadings = rng.normal(size=size) + spread * rng.normal(size=(1000, size))
    values = loadings @ rng.normal(size=size) + np.sqrt(noise) * rng.normal(size=1000)
    mean, covariance = (np.asarray(part, float) for part in observed(loadings, values, noise))
    assert np.isfinite(mean).all() and np.linalg.eigvalsh(covariance).min() > -1e-6
    if digits <= 4:
        exact = np.linalg.inv(np.eye(size) + loadings.T @ loadings / noise)
        assert np.abs(mean - exact @ loadings.T @ values / noise).max() < 0.3 * np.sqrt(exact.max())
        assert covariance.trace() == pytest.approx(exact.trace(), rel=0.05)


def test_a_float_written_into_an_array_of_integers_is_refused():
    class Counting(Walk):
        def prior(self, params, student):
            return jnp.array([0, 0])

        def predict(self, params, state, query):
            return params["bias"] + state[0]

        def update(self, params, state, query, correct):
            return state.at[0].add(params["step"] * correct)

    with pytest.raises(jaxkt.InputError, match="would round it"):
        testing.check_model(Counting())
