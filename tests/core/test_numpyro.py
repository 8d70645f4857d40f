"""The unconstrained space, the log prior, and filters inside NumPyro."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from numpyro.infer.util import log_density
from scipy import special, stats

import jaxkt
from jaxkt import Param, core
from jaxkt.beliefs import Interval
from tests.helpers import fit, learners, table

KEY = jax.random.key(0)
DATA = learners(students=20, answers=10, skills=("A", "B"))


@dataclass(frozen=True)
class Declaring(jaxkt.Filter):
    """It declares one parameter, and ignores it."""

    param: Param

    def init_params(self, key, bank):
        return {"value": self.param}

    def prior(self, params, student):
        return ()

    def predict(self, params, state, query):
        return jnp.zeros(())

    def update(self, params, state, query, correct):
        return state


def sites_of(tracer, batch, priors=None):
    return numpyro.handlers.trace(numpyro.handlers.seed(core.sample_params, 0)).get_trace(
        tracer, batch, priors
    )


def test_the_maps_undo_each_other_under_jit_and_vmap_and_keep_fixed_values():
    tracer = jaxkt.BKT(fixed={"guess": {"A": 0.3}})
    batch = core.encode(tracer, DATA)
    rng = np.random.default_rng(0)
    points = {name: rng.normal(size=(5, 3)) for name in ("prior", "learn", "guess", "slip")}

    def there_and_back(point):
        params = core.constrain(tracer, point, batch)
        return params, core.unconstrain(tracer, params, batch)

    params, back = jax.jit(jax.vmap(there_and_back))(points)
    np.testing.assert_allclose(params["learn"], special.expit(points["learn"]), atol=2e-5)
    np.testing.assert_allclose(
        params["slip"], (1 - params["guess"]) * special.expit(points["slip"]), atol=2e-5
    )
    np.testing.assert_array_equal(params["guess"][:, 0], np.float32(0.3))
    points["guess"][:, 0] = 0
    jax.tree.map(lambda found, wanted: np.testing.assert_allclose(found, wanted, atol=1e-4), back, points)


@pytest.mark.parametrize(
    "param",
    [
        Param([0.2, 0.4], Interval(), prior_sd=1.5),
        Param([0.2, 0.4], Interval(), prior_sd=1.5, fixed=[True, False]),
        Param([0.2, 0.4], prior=dist.Beta(np.array([2.0, 5.0]), 3.0)),
        Param([1.0, 2.0], prior=dist.Gamma(3.0, 2.0), fixed=[False, True]),
        Param([0.2, 0.8], prior=dist.Dirichlet(np.array([2.0, 3.0]))),
    ],
    ids=["gaussian", "fixed", "beta", "gamma", "dirichlet"],
)
def test_the_prior_integrates_to_one(param):
    tracer = Declaring(param)
    batch = core.encode(tracer, DATA)
    axis = np.linspace(-10, 10, 101)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    densities = jax.jit(jax.vmap(lambda point: core.log_prior(tracer, {"value": point}, batch)))(grid)
    assert np.exp(densities).sum() * 0.2**2 == pytest.approx(1, abs=1e-3)


def test_nested_rows_are_centred_on_their_skills_in_the_prior_and_in_the_sites():
    tracer = Declaring(Param(0.5, prior_sd=2.0, nested_sd=0.3, axis="item", nested=True))
    batch = core.encode(tracer, table([(0, "p", "A", 1), (0, "q", "B", 0), (0, "r", "A~~B", 1)]))
    items, skills = np.array([0.1, -0.4, 0.9]), np.array([0.3, -1.0, 2.0])
    centres = [0.3, -1.0, -0.35]
    expected = stats.norm.logpdf(items, centres, 0.3).sum() + stats.norm.logpdf(skills, 0.5, 2).sum()

    with jax.enable_x64(True):
        point = {"value": np.concatenate([items, skills])}
        value, gradient = jax.jit(jax.value_and_grad(core.log_prior, 1))(tracer, point, batch)
    assert float(value) == pytest.approx(expected, abs=1e-10)
    np.testing.assert_allclose(gradient["value"][:3], (centres - items) / 0.09, rtol=1e-10)

    latent = {"value_unconstrained": items, "value_skills_unconstrained": skills}
    density, sites = log_density(core.sample_params, (tracer, batch), {}, latent)
    assert density == pytest.approx(expected, abs=1e-4)
    np.testing.assert_allclose(sites["value"]["value"], point["value"], atol=1e-6)


@pytest.mark.slow
def test_sites_bear_the_parameters_names_and_only_free_values_are_latent():
    tracer = jaxkt.BKT(fixed={"prior": 0.4, "learn": {"A": 0.1}})
    batch = core.encode(tracer, DATA)
    sites = sites_of(tracer, batch, {"guess": dist.Beta(40.0, 10.0)})
    latent = {name: site["value"].size for name, site in sites.items() if site["type"] == "sample"}
    assert latent == {"guess": 3, "errors_unconstrained": 3, "learn_unconstrained": 2}
    value = {name: np.asarray(sites[name]["value"]) for name in ("prior", "learn", "guess", "slip")}
    assert (value["prior"] == np.float32(0.4)).all() and value["learn"][0] == np.float32(0.1)
    assert (value["guess"] > 0.6).all() and (value["guess"] + value["slip"] < 1).all()

    sites = sites_of(tracer, batch, {"learn": dist.Beta(40.0, 10.0), "slip": 0.05})
    assert sites["learn"]["value"][0] == np.float32(0.1) and (sites["learn"]["value"][1:] > 0.6).all()
    assert (sites["slip"]["value"] == np.float32(0.05)).all()


def test_a_distribution_that_a_constraint_cuts_short_keeps_its_shape():
    tracer = Declaring(Param(0.2, Interval(0, 0.5), prior=dist.Beta(2.0, 3.0)))
    batch = core.encode(tracer, DATA)
    density, _ = log_density(core.sample_params, (tracer, batch), {}, {"value_unconstrained": np.zeros(1)})
    assert density == pytest.approx(stats.beta.logpdf(0.25, 2, 3) + np.log(0.5 / 4), abs=1e-3)


@pytest.mark.parametrize(
    ("tracer", "priors", "message"),
    [
        (jaxkt.BKT(), {"lern": dist.Uniform()}, "no parameter 'lern'. Choose from guess, learn"),
        (jaxkt.BKT(), {"learn": (0.2, 1.0)}, "must be a NumPyro distribution, or an array"),
        (jaxkt.BKT(), {"learn": dist.Normal(np.zeros(7))}, r"does not broadcast to \(3,\)"),
        (jaxkt.BKT(fixed={"learn": 0.1}), {"learn": dist.Uniform()}, "learn is fixed"),
        (Declaring(Param(0.0)), {}, "value has no prior"),
    ],
)
def test_faulty_priors_are_named(tracer, priors, message):
    with pytest.raises(jaxkt.InputError, match=message):
        sites_of(tracer, core.encode(tracer, DATA), priors)


def bkt_grid_posterior(answers):
    """The means and sds of learn and guess, by the forward algorithm on a grid."""
    axis = np.linspace(0.0025, 0.9975, 200)
    learn, guess = np.meshgrid(axis, axis, indexing="ij")
    log_odds_prior = stats.norm.logpdf(special.logit(learn), special.logit(0.1), 2) - np.log(
        learn * (1 - learn)
    )
    density = log_odds_prior + stats.beta.logpdf(guess, 3, 7)
    for history in answers:
        mastered = 0.3
        for correct in history:
            with_mastery, without = (0.9, guess) if correct else (0.1, 1 - guess)
            chance = mastered * with_mastery + (1 - mastered) * without
            density = density + np.log(chance)
            mastered = 1 - (1 - mastered * with_mastery / chance) * (1 - learn)
    weight = special.softmax(density)
    means = {"learn": (weight * learn).sum(), "guess": (weight * guess).sum()}
    squares = {"learn": (weight * learn**2).sum(), "guess": (weight * guess**2).sum()}
    return {name: (mean, np.sqrt(squares[name] - mean**2)) for name, mean in means.items()}


@pytest.mark.slow
def test_nuts_and_svi_find_the_posterior_of_a_grid_and_predictive_draws_answers():
    answers = np.random.default_rng(0).random((30, 6)) < np.linspace(0.35, 0.8, 6)
    data = table([(student, "q", "A", int(right)) for (student, _), right in np.ndenumerate(answers)])
    tracer = jaxkt.BKT(fixed={"prior": 0.3, "slip": 0.1})
    arguments = tracer, core.encode(tracer, data), {"guess": dist.Beta(3.0, 7.0)}
    expected = bkt_grid_posterior(answers)

    mcmc = MCMC(NUTS(core.numpyro_model), num_warmup=300, num_samples=3000, progress_bar=False)
    mcmc.run(KEY, *arguments)
    draws = mcmc.get_samples()
    for name, (mean, sd) in expected.items():
        assert draws[name][:, 0].mean() == pytest.approx(mean, abs=0.1 * sd)
        assert draws[name][:, 0].std() == pytest.approx(sd, rel=0.1)

    replicates = Predictive(core.numpyro_model, draws)(KEY, *arguments, observed=False)["correct"]
    by_position = np.reshape(replicates, (-1, 6)).mean(axis=0)
    first = 0.3 * 0.9 + 0.7 * expected["guess"][0]
    assert by_position[0] == pytest.approx(first, abs=0.01) and (np.diff(by_position) > 0).all()

    guide = autoguide.AutoNormal(core.numpyro_model)
    svi = SVI(core.numpyro_model, guide, numpyro.optim.Adam(0.02), Trace_ELBO())
    median = guide.median(svi.run(KEY, 1000, *arguments, progress_bar=False).params)
    assert median["guess"][0] == pytest.approx(expected["guess"][0], abs=0.5 * expected["guess"][1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["irt", "elo", "kalman"])
def test_a_fitted_models_parameters_come_back_from_the_unconstrained_scale(name):
    model = fit(name, DATA, **({"max_epochs": 1} if name == "kalman" else {}))
    tracer, batch = model.filter, core.encode(model, DATA)
    back = jax.jit(lambda params: core.constrain(tracer, core.unconstrain(tracer, params, batch), batch))
    jax.tree.map(
        lambda found, wanted: np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5),
        back(model.params),
        model.params,
    )
