"""One student's single step, against the batch path."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkt
from jaxkt import core, testing
from tests.test_contract import MODELS


@pytest.fixture(scope="module", params=["own", "bkt", pytest.param("kalman", marks=pytest.mark.slow)])
def case(request):
    return testing.Case.of(MODELS[request.param])


def stepped(model, batch, carry, columns):
    """The carry after the answers in `columns`, and their logits."""
    tracer = model.filter
    answers = {
        "item": np.array([batch.item_ids.index(item) for item in columns["item"]]),
        "correct": columns["correct"].astype(float),
        "elapsed": np.diff(columns["time"], prepend=columns["time"][0]),
        "new_step": np.diff(columns["step"], prepend=-1) > 0,
        "controls": {name: columns[name] for name in tracer.controls},
        "classes": {name: columns[name] for name in tracer.classes},
    }
    return jax.lax.scan(
        lambda carry, one: core.step(tracer, model.params, batch, carry, **one), carry, answers
    )


@pytest.mark.slow
def test_steps_from_the_start_equal_filtering(case):
    model, of_student = case.fitted, case.columns["student"] == "student-3"
    batch, columns = core.encode(model, case.data), case.rows(of_student)
    carry, logits = stepped(model, batch, core.start(model.filter, model.params, batch), columns)
    np.testing.assert_allclose(jax.nn.sigmoid(logits), case.predict(case.columns)[of_student], atol=1e-5)

    classes = {name: columns[name][0] for name in model.filter.classes}
    state = core.state_of(model.filter, model.params, batch, carry, classes)
    expected = jax.tree.map(lambda leaf: leaf[3], core.filter(model.filter, model.params, batch).states)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), state, expected)


@pytest.mark.slow
def test_filtered_and_live_carries_go_on_in_the_core(case):
    model, data = case.fitted, case.data
    is_next = (data.position == data.lengths[data.student] - 1) & (data.position > 0)
    history = testing.table_of(case.rows(~is_next))
    batch = core.encode(model, history)
    carries = jax.jit(core.filter)(model.filter, model.params, batch).carries
    row = np.flatnonzero(is_next & (data.student == 4))[0]
    question = {name: column[row] for name, column in case.columns.items()}
    options = {
        "elapsed": question["time"] - case.columns["time"][row - 1],
        "new_step": question["step"] != case.columns["step"][row - 1],
        "controls": {name: question[name] for name in model.filter.controls},
        "classes": {name: question[name] for name in model.filter.classes},
    }
    live = model.start(history.take(history.student == 4)).carry
    for carry in (jax.tree.map(lambda leaf: leaf[4], carries), live):
        logits = core.predict(model.filter, model.params, batch, carry, jnp.arange(12), **options)
        found = jax.nn.sigmoid(logits[batch.item_ids.index(question["item"])])
        assert found == pytest.approx(case.predict(case.columns)[row], abs=1e-5)


def test_a_blank_leaves_the_carry_as_it_was():
    tracer = jaxkt.Elo()
    batch = core.encode(tracer, testing.table_of(testing.training_columns(())))
    params = core.init(tracer, batch, jax.random.key(0))
    step = jax.jit(core.step)
    carry, first = step(tracer, params, batch, core.start(tracer, params, batch), 2, 1.0)
    carry, second = step(tracer, params, batch, carry, 2, jnp.nan)
    assert first < second == step(tracer, params, batch, carry, 2, 0.0)[1]


@pytest.mark.parametrize(
    ("item", "options", "message"),
    [
        (12, {}, "from 0 to 11"),
        ("item-1", {}, "whole number"),
        (np.arange(2), {}, "jax.vmap"),
        (0, {"classes": {"room": 0}}, r"controls are \['hints'\]"),
    ],
)
def test_misuse_is_named(item, options, message):
    tracer = MODELS["own"]
    batch = core.encode(tracer, testing.table_of(testing.training_columns(("hints", "room"))))
    params = core.init(tracer, batch, jax.random.key(0))
    with pytest.raises(jaxkt.InputError, match=message):
        core.step(tracer, params, batch, core.start(tracer, params, batch), item, 1.0, **options)


def test_compiled_code_gives_no_logit_for_an_item_without_parameters():
    tracer = jaxkt.Elo()
    batch = core.encode(tracer, testing.table_of(testing.training_columns(())))
    params = core.init(tracer, batch, jax.random.key(0))
    carry, logit = jax.jit(core.step)(tracer, params, batch, core.start(tracer, params, batch), 12, 1.0)
    assert jnp.isnan(logit) and carry.position == 0
