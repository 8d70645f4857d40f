"""The contract that every model keeps, as checks to run on your own.

`check_model(MyFilter())` runs them all. Under pytest, parametrise over `CHECKS` and share one `Case`.
"""

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from jaxkt.api.factory import build
from jaxkt.api.fit import fit
from jaxkt.api.fitted_filter import FittedFilter
from jaxkt.api.model import FittedModel
from jaxkt.api.storage.models import load
from jaxkt.batching.jit import compiled
from jaxkt.batching.lanes import pack
from jaxkt.core.driver import blank_lanes, emit_probability, scan_lanes
from jaxkt.core.losses import batch_loss
from jaxkt.data.building import from_arrays
from jaxkt.data.readers.read import read
from jaxkt.data.report import DataWarning
from jaxkt.data.responses import BLANK, Responses
from jaxkt.errors import FitError, FitWarning

TOLERANCE = 2e-5


@dataclass(frozen=True)
class Case:
    """A model fitted on small simulated data, and the columns of a table of other students."""

    fitted: FittedModel
    columns: dict[str, Any]

    @classmethod
    def of(cls, model: Any) -> "Case":
        """`model` is anything that `fit` takes."""
        built = build(model)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)
            fitted = fit(built, table_of(training_columns(built.needed_columns)), progress=False)
        return cls(fitted, _students([1, 3, 8, 30, 45, 20], built.needed_columns, seed=1))

    @property
    def data(self) -> Responses:
        return table_of(self.columns)

    def rows(self, mask: np.ndarray) -> dict[str, Any]:
        return {name: column[mask] for name, column in self.columns.items()}

    def predict(
        self, columns: dict[str, Any], history: dict[str, Any] | None = None, **rule: Any
    ) -> np.ndarray:
        return self.fitted.predict(
            table_of(columns), history and table_of(history), **{"protocol": "next", **rule}
        )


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
        own = case.columns["student"] == student
        _assert_same(case.predict(case.rows(own)), together[own], "A student alone")


def blanks_leave_no_mark(case: Case) -> None:
    blank = np.arange(len(case.data)) % 4 == 0
    with_blanks = case.predict(case.columns | {"correct": np.where(blank, BLANK, case.columns["correct"])})
    assert np.isfinite(with_blanks).all(), "An answer with a blank outcome must still be predicted."
    _assert_same(
        with_blanks[~blank], case.predict(case.rows(~blank)), "With blank answers in between, a student"
    )


def history_equals_one_table(case: Case) -> None:
    later = case.columns["step"] >= 3
    given = case.predict(case.rows(later), case.rows(~later))
    _assert_same(given, case.predict(case.columns)[later], "With earlier answers as history, a student")


def saving_changes_nothing(case: Case) -> None:
    with tempfile.TemporaryDirectory() as folder:
        case.fitted.save(folder)
        loaded = load(folder, case.fitted.model.definition)
    assert_array_equal(
        loaded.predict(case.data), case.fitted.predict(case.data), "Saving changed predictions."
    )


def new_ids_are_mapped_rightly(case: Case) -> None:
    """A separately read file codes its ids differently, and may bring ids that the model never met."""
    own = case.columns["student"] == "student-3"
    newcomer = case.rows(own) | {"student": np.full(own.sum(), "0")}
    newcomer |= {"item": np.char.add("0", newcomer["item"]), "skill": np.where(newcomer["correct"], "0", "1")}
    both = {name: np.concatenate([newcomer[name], column]) for name, column in case.rows(own).items()}
    with tempfile.TemporaryDirectory() as folder:
        table_of(both).write(Path(folder) / "answers.csv")
        data = read(Path(folder) / "answers.csv", columns=list(case.fitted.model.needed_columns))
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        new, known = np.split(case.fitted.predict(data, protocol="next"), 2)
    assert ((new > 0) & (new < 1)).all(), "Unseen items and skills must get a probability."
    _assert_same(known, case.predict(case.columns)[own], "Read from another file, a student")


def live_equals_batch(case: Case) -> None:
    """Also across saving and restoring the student, and when started from a history."""
    if not isinstance(fitted := case.fitted, FittedFilter):
        return
    own = case.rows(case.columns["student"] == "student-3")
    expected, live, student = case.predict(own), [], fitted.start()
    with tempfile.TemporaryDirectory() as folder:
        for row in range(len(expected)):
            answer = {name: column[row].item() for name, column in own.items()}
            _, item, skills, correct = (answer.pop(name) for name in ("student", "item", "skill", "correct"))
            if row == 10:
                student.save(Path(folder) / "state")
                student = fitted.restore(Path(folder) / "state")
            if row >= 20 and own["step"][row] != own["step"][row - 1]:
                student = fitted.start(table_of({name: column[:row] for name, column in own.items()}))
            live.append(student.predict([item], skills=skills, **answer)[0])
            student = student.update(item, correct, skills=skills, **answer)
    _assert_same(np.array(live), expected, "Live, a student")


def cohort_equals_batch(case: Case) -> None:
    """With everyone's answers interleaved, in batches that end within steps, and across saving."""
    if not isinstance(fitted := case.fitted, FittedFilter):
        return
    order, cohort, live = np.argsort(case.data.position, kind="stable"), fitted.cohort(), []
    with tempfile.TemporaryDirectory() as folder:
        for rows in np.split(order, [1, 16, 50]):
            live.append(cohort.update(case.rows(rows)))
            if len(live) == 2:
                cohort.save(folder)
                cohort = fitted.restore(folder)
    _assert_same(np.concatenate(live), case.predict(case.columns)[order], "In a cohort, a student")


