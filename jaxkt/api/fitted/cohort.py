"""A live cohort."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.analysis.mastery import MasterySettings, mastery_of_states
from jaxkt.analysis.states import LaneStates
from jaxkt.api.fitted.student import Student
from jaxkt.api.model import FittedModel
from jaxkt.data.responses import BLANK
from jaxkt.data.tables.results import warn_of_fewer_answers
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.live.arguments import TIME_OPTIONS, by_role, knows_all
from jaxkt.live.cohort.students import LiveCohort
from jaxkt.live.inputs import as_list
from jaxkt.live.storage import ModelIdentity, save_cohort

if TYPE_CHECKING:
    import polars as pl


class Cohort:
    """Live students by id, from a fitted filter's `cohort`. It changes in place, and threads may share it."""

    def __init__(self, live: LiveCohort, fitted: FittedModel, identity: Callable[[], ModelIdentity]) -> None:
        self._live = live
        self._fitted = fitted
        self._identity = identity

    def __repr__(self) -> str:
        return f"<Cohort of {len(self):,} students under {self._live.model.bound.name}>"

    def __len__(self) -> int:
        return len(self._live)

    def __iter__(self) -> Iterator[Any]:
        """The students' ids, in the order in which they joined."""
        return iter(self._live.ids())

    def __contains__(self, student: Any) -> bool:
        return student in self._live

    def __getitem__(self, student: Any) -> Student:
        """That student as they are now. Updating the result does not change the cohort."""
        return Student(self._live.student(student), self._identity)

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
        model_columns = self._live.model.columns
        if item is not None or correct is not None or not columns.keys() <= TIME_OPTIONS:
            given = by_role({"student": student, "item": item, "correct": correct, **columns}, model_columns)
            return self._live.update(given | {"correct": BLANK} if given["correct"] is None else given)
        if isinstance(student, Mapping) and knows_all(student, model_columns):
            return self._live.update(by_role({**student, **columns}, model_columns))
        return self._update_from_table(student, columns)

    def predict(self, student: Any = None, item: Any = None, **columns: Any) -> np.ndarray:
        """P(correct) for each pair of a student and an item, were it asked next. Nobody joins or changes."""
        given = by_role({"student": student, "item": item, **columns}, self._live.model.columns)
        return self._live.predict(given)

    def mastery(
        self,
        students: Iterable[Any] | None = None,
        *,
        skills: Iterable[Any] | None = None,
        after_days: float = 0.0,
        mastered_at: float | None = None,
    ) -> "pl.DataFrame":
        """As the model's `mastery`, for those `students` or all. Updates go on meanwhile."""
        from jaxkt.data.tables.write import id_series  # it needs Polars

        settings = MasterySettings(
            skills=None if skills is None else as_list(skills), after_days=after_days, mastered_at=mastered_at
        )
        ids = self._live.ids() if students is None else as_list(students)
        codes = self._live.codes(ids)
        model = self._live.model
        states = map(LaneStates._make, self._live.lanes(codes, model))
        labels = [id_series("student", Vocabulary.of(ids), np.arange(len(ids)))]
        return self._fitted.with_skill_names(
            mastery_of_states(model.bound, model.coding, states, settings, labels)
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write every state as it is now, for the same model's `restore`. It is never left half written.

        If another process has saved there since this cohort was restored from it or saved to it, the save is
        refused, as their answers would be lost.
        """
        save_cohort(self._live, self._identity(), folder)

    def _update_from_table(self, table: Any, options: dict[str, Any]) -> np.ndarray:
        from jaxkt.live.cohort.tables import read_batch  # it needs Polars

        if isinstance(table, Sized) and not isinstance(table, str) and not len(table):
            return np.empty(0)
        data, given = read_batch(table, self._live.model.columns, **options)
        self._fitted.warn_of_unseen(data)
        warn_of_fewer_answers(data)
        p = self._live.update_from(data) if given is None else self._live.update(given, data)
        return p[data.source_order]
