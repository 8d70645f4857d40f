import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkt
from jaxkt.api.factory import build
from jaxkt.batching.host_space import first_point
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.nested import with_ids_met
from jaxkt.batching.jit import jitted
from jaxkt.batching.packing.lanes import pack
from jaxkt.batching.runs import run
from jaxkt.core.inference.losses import batch_loss
from jaxkt.fitting.lbfgs import fit as lbfgs
from tests.helpers import fit, learners, raw_parameters, table, with_parameters


@dataclass(frozen=True)
class Tally(jaxkt.Filter):
    uses_time = True

    def init_params(self, key, bank):
        return {}

    def prior(self, params, student):
        return jaxkt.SkillState(0, 0)

    def forecast(self, params, state, query):
        return state._replace(shared=state.shared + 1)

    def recall(self, params, skills, query):
        return skills + 100

    def predict(self, params, state, query):
        return jnp.zeros(())

    def update(self, params, state, query, correct):
        return state._replace(skills=state.skills + 1)


def emit_everything(model, moment):
    query = moment.query
    return (
        moment.before.shared,
        moment.before.skills[0],
        query.elapsed,
        query.skill_steps[0],
        query.skill_elapsed[0],
    )


def test_a_filter_is_told_of_steps_and_gaps_to_a_fraction_of_a_second():
    rows = [("s", "q", skill, 1) for skill in "AABAB"] + [("t", "q", "A", 1)]
    data = table(rows, step=[0, 0, 1, 2, 2, 0], time=1.7e9 + np.array([0, 0, 0.25, 1e6, 1e6, 5]))
    fitted = fit(Tally(), data)
    events, coding = fitted.coding.encode(data)
    forecasts, skill, elapsed, steps, skill_elapsed = run(
        Tally(), emit_everything, fitted.flat_params, coding.lookup, events
    )
    assert forecasts.tolist() == [0, 0, 1, 2, 2, 0]
    assert skill.tolist() == [0, 1, 0, 102, 101, 0]
    assert elapsed.tolist() == [0, 0, 0.25, 999999.75, 0, 0]
    assert steps.tolist() == [0, 0, 0, 2, 1, 0]
    assert skill_elapsed.tolist() == [0, 0, 0, 1e6, 999999.75, 0]


@pytest.fixture(scope="module")
def elo():
    return fit("elo", learners())


def loss_and_gradient(fitted, data):
    events, coding = fitted.coding.encode(data)
    (batch,) = pack(events)
    return summed_loss(fitted.flat_params, fitted.filter, coding.lookup, batch.events)


summed_loss = jax.jit(
    jax.value_and_grad(lambda params, model, *data: batch_loss(model, params, *data)[0].sum()),
    static_argnums=1,
)


def test_ragged_histories_give_the_loss_and_gradient_of_each_alone(elo):
    data = learners(students=3, answers=8, seed=2)
    data = data.take(data.position < np.array([1, 3, 8])[data.student])
    alone = [loss_and_gradient(elo, data.take(data.student == student)) for student in range(3)]
    summed = jax.tree.map(lambda *parts: sum(parts), *alone)
    for together, apart in zip(*map(jax.tree.leaves, (loss_and_gradient(elo, data), summed)), strict=True):
        np.testing.assert_allclose(together, apart, atol=1e-5, equal_nan=False)


def test_gradients_through_the_skill_rows_match_finite_differences(elo):
    data, schedule, nudge = learners(students=4, seed=2), raw_parameters(elo)["skill"], np.array([0.01, 0, 0])
    up, down = (loss_and_gradient(with_parameters(elo, skill=schedule + h), data)[0] for h in (nudge, -nudge))
    gradient = loss_and_gradient(elo, data)[1]
    assert gradient.values[gradient.layout.names.index("skill")][0] == pytest.approx(
        float(up - down) / 0.02, rel=0.02
    )


@pytest.mark.parametrize("name", ["elo", "bkt", "lens"])
@pytest.mark.slow
def test_the_compiled_scan_and_its_gradient_touch_the_table_of_all_skills_only_by_index(name):
    model, skills = build(name).filter, [f"k{number}" for number in range(777)]
    data = table([(number % 50, skill, skill, 1) for number, skill in enumerate(skills)])
    events, coding = Coding.learn(model, data).encode(data)
    (batch,), space = pack(events), with_ids_met(coding, events).space()
    start = first_point(space, 0)
    offsets = np.zeros(sum(map(np.size, start)))
    arguments = space, lbfgs.Coordinates(start, start), coding.lookup, offsets, batch.events
    program = (
        jitted(lbfgs.loss_and_gradient.__wrapped__, static_argnums=0)
        .lower(model, *arguments)
        .compile()
        .as_text()
    )
    rows = len(coding.lookup.rows) + coding.lookup.slots.shape[1]
    inside = program[: program.index("ENTRY")]
    operations = set(re.findall(rf"= \w+\[\d+,{rows}\b\S* ([\w-]+)\(", inside))
    assert "get-tuple-element" in operations and not operations & {"copy", "add", "multiply"}
