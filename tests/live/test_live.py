from datetime import datetime

import numpy as np
import pytest

import jaxkt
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
