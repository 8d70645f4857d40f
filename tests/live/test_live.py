from dataclasses import dataclass
from datetime import datetime

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkt
from jaxkt import core
from jaxkt.core.params.declaration import PREVIOUS_ITEM
from jaxkt.live.packing import Packing
from tests.helpers import fit, learners, table


@pytest.fixture(scope="module", params=["elo", "bkt", "irt"])
def fitted(request):
    return fit(request.param, learners())


def test_one_more_answer_needs_only_the_stored_state(fitted, tmp_path):
    data = learners(students=1, answers=1002, seed=5)
    fitted.start(data.take(data.position < 1000)).save(tmp_path / "ada")
    rows = data.to_polars()
    student = fitted.restore(tmp_path / "ada").update(rows["item"][1000], rows["correct"][1000])
    assert student.answers == 1001
    assert student.predict([rows["item"][1001]])[0] == pytest.approx(fitted.predict(data)[-1], abs=1e-5)
    fitted.start(data.take(data.position < 20)).save(tmp_path / "early")
    assert (tmp_path / "ada").stat().st_size < 1.1 * (tmp_path / "early").stat().st_size


def test_a_student_never_changes(fitted):
    student = fitted.start()
    before = student.predict(["q1"])
    assert student.update("q1", True).predict(["q1"]) > before
    assert student.update("q1", None).predict(["q1"]) == student.predict(["q1"]) == before


@pytest.mark.slow
def test_new_skills_arrive_live_and_survive_saving(fitted, tmp_path):
    new = [("s", f"new{n}", f"k{n}", n % 2) for n in range(40)]
    rows = [("s", "q0", "A", 1), *new, ("s", "wide", "A~~B~~k1", 1), *new[:3], ("s", "q0", "A", 1)]
    student, live = fitted.start(), []
    for _, item, skills, correct in rows:
        live.append(student.predict(item, skills=skills.split("~~")))
        student.update(item, correct, skills=skills.split("~~")).save(tmp_path / "state")
        student = fitted.restore(tmp_path / "state")
    np.testing.assert_allclose(live, fitted.predict(table(rows)), atol=1e-5)


def test_each_item_is_offered_once_and_then_the_test_ends(fitted, tmp_path):
    student, asked = fitted.start(), []
    for _ in range(4):
        asked.append(student.next_item(among=["q0", "q4", "q5", "q9", "q11"], exclude=["q11"]))
        student.update(asked[-1], False).save(tmp_path / "state")
        student = fitted.restore(tmp_path / "state")
    assert sorted(asked) == ["q0", "q4", "q5", "q9"]
    with pytest.raises(jaxkt.InputError, match="No item is left"):
        student.next_item(among=asked)


def test_a_state_is_refused_by_another_model_and_when_damaged(fitted, tmp_path):
    path = tmp_path / "state"
    fitted.start().update("q0", True).save(path)
    with pytest.raises(jaxkt.InputError, match="another model"):
        fit(fitted.filter, learners(seed=1)).restore(path)
    path.write_text(path.read_text().replace('"position": 1', '"position": 2'))
    with pytest.raises(jaxkt.InputError, match="damaged"):
        fitted.restore(path)


@pytest.mark.parametrize("correct", [0.5, "maybe", "2", 2, [1]])
def test_an_outcome_must_be_right_or_wrong(fitted, correct):
    with pytest.raises(jaxkt.InputError, match="correct must be"):
        fitted.start().update("q0", correct)


def test_a_history_must_be_one_students(fitted):
    with pytest.raises(jaxkt.InputError, match="one student"):
        fitted.start(learners(students=2))


def test_times_are_needed_only_by_models_that_use_them():
    from tests.core.test_driver import Tally

    timed = fit(Tally(), learners(time=np.arange(1800.0)))
    student = timed.start().update("q0", True, time=datetime(2026, 1, 2))
    assert student.update("q0", True, time="2026-01-02T00:00:01").answers == 2
    with pytest.raises(jaxkt.InputError, match="needs time="):
        student.update("q0", True)
    with pytest.raises(jaxkt.InputError, match="before the previous"):
        student.update("q0", True, time="2026-01-01")
    with pytest.raises(jaxkt.InputError, match="no times"):
        timed.predict(learners())


def test_a_student_who_joins_later_starts_from_the_prior_and_changes_no_parameter(fitted):
    before, newcomer = fitted.parameters(), table([("new", "q1", "B", right) for right in (1, 1, 0, 1)])
    p = fitted.predict(newcomer)
    assert p[0] == pytest.approx(fitted.start().predict("q1"), abs=1e-6)
    assert np.sign(np.diff(p)).tolist() == [1, 1, -1] and fitted.parameters().equals(before)


