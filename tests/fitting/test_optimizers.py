"""`fit(optimizer=)`, against training loops written out by hand."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxkt
from jaxkt.fitting.minibatch.optimizers import default_schedule
from tests.helpers import fit, learners, raw_parameters, table

pytestmark = pytest.mark.slow
ITEM = np.arange(128) % 4
CORRECT = (np.random.default_rng(0).uniform(size=128) < 0.3 + 0.15 * ITEM).astype(int)
DATA = table([(row // 8, f"q{ITEM[row]}", "A", CORRECT[row]) for row in range(128)])
STEPS = 6
# Four lanes of 32 hold all the answers, so each update sees the whole loss.
WHOLE_BATCHES = jaxkt.Minibatches(epochs=STEPS, window=32, most_lanes=4, averaged=False)


@dataclass(frozen=True)
class Ease(jaxkt.Filter):
    def init_params(self, key, bank):
        return {
            "shared": {"bias": jaxkt.Param(0.5), "gain": jaxkt.Param(1.5, fixed=True)},
            "ease": jaxkt.Param(0.1, prior_sd=0.5, axis="item"),
        }

    def prior(self, params, student):
        return ()

    def predict(self, params, state, query):
        return params["shared"]["bias"] + params["shared"]["gain"] * params["ease"]

    def update(self, params, state, query, correct):
        return state


def mean_loss(params):
    logits = params["shared"]["bias"] + 1.5 * params["ease"][ITEM]
    prior = 0.5 * (((params["ease"] - 0.1) / 0.5) ** 2).sum()
    return (optax.sigmoid_binary_cross_entropy(logits, CORRECT).sum() + prior) / len(ITEM)


def trained_by_hand(optimizer):
    @jax.jit
    def step(params, state):
        value, gradient = jax.value_and_grad(mean_loss)(params)
        extra = {"value": value, "grad": gradient, "value_fn": mean_loss}
        updates, state = optax.with_extra_args_support(optimizer).update(gradient, state, params, **extra)
        return optax.apply_updates(params, updates), state

    params = {"shared": {"bias": jnp.float32(0.5), "gain": jnp.float32(1.5)}, "ease": jnp.full(5, 0.1)}
    state = optimizer.init(params)
    for _ in range(STEPS):
        params, state = step(params, state)
    return params


def assert_fitted_as(optimizer, by_hand):
    model = fit(Ease(), DATA, optimizer=optimizer, minibatches=WHOLE_BATCHES)
    found, expected = raw_parameters(model), trained_by_hand(by_hand)
    np.testing.assert_allclose(found["shared.bias"], expected["shared"]["bias"], atol=1e-4)
    np.testing.assert_allclose(found["ease"][:4], expected["ease"][:4], atol=1e-4)
    assert found["shared.gain"] == 1.5 and model.summary.passes == STEPS
    return model


OPTIMIZERS = {
    "weight decay": optax.adamw(optax.cosine_decay_schedule(0.1, STEPS), weight_decay=0.5),
    "by name": optax.partition(
        {"fast": optax.sgd(2.0), "slow": optax.adam(0.01)}, {"shared": "slow", "ease": "fast"}
    ),
    "accumulated": optax.MultiSteps(optax.inject_hyperparams(optax.sgd)(learning_rate=1.0), 2),
    "needs the value": optax.chain(
        optax.polyak_sgd(f_min=0.5), optax.contrib.reduce_on_plateau(patience=1, rtol=0.5)
    ),
    "line search": optax.lbfgs(),
    "random": optax.noisy_sgd(0.5, key=0),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_takes_the_steps_that_it_takes_by_hand(name):
    assert assert_fitted_as(OPTIMIZERS[name], OPTIMIZERS[name]).summary.method == "optax optimizer"


def test_a_number_or_a_schedule_sets_the_default_optimizers_rate():
    def default(schedule):
        return optax.chain(optax.clip_by_global_norm(0.3), optax.adam(schedule, b2=0.99))

    schedule = optax.exponential_decay(0.1, 1, 0.5)
    assert assert_fitted_as(schedule, default(schedule)).summary.method == "Adam"
    assert_fitted_as(0.2, default(default_schedule(0.2)))
    update = np.arange(1, 2000)
    expected = 0.2 * np.minimum(update / 10, 1) / np.sqrt(1 + update / 500)
    np.testing.assert_allclose(default_schedule(0.2)(update - 1), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "model",
    [jaxkt.Elo(), jaxkt.BKT(guess_slip_by="item"), jaxkt.BestLR()],
    ids=["filter", "nested", "sequence"],
)
def test_little_data_comes_near_the_optimum(model):
    data = learners()
    trained, best = fit(model, data, optimizer=optax.adam(0.02)), fit(model, data)
    assert trained.summary.converged
    assert np.abs(trained.predict(data) - best.predict(data)).mean() < 0.01


def test_a_frozen_parameter_stays_at_its_start_while_the_others_learn():
    frozen = optax.partition(
        {True: optax.set_to_zero(), False: optax.adam(0.05)},
        lambda params: {name: name == "learn" for name in params},
    )
    short = jaxkt.Minibatches(epochs=3)
    start = fit("bkt", learners(), optimizer=optax.sgd(0.0), minibatches=short).params
    found = fit("bkt", learners(), optimizer=frozen, minibatches=short).params
    declared = jaxkt.BKT().init_params(jax.random.key(0), learners().bank)
    np.testing.assert_allclose(start["prior"], declared["prior"].value, rtol=1e-6)
    np.testing.assert_array_equal(found["learn"], start["learn"])
    assert (np.abs(found["guess"] - start["guess"]) > 1e-3).all()


@dataclass(frozen=True)
class Jittered(Ease):
    def init_params(self, key, bank):
        return super().init_params(key, bank) | {
            "ease": jaxkt.Param(0.0, prior_sd=1.0, axis="item", jitter=1.0)
        }


def test_an_earlier_models_values_are_the_start_without_jitter():
    earlier = fit(Jittered(), DATA)
    again = fit(Jittered(), DATA, start=earlier, optimizer=optax.set_to_zero(), minibatches=WHOLE_BATCHES)
    np.testing.assert_allclose(again.predict(DATA), earlier.predict(DATA), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adam"}, "takes an optax transformation"),
        ({"optimizer": optax.adam}, "takes an optax transformation"),
        ({"optimizer": -0.1}, "takes an optax transformation"),
        ({"optimizer": optax.masked(optax.sgd(1.0), {"easy": True})}, "are ease, shared.bias, shared.gain"),
        ({"optimizer": 0.1, "fitter": "lbfgs"}, "belong to the fitter 'minibatch'"),
        ({"optimizer": 0.1, "standard_errors": True}, "no standard errors"),
        ({"minibatches": 5}, "takes a jaxkt.Minibatches"),
    ],
)
def test_an_unusable_option_is_refused_with_the_reason(options, message):
    with pytest.raises(jaxkt.InputError, match=message):
        fit(Ease(), DATA, **options)


@pytest.mark.parametrize("setting", [{"window": 0}, {"epochs": -1}, {"max_epochs": 2.5}])
def test_minibatches_check_their_settings(setting):
    with pytest.raises(jaxkt.InputError, match=next(iter(setting))):
        jaxkt.Minibatches(**setting)
