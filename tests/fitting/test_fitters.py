"""The choice of a fitter, and what each does when a fit goes wrong or is being debugged."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from typer.testing import CliRunner

import jaxkt
from jaxkt.cli.app import app
from tests.helpers import fit, learners, raw_parameters, table

pytestmark = pytest.mark.slow
FITTERS = ["fisher-scoring", "lbfgs", "minibatch"]


@pytest.mark.parametrize(("model", "usual"), [("bkt", "Fisher scoring"), ("irt", "EM")])
def test_another_fitter_finds_much_the_same_model(model, usual):
    data = learners()
    default, other = fit(model, data), fit(model, data, fitter="lbfgs")
    assert (default.summary.method, other.summary.method) == (usual, "L-BFGS")
    assert np.abs(default.predict(data) - other.predict(data)).mean() < 0.02


@pytest.mark.parametrize(
    ("model", "fitter", "reason"),
    [
        ("bkt", "em", "never changes. Fitters that suit: 'fisher-scoring', 'lbfgs', 'minibatch'"),
        ("elo", "fisher-scoring", "independent skills"),
        (jaxkt.BKT(guess_slip_by="item"), "fisher-scoring", "by skill only"),
        ("sakt", "lbfgs", "only on windows"),
        ("bkt", "newton", "Choose from em, fisher-scoring, lbfgs, minibatch"),
    ],
)
def test_a_fitter_that_does_not_suit_says_why(model, fitter, reason):
    with pytest.raises(jaxkt.InputError, match=reason):
        fit(model, learners(), fitter=fitter)


def test_the_command_line_takes_a_fitter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    learners().write("log.csv")
    CliRunner().invoke(app, "fit log.csv --model bkt --fitter lbfgs --out run", catch_exceptions=False)
    assert jaxkt.load("run").summary.method == "L-BFGS"


@dataclass(frozen=True)
class Streak(jaxkt.Filter):
    """Its state is NaN once a student has been wrong more than `most_wrong` times."""

    most_wrong: float = 99.5

    def init_params(self, key, bank):
        return {"ease": jaxkt.Param(0.0, prior_sd=2.0)}

    def prior(self, params, student):
        return jnp.zeros(())

    def predict(self, params, state, query):
        return params["ease"] + 0.1 * state

    def update(self, params, state, query, correct):
        wrong = state + 1 - correct
        return wrong + 0 * jnp.log(self.most_wrong - wrong)


OUTCOMES = {"ann": [1, 0, 1, 1], "bob": [0, 1, 0, 1], "cy": [1, 1, 1, 0]}
FEW = table([(name, "q", "A", correct) for name, outcomes in OUTCOMES.items() for correct in outcomes])
SHORT = {"minibatches": jaxkt.Minibatches(epochs=2, window=4)}


def fit_few(model, fitter):
    return fit(jaxkt.per_skill(model), FEW, fitter=fitter, **(SHORT if fitter == "minibatch" else {}))


@pytest.mark.parametrize("fitter", FITTERS)
def test_a_fit_that_is_not_finite_names_the_student_and_the_method(fitter):
    with pytest.raises(jaxkt.FitError, match=r"diverged.*(bob.*update|update.*bob).*NaN"):
        fit_few(Streak(most_wrong=1.5), fitter)


def test_steps_that_blow_up_are_blamed_on_the_learning_rate():
    explosion = optax.sgd(lambda count: jnp.where(count == 3, jnp.inf, 0.1))
    with pytest.raises(jaxkt.FitError, match=r"in update 4\. No answer.*lower the learning rate"):
        fit(Streak(), FEW, optimizer=explosion)


@pytest.mark.parametrize("fitter", ["lbfgs", "minibatch"])
def test_debug_nans_stops_a_broken_fit_and_changes_no_other(fitter):
    expected = raw_parameters(fit_few(Streak(), fitter))
    with jax.debug_nans():
        np.testing.assert_equal(raw_parameters(fit_few(Streak(), fitter)), expected)
        with pytest.raises(FloatingPointError):
            fit_few(Streak(most_wrong=1.5), fitter)


# Without jit a scan over whole histories is slow, so L-BFGS gets a model that has none.
@pytest.mark.parametrize(
    ("model", "options"), [(jaxkt.BestLR(), {}), (Streak(), SHORT)], ids=["lbfgs", "Adam"]
)
def test_a_fit_without_jit_is_the_same(model, options):
    expected = fit(model, FEW, **options).predict(FEW)
    with jax.disable_jit(), jax.debug_nans():
        eager = fit(model, FEW, **options)
    np.testing.assert_allclose(eager.predict(FEW), expected, atol=1e-3)


@pytest.mark.parametrize("fitter", ["lbfgs", "minibatch"])
def test_a_fit_in_float64_keeps_its_digits(fitter):
    expected = raw_parameters(fit_few(Streak(), fitter))["ease"]
    with jax.enable_x64():
        (found,) = fit_few(Streak(), fitter).flat_params.values
    assert found.dtype == np.float64 and (found != found.astype(np.float32)).all()
    np.testing.assert_allclose(found, expected, atol=1e-3)