def gradients_are_finite(case: Case) -> None:
    _require_finite_gradients(case.fitted, case.data, "")


def any_gap_in_time_is_borne(case: Case) -> None:
    """Two steps may have the same time, or lie years apart."""
    for seconds, when in (
        (0.0, " when no time passes between steps"),
        (1e8, " when years pass between steps"),
    ):
        columns = case.columns | {"time": 1.0e9 + seconds * (case.columns["step"] // 2)}
        assert np.isfinite(case.predict(columns)).all(), f"A prediction is not finite{when}."
        _require_finite_gradients(case.fitted, table_of(columns), when)


def _require_finite_gradients(fitted: FittedModel, data: Responses, when: str) -> None:
    if not isinstance(fitted, FittedFilter):
        return
    events, coding = fitted.coding.encode(data)
    (batch,) = pack(events)
    gradient = _gradient(fitted.filter, fitted.flat_params, coding.lookup, batch.events)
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

    def record(event: str, *_: Any, **__: Any) -> None:
        events.append(event)

    events: list[str] = []
    use(case.columns)
    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        use(_students([2, 5, 7, 28, 41, 19], case.fitted.model.needed_columns, seed=2))
    finally:
        jax.monitoring.unregister_event_duration_listener(record)
    assert not any("backend_compile" in event for event in events), (
        "New values of the same shape compiled anew."
    )


def long_histories_stay_right(case: Case) -> None:
    """Long runs of right and then wrong answers give the same predictions in float32 as in float64."""
    if not isinstance(fitted := case.fitted, FittedFilter):
        return
    columns = _students([6000], fitted.model.needed_columns, seed=3)
    columns["correct"][:2000], columns["correct"][2000:4000] = 1, 0
    events, coding = fitted.coding.encode(table_of(columns))
    (batch,) = pack(events)
    with jax.enable_x64():
        start = (
            fitted.flat_params,
            blank_lanes(fitted.filter, fitted.flat_params, coding.lookup, batch.events),
        )
        params, carry = jax.tree.map(
            lambda leaf: leaf.astype(float) if leaf.dtype.kind == "f" else leaf, start
        )
        scan = compiled(static=2)(scan_lanes)
        exact = np.asarray(
            scan(fitted.filter, emit_probability, params, coding.lookup, batch.events, carry)[1]
        )
    message = "Over a long history, float32 drifts from float64."
    assert_allclose(
        case.predict(columns), exact[batch.rows >= 0], atol=2e-3, equal_nan=False, err_msg=message
    )


CHECKS: tuple[Callable[[Case], None], ...] = (
    no_look_ahead,
    batch_mates_change_nothing,
    blanks_leave_no_mark,
    history_equals_one_table,
    saving_changes_nothing,
    new_ids_are_mapped_rightly,
    live_equals_batch,
    cohort_equals_batch,
    gradients_are_finite,
    any_gap_in_time_is_borne,
    new_values_do_not_recompile,
    long_histories_stay_right,
)


def check_model(model: Any) -> None:
    """Run all `CHECKS`. The first that fails raises `AssertionError`."""
    try:
        case = Case.of(model)
    except FitError as error:
        raise AssertionError(
            f"The model cannot be fitted to plain simulated answers. {error} Note that `query.elapsed` is 0 "
            "on a first answer, and between answers of the same time."
        ) from error
    for check in CHECKS:
        check(case)


def _assert_same(actual: np.ndarray, expected: np.ndarray, who: str) -> None:
    assert_allclose(
        actual, expected, atol=TOLERANCE, equal_nan=False, err_msg=f"{who} is predicted differently."
    )


def training_columns(extra_columns: tuple[str, ...]) -> dict[str, Any]:
    return _students([40] * 60, extra_columns, seed=0)


def _students(lengths: list[int], extra_columns: tuple[str, ...], seed: int) -> dict[str, Any]:
    """Students who learn, with steps of one or more answers, times, and items of one or two skills."""
    rng, count = np.random.default_rng(seed), sum(lengths)
    student, position = (
        np.repeat(np.arange(len(lengths)), lengths),
        np.concatenate([np.arange(n) for n in lengths]),
    )
    item, step = rng.integers(12, size=count), position * 2 // 3
    logit = rng.normal(size=len(lengths))[student] + np.minimum(position / 20, 2) - item / 5
    return {
        "student": np.char.add("student-", student.astype(str)),
        "item": np.char.add("item-", item.astype(str)),
        "skill": np.array(["add", "carry", "add~~carry", "round"])[item % 4],
        "correct": (rng.logistic(size=count) < logit).astype(int),
        "step": step,
        "time": 1.7e9 + 3600.5 * step + 20.0 * step**1.5 // 1,
        **{name: rng.integers(3, size=count) for name in extra_columns},
    }


def table_of(columns: dict[str, Any]) -> Responses:
    own = {name: columns[name] for name in ("student", "item", "skill", "correct", "step", "time")}
    return from_arrays(**own, columns={name: column for name, column in columns.items() if name not in own})
