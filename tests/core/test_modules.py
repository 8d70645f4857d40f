"""Flax NNX modules as parameters."""

import subprocess
import sys
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.stats import entropy

import jaxkt
from jaxkt import core, testing
from jaxkt.batching.host_space import first_point, host_params
from jaxkt.batching.ids.coding import Coding
from jaxkt.beliefs import GridFilter
from jaxkt.core.parts import Minibatches
from jaxkt.models.shared import networks
from tests.helpers import answers_of, fit, learners, raw_parameters, sigmoid

DATA = learners()


class Plain(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.List([nnx.Linear(2, 2, rngs=rngs), nnx.Linear(2, 2, rngs=rngs)])

    def __call__(self, inputs):
        return self.layers[1](jnp.tanh(self.layers[0](inputs))).sum()


class Stateful(nnx.Module):
    """It has a generator, batch statistics, fixed random values, integers, a counter and a shared layer."""

    def __init__(self, rngs):
        self.first = nnx.Linear(2, 2, rngs=rngs)
        self.second = self.first
        self.norm = nnx.BatchNorm(2, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.offset = nnx.Variable(jax.random.normal(rngs(), (2,)))
        self.order = nnx.Variable(jnp.array([1, 0]))
        self.calls = nnx.Variable(jnp.zeros(()))

    def __call__(self, inputs):
        self.calls[...] += 1
        hidden = self.dropout(self.norm(self.first(inputs[self.order[...]]))) + self.offset[...]
        return self.second(jnp.tanh(hidden)).sum() * self.calls[...]


@dataclass(frozen=True)
class Counts(jaxkt.Filter):
    """A network of the wins and the fails so far."""

    stateful: bool = False
    prior_sd: float | None = 1.0
    by_minibatches: bool = False

    @property
    def minibatches(self):
        return Minibatches(max_epochs=20) if self.by_minibatches else None

    def init_params(self, key, bank):
        net = (Stateful if self.stateful else Plain)(nnx.Rngs(key))
        return {
            "net": net if self.prior_sd is None else jaxkt.Param(net, prior_sd=self.prior_sd),
            "easiness": jaxkt.Param(0.0, prior_sd=1.0, axis="item"),
        }

    def prior(self, params, student):
        return jnp.zeros(2)

    def predict(self, params, state, query):
        return params["net"](jnp.log1p(state)) + params["easiness"]

    def update(self, params, state, query, correct):
        return state + jnp.stack([correct, 1 - correct])


def start_of(model, seed=0):
    space = Coding.learn(model, DATA, seed).space()
    return space, host_params(space, first_point(space, seed)).tree()


def by_hand(fitted):
    """The predictions of `Counts`, in NumPy."""
    values = raw_parameters(fitted)

    def linear(name, x):
        return x @ values[f"net.{name}.kernel"] + values[f"net.{name}.bias"]

    def network(x):
        if not fitted.filter.stateful:
            return linear("layers.1", np.tanh(linear("layers.0", x))).sum()
        hidden = linear("first", x[::-1]) / np.sqrt(1 + 1e-5) * values["net.norm.scale"]
        return linear("first", np.tanh(hidden + values["net.norm.bias"] + values["net.offset"])).sum()

    for answers in answers_of(fitted, DATA):
        counts = np.zeros(2)
        for item, _, correct, _ in answers:
            yield sigmoid(network(np.log1p(counts)) + values["easiness"][item])
            counts[1 - correct] += 1


@pytest.mark.parametrize("prior_sd", [None, 0.5])
def test_a_module_starts_as_its_initialisers_give_for_the_seed(prior_sd):
    space, start = start_of(Counts(prior_sd=prior_sd), seed=7)
    assert isinstance(start["net"], Plain)
    jax.tree.map(np.testing.assert_array_equal, start["net"], Plain(nnx.Rngs(jax.random.key(7))))
    place = space.start.layout.names.index("net.layers.0.kernel")
    assert (space.centre[place] == 0).all() and (space.precision[place] == (4 if prior_sd else 0)).all()


def test_the_key_can_still_be_split():
    class Splitting(Counts):
        def init_params(self, key, bank):
            first, _ = jax.random.split(key)
            return {"weights": jax.random.normal(first, (2,))}

    released = jax.random.normal(jax.random.split(np.array([0, 3], np.uint32))[0], (2,))
    np.testing.assert_array_equal(start_of(Splitting(), seed=3)[1]["weights"], released)


@pytest.mark.parametrize(
    "model",
    [Counts(), Counts(prior_sd=None, by_minibatches=True), Counts(True), Counts(True, by_minibatches=True)],
    ids=repr,
)
@pytest.mark.slow
def test_a_module_is_fitted_saved_and_listed(model, tmp_path):
    fitted = fit(model, DATA, seed=5)
    expected = list(by_hand(fitted))
    np.testing.assert_allclose(fitted.predict(DATA), expected, atol=1e-5)
    assert jaxkt.evaluate(fitted, learners(seed=1)).auc > 0.7
    fitted.save(tmp_path / "model")
    copies = [
        jaxkt.load(tmp_path / "model", Counts),
        jaxkt.from_parameters(model, fitted.parameters()),
        fitted.with_params(jax.tree.map(lambda leaf: leaf + 0, fitted.params)),
    ]
    for copy in copies:
        np.testing.assert_allclose(copy.predict(DATA), expected, atol=1e-5)
    gradient = jax.grad(lambda params: params["net"](jnp.ones(2)))(fitted.params)
    assert jax.tree.structure(gradient) == jax.tree.structure(fitted.params)


@pytest.mark.slow
def test_what_is_no_weight_is_neither_trained_nor_drawn():
    fitted, start = fit(Counts(stateful=True), DATA, seed=5), Stateful(nnx.Rngs(jax.random.key(5)))
    net = fitted.params["net"]
    np.testing.assert_array_equal(net.offset[...], start.offset[...])
    assert (net.norm.mean[...] == 0).all() and (net.norm.var[...] == 1).all() and net.calls[...] == 0
    assert not np.allclose(net.first.kernel[...], start.first.kernel[...], atol=0.01)
    drawn = jaxkt.posterior(fitted, DATA, draws=4, progress=False)
    assert "net.first.kernel" in drawn.draws and "net.offset" not in drawn.draws
    np.testing.assert_allclose(drawn.predict_draws(DATA)[1], drawn.at(1).predict(DATA), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [jaxkt.per_skill(Counts(stateful=True)), jaxkt.mixture(Counts(), jaxkt.with_forgetting(Counts(True)))],
    ids=["per-skill", "mixture"],
)
@pytest.mark.slow
def test_modules_keep_the_contract_under_combinators(model):
    testing.check_model(model)


@pytest.mark.slow
def test_built_in_networks_start_as_flax_gives_them_and_load_without_it(tmp_path, monkeypatch):
    model = jaxkt.DKT(width=4, max_epochs=1)
    direct = model.network(nnx.Rngs(jax.random.key(2)))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), start_of(model, 2)[1]["network"], direct
    )
    fit(model, DATA).save(tmp_path / "model")
    monkeypatch.delattr(networks._LazyArray, "__array__")
    assert len(jaxkt.load(tmp_path / "model").predict(DATA)) == len(DATA)


