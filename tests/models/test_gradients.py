"""Every built-in filter is differentiable in the outcomes, in float64."""

import jax
import numpy as np
import pytest

import jaxkt
from jaxkt import testing
from jaxkt.batching.host_space import first_point
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.packing.lanes import gather
from jaxkt.core.driver.emit import emit_logit
from jaxkt.core.driver.scan import scan_lanes
from tests.test_contract import MODELS

FILTERS = [name for name, model in MODELS.items() if isinstance(model, jaxkt.Filter)]
ANSWERS = 12


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize(
    "name", [name if name == "bkt" else pytest.param(name, marks=pytest.mark.slow) for name in FILTERS]
)
def test_the_gradient_by_an_earlier_answer_is_that_of_a_finite_difference(name, float64):
    model = MODELS[name]
    data = testing.table_of(testing.training_columns((*model.controls, *model.classes)))
    events, coding = Coding.learn(model, data).with_nested_ids({}).encode(data)
    space = coding.space()
    params = jax.device_put(space.params(first_point(space, seed=0, jitter=0.1)))
    lane = gather(events, np.arange(ANSWERS)[:, None])

    def last_logits(correct):
        answered = lane._replace(correct=correct[:, None])
        return scan_lanes(model, emit_logit, params, coding.device_lookup, answered)[1][-4:].sum()

    value_and_gradient = jax.jit(
        jax.value_and_grad(last_logits), compiler_options={"xla_backend_optimization_level": 0}
    )
    for outcomes in ([0.0, 1.0], [1.0, 0.0], [0.3, 0.8]):
        correct = np.tile(outcomes, ANSWERS // 2)
        value, gradient = value_and_gradient(correct)
        steps = 1e-6 * np.eye(ANSWERS)
        differences = [value_and_gradient(correct + h)[0] - value_and_gradient(correct - h)[0] for h in steps]
        assert value.dtype == np.float64
        np.testing.assert_allclose(gradient, np.array(differences) / 2e-6, rtol=1e-5, atol=1e-8)
        assert np.abs(gradient[0::2]).max() > 1e-6 and np.abs(gradient[1::2]).max() > 1e-6
        assert gradient[-1] == 0
