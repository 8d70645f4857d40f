"""What a user sees of their own filter's mistakes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkt
from jaxkt.beliefs import Gaussian
from tests.helpers import fit, learners, table


@dataclass(frozen=True)
class Drift(jaxkt.Filter):
    def init_params(self, key, bank):
        return {"rate": jaxkt.Param(0.5, prior_sd=1.0)}

    def prior(self, params, student):
        return Gaussian(jnp.zeros(2), jnp.ones(2))

    def forecast(self, params, state, query):
        return state._replace(mean=state.mean / 2)

    def predict(self, params, state, query):
        return state.mean[0]

    def update(self, params, state, query, correct):
        return state._replace(mean=state.mean + params["rate"] * (2 * correct - 1))


def changed(**methods):
    return dataclass(frozen=True)(type("Mine", (Drift,), methods))()


ROWS = [("ada", "q1", "A", 1), ("ada", "q2", "A", 1), ("bo", "q1", "A", 0)]
ROWS += [("bo", "q2", "B", 0), ("bo", "q1", "A", 0), ("bo", "q2", "B", 1)]
COMBINED = {
    "alone": lambda tracer: tracer,
    "per_skill": jaxkt.per_skill,
    "nested": lambda tracer: jaxkt.mixture(jaxkt.Elo(), jaxkt.with_forgetting(tracer)),
}


@pytest.mark.parametrize("combined", COMBINED.values(), ids=COMBINED)
@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("predict", lambda state: state.mean, r"float32 of shape \(2,\)\. Expected one float"),
        ("predict", lambda state: state, r"Gaussian\(.*Expected one float"),
        ("predict", lambda state: None, r"None\. Expected one float"),
        (
            "update",
            lambda state: state._replace(mean=jnp.zeros(3)),
            r"a state.mean of shape \(3,\).*shape \(2,\)",
        ),
        ("update", lambda state: state._replace(mean=state.mean.sum()), r"a state.mean of shape \(\)"),
        ("update", lambda state: None, "None as its state. Expected the structure.*Gaussian"),
        ("forecast", tuple, r"\(float32.*Expected the structure.*Gaussian"),
        ("forecast", lambda state: state._replace(mean="high"), "a state.mean of type str"),
    ],
)
def test_a_wrong_result_is_reported_by_the_method_that_gave_it(combined, method, result, message):
    tracer = changed(**{method: lambda self, params, state, *rest: result(state)})
    with pytest.raises(jaxkt.InputError, match=rf"^Mine\.{method} returned {message}"):
        fit(combined(tracer), table(ROWS))


def test_a_wrong_prediction_is_not_blamed_on_the_update_that_uses_it():
    def update(self, params, state, query, correct):
        return state._replace(mean=state.mean + self.predict(params, state, query))

    tracer = changed(predict=lambda self, params, state, query: jnp.ones((1, 1)), update=update)
    with pytest.raises(jaxkt.InputError, match=r"^Mine.predict returned"):
        fit(tracer, table(ROWS))


def test_an_error_inside_a_method_keeps_its_type_and_gains_the_shapes():
    tracer = changed(predict=lambda self, params, state, query: state.mean @ jnp.ones(3))
    with pytest.raises(TypeError, match=r"in Mine.predict.*state = Gaussian\(mean=float32 of shape \(2,\)"):
        fit(jaxkt.per_skill(tracer), table(ROWS))


def test_replay_hands_over_real_arrays_and_shows_the_calls_that_count():
    means = []

    def predict(self, params, state, query):
        means.append(float(state.mean[0]))
        return state.mean[0]

    replay = jaxkt.replay(changed(predict=predict), table(ROWS), "bo", params={"rate": 1.0}, answers=3)
    assert means == [0, -0.5, -0.75] == [answer.logit for answer in replay]
    assert [call.name for call in replay[0].calls] == ["Mine.prior", "Mine.predict", "Mine.update"]
    forecast, _, update = replay[1].calls
    assert forecast.inputs["state"].mean.tolist() == [-1, -1] and update.output.mean.tolist() == [-1.5, -1.5]
    assert "Answer 2, item 'q2', source row 3: wrong" in str(replay)
    assert "-> Gaussian(mean=[-1.5, -1.5], variance=[1., 1.])" in str(replay[1])


@pytest.mark.parametrize("name", ["bkt", "elo", pytest.param("kalman", marks=pytest.mark.slow)])
def test_replay_gives_the_models_own_predictions(name):
    data = learners()
    model = fit(name, data)
    logits = [answer.logit for answer in jaxkt.replay(model, data, answers=4)]
    np.testing.assert_allclose(jax.nn.sigmoid(np.array(logits)), model.predict(data)[:4], atol=1e-5)


def test_replay_names_a_student_who_is_not_there():
    with pytest.raises(jaxkt.InputError, match=r"'cy'.*'ada'"):
        jaxkt.replay(Drift(), table(ROWS), "cy")


def log_of_mean(self, params, state, query, correct):
    """NaN once the mean has fallen to -1, which takes two wrong answers in a row."""
    mean = state.mean + params["rate"] * (2 * correct - 1)
    return state._replace(mean=mean + 0 * jnp.log(mean + 0.7))


def root_of_steps(self, params, state, query):
    """Finite everywhere, but without a gradient on a first answer."""
    return state.mean[0] + jnp.sqrt(params["rate"] * query.position)


@pytest.mark.parametrize("combined", [COMBINED["alone"], COMBINED["per_skill"]], ids=["alone", "per_skill"])
@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"fitter": "minibatch"}, marks=pytest.mark.slow)],
    ids=["default", "minibatch"],
)
def test_a_fit_that_turns_non_finite_names_the_student_answer_and_method(combined, options):
    rows = [(student, item, "A", correct) for student, item, _, correct in ROWS]
    with pytest.raises(jaxkt.FitError, match=r"answer 2 of the student 'bo'.*Mine.update returned NaN"):
        fit(combined(changed(update=log_of_mean)), table(rows), **options)
    with pytest.raises(jaxkt.FitError, match=r"answer 1 of the student 'ada'.*Mine.predict has a gradient"):
        fit(combined(changed(predict=root_of_steps)), table(rows), **options)


def test_the_parameters_of_a_diverged_fit_replay_its_fault():
    """The nested parameter makes the fit diverge in its first stage, which has no rows for items."""

    def init_params(self, key, bank):
        return {"rate": jaxkt.Param(0.5, prior_sd=1.0, axis="item", nested=True, nested_sd=1.0)}

    tracer = changed(init_params=init_params, update=log_of_mean)
    with pytest.raises(jaxkt.FitError) as raised:
        fit(tracer, table(ROWS))
    replay = jaxkt.replay(tracer, table(ROWS), "bo", params=raised.value.params)
    assert [bool(np.isnan(answer.calls[-1].output.mean).any()) for answer in replay[:2]] == [False, True]


def test_debug_nans_raises_at_the_users_own_line():
    model = fit(changed(update=log_of_mean), table(ROWS[:2]))
    with jax.debug_nans(), pytest.raises(FloatingPointError):
        model.predict(table(ROWS))
    with jax.debug_nans(), jax.disable_jit(), pytest.raises(FloatingPointError, match=r"in Mine.update"):
        model.predict(table(ROWS))


@pytest.mark.slow
def test_disable_jit_reaches_the_filter():
    calls = []

    def predict(self, params, state, query):
        calls.append(jax.config.jax_disable_jit)
        return state.mean[0]

    data = table(ROWS)
    model = fit(changed(predict=predict), data)
    expected = model.predict(data)
    calls.clear()
    with jax.disable_jit():
        np.testing.assert_allclose(model.predict(data), expected, atol=1e-6)
    assert len(calls) >= 4 and all(calls)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bkt", "elo", "irt", "dina", "kalman"])
def test_sound_models_raise_nothing_under_debug_nans(name):
    data = learners()
    with jax.debug_nans():
        model = fit(name, data)
        assert np.isfinite(model.predict(data)).all() and len(model.mastery(data)) and len(model.parameters())
        assert 0 < model.start().update(data.bank.items.ids[0], True).predict(data.bank.items.ids[0]) < 1
