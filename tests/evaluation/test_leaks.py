"""Scores that would flatter a model, or be taken for something else, without a word."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import jaxkt
from tests.helpers import fit, learners

TABLE = (
    learners(students=20)
    .to_polars()
    .select("student", "item", "skill", "correct")
    .with_columns(place=pl.int_range(pl.len()).over("student"))
)
PLACE = pl.col("place")
CLOCKS = {
    "order ids": {"order_id": 1000 + PLACE * 20 + pl.col("student").cast(int)},
    "log ids": {"log_id": 1000 + PLACE * 20 + pl.col("student").cast(int)},
    "dates": {"date": date(2024, 3, 1) + timedelta(days=1) * (PLACE // 5)},
    "one date": {"date": pl.lit(date(2024, 3, 1))},
    "nothing": {},
}


@pytest.fixture(scope="module")
def model():
    return fit("elo", learners(seed=1))


def rows(clock, which):
    return TABLE.with_columns(**CLOCKS[clock]).filter(which).drop("place")


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize(
    "history", [PLACE >= 0, PLACE >= 15, PLACE < 25, (PLACE < 15) | (pl.col("student") > 4)]
)
def test_a_history_that_holds_the_scored_answers_is_refused(model, clock, history):
    with pytest.raises(jaxkt.InputError, match="does not end before"):
        jaxkt.evaluate(model, rows(clock, PLACE >= 15), history=rows(clock, history))


@pytest.mark.parametrize("clock", ["order ids", "log ids", "dates"])
def test_a_history_of_later_answers_is_refused(model, clock):
    with pytest.raises(jaxkt.InputError, match="does not end before"):
        model.predict(rows(clock, PLACE < 15), history=rows(clock, PLACE >= 15))


@pytest.mark.parametrize("clock", CLOCKS)
def test_an_honest_history_is_taken_even_if_it_ends_on_the_day_of_the_test(model, clock):
    later = model.predict(rows(clock, PLACE >= 17), history=rows(clock, PLACE < 17))
    np.testing.assert_allclose(later, model.predict(rows(clock, True))[TABLE["place"] >= 17], atol=1e-5)


@pytest.mark.parametrize("call", [jaxkt.evaluate, lambda model, data, history: model.mastery(data, history)])
def test_a_history_of_other_students_is_refused(model, call):
    history = rows("dates", PLACE < 15).with_columns(student=pl.format("id-{}", "student"))
    with pytest.raises(jaxkt.InputError, match=r"No student of the history.*id-"):
        call(model, rows("dates", PLACE >= 15), history=history)


@pytest.mark.parametrize("call", ["predict", "mastery", "trace"])
def test_python_says_when_the_model_knows_none_of_the_ids(model, call):
    strangers = rows("nothing", True).with_columns(pl.col("item", "skill").cast(str).str.replace("^", "new "))
    with pytest.warns(jaxkt.DataWarning, match="100"):
        getattr(model, call)(strangers)


def test_an_array_shorter_than_the_table_is_pointed_out(model):
    table = rows("order ids", True)
    by_skill = table.with_columns(pl.col("skill").cast(str).str.split("~~")).explode("skill")
    with pytest.warns(jaxkt.DataWarning, match=f"{len(by_skill)} rows but {len(table)} answers"):
        assert len(model.predict(by_skill)) == len(table)


def test_a_short_retake_on_the_same_day_is_no_leak(model):
    sitting = pl.DataFrame({"student": "a", "item": ["q1", "q2", "q3"], "correct": 1, "date": "2024-03-14"})
    sitting = sitting.with_columns(skill=pl.lit("B"))
    assert model.predict(sitting, history=sitting.clone())[0] > model.predict(sitting)[0]
