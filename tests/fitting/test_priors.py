"""NumPyro priors, simplexes and covariances through whole fits, against answers in closed form."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from numpyro import distributions as dist
from scipy import optimize, special, stats

import jaxkt
from jaxkt import Param
from jaxkt.beliefs import Covariance, Positive, Simplex
from jaxkt.models.irt.unidimensional import StaticAbility
from tests.helpers import fit, learners, table

ALPHA = np.array([12.0, 4.0, 8.0])
COUNTS = {"A": np.array([10, 30, 20]), "B": np.array([25, 5, 10])}


class Stateless(jaxkt.Filter):
    def prior(self, params, student):
        return ()

    def update(self, params, state, query, correct):
        return state


@dataclass(frozen=True)
class Coin(Stateless):
    successes: float = 30.0

    def init_params(self, key, bank):
        return {"p": Param(0.5, prior=dist.Beta(self.successes, 10.0))}

    def predict(self, params, state, query):
        return jnp.log(params["p"] / (1 - params["p"]))


@dataclass(frozen=True)
class Die(Stateless):
    """A student is asked "is it the first face?", and if not, "is it the second?". That is a multinomial."""

    axis: str | None = None
    has_prior: bool = True

    def init_params(self, key, bank):
        prior = dist.Dirichlet(ALPHA) if self.has_prior else None
        return {"shares": Param(np.full(3, 1 / 3), Simplex(), axis=self.axis, prior=prior)}

    def predict(self, params, state, query):
        first, second, third = params["shares"]
        return jnp.log(jnp.where(query.position == 0, first / (second + third), second / third))


@dataclass(frozen=True)
class Matrix(Stateless):
    """The log-odds of a student's three answers are the three entries of a covariance."""

    axis: str | None = None
    degrees: float | None = None

    def init_params(self, key, bank):
        prior = None if self.degrees is None else dist.Wishart(self.degrees, np.eye(2))
        return {"cov": Param(np.eye(2), Covariance(), axis=self.axis, prior=prior)}

    def predict(self, params, state, query):
        return params["cov"][jnp.array([0, 1, 1]), jnp.array([0, 0, 1])][query.position]


def tosses():
    return table([(student, "q", "A", int(student < 20)) for student in range(60)])


def throws(counts=COUNTS):
    histories = [[1], [0, 1], [0, 0]]
    rows = []
    for skill, of_faces in counts.items():
        for student, face in enumerate(np.repeat(np.arange(3), of_faces)):
            rows += [(f"{skill}{student}", f"item {skill}", skill, right) for right in histories[face]]
    return table(rows)


def three_answers(rights, students):
    rng = np.random.default_rng(0)
    correct = np.stack([rng.permutation(students) < right for right in rights], axis=1)
    return table([(student, "q", "A", int(right)) for (student, _), right in np.ndenumerate(correct)])


def column(model, name, skill=None):
    listed = model.parameters()
    if skill is not None and "skill" in listed.columns:
        listed = listed.filter(skill=skill)
    return listed[name].to_numpy()


@pytest.mark.parametrize("wrap", [lambda model: model, jaxkt.per_skill], ids=["lbfgs", "scoring"])
def test_a_beta_prior_counts_as_earlier_tosses(wrap):
    model = fit(wrap(Coin()), tosses(), standard_errors=True)
    assert column(model, "value") == pytest.approx(0.5, abs=0.01)
    assert column(model, "se") == pytest.approx(np.sqrt(0.25 / 100), rel=0.01)
    # Another prior of the same shape must not find the first one's compiled code.
    assert column(fit(wrap(Coin(130.0)), tosses()), "value") == pytest.approx(0.75, abs=0.01)


