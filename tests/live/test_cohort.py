from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import jaxkt
from jaxkt.live.cohort import rounds
from jaxkt.live.cohort.pairs import PairRows
from tests.helpers import fit, learners, with_parameters

DATA = learners(time=1.7e9 + 4000 * np.arange(1800.0))
FRAME = DATA.to_polars()


@pytest.fixture(scope="module")
def bkt():
    return fit("bkt", DATA)


@pytest.fixture(scope="module")
def timed():
    return fit(jaxkt.BKT(decays=True), DATA)


@given(st.lists(st.lists(st.integers(1, 3000), max_size=400), max_size=6))
def test_the_table_of_pairs_is_a_dictionary(batches):
    table, expected = PairRows(1), {}
    for number, keys in enumerate(batches):
        values = np.arange(len(keys)) + 1000 * number + 1
        table.put(np.array(keys, np.int64) << 20, values[:, None])
        expected |= zip(keys, values, strict=True)
    assert table.get(np.arange(1, 3001) << 20)[:, 0].tolist() == [
        expected.get(key, 0) for key in range(1, 3001)
    ]


@given(st.lists(st.integers(1, 1799), max_size=5, unique=True))
def test_any_batches_give_the_predictions_of_the_whole_log(bkt, cuts):
    order, cohort = np.argsort(DATA.position, kind="stable"), bkt.cohort()
    live = [cohort.update(FRAME[rows].drop("time")) for rows in np.split(order, sorted(cuts))]
    np.testing.assert_allclose(np.concatenate(live), bkt.predict(DATA)[order], atol=1e-6)


def test_a_batch_larger_than_one_call(timed, monkeypatch):
    monkeypatch.setattr(rounds, "ANSWERS_A_CALL", 128)
    shuffled = FRAME.sample(fraction=1, shuffle=True, seed=0)
    np.testing.assert_allclose(timed.cohort().update(shuffled), timed.predict(shuffled), atol=1e-6)


def test_a_history_is_taken_in_pieces_and_may_be_long(bkt, monkeypatch):
    monkeypatch.setattr("jaxkt.live.cohort.students.ANSWERS_A_BATCH", 100)
    for data in (DATA, learners(students=2, answers=2500)):
        assert_frame_equal(bkt.cohort(data).mastery(), bkt.mastery(data), abs_tol=1e-6)


def test_it_says_what_the_model_and_a_live_student_say(bkt):
    cohort, alone = bkt.cohort(DATA), bkt.start(DATA.take(DATA.student == 7))
    assert (len(cohort), cohort["7"].answers, cohort[7.0].answered) == (60, 30, alone.answered)
    expected = [*alone.predict(["q1", "q1", "new"]), bkt.start().predict("q2")]
    np.testing.assert_allclose(
        cohort.predict([7, 7, "7", "ada"], ["q1", "q1", "new", "q2"]), expected, atol=1e-6
    )
    np.testing.assert_allclose(cohort[7].predict(["q1", "q5"]), alone.predict(["q1", "q5"]), atol=1e-6)
    assert "ada" not in cohort and 7 in cohort


def test_new_students_and_skills_join_and_are_saved(bkt, tmp_path):
    cohort = bkt.cohort()
    cohort.update(["ada", "=bob", "ada"], ["q1", "x", "x"], [True, None, False], skills=[None, "Z", "Z"])
    cohort.save(tmp_path / "class")
    alone = bkt.start().update("q1", True).update("x", False, skills="Z")
    for own in (cohort, bkt.restore(tmp_path / "class")):
        assert list(own) == ["ada", "=bob"] and own["=bob"].answers == 0
        assert_frame_equal(own.mastery("ada").drop("student"), alone.mastery(), abs_tol=1e-6)


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ({"time": [1.8e9, 5.0]}, "student '3' lies before"),
        ({"correct": [1, 2]}, r"correct\[1\] is 2"),
        ({"student": ["new", None]}, "student is blank"),
        ({"item": ["q1"]}, "item has 1"),
        ({"time": None}, "needs time="),
        ({"time": ["2027-01-01", "soon"]}, "time must be"),
    ],
)
def test_a_refused_batch_changes_nothing(timed, batch, cause):
    cohort = timed.cohort(DATA)
    before = cohort.mastery()
    with pytest.raises(jaxkt.InputError, match=cause):
        cohort.update(**{"student": ["new", 3], "item": "q1", "correct": 1, "time": 1.8e9} | batch)
    assert cohort.mastery().equals(before)


def test_another_model_refuses_the_states(bkt, tmp_path):
    bkt.cohort(DATA).save(tmp_path / "class")
    bkt.start().save(tmp_path / "ada")
    other_settings = replace(bkt, model=replace(bkt.model, filter=jaxkt.BKT(threshold=0.5)))
    for other in (with_parameters(bkt, learn=0.3), other_settings):
        for name in ("class", "ada"):
            with pytest.raises(jaxkt.InputError, match="another model"):
                other.restore(tmp_path / name)
    with pytest.raises(jaxkt.InputError, match="not a saved model"):
        bkt.save(tmp_path / "class")


def test_threads_lose_no_answer_and_save_whole_batches(bkt, tmp_path):
    cohort, everyone = bkt.cohort(), np.arange(500)

    def work(thread):
        for _ in range(10):
            cohort.update(everyone, "q1", False)
        cohort.update(f"own {thread}", "q2", True)
        cohort.save(tmp_path / "class")
        saved = bkt.restore(tmp_path / "class")
        return saved[0].answers == saved[499].answers

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert (len(cohort), cohort[250].answers, len(bkt.restore(tmp_path / "class"))) == (504, 40, 504)


def test_no_size_of_batch_or_cohort_compiles_anew(bkt):
    def record(event, *_, **__):
        events.append(event)

    cohort, events, rng = bkt.cohort(), [], np.random.default_rng(0)
    cohort.update("ada", "q1", True)
    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        for size in (0, 7, 3000, 40_000):
            cohort.update(rng.integers(size + 1, size=size), "q3", rng.integers(2, size=size))
            cohort.predict(rng.integers(size + 1, size=size), "q4")
    finally:
        jax.monitoring.unregister_event_duration_listener(record)
    assert len(cohort) > 20_000 and not any("compile" in event for event in events)


def test_tables_of_any_kind(bkt):
    frame, expected = FRAME.head(40), bkt.predict(FRAME.head(40))
    for table in (frame.to_pandas(), frame.to_arrow(), frame.to_dict(), jaxkt.read(frame)):
        np.testing.assert_allclose(bkt.cohort().update(table), expected, atol=1e-6)
    with pytest.raises(jaxkt.InputError, match="no 'student'"):
        bkt.cohort().update(pl.DataFrame({"item": ["q1"], "correct": [1]}))
