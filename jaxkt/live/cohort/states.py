"""The states of many live students, kept on the host. A batch reads and writes only its own rows."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxkt.batching.ids.columns import previous_items
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.lookup import Events
from jaxkt.data.responses import BLANK
from jaxkt.live.answers import NO_PREVIOUS_ITEM, GivenAnswers, LastAnswer, completed, require_in_order
from jaxkt.live.cohort.batches import CohortBatch
from jaxkt.live.cohort.pairs import PairRows, pair_keys, put_rows
from jaxkt.live.cohort.replays import LatestAnswers, checked_for_replay
from jaxkt.live.cohort.roster import Roster
from jaxkt.live.cohort.rounds import earlier_places, in_rounds, one_round, run_rounds
from jaxkt.live.inputs import NO_LABEL
from jaxkt.live.model import LiveModel
from jaxkt.live.packing import PackedCarry
from jaxkt.live.student import LiveStudent


class StudentColumns(NamedTuple):
    """Arrays with a row for each student's code. The names of the fields are saved.

    Attributes:
        state: the packed carry, without its skills.
        controls, classes, label: those of the last answer.
    """

    state: Any
    controls: np.ndarray
    classes: dict[str, np.ndarray]
    label: Any
    latest: LatestAnswers

    @classmethod
    def blank(cls, model: LiveModel) -> "StudentColumns":
        """One row, for a student with no answers."""
        event = model.blank_event
        return cls(
            state=model.packing.pack(model.empty).student[None],
            controls=event.controls[None],
            classes={name: np.array([row]) for name, row in event.classes.items()},
            label=np.array([NO_LABEL], object),
            latest=LatestAnswers.blank(1),
        )


class CohortStates:
    """Attributes:
    model: its coding grows with the ids that the batches bring.
    skills: by student and skill, the packed row of the carry.
    answered: the pairs of a student and an item that they have answered.
    previous: by student and combination, 1 plus the row of the last item.
    """

    def __init__(self, model: LiveModel) -> None:
        self.model = model
        self.roster = Roster()
        self.students = StudentColumns.blank(model)
        self.skills = PairRows(model.packing.skill.words)
        self.answered = PairRows(0)
        self.previous = PairRows(1)

    def predict(self, batch: CohortBatch) -> np.ndarray:
        """P(correct) for each of the batch's questions, were it asked next."""
        student = self.roster.codes(batch.students)
        model = self.model.covering(batch.coding)
        self._require_in_order(batch, student, absorbing=False)
        state = self.students.state.take(student, axis=0)
        events = self._events(batch.answers, student, state)
        keys = _skill_keys(model, student, events)
        rounds = one_round(len(student))
        carries = PackedCarry(state, self.skills.get(keys))
        sources = PackedCarry(rounds.student_source, np.arange(keys.size).reshape(keys.shape))
        return run_rounds(model, events, carries, sources, rounds.number)

    def absorb(self, batch: CohortBatch) -> np.ndarray:
        """P(correct) before each answer. The cohort takes them all or, if the batch is refused, none."""
        student, newcomers = self.roster.codes_on_joining(batch.students)
        self.make_room(len(self.roster.ids) + len(newcomers))
        self._require_in_order(batch, student, absorbing=True)
        summarised, summaries = checked_for_replay(self.students.latest, batch, student)

        rounds = in_rounds(student, [key for key in (batch.answers.time, batch.order) if key is not None])
        student, items, answers = jax.tree.map(
            lambda column: column.take(rounds.rows), (student, batch.items, batch.answers)
        )
        model = self.model.covering(batch.coding)
        state = self.students.state.take(student, axis=0)
        events = self._events(answers, student, state)
        places = self.skills.add(_skill_keys(model, student, events))
        carries = PackedCarry(state, self.skills.rows.take(places, axis=0))
        sources = PackedCarry(rounds.student_source, earlier_places(places))

        # The states change only from here on, where nothing can be refused.
        remember = partial(self._remember, student, items, events, answers.label)
        p = np.empty(len(student))
        p[rounds.rows] = run_rounds(model, events, carries, sources, rounds.number, meanwhile=remember)
        self.model = model
        self.roster.join(newcomers)
        put_rows(self.students.state, student, carries.student)
        put_rows(self.skills.rows, places, carries.skills)
        for column, summary in zip(self.students.latest, summaries, strict=True):
            column[summarised] = summary
        return p

    def make_room(self, students: int) -> None:
        """When it is full, the room at least doubles. New rows copy that of `NOBODY`."""
        room = len(self.students.label)
        if students >= room:
            more = max(students + 1 - room, room)
            self.students = jax.tree.map(
                lambda rows: np.concatenate([rows, rows[:1].repeat(more, axis=0)]), self.students
            )

    def student(self, code: int) -> LiveStudent:
        """A copy of one student."""
        student = np.array([code])
        carries, lasts = self.lanes(student, self.model)
        carry, event = jax.tree.map(lambda leaf: leaf[0], (carries, lasts.event))
        last = LastAnswer(event, lasts.label[0], float(lasts.time[0]))
        bank = self.model.coding.bank
        items = np.flatnonzero(self.answered.holds(pair_keys(student, np.arange(len(bank.items)))))
        rows = self._previous_items(student, np.arange(len(bank.combinations))).tolist()
        previous = {combination: row for combination, row in enumerate(rows) if row != NO_PREVIOUS_ITEM}
        return LiveStudent.from_carry(self.model, carry, last, items.tolist(), previous)

    def lanes(self, student: np.ndarray, model: LiveModel) -> tuple[Carry, LastAnswer]:
        """Those students' carries, with a row for each skill of the `model`, and their last answers."""
        state = self.students.state[student]
        skills = self.skills.get(pair_keys(student[:, None], np.arange(model.skill_rows)))
        return model.packing.unpack(PackedCarry(state, skills)), self._last_answers(student, state)

    def _require_in_order(self, batch: CohortBatch, student: np.ndarray, absorbing: bool) -> None:
        if batch.answers.time is not None:
            last_time = self.students.latest.time[student]
            require_in_order(self.model, batch.answers.time, last_time, absorbing, batch.students)

    def _last_answers(self, student: np.ndarray, state: np.ndarray) -> LastAnswer:
        carry = self.model.packing.student.unpack(state)
        zeros = np.zeros(len(student), np.int32)
        event = Events(
            first=np.zeros(len(student), bool),
            item=zeros,
            combination=zeros,
            step=carry.step,
            correct=np.full(len(student), BLANK, np.int8),
            time=carry.time,
            controls=self.students.controls.take(student, axis=0),
            classes={name: rows.take(student) for name, rows in self.students.classes.items()},
        )
        return LastAnswer(event, self.students.label.take(student), self.students.latest.time.take(student))

    def _events(self, answers: GivenAnswers, student: np.ndarray, state: np.ndarray) -> Events:
        """For answers that are in their students' order, and the students' rows of `state`."""
        last = self._last_answers(student, state)
        if not self.model.uses_previous_item:
            return completed(self.model, answers, last)
        stored = self._previous_items(student, answers.combination)
        asked = last.event._replace(
            item=answers.item, combination=answers.combination, correct=answers.correct
        )
        return completed(self.model, answers, last, previous_items(student, asked, stored))

    def _previous_items(self, student: np.ndarray, combination: np.ndarray) -> np.ndarray:
        """A pair that has not met has a stored 0, which gives `NO_PREVIOUS_ITEM`."""
        return self.previous.get(pair_keys(student, combination))[:, 0] - 1

    def _remember(
        self, student: np.ndarray, items: np.ndarray, events: Events, label: np.ndarray | None
    ) -> None:
        """Keep what later answers need of these. A blank answer leaves no mark."""
        blank = events.correct == BLANK
        if blank.any():
            student, items, events, label = jax.tree.map(
                lambda column: column[~blank], (student, items, events, label)
            )
        self.students.label[student] = NO_LABEL if label is None else label
        put_rows(self.students.controls, student, events.controls)
        for name, rows in events.classes.items():
            self.students.classes[name][student] = rows
        self.answered.add(pair_keys(student, items))
        if self.model.uses_previous_item:
            self.previous.put(pair_keys(student, events.combination), events.item[:, None] + 1)


def _skill_keys(model: LiveModel, student: np.ndarray, events: Events) -> np.ndarray:
    """`[answers, skills of an item]`, or no columns if the filter keeps no state by skill."""
    slots = model.coding.lookup.slots
    if not model.skill_rows:
        slots = slots[:, :0]
    return pair_keys(student[:, None], slots.take(events.combination, axis=0))