@pytest.mark.slow
def test_minibatches_count_a_distribution():
    model = fit(Coin(130.0), tosses(), minibatches=jaxkt.Minibatches(epochs=500))
    assert column(model, "value") == pytest.approx(0.75, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("tracer", [Die("skill"), jaxkt.per_skill(Die())], ids=["lbfgs", "scoring"])
def test_a_dirichlet_prior_counts_as_earlier_throws(tracer, monkeypatch):
    monkeypatch.setattr("jaxkt.fitting.fisher_scoring.MOST_TOLERANCE", 1e-6)
    model = fit(tracer, throws(), standard_errors=True)
    for skill, counts in COUNTS.items():
        total = (ALPHA + counts).sum()
        np.testing.assert_allclose(column(model, "value", skill), (ALPHA + counts) / total, atol=1e-3)
    # The answers of this die agree with the prior, so every estimate of the information is the same.
    model = fit(tracer, throws({"A": 3 * ALPHA.astype(int)}), standard_errors=True)
    shares = ALPHA / ALPHA.sum()
    np.testing.assert_allclose(column(model, "se"), np.sqrt(shares * (1 - shares) / 96), rtol=0.01)


@pytest.mark.slow
def test_an_anchored_share_leaves_the_rest_to_the_others():
    anchors = {"skill": ["A"], "shares[2]": [0.5]}
    model = fit(Die("skill"), throws(), anchors=anchors, standard_errors=True)
    np.testing.assert_allclose(column(model, "value", "A"), [0.5 * 22 / 56, 0.5 * 34 / 56, 0.5], atol=1e-3)
    assert np.isnan(column(model, "se", "A")).tolist() == [False, False, True]
    with pytest.raises(jaxkt.InputError, match="sum = 1"):
        fit(Die("skill"), throws(), anchors=anchors | {"shares[0]": [0.7]})


@pytest.mark.slow
@pytest.mark.parametrize("tracer", [Matrix("item"), jaxkt.per_skill(Matrix())], ids=["lbfgs", "scoring"])
def test_a_covariance_has_the_errors_of_its_entries(tracer):
    chances = np.array([0.8, 0.4, 0.7])
    model = fit(tracer, three_answers(2000 * chances, 2000), standard_errors=True)
    entries = [0, 1, 1, 2]
    np.testing.assert_allclose(column(model, "value"), special.logit(chances)[entries], atol=0.02)
    np.testing.assert_allclose(
        column(model, "se"), (2000 * chances * (1 - chances))[entries] ** -0.5, rtol=0.02
    )


@pytest.mark.slow
def test_a_wishart_prior_gives_the_mode_that_scipy_finds():
    rights = np.array([8, 4, 7])

    def negative_log_posterior(raw):
        factor = np.array([[np.exp(raw[0]), 0], [raw[1], np.exp(raw[2])]])
        cov = factor @ factor.T
        chances = special.expit(cov[[0, 1, 1], [0, 0, 1]])
        log_jacobian = 3 * raw[0] + 2 * raw[2]
        return (
            -stats.binom.logpmf(rights, 10, chances).sum()
            - stats.wishart.logpdf(cov, 4, np.eye(2))
            - log_jacobian
        )

    raw = optimize.minimize(negative_log_posterior, np.zeros(3)).x
    factor = np.array([[np.exp(raw[0]), 0], [raw[1], np.exp(raw[2])]])
    model = fit(Matrix(degrees=4.0), three_answers(rights, 10))
    np.testing.assert_allclose(model.params["cov"], factor @ factor.T, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tracer", "data"),
    [
        (Die("item"), throws),
        (jaxkt.per_skill(Die("item", has_prior=False)), throws),
        (Matrix("skill", 4.0), lambda: three_answers([80, 40, 70], 100)),
    ],
    ids=["simplex", "nested simplex", "covariance"],
)
def test_a_fit_comes_back_from_its_table_from_disk_and_as_a_start(tracer, data, tmp_path):
    data = data()
    model = fit(tracer, data)
    expected = model.predict(data)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(jaxkt.load(tmp_path / "model", tracer).predict(data), expected)
    np.testing.assert_allclose(
        jaxkt.from_parameters(tracer, model.parameters()).predict(data), expected, atol=1e-5
    )
    again = fit(tracer, data, start=model)
    np.testing.assert_allclose(again.predict(data), expected, atol=0.01)
    wrong = model.parameters().with_columns(value=-pl.col("value"))
    with pytest.raises(jaxkt.InputError, match="must satisfy"):
        jaxkt.from_parameters(tracer, wrong)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["laplace", "nuts"])
