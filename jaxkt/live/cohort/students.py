"""A live cohort's operations, each of which is one step to other threads."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxkt.batching.runs import lanes_that_fit, students_at_once
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.lookup import Events
from jaxkt.data.responses import BLANK, Answers, Responses
from jaxkt.documents import Revisions
from jaxkt.errors import InputError
from jaxkt.live.answers import NO_PREVIOUS_ITEM, completed, given_answers, require_inputs
from jaxkt.live.cohort.batches import CohortBatch, ColumnReader, batch_of_responses, order_ids
from jaxkt.live.cohort.roster import NOBODY
from jaxkt.live.cohort.states import CohortStates
from jaxkt.live.model import LiveModel
from jaxkt.live.student import LiveStudent

ANSWERS_A_BATCH = 100_000


class LiveCohort:
    """Attributes:
    lock: held while the `states` are read or written.
    saving: held for the whole of a save, so that a later one never finishes before an earlier one.
    revisions: of the folders that the cohort was restored from or saved to.
    """

    def __init__(self, states: CohortStates, revisions: Revisions | None = None) -> None:
        self.states = states
        self.revisions: Revisions = revisions or {}
        self.lock = threading.Lock()
        self.saving = threading.Lock()
        self._reader = ColumnReader()

    @property
    def model(self) -> LiveModel:
        return self.states.model

    def __len__(self) -> int:
        return len(self.states.roster.ids)

    def __contains__(self, student: Any) -> bool:
        with self.lock:
            return bool(self.states.roster.codes([student])[0] != NOBODY)

    def ids(self) -> list[Any]:
        with self.lock:
            return list(self.states.roster.ids)

    def codes(self, students: list[Any]) -> np.ndarray:
        """Of one or more students, who must all have joined."""
        with self.lock:
            codes = self.states.roster.codes(students)
        if len(codes) and (codes != NOBODY).all():
            return codes
        who = f"the student {students[codes.argmin()]!r}" if len(codes) else "any student"
        raise InputError(f"The cohort has no answer of {who}. For a new student, use the model's start().")

    def student(self, student: Any) -> LiveStudent:
        code = int(self.codes([student])[0])
        with self.lock:
            return self.states.student(code)

    def lanes(self, codes: np.ndarray, model: LiveModel) -> Iterator[tuple[np.ndarray, Carry, Events]]:
        """Those students, some at a time, with the skills of `model`. Updates may come in between.

        It yields each lane's place in `codes`, or -1; the carries; and the contexts of the next questions.
        """
        bound = model.bound
        wanted = students_at_once(len(codes))
        lanes = lanes_that_fit(
            bound.model, bound.device_params, model.coding.lookup, model.blank_event, wanted
        )
        padding = np.full(-len(codes) % lanes, -1)
        for places in np.append(np.arange(len(codes)), padding).reshape(-1, lanes):
            with self.lock:
                carries, last = self.states.lanes(codes[places], model)
            blank = last.event
            questions = given_answers(model, {}, blank.item, blank.combination, blank.correct)
            yield places, carries, completed(model, questions, last, np.full(lanes, NO_PREVIOUS_ITEM))

    def predict(self, given: Mapping[str, Any]) -> np.ndarray:
        """For columns that are `given` by role."""
        with self.lock:
            batch = self._reader.read(self.model, {**given, "correct": BLANK})
            return self.states.predict(batch) if len(batch.students) else np.empty(0)

    def update(self, given: Mapping[str, Any], table: Responses | None = None) -> np.ndarray:
        """Absorb columns that are `given` by role. They may be those of a `table` that was read."""
        require_inputs(self.model, given)
        with self.lock:
            batch = self._reader.read(self.model, given)
            if table is not None:
                batch = batch._replace(from_table=True, order_ids=order_ids(table))
            return self._absorb(batch)

    def update_from(self, data: Responses) -> np.ndarray:
        with self.lock:
            return self._absorb(batch_of_responses(self.model, data))

    def absorb_history(self, history: Answers) -> None:
        """A batch holds a carry for each of its answers, so a history is taken some students at a time."""
        for part in history.parts:
            cuts = np.arange(0, len(part), ANSWERS_A_BATCH)
            # Each cut moves back to the start of the student that it falls in.
            starts = np.unique(part.starts[part.starts.searchsorted(cuts, "right") - 1])
            for rows in np.split(np.arange(len(part)), starts[1:]):
                self.update_from(part.take(rows))

    def _absorb(self, batch: CohortBatch) -> np.ndarray:
        return self.states.absorb(batch) if len(batch.students) else np.empty(0)
