"""Many live students, who take batches of answers."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.analysis.mastery import MasterySettings, mastery_of_states
from jaxkt.analysis.states import LaneStates
from jaxkt.batching.runs import lanes_that_fit, students_at_once
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.tables.results import warn_of_fewer_answers
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.documents import Revisions
from jaxkt.errors import InputError
from jaxkt.live.cohort_inputs import Batch, ColumnReader, of_responses, order_ids
from jaxkt.live.cohort_states import NOBODY, States
from jaxkt.live.inputs import as_list, by_role, knows_all, require_inputs
from jaxkt.live.pair_table import pair_keys
from jaxkt.live.student import Student

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.fitted_filter import FittedFilter


ANSWERS_A_BATCH = 100_000


class Cohort:
    """Live students by id, from a fitted filter's `cohort`. It changes in place, and threads may share it."""

    def __init__(self, states: States) -> None:
        self.fitted, self._states, self._columns = states.fitted, states, ColumnReader()
        self._lock, self._saving = threading.RLock(), threading.Lock()
        self._revisions: Revisions = {}

    @classmethod
    def restore(cls, fitted: "FittedFilter", folder: str | os.PathLike[str]) -> "Cohort":
        from jaxkt.live.cohort_storage import restore_states

        revisions: Revisions = {}
        cohort = cls(restore_states(fitted, folder, revisions))
        cohort._revisions = revisions
        return cohort

    @classmethod
    def begin(cls, fitted: "FittedFilter", history: Any) -> "Cohort":
        cohort = cls(States(fitted))
        for part in () if history is None else fitted.open(history)[0].parts:
            # A batch holds a state for each of its answers, so it takes only some of the students.
            starts = np.unique(
                part.starts[part.starts.searchsorted(range(0, len(part), ANSWERS_A_BATCH), "right") - 1]
            )
            for rows in np.split(np.arange(len(part)), starts[1:]):
                cohort._absorb(part.take(rows))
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
            label, time = states.own["label"][code[0]], float(states.own["latest"].time[code[0]])
        previous = {
            combination: int(before[combination]) - 1 for combination in np.flatnonzero(before).tolist()
        }
        return Student.of(self.fitted, stepper, carry, last, label, answered.tolist(), previous, time)

    def update(
        self, student: Any = None, item: Any = None, correct: Any = None, **columns: Any
    ) -> np.ndarray:
        """Absorb a batch of answers, and give P(correct) before each. New students join.

        A student may come several times: in the order of any times, and else in the order given. Answers
        that lie before their student's last, or that the cohort has had already, are refused. If the batch
        is refused, nothing changes.

        Args:
            student: ids, with `item` and `correct` of the same length; a single value holds for all. Or,
                alone, a mapping of such columns, or anything that `read` takes, which it then reads.
            columns: `skills`, `time`, `step` and the model's own, as in a live student's `update`.
        """
        alone = item is None and correct is None and columns.keys() <= {"time_unit", "time_format"}
        if alone and not (isinstance(student, Mapping) and knows_all(student, self.fitted.stepper.columns)):
            return self._update_from_table(student, columns)
        given = {**student, **columns} if alone else {"student": student, "item": item, **columns}
        given |= {} if correct is None else {"correct": correct}
        given = by_role(given, self.fitted.stepper.columns)
        return self._update(given if alone else {"correct": BLANK} | given)

    def predict(self, student: Any = None, item: Any = None, **columns: Any) -> np.ndarray:
        """P(correct) for each pair of a student and an item, were it asked next. Nobody joins or changes."""
        given = by_role({"student": student, "item": item, **columns}, self.fitted.stepper.columns)
        with self._lock:
            return self._run(self._batch(given | {"correct": BLANK}), False)

    def mastery(
        self,
        students: Iterable[Any] | None = None,
        *,
        skills: Iterable[Any] | None = None,
        after_days: float = 0.0,
        mastered_at: float | None = None,
    ) -> "pl.DataFrame":
        """As the model's `mastery`, for those `students` or all. Updates go on meanwhile."""
        from jaxkt.data.tables.write import id_series

        settings = MasterySettings(
            skills=None if skills is None else as_list(skills), after_days=after_days, mastered_at=mastered_at
        )
        with self._lock:
            names = list(self) if students is None else as_list(students)
            codes, coding, fitted = self._known(names), self._states.coding, self.fitted
        skill_rows = fitted.stepper_for(coding).skill_rows
        blank = coding.asking(*np.zeros((2, 1)))
        lanes = lanes_that_fit(
            fitted.filter, fitted.device_params, coding.lookup, blank, students_at_once(len(codes))
        )

        def states() -> Iterator[Any]:
            for rows in np.append(np.arange(len(codes)), np.full(-len(codes) % lanes, -1)).reshape(-1, lanes):
                with self._lock:
                    carry, last = self._states.lanes(codes[rows], skill_rows)
                yield LaneStates(rows, carry, last._replace(step=last.step + np.int32(1)))

        ids = [id_series("student", Vocabulary.of(names), np.arange(len(names)))]
        return fitted.named(mastery_of_states(fitted.bound, coding, states(), settings, ids))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write every state as it is now, for the same model's `restore`. It is never left half written.

        If another process has saved there since this cohort was restored from it or saved to it, the save is
        refused, as their answers would be lost.
        """
        from jaxkt.live.cohort_storage import COHORT, export

        # Updates wait only for the copy, and a later save never finishes before an earlier one.
        with self._saving:
            with self._lock:
                saved = export(self._states)
            COHORT.write(folder, *saved, self._revisions)

    def _update_from_table(self, table: Any, options: dict[str, Any]) -> np.ndarray:
        from jaxkt.live.cohort_tables import read_batch

        if isinstance(table, Sized) and not isinstance(table, str) and not len(table):
            return np.empty(0)
        data, given = read_batch(table, self.fitted.model.needed_columns, **options)
        self.fitted.warn_of_unseen(data)
        warn_of_fewer_answers(data)
        return (self._absorb(data) if given is None else self._update(given, data))[data.source_order]

    def _absorb(self, data: Responses) -> np.ndarray:
        with self._lock:
            return self._run(of_responses(self._states.coding, data), True)

    def _update(self, given: dict[str, Any], log: Responses | None = None) -> np.ndarray:
        require_inputs(self.fitted.stepper, given.get("time"), given)
        with self._lock:
            batch = self._batch(given)
            return self._run(
                batch if log is None else batch._replace(is_log=True, numbers=order_ids(log)), True
            )

    def _batch(self, given: dict[str, Any]) -> Batch:
        if not self.fitted.coding.bank.has_items and given.get("skills") is not None:
            given = given | {"item": given["skills"], "skills": None}
        if missing := [name for name in ("student", "item", "correct") if given.get(name) is None]:
            raise InputError(f"The batch has no {missing[0]!r}. Give student, item and correct.")
        return self._columns.read(self._states.coding, given)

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
