"""Checks of what a fitted model does: predicting, saving and live use."""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.testing import assert_array_equal

from jaxkt.api.fitted.cohort import Cohort
from jaxkt.api.fitted.filter import FittedFilter
from jaxkt.api.fitted.student import Student
from jaxkt.api.storage.models import load
from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.lanes import pack
from jaxkt.core.inference.losses import batch_loss
from jaxkt.data.readers.read import read
from jaxkt.data.report import DataWarning
from jaxkt.data.responses import BLANK, Responses
from jaxkt.testing.case import Case, assert_same, simulated_columns, table_of


def no_look_ahead(case: Case) -> None:
    """No prediction sees its own answer or a later one, under any protocol."""
    data, correct = case.data, case.columns["correct"]
    for cut in (0, 2, 7):
        rules: list[tuple[dict[str, Any], np.ndarray, np.ndarray]] = [
            ({"protocol": "next"}, data.position >= cut, data.position <= cut),
            ({"protocol": "next-step"}, data.step >= cut, data.step <= cut),
            ({"protocol": "holdout", "seen": cut, "targets": 5}, data.position >= cut, data.position >= 0),
        ]
        for rule, flipped, unaffected in rules:
            before = case.predict(case.columns, **rule)
            after = case.predict(case.columns | {"correct": correct ^ flipped}, **rule)
            assert_array_equal(
                after[unaffected], before[unaffected], f"A prediction looks ahead under {rule}."
            )


def batch_mates_change_nothing(case: Case) -> None:
    together = case.predict(case.columns)
    assert ((together > 0) & (together < 1)).all(), "Predictions must lie strictly between 0 and 1."
    for student in np.unique(case.columns["student"]):
        of_student = case.columns["student"] == student
        assert_same(case.predict(case.rows(of_student)), together[of_student], "A student alone")


def blanks_leave_no_mark(case: Case) -> None:
    blank = np.arange(len(case.data)) % 4 == 0
    with_blanks = case.predict(case.columns | {"correct": np.where(blank, BLANK, case.columns["correct"])})
    assert np.isfinite(with_blanks).all(), "An answer with a blank outcome must still be predicted."
    assert_same(
        with_blanks[~blank], case.predict(case.rows(~blank)), "With blank answers in between, a student"
    )


def history_equals_one_table(case: Case) -> None:
    later = case.columns["step"] >= 3
    given = case.predict(case.rows(later), case.rows(~later))
    assert_same(given, case.predict(case.columns)[later], "With earlier answers as history, a student")


def saving_changes_nothing(case: Case) -> None:
    with tempfile.TemporaryDirectory() as folder:
        case.fitted.save(folder)
        loaded = load(folder, case.fitted.model.definition)
    assert_array_equal(
        loaded.predict(case.data), case.fitted.predict(case.data), "Saving changed predictions."
    )


def new_ids_are_mapped_rightly(case: Case) -> None:
    """A separately read file codes its ids differently, and may bring ids that the model never met."""
    of_student = case.columns["student"] == "student-3"
    newcomer = case.rows(of_student) | {"student": np.full(of_student.sum(), "0")}
    newcomer |= {"item": np.char.add("0", newcomer["item"]), "skill": np.where(newcomer["correct"], "0", "1")}
    both = {name: np.concatenate([newcomer[name], column]) for name, column in case.rows(of_student).items()}
    with tempfile.TemporaryDirectory() as folder:
        table_of(both).write(Path(folder) / "answers.csv")
        data = read(Path(folder) / "answers.csv", columns=list(case.fitted.model.needed_columns))
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        new, known = np.split(case.fitted.predict(data, protocol="next"), 2)
    assert ((new > 0) & (new < 1)).all(), "Unseen items and skills must get a probability."
    assert_same(known, case.predict(case.columns)[of_student], "Read from another file, a student")


