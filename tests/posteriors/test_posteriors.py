from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from numpyro.distributions import Beta
from scipy.special import logit
from scipy.stats import beta

import jaxkt
from jaxkt.errors import FitError, InputError
from jaxkt.fitting.information import matrix
from jaxkt.posteriors.likelihood import Likelihood
from jaxkt.simulation import BKTStudents, IRTStudents
from tests.helpers import fit, irt_hessian, sigmoid

pytestmark = pytest.mark.slow
PRIORS = {"learn": (0.2, 1.0), "prior": (0.4, 1.0)}
TWO = {"parameters": ["prior", "learn"], "priors": PRIORS, "progress": False}


@pytest.fixture(scope="module")
def data():
    return BKTStudents(students=25, skills=1, answers=6).simulate(3).data


@pytest.fixture(scope="module")
def model(data):
    return fit(jaxkt.BKT(fixed={"guess": 0.2, "slip": 0.1}), data)


@pytest.fixture(scope="module")
def posterior(model, data):
    return jaxkt.posterior(model, data, draws=64)


@pytest.fixture(scope="module")
def grid(data):
    """The mean and sd of the log-odds of `prior` and `learn`, by brute force in float64."""
    points = np.stack(np.meshgrid(*[np.linspace(-7, 4, 221)] * 2)).reshape(2, -1)
    prior, learn = sigmoid(points)
    log_density = -0.5 * ((points - logit([[0.4], [0.2]])) ** 2).sum(axis=0)
    for answers in data.correct.reshape(25, 6):
        known = prior
        for right in answers:
            if_known, if_not = (0.9, 0.2) if right else (0.1, 0.8)
            chance = known * if_known + (1 - known) * if_not
            log_density += np.log(chance)
            known = known * if_known / chance * (1 - learn) + learn
    weights = np.exp(log_density - log_density.max())
    mean = np.average(points, 1, weights)
    return mean, np.sqrt(np.average((points - mean[:, None]) ** 2, 1, weights))


def log_odds(posterior):
    return logit(np.stack([posterior.draws[name][:, 0] for name in ("prior", "learn")]))


def test_nuts_agrees_with_a_grid_and_exports_its_chains(model, data, grid):
    chains = jaxkt.posterior(model, data, "nuts", draws=4000, **TWO)
    assert log_odds(chains).mean(axis=1) == pytest.approx(grid[0], abs=0.04)
    assert log_odds(chains).std(axis=1) == pytest.approx(grid[1], rel=0.06)
    assert chains.diagnostics["divergences"] == 0 and chains.parameters()["r_hat"].max() < 1.01
    exported = chains.to_arviz()
    assert exported.posterior["learn"].shape == (*exported.sample_stats["diverging"].shape, 1) == (4, 1000, 1)
    assert exported.posterior["skill"].values.tolist() == ["0"]


def test_chains_that_diverge_give_no_figures(model, data, monkeypatch):
    root = matrix.inverse_root
    # Steps that are far too long, for all that the warm-up can do.
    monkeypatch.setattr(matrix, "inverse_root", lambda *parts: 1e30 * root(*parts))
    monkeypatch.setattr("jaxkt.posteriors.target.Target.mode", lambda _: np.zeros(2))
    with pytest.raises(FitError, match="transitions diverged") as caught:
        jaxkt.posterior(model, data, "nuts", draws=200, **TWO)
    for figures in (lambda one: one.predict(data), lambda one: one.parameters()):
        with pytest.raises(FitError, match="give no figures"):
            figures(caught.value.posterior)


@pytest.mark.parametrize(("method", "slack"), [("svi", 0.12), ("laplace", 0.25)])
def test_the_approximations_are_near_the_grid(model, data, grid, method, slack):
    draws = log_odds(jaxkt.posterior(model, data, method, draws=4000, **TWO))
    assert draws.mean(axis=1) == pytest.approx(grid[0], abs=slack)
    assert draws.std(axis=1) == pytest.approx(grid[1], rel=slack)


def test_predictions_and_mastery_average_over_the_draws(posterior, data):
    each = np.stack([posterior.at(index).predict(data) for index in range(64)])
    assert posterior.predict_draws(data) == pytest.approx(each, abs=1e-5)
    trace = posterior.trace(data)
    assert trace["p_correct"].to_numpy() == pytest.approx(each.mean(axis=0), abs=1e-5)
    assert trace["parameter_sd"].to_numpy() == pytest.approx(each.std(axis=0), abs=1e-5)
    assert (trace["lower"][0], trace["upper"][0]) == pytest.approx((0.2, 0.9), abs=1e-3)
    mastered = np.mean([posterior.at(index).mastery(data)["p_mastered"] for index in range(64)], axis=0)
    assert posterior.mastery(data)["p_mastered"].to_numpy() == pytest.approx(mastered, abs=1e-5)


