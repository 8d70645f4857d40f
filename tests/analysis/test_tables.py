import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxkt
from tests.helpers import fit, learners, table

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["elo", "bkt", "irt", "lens"])
def fitted(request):
    return fit(request.param, learners(skills=("A", "B", "C")))


SIX = [
    ("ada", f"q{item}", "AB"[item % 3], correct)
    for item, correct in zip([0, 1, 3, 4, 6, 0], [1, 0, 1, 0, 1, 1], strict=True)
]


def test_predictions_come_in_source_order(fitted):
    frame = learners(students=4, seed=3, skills=("A", "B", "C")).to_polars().with_row_index("row")
    mixed = frame.sort(pl.col("row").rank().over("student"), "student")
    expected = fitted.predict(frame.drop("row"))[mixed["row"].to_numpy()]
    np.testing.assert_allclose(fitted.predict(mixed.drop("row")), expected, atol=1e-6)
    trace = fitted.trace(mixed.drop("row"))
    assert trace["source_row"].to_list() == list(range(len(mixed)))
    assert trace.select("student", "item", "skill").equals(mixed.select("student", "item", "skill"))
    np.testing.assert_allclose(trace["p_correct"], expected, atol=1e-6)


def test_mastery_is_the_mean_prediction_on_the_skills_items(fitted):
    mastery, student = fitted.mastery(table(SIX)), fitted.start(table(SIX))
    assert mastery.columns[:5] == ["student", "skill", "mean", "lower", "upper"]
    expected = [student.predict([f"q{item}" for item in range(first, 12, 3)]).mean() for first in range(3)]
    np.testing.assert_allclose(mastery["mean"], expected, atol=1e-5)
    np.testing.assert_allclose(student.mastery()["mean"], expected, atol=1e-5)
    assert mastery.filter((pl.col("lower") > pl.col("mean")) | (pl.col("upper") < pl.col("mean"))).is_empty()


def test_a_trajectory_has_every_skill_at_every_step(fitted):
    rows = [*SIX, ("bo", "q2", "C", 0)]
    path = fitted.mastery(table(rows), every_step=True)
    assert path.filter(student="ada").select("step", "skill").rows() == [
        (s, k) for s in range(6) for k in "ABC"
    ]
    for step in (0, 3, 5):
        then = fitted.mastery(table(SIX[: step + 1]))
        np.testing.assert_allclose(path.filter(student="ada", step=step)["mean"], then["mean"], atol=1e-5)
    assert len(path.filter(student="bo")) == 3


def test_many_students_of_many_lengths_each_get_their_own_mastery(fitted):
    data = learners(students=70, answers=140, seed=4, skills=("A", "B", "C"))
    data = data.take(data.position <= 2 * data.student)
    together = fitted.mastery(data)
    for student in (0, 33, 69):
        alone = fitted.start(data.take(data.student == student)).mastery()
        np.testing.assert_allclose(together.filter(student=student)["mean"], alone["mean"], atol=1e-5)


def test_unseen_ids_get_the_population_and_are_counted(fitted):
    data = table(
        [("new", "q99", "A", 1), ("new", "q98", "X", 0), ("other", "q97", "Y", 0), ("other", "q0", "A", 1)]
    )
    trace, result = fitted.trace(data), jaxkt.evaluate(fitted, data)
    # Plain BKT has no parameters by item, so no item is new to it.
    by_item = not isinstance(fitted.filter, jaxkt.BKT)
    assert trace["unseen_item"].to_list() == [by_item] * 3 + [False]
    assert trace["unseen_skill"].to_list() == [False, True, True, False]
    assert (result.unseen_item_answers, result.unseen_skill_answers) == (3 * by_item, 2)
    first = fitted.start().predict([f"q{item}" for item in range(12)])
    assert first.min() < trace["p_correct"][2] < first.max()


def test_unseen_skills_do_not_share_a_state():
    fitted = fit("bkt", learners())
    p = fitted.predict(table([("s", "x", "X", 1), ("s", "y", "Y", 1), ("s", "x", "X", 1)]))
    assert p[0] == p[1] < p[2]


def test_a_file_without_skills_takes_them_from_the_model(fitted):
    frame = table(SIX).to_polars()
    np.testing.assert_allclose(fitted.predict(frame.drop("skill")), fitted.predict(frame), atol=1e-6)


def test_the_first_prediction_does_not_depend_on_the_first_answer(fitted):
    first, second = fitted.predict(table([("a", "q1", "B", 1), ("b", "q1", "B", 0)]))
    assert first == second


@pytest.mark.parametrize("absent", [["item"], ["skill"]])
@pytest.mark.parametrize("model", ["elo", "bkt"])
def test_items_or_skills_may_be_absent(model, absent):
    frame = learners(skills=("A", "B", "C")).to_polars().drop(absent)
    fitted, own = fit(model, frame), frame.filter(student=0)
    student, live = fitted.start(), []
    for asked, correct in own.select(own.columns[1], "correct").rows():
        live.append(student.predict(asked))
        student = student.update(asked, correct)
    np.testing.assert_allclose(live, fitted.predict(own), atol=1e-5)
    assert len(fitted.mastery(own)) == (3 if absent == ["item"] else 1)


def test_ids_are_never_patterns():
    names = ("area (cm^2)", "a+b", "aab", "x.y", "x-y")
    data = learners(skills=names)
    fitted = fit("bkt", data)
    assert set(fitted.parameters("skill")["skill"]) == set(names)
    for name in ("a+b", "x.y"):
        assert fitted.mastery(data, skills=[name])["skill"].unique().to_list() == [name]
    with pytest.raises(jaxkt.InputError, match=r"no skill 'a\.b'"):
        fitted.mastery(data, skills=["a.b"])


def test_integer_ids_come_back_as_integers_and_match_their_text():
    frame = pd.DataFrame(
        {"student": [7, 7, 8, 8], "item": [10, 20, 10, 20], "skill": [1, 2, 1, 2], "correct": [1, 0, 0, 1]}
    )
    fitted = fit("elo", frame)
    assert fitted.parameters("item")["item"].to_list() == [10, 20]
    assert fitted.mastery(frame).select("student", "skill").rows() == [(7, 1), (7, 2), (8, 1), (8, 2)]
    np.testing.assert_array_equal(fitted.predict(frame.astype(str)), fitted.predict(frame))


def test_the_long_table_of_parameters_holds_the_wide_ones(fitted):
    long, wide = fitted.parameters(), fitted.parameters("skill")
    name = wide.columns[1]
    of_skills = long.filter(pl.col("item").is_null() if "item" in long.columns else True, parameter=name)
    assert of_skills.select("skill", "value").rows() == wide.select("skill", name).rows()