def live_equals_batch(case: Case) -> None:
    """Also across saving and restoring the student, and when started from a history."""
    fitted = case.fitted_filter
    of_student = case.rows(case.columns["student"] == "student-3")
    expected, live, student = case.predict(of_student), [], fitted.start()
    with tempfile.TemporaryDirectory() as folder:
        for row in range(len(expected)):
            answer = {name: column[row].item() for name, column in of_student.items()}
            _, item, skills, correct = (answer.pop(name) for name in ("student", "item", "skill", "correct"))
            if row == 10:
                student.save(Path(folder) / "state")
                restored = fitted.restore(Path(folder) / "state")
                assert isinstance(restored, Student)
                student = restored
            if row >= 20 and of_student["step"][row] != of_student["step"][row - 1]:
                student = fitted.start(table_of({name: column[:row] for name, column in of_student.items()}))
            live.append(student.predict([item], skills=skills, **answer)[0])
            student = student.update(item, correct, skills=skills, **answer)
    assert_same(np.array(live), expected, "Live, a student")


def cohort_equals_batch(case: Case) -> None:
    """With everyone's answers interleaved, in batches that end within steps, and across saving."""
    fitted = case.fitted_filter
    order, cohort, live = np.argsort(case.data.position, kind="stable"), fitted.cohort(), []
    with tempfile.TemporaryDirectory() as folder:
        for rows in np.split(order, [1, 16, 50]):
            live.append(cohort.update(case.rows(rows)))
            if len(live) == 2:
                cohort.save(folder)
                restored = fitted.restore(folder)
                assert isinstance(restored, Cohort)
                cohort = restored
    assert_same(np.concatenate(live), case.predict(case.columns)[order], "In a cohort, a student")


def gradients_are_finite(case: Case) -> None:
    _require_finite_gradients(case.fitted_filter, case.data, "")


def any_gap_in_time_is_borne(case: Case) -> None:
    """Two steps may have the same time, or lie years apart."""
    for seconds, when in (
        (0.0, " when no time passes between steps"),
        (1e8, " when years pass between steps"),
    ):
        columns = case.columns | {"time": 1.0e9 + seconds * (case.columns["step"] // 2)}
        assert np.isfinite(case.predict(columns)).all(), f"A prediction is not finite{when}."
        if isinstance(case.fitted, FittedFilter):
            _require_finite_gradients(case.fitted, table_of(columns), when)


def _require_finite_gradients(fitted: FittedFilter, data: Responses, when: str) -> None:
    events, coding = fitted.coding.encode(data)
    (batch,) = pack(events)
    gradient = _gradient(fitted.filter, fitted.bound.params, coding.lookup, batch.events)
    for name, values in zip(gradient.layout.names, gradient.values, strict=True):
        assert np.isfinite(values).all(), f"The gradient of {name} is not finite{when}."


@compiled()
def _gradient(model: Any, params: Any, lookup: Any, events: Any) -> Any:
    return jax.grad(lambda values: batch_loss(model, values, lookup, events)[0].sum())(params)


def new_values_do_not_recompile(case: Case) -> None:
    def use(columns: dict[str, Any]) -> None:
        case.predict(columns)
        if isinstance(case.fitted, FittedFilter):
            answer = {name: columns[name][0].item() for name in ("time", *case.fitted.model.needed_columns)}
            student = case.fitted.start()
            for item, correct in zip(columns["item"][:3], columns["correct"][:3], strict=True):
                student = student.update(item, correct, **answer)
            student.predict(columns["item"][:3])

    use(case.columns)
    other_values = simulated_columns([2, 5, 7, 28, 41, 19], case.fitted.model.needed_columns, seed=2)
    assert not _compiles(lambda: use(other_values)), "New values of the same shape compiled anew."
    # A new function is sure to compile. Were that to go unnoticed, the check above could never fail.
    assert _compiles(lambda: jax.jit(lambda x: x + 1)(0.0)), "This JAX does not report when it compiles."


def _compiles(work: Callable[[], object]) -> bool:
    events: list[str] = []

    def record(event: str, *_: Any, **__: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        work()
    finally:
        jax.monitoring.unregister_event_duration_listener(record)
    return any("backend_compile" in event for event in events)
