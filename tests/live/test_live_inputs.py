"""Live calls read their input as `read` does."""

import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxkt
from tests.helpers import fit, learners

START = 1_710_406_807
TIMES = START + np.tile(np.arange(30), 20) * 40_001
LOG = learners(students=20).to_polars().select("student", "item", "skill", "correct").with_columns(time=TIMES)
ANSWERS = [("q1", True, START), ("q5", False, START + 90_000), ("q1", True, START + 900_000)]


@pytest.fixture(scope="module")
def model():
    return fit(jaxkt.with_forgetting(jaxkt.Elo(), unit="days"), LOG)


def as_batch(model):
    items, correct, times = map(list, zip(*ANSWERS, strict=True))
    return model.predict(pl.DataFrame({"student": "a", "item": items, "correct": correct, "time": times}))


@pytest.mark.parametrize(
    "when",
    [
        lambda time: {"timestamp": time},
        lambda time: {"time": time * 1000},
        lambda time: {"Timestamp": time * 10**9},
        lambda time: {"time": time / 60, "time_unit": "m"},
        lambda time: {"time": datetime.fromtimestamp(time, UTC).strftime("%d %b %Y %H:%M:%S")},
    ],
)
def test_times_may_have_any_name_and_unit_that_a_file_may(model, when):
    student, cohort, alone, together = model.start(), model.cohort(), [], []
    for item, correct, time in ANSWERS:
        alone += student.predict([item], **when(time)).tolist()
        student = student.update(item, correct, **when(time))
        batch = {name: value if name == "time_unit" else [value] for name, value in when(time).items()}
        together += cohort.update(student=["a"], item=[item], correct=[correct], **batch).tolist()
    np.testing.assert_allclose([alone, together], [as_batch(model)] * 2, atol=1e-5)


def test_a_table_for_a_cohort_may_be_spelt_as_an_export_is(model):
    export = LOG.select(
        pl.format(" {} ", "student").alias("User ID"),
        pl.col("item").alias("problem_id"),
        pl.col("correct").replace_strict({0: "Incorrect", 1: "Correct"}).alias("Outcome"),
        (pl.col("time") * 1000).alias("timestamp"),
    )
    np.testing.assert_allclose(model.cohort().update(export), model.predict(LOG), atol=1e-5)


def test_skill_is_skills(model):
    def after(**skill):
        return model.start().update("new", True, time=START, **skill).predict(["q0"], time=START)

    assert after(skill="A") == after(skills="A") != after(skills="C")


def test_ids_are_tidied(model):
    cohort = model.cohort()
    for place, student in enumerate(["s1", "s1 ", 7, 7.0, " 7"]):
        cohort.update(student=[student], item=[" q1"], correct=[1], time=[START + place])
    assert len(cohort) == 2 and cohort["s1"].answers == 2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.start().update("q1", True, time=START, foo=1), "no use for foo="),
        (lambda model: model.start().predict(["q1"], tiem=START), "Did you mean time="),
        (lambda model: model.start().update(None, True, time=START), "item is blank"),
        (lambda model: model.start().update(" ", True, time=START), "item is blank"),
        (lambda model: model.start().update("q1", time=START), "needs its outcome"),
        (lambda model: model.start().update("q1", True, time="03/04/2024"), "read one way"),
        (lambda model: model.start().update("q1", True, time=[START, START]), "has one time"),
        (lambda model: model.start().forecast(["typo"]), "does not know the item 'typo'"),
        (lambda model: model.start().forecast(["q0"], skills=["C"]), "use show="),
        (
            lambda model: model.cohort().update(student=[None], item=["q1"], correct=[1], time=[START]),
            "student",
        ),
        (lambda model: model.cohort().update(student=["a"], item=["q1"], correct=[1], foo=[1]), "foo="),
    ],
)
def test_what_would_be_ignored_is_refused(model, call, cause):
    with pytest.raises(jaxkt.InputError, match=cause):
        call(model)


def test_a_forecast_takes_skills_as_an_update_does(model):
    student = model.start().update("q1", True, time=START)
    assert set(student.forecast(["new", "new"], skills="C")["skill"]) == {"C"}
    assert set(student.forecast(["new", "new"], skills="C", show="A")["skill"]) == {"A"}


@pytest.mark.parametrize("columns", [["time"], []])
@pytest.mark.parametrize("again", [slice(None), slice(300, None)])
def test_a_replayed_log_is_refused_and_changes_nothing(tmp_path, columns, again):
    log = LOG.select("student", "item", "skill", "correct", *columns)
    model = fit("elo", log)
    cohort = model.cohort()
    cohort.update(log)
    cohort.save(tmp_path / "cohort")
    restored = model.restore(tmp_path / "cohort")
    with pytest.raises(jaxkt.InputError, match=r"once|already"):
        restored.update(log[again])
    assert restored.mastery().equals(cohort.mastery())


def test_the_latest_answer_cannot_be_sent_twice_but_another_may_share_its_time(model):
    cohort, answer = model.cohort(), {"student": ["a"], "correct": [1], "time": [START]}
    cohort.update(item=["q1"], **answer)
    with pytest.raises(jaxkt.InputError, match="already"):
        cohort.update(item=["q1"], **answer)
    cohort.update(item=["q2"], **answer)
    assert cohort["a"].answers == 2


def test_order_ids_show_a_replay_of_an_earlier_batch():
    log = LOG.drop("time").with_row_index("order_id", 100)
    early, late = (
        log.filter(side) for side in (pl.col("order_id") % 30 == 12, pl.col("order_id") % 30 == 13)
    )
    cohort = fit("elo", log).cohort(early)
    cohort.update(late)
    with pytest.raises(jaxkt.InputError, match="already"):
        cohort.update(early)


def test_a_date_and_a_clock_are_added(model):
    assert model.start().update("q1", True, date="2024-03-14", time="09:00").time == START - 7


@pytest.mark.filterwarnings("ignore::jaxkt.DataWarning")
def test_a_mapping_is_read_as_a_table_is(model):
    columns = {"student": ["a"] * 4, "item": ["q1"] * 4, "correct": [1, 1, 0, 0]}
    columns["Submitted"] = [f"2024-03-1{day}" for day in (7, 6, 5, 4)]
    assert model.cohort().update(columns).tolist() == model.cohort().update(pl.DataFrame(columns)).tolist()


def test_the_missing_value_of_pandas_is_blank(model):
    assert model.start().update("q1", pd.NA, time=START).answers == 0
    with pytest.raises(jaxkt.InputError, match="student is blank"):
        model.cohort().update(pd.Series(["a", None], dtype="string"), "q1", 1, time=START)


def test_a_step_that_goes_on_in_the_next_table_is_no_replay():
    cohort = fit("elo", LOG.drop("time")).cohort()
    for item in ("q1", "q5"):
        answer = {"student": ["a"], "item": [item], "skill": ["B"], "correct": [1], "step": [3]}
        cohort.update(jaxkt.read(pl.DataFrame(answer)))
    assert cohort["a"].answers == 2


@pytest.mark.slow
def test_numbers_and_iso_dates_need_no_polars():
    script = f"""
import sys
import jaxkt.api.fitted.filter
from jaxkt.live.times import seconds
times = seconds({START}_000), seconds([{START} / 60], unit="m")[0], seconds("2024-03-14T09:00:07")
assert all(abs(time - {START}) < 1e-3 for time in times) and "polars" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