@pytest.mark.slow
def test_the_state_and_the_carry_are_those_of_the_core(fitted):
    data = learners(students=1, answers=3, seed=2)
    batch = core.encode(fitted, data)
    student = fitted.start()
    for item, correct in data.to_polars().select("item", "correct").rows():
        student = student.update(item, correct)
    states = core.filter(fitted.filter, fitted.params, batch).states
    assert jax.tree.structure(student.state) == jax.tree.structure(states)
    for live, expected in zip(jax.tree.leaves(student.state), jax.tree.leaves(states), strict=True):
        np.testing.assert_allclose(live, expected[0], atol=1e-5)

    item = list(batch.item_ids).index("q2")
    carry, logit = core.step(fitted.filter, fitted.params, batch, student.carry, item, 1.0)
    assert jax.nn.sigmoid(logit) == pytest.approx(student.predict("q2"), abs=1e-6)
    after = student.update("q2", True).carry
    for live, expected in zip(jax.tree.leaves(after), jax.tree.leaves(carry), strict=True):
        np.testing.assert_allclose(live, expected, atol=1e-5)


@pytest.mark.parametrize("as_array", [np.asarray, jnp.asarray])
def test_packing_keeps_every_bit_of_every_type(as_array):
    with jax.enable_x64():
        one = {
            "count": np.int32(2**31 - 1),
            "flags": np.array([True, False, True]),
            "half": np.float16(0.1),
            "none": np.zeros((2, 0), np.float32),
            "wide": np.array([[np.pi, -np.inf]]),
        }
        packing = Packing.like(one)
        two = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), one)
        for tree in (one, two):
            found = packing.unpack(packing.pack(jax.tree.map(as_array, tree)))
            for name, expected in tree.items():
                np.testing.assert_array_equal(np.asarray(found[name]), np.asarray(expected), strict=True)


@dataclass(frozen=True)
class Follower(jaxkt.Filter):
    """Its prediction shows the previous item of the same skills, and how many steps have begun."""

    classes = (PREVIOUS_ITEM,)

    def init_params(self, key, bank):
        return {"offset": jaxkt.Param(0.0)}

    def prior(self, params, student):
        return jnp.zeros(())

    def forecast(self, params, state, query):
        return state + 0.1

    def predict(self, params, state, query):
        return params["offset"] + state - 0.13 * query.classes[PREVIOUS_ITEM]

    def update(self, params, state, query, correct):
        return state


def test_a_student_and_a_cohort_follow_steps_and_previous_items_alike():
    model = fit(Follower(), learners())
    items = ["q0", "q1", "q4", "q8", "q5", "q0"]
    outcomes = [1, 0, 1, 1, 0, 1]
    labels = ["a", "a", "a", None, None, "b"]
    rows = [("s", item, "AB"[int(item[1]) % 4], right) for item, right in zip(items, outcomes, strict=True)]
    expected = model.predict(table(rows, step=np.array([0, 0, 0, 1, 2, 3])))

    student = model.start()
    alone = []
    for item, correct, label in zip(items, outcomes, labels, strict=True):
        alone.append(student.predict(["q3", item], step=label)[1])
        student = student.update(item, correct, step=label)
    cohort = model.cohort()
    together = [
        cohort.update("s", items[part], outcomes[part], step=labels[part]) for part in (slice(2), slice(2, 6))
    ]
    np.testing.assert_allclose([alone, np.concatenate(together)], [expected, expected], atol=1e-6)
    assert (cohort["s"].previous, cohort["s"].step) == (student.previous, "b")


@pytest.mark.slow
def test_float64_is_kept_live_and_across_saving(tmp_path):
    with jax.enable_x64():
        model = fit(jaxkt.BKT(decays=True), learners(time=4000 * np.arange(1800.0)))
        frame = learners(students=1, seed=3, time=9000 * np.arange(30.0)).to_polars()
        student = model.start()
        alone = []
        for item, correct, time in frame.select("item", "correct", "time").rows():
            alone.append(student.predict(item, time=time))
            student.update(item, correct, time=time).save(tmp_path / "student")
            student = model.restore(tmp_path / "student")
        cohort = model.cohort()
        early = cohort.update(frame[:10])
        cohort.save(tmp_path / "cohort")
        together = np.append(early, model.restore(tmp_path / "cohort").update(frame[10:]))
        np.testing.assert_allclose([alone, together], [model.predict(frame)] * 2, rtol=0, atol=1e-12)
        assert student.mastery()["mean"].to_numpy() == pytest.approx(model.mastery(frame)["mean"].to_numpy())
        assert len(student.forecast(["q1"])) == 2
        assert model.simulate_tests(students=2, length=2)["answers"].max() == 2


def test_the_public_names_are_those_of_the_manual(fitted):
    for live in (fitted.start(), fitted.cohort(), fitted.start().begin_test()):
        public = [name for name in dir(live) if not name.startswith("_")]
        assert all(getattr(type(live), name).__doc__ for name in public)
