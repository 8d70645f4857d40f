"""Many live students, who take batches of answers."""

import os
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.api.cohort_inputs import Batch, ColumnReader, of_responses
from jaxkt.api.cohort_states import NOBODY, States
from jaxkt.api.live import Student
from jaxkt.api.live_inputs import as_list, require_inputs
from jaxkt.api.mastery import Asker, Mastery
from jaxkt.api.pair_table import pair_keys
from jaxkt.api.skill_items import skill_items
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError
from jaxkt.filtering.running import lanes_that_fit, students_at_once

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.fitted_filter import FittedFilter


ANSWERS_A_BATCH = 100_000


class Cohort:
    """Live students by id, from a fitted filter's `cohort`. It changes in place, and threads may share it."""

    def __init__(self, states: States) -> None:
        self.fitted, self._states, self._columns = states.fitted, states, ColumnReader()
        self._lock, self._saving = threading.RLock(), threading.Lock()

    @classmethod
    def begin(cls, fitted: "FittedFilter", history: Any) -> "Cohort":
        cohort = cls(States(fitted))
        for part in () if history is None else fitted.model.open(history).parts:
            # A batch holds a state for each of its answers, so it takes only some of the students.
            starts = np.unique(
                part.starts[part.starts.searchsorted(range(0, len(part), ANSWERS_A_BATCH), "right") - 1]
            )
            for rows in np.split(np.arange(len(part)), starts[1:]):
                cohort.update(part.take(rows))
        return cohort

    def __repr__(self) -> str:
        return f"<Cohort of {len(self):,} students under {type(self.fitted.model.filter).__name__}>"

    def __len__(self) -> int:
        return len(self._states.names)

    def __iter__(self) -> Iterator[Any]:
        """The students' ids, in the order in which they joined."""
        with self._lock:
            return iter(list(self._states.names))

    def __contains__(self, student: Any) -> bool:
        with self._lock:
            return bool(self._states.codes([student])[0] != NOBODY)

    def __getitem__(self, student: Any) -> Student:
        """That student as they are now. Updating the result does not change the cohort."""
        with self._lock:
            states, code = self._states, self._known([student])
            stepper, bank = self.fitted.stepper_for(states.coding), states.coding.bank
            carry, last = jax.tree.map(lambda leaf: leaf[0], states.lanes(code, stepper.skill_rows))
            answered = np.flatnonzero(states.answered.holds(pair_keys(code, np.arange(len(bank.items)))))
            before = states.previous.get(pair_keys(code, np.arange(len(bank.combinations))))[:, 0]
            label = states.own["label"][code[0]]
        previous = {
            combination: int(before[combination]) - 1 for combination in np.flatnonzero(before).tolist()
        }
        return Student.of(self.fitted, stepper, carry, last, label, answered.tolist(), previous)

    def update(self, student: Any, item: Any = None, correct: Any = None, **columns: Any) -> np.ndarray:
        """Absorb a batch of answers, and give P(correct) before each. New students join.

        A student may come several times: in the order of any times, and else in the order given. If the
        batch is refused, nothing changes.

        Args:
            student: ids, with `item` and `correct` of the same length; a single value holds for all. Or,
                alone, `Responses`, or a table with one row an answer and columns named as these arguments.
            columns: `skills`, `time`, `step` and the model's own, as in a live student's `update`.
        """
        if isinstance(student, Responses):
            with self._lock:
                return self._run(of_responses(self._states.coding, student), True)[student.source_order]
        given = {"student": student, "item": item, "correct": correct, **columns}
        if item is None:
            given = _columns_of(student, self.fitted.coding.bank.has_items)
        elif correct is None:
            given["correct"] = BLANK
        require_inputs(self.fitted.stepper, given.get("time"), given)
        with self._lock:
            return self._run(self._columns.read(self._states.coding, given), True)

    def predict(self, student: Any, item: Any, **columns: Any) -> np.ndarray:
        """P(correct) for each pair of a student and an item, were it asked next. Nobody joins or changes."""
        given = {"student": student, "item": item, **columns, "correct": BLANK}
        with self._lock:
            return self._run(self._columns.read(self._states.coding, given), False)

    def mastery(
        self,
        students: Iterable[Any] | None = None,
        *,
        skills: Iterable[Any] | None = None,
        after_days: float = 0.0,
        mastered_at: float | None = None,
    ) -> "pl.DataFrame":
        """As the model's `mastery`, for those `students` or all. Updates go on meanwhile."""
        from jaxkt.data.writing import id_series

        how = Mastery(None if skills is None else as_list(skills), False, after_days, mastered_at)
        with self._lock:
            names = list(self) if students is None else as_list(students)
            codes, coding, fitted = self._known(names), self._states.coding, self.fitted
        chosen, skill_rows = (
            skill_items(fitted, coding, how.skills),
            fitted.stepper_for(coding).skill_rows,
        )
        blank = coding.asking(*np.zeros((2, 1)))
        lanes = lanes_that_fit(
            fitted.filter, fitted.device_params, coding.table, blank, students_at_once(len(codes))
        )

        def states() -> Iterator[Any]:
            for rows in np.append(np.arange(len(codes)), np.full(-len(codes) % lanes, -1)).reshape(-1, lanes):
                with self._lock:
                    carry, last = self._states.lanes(codes[rows], skill_rows)
                yield rows, carry, how.later(coding, last._replace(step=last.step + np.int32(1)))

        ids = [id_series("student", Vocabulary.of(names), np.arange(len(names)))]
        return Asker(fitted, coding).mastery(ids, states(), np.ones(len(codes), bool), chosen, how)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write every state as it is now, for the same model's `restore`. It is never left half written."""
        from jaxkt.api.cohort_storage import COHORT, export

        # Updates wait only for the copy, and a later save never finishes before an earlier one.
        with self._saving:
            with self._lock:
                saved = export(self._states)
            COHORT.write(folder, *saved)

    def _run(self, batch: Batch, keep: bool) -> np.ndarray:
        return self._states.run(batch, keep) if len(batch.students) else np.empty(0)

    def _known(self, students: list[Any]) -> np.ndarray:
        codes = self._states.codes(students)
        if not len(codes) or (codes == NOBODY).any():
            who = f"the student {students[codes.argmin()]!r}" if len(codes) else "any student"
            raise InputError(
                f"The cohort has no answer of {who}. For a new student, use the model's start()."
            )
        return codes


def _columns_of(table: Any, has_items: bool) -> dict[str, Any]:
    names = (
        table if isinstance(table, dict) else getattr(table, "column_names", getattr(table, "columns", ()))
    )
    columns = {"skills" if name == "skill" else name: table[name] for name in names}
    if not has_items and "skills" in columns:
        columns.setdefault("item", columns["skills"])
    if missing := [name for name in ("student", "item", "correct") if name not in columns]:
        raise InputError(
            f"The batch has no {missing[0]!r}. Give student, item and correct, as arguments or as columns "
            "of a table; or pass any other source through jaxkt.read."
        )
    return columns