def test_the_posterior_of_a_die_is_dirichlet(method):
    data = throws()
    posterior = jaxkt.posterior(fit(Die("skill"), data), data, method=method, draws=4000, progress=False)
    draws = posterior.draws["shares"]
    np.testing.assert_allclose(draws.sum(axis=-1), 1, atol=1e-5)
    for row, counts in enumerate(COUNTS.values()):
        exact = stats.dirichlet(ALPHA + counts)
        np.testing.assert_allclose(draws[:, row].mean(axis=0), exact.mean(), atol=0.005)
        np.testing.assert_allclose(draws[:, row].std(axis=0), np.sqrt(exact.var()), rtol=0.08)


@pytest.mark.slow
def test_a_posteriors_own_prior_takes_the_place_of_a_distribution():
    model = fit(Coin(), tosses())
    posterior = jaxkt.posterior(model, tosses(), priors={"p": (0.5, 100.0)}, draws=4000, progress=False)
    assert np.median(posterior.draws["p"]) == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.slow
def test_the_draws_of_a_covariance_are_covariances():
    data = three_answers([320, 160, 280], 400)
    posterior = jaxkt.posterior(fit(Matrix(degrees=4.0), data), data, draws=2000, progress=False)
    draws = posterior.draws["cov"]
    assert Covariance().contains(draws).all()
    assert draws[:, 1, 0].std() == pytest.approx((400 * 0.4 * 0.6) ** -0.5, rel=0.1)


@dataclass(frozen=True)
class Rasch(StaticAbility):
    """A static model, which EM fits, with one of its parameters declared anew."""

    name: str = ""
    param: Param | None = None

    def init_params(self, key, bank):
        return super().init_params(key, bank) | {self.name: self.param}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["discrimination", "ability_sd"])
def test_a_static_model_counts_a_distribution_as_it_does_the_same_gaussian(name):
    data = learners()
    narrow = dist.LogNormal(np.log(3.0), 0.05)
    model = fit(Rasch("1pl", False, name, Param(1.0, prior=narrow)), data)
    gaussian = fit(Rasch("1pl", False, name, Param(3.0, Positive(), prior_sd=0.05)), data, fitter="lbfgs")
    assert model.summary.method == "L-BFGS"
    np.testing.assert_allclose(model.params[name], gaussian.params[name], rtol=0.01)
    assert model.params[name] > 2


@dataclass(frozen=True)
class ThreeShares(Rasch):
    """Each item has shares of guessing, slipping and following the curve."""

    def emission(self, params, points, query):
        guess, slip, rest = params["shares"]
        known = jax.nn.sigmoid(3 * points[:, 0])
        return jnp.log((guess + rest * known) / (slip + rest * (1 - known)))


@pytest.mark.slow
def test_em_fits_a_simplex_by_item_as_lbfgs_does():
    rng = np.random.default_rng(0)
    known = special.expit(3 * rng.normal(size=(1000, 1)))
    correct = rng.random((1000, 6)) < np.linspace(0.1, 0.3, 6) + 0.55 * known
    data = table([(student, item, "A", int(right)) for (student, item), right in np.ndenumerate(correct)])
    tracer = ThreeShares("1pl", False, "shares", Param([0.2, 0.2, 0.6], Simplex(), axis="item", nested=True))
    by_em, by_gradient = (
        fit(tracer, data, fitter="em"),
        fit(tracer, data, fitter="lbfgs", standard_errors=True),
    )
    np.testing.assert_allclose(by_em.params["shares"][:6], by_gradient.params["shares"][:6], atol=0.01)
    np.testing.assert_allclose(by_em.errors["shares"][:6], by_gradient.errors["shares"][:6], rtol=0.05)


@pytest.mark.slow
def test_an_equal_declaration_compiles_nothing_again():
    compiled = []

    def listen(event, *_, **__):
        compiled.append(event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        fit(Coin(31.0), tosses())
        assert any(compiled)
        compiled.clear()
        fit(Coin(31.0), tosses())
        assert not any(compiled)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