def test_what_was_held_stays_and_a_posterior_is_saved_whole(posterior, model, data, tmp_path):
    table = posterior.parameters(by="skill")
    assert (
        table["guess"][0] == pytest.approx(0.2)
        and "guess_se" not in table.columns
        and table["learn_se"][0] > 0
    )
    posterior.save(tmp_path / "drawn")
    assert np.array_equal(jaxkt.load(tmp_path / "drawn").predict(data), posterior.predict(data))
    model.start().save(tmp_path / "student")
    with pytest.raises(InputError, match="another model"):
        posterior.restore(tmp_path / "student")
    assert posterior.thinned(8).draws["learn"][1] == pytest.approx(posterior.draws["learn"][8])


def test_irt_has_the_likelihood_of_its_own_fit_and_the_gaussian_of_its_hessian():
    data = IRTStudents(students=200, items=6).simulate(0).data
    model = fit("irt", data)
    likelihood = Likelihood.of(model.coding, model.flat_params, model.coding.encode(data).events)
    terms = likelihood.log_terms(model.flat_params)
    assert float(terms.sum()) == pytest.approx(model.summary.log_likelihood, abs=0.005)

    # A slope is drawn as its logarithm.
    jacobian = np.append(model.parameters(by="item")["discrimination"], np.ones(6))
    prior = np.concatenate([model.priors.precision[name][:6] for name in ("discrimination", "intercept")])
    expected = np.linalg.inv(irt_hessian(model, data) * np.outer(jacobian, jacobian) + np.diag(prior))
    draws = jaxkt.posterior(model, data, draws=200_000).draws
    found = np.hstack([np.log(draws["discrimination"][:, :6]), draws["intercept"][:, :6]])
    assert found.std(axis=0) == pytest.approx(np.sqrt(expected.diagonal()), rel=0.01)
    assert np.cov(found.T) == pytest.approx(expected, abs=0.02 * expected.max())


def test_laplace_under_a_flat_prior_has_the_standard_errors_of_the_fit():
    data = IRTStudents(students=4000, items=6).simulate(0).data
    model = fit(jaxkt.IRT(shrink=False), data)
    flat = {"discrimination": (1, 100), "intercept": (0, 100)}
    drawn = jaxkt.posterior(model, data, priors=flat, draws=50_000).parameters(by="item")
    for name in ("intercept_se", "discrimination_se", "difficulty_se"):
        assert drawn[name].to_numpy() == pytest.approx(model.parameters(by="item")[name].to_numpy(), rel=0.03)


@dataclass(frozen=True)
class ItemRates(jaxkt.Filter):
    def init_params(self, key, bank):
        return {
            "ease": jaxkt.Param(0.0, prior_sd=2.0, axis="item"),
            "idle": jaxkt.Param(1.0),
            "weights": jaxkt.Param(np.zeros(300), prior_sd=1.0),
        }

    def prior(self, params, student):
        return jnp.zeros(())

    def predict(self, params, state, query):
        return params["ease"]

    def update(self, params, state, query, correct):
        return state


@pytest.mark.parametrize("most_joint", [0, 100])
def test_a_filter_of_ones_own_gets_the_textbook_laplace(data, monkeypatch, most_joint):
    monkeypatch.setattr(matrix, "MOST_JOINT", most_joint)
    posterior = jaxkt.posterior(fit(ItemRates(), data), data, draws=2000)
    table = posterior.parameters().filter(pl.col("parameter") == "ease")
    p = sigmoid(table["value"].to_numpy())
    assert table["se"].to_numpy() == pytest.approx(
        (table["answers"].to_numpy() * p * (1 - p) + 0.25) ** -0.5, rel=0.12
    )
    assert posterior.diagnostics["joint"] == bool(most_joint) and list(posterior.draws) == ["ease"]


@dataclass(frozen=True)
class OneRate(ItemRates):
    def init_params(self, key, bank):
        return {"rate": jaxkt.Param(0.5, prior=Beta(40.0, 10.0))}

    def predict(self, params, state, query):
        return jnp.log(params["rate"] / (1 - params["rate"]))


@pytest.mark.parametrize("method", ["laplace", "svi"])
def test_a_beta_prior_gives_the_conjugate_posterior(data, method):
    right = data.correct.sum()
    exact = beta(40 + right, 10 + len(data) - right)
    draws = jaxkt.posterior(fit(OneRate(), data), data, method, draws=4000, progress=False).draws["rate"]
    assert draws.mean() == pytest.approx(exact.mean(), abs=0.004)
    assert draws.std() == pytest.approx(exact.std(), rel=0.06)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "gibbs"}, "laplace, svi, nuts"),
        ({"parameters": "lern"}, "no parameter 'lern'"),
        ({"parameters": ["guess"]}, "is held"),
        ({"priors": {"learn": (3, 1)}}, "must satisfy"),
        ({"priors": {"learn": 0.1}}, "median and a positive sd"),
        ({"draws": 10**9}, "limit"),
        ({"samples": 3}, "no setting"),
    ],
)
def test_bad_settings_are_named(model, data, settings, cause):
    with pytest.raises(InputError, match=cause):
        jaxkt.posterior(model, data, **settings)


def test_other_answers_than_the_fits_are_refused(model, data):
    with pytest.raises(InputError, match="not the answers"):
        jaxkt.posterior(model, data.take(data.student > 0))