def test_a_model_without_modules_does_not_import_flax():
    program = (
        "import sys, jaxkt; from jaxkt.batching.ids.coding import Coding;"
        "data = jaxkt.from_arrays(student=[0], item=[0], correct=[1]);"
        "Coding.learn(jaxkt.mixture(jaxkt.Elo(), jaxkt.BKT()), data).layout; assert 'flax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("model", [Counts(stateful=True), jaxkt.DKT(width=4)], ids=["own", "built-in"])
@pytest.mark.slow
def test_the_core_starts_and_differentiates_modules(model):
    batch, keys = core.encode(model, DATA), jax.random.split(jax.random.key(0))

    def log_likelihood(params):
        return core.log_likelihood(model, params, batch).sum()

    stacked = jax.jit(jax.vmap(lambda key: core.init(model, batch, key)))(keys)
    gradients = jax.jit(jax.vmap(jax.grad(log_likelihood)))(stacked)
    alone = jax.jit(jax.grad(log_likelihood))(core.init(model, batch, keys[1]))
    for both, second in zip(jax.tree.leaves(gradients), jax.tree.leaves(alone), strict=True):
        np.testing.assert_allclose(both[1], second, rtol=1e-3, atol=1e-3)
    assert not all(np.allclose(first, second) for first, second in jax.tree.leaves(gradients))


@dataclass(frozen=True)
class Curved(GridFilter):
    """A static model, whose item curves a network bends."""

    is_static = True

    def init_params(self, key, bank):
        layers = [nnx.Linear(1, 2, rngs=nnx.Rngs(key)), lambda hidden: jnp.tanh(hidden).sum(axis=-1)]
        return {
            "net": jaxkt.Param(nnx.Sequential(*layers), prior_sd=2.0),
            "easiness": jaxkt.Param(0.0, prior_sd=2.0, axis="item", nested=True, nested_sd=1.0),
        }

    def population(self, params, coarse=False):
        points = np.linspace(-4, 4, 21)
        return points[:, None], -0.5 * points**2

    def emission(self, params, points, query):
        return params["net"](points) + params["easiness"]


@pytest.mark.slow
def test_em_and_lbfgs_fit_a_module_alike():
    by_em, by_lbfgs = (fit(Curved(), DATA, fitter=fitter) for fitter in ("em", "lbfgs"))
    assert by_em.summary.log_likelihood == pytest.approx(by_lbfgs.summary.log_likelihood, abs=1.0)
    assert np.abs(by_em.predict(DATA) - by_lbfgs.predict(DATA)).mean() < 0.01


class Regression(Counts):
    def init_params(self, key, bank):
        return jaxkt.Param(nnx.Linear(2, 1, rngs=nnx.Rngs(key)), prior_sd=1.0)

    def predict(self, params, state, query):
        return params(jnp.log1p(state))[0]


@pytest.mark.slow
def test_fisher_scoring_and_lbfgs_fit_a_module_for_each_skill_alike():
    model = jaxkt.per_skill(Regression())
    scored, by_lbfgs = (fit(model, DATA, fitter=fitter) for fitter in ("fisher-scoring", "lbfgs"))
    assert set(scored.parameters()["parameter"]) == {"bias[0]", "kernel[0, 0]", "kernel[1, 0]"}
    # Fisher scoring stops within about 0.06 nats of the optimum in each of the four skills.
    p, q = by_lbfgs.predict(DATA), scored.predict(DATA)
    assert entropy([p, 1 - p], [q, 1 - q]).sum() < 4 * 0.06
