"""One student, followed answer by answer."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.packing.lanes import padded
from jaxkt.batching.probes import probe
from jaxkt.batching.runs import states_after
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import Emit, emit_probability
from jaxkt.core.driver.lookup import Events
from jaxkt.core.interface import State
from jaxkt.data.responses import BLANK, Responses, times_of
from jaxkt.data.vocabulary import UNSEEN
from jaxkt.documents import Revisions
from jaxkt.errors import InputError
from jaxkt.live.answers import (
    NO_PREVIOUS_ITEM,
    GivenAnswers,
    LastAnswer,
    class_rows,
    completed,
    given_answers,
    require_in_order,
    require_inputs,
)
from jaxkt.live.arguments import by_role
from jaxkt.live.inputs import NO_LABEL, is_column, outcome
from jaxkt.live.model import LiveModel
from jaxkt.live.questions import coded_question


class LiveStudent(NamedTuple):
    """All that is kept of one student. It never changes: `update` returns the next one.

    Attributes:
        packed: the carry, as the model packs it.
        answered: a bit for each item of the bank that has been answered.
        previous: by combination, the row of the last item, if the model has `PREVIOUS_ITEM` as a class.
        revisions: of the files that this student was restored from or saved to, shared with the next ones.
    """

    model: LiveModel
    packed: Array
    last: LastAnswer
    answered: int
    previous: Mapping[int, int]
    revisions: Revisions

    @classmethod
    def from_carry(
        cls,
        model: LiveModel,
        carry: Carry,
        last: LastAnswer,
        answered_items: Iterable[int],
        previous: Mapping[int, int],
    ) -> "LiveStudent":
        answered = sum(1 << item for item in answered_items)
        return cls(model, model.pack(carry), last, answered, previous, {})

    @classmethod
    def new(cls, model: LiveModel) -> "LiveStudent":
        return cls.from_carry(model, model.empty, LastAnswer(model.blank_event, NO_LABEL, -math.inf), (), {})

    @classmethod
    def after(cls, model: LiveModel, history: Responses) -> "LiveStudent":
        """The student who has given the answers of `history`."""
        has_outcome = history.correct != BLANK
        if not has_outcome.any():
            return cls.new(model)
        if history.n_students > 1:
            raise InputError(f"A live student starts from one student's history, not {history.n_students:,}.")
        history = history.take(has_outcome)
        events, coding = model.coding.encode(history)
        is_last = np.arange(len(history)) == len(history) - 1
        bound = model.bound
        _, lanes = next(states_after(bound.model, bound.device_params, coding.device_lookup, events, is_last))
        carry = jax.tree.map(lambda leaf: np.asarray(leaf)[0], lanes)

        event = jax.tree.map(lambda column: column[-1], events)._replace(first=np.False_)
        times = times_of(history)
        last = LastAnswer(event, NO_LABEL, -math.inf if times is None else float(times[-1]))
        items = np.unique(coding.bank.items.codes(history.bank.items)[history.item])
        previous = {}
        if model.uses_previous_item:
            previous = dict(zip(events.combination.tolist(), events.item.tolist(), strict=True))
        return cls.from_carry(model.covering(coding), carry, last, items.tolist(), previous)

    @property
    def coding(self) -> Coding:
        return self.model.coding

    @property
    def carry(self) -> Carry:
        """In NumPy's arrays."""
        return self.model.unpack(self.packed)

    @property
    def state(self) -> State:
        return self.model.state(self.carry, self.last.event)

    @property
    def answered_items(self) -> np.ndarray:
        """Their codes in the bank."""
        octets = self.answered.to_bytes(self.answered.bit_length() // 8 + 1, "little")
        return np.flatnonzero(np.unpackbits(np.frombuffer(octets, np.uint8), bitorder="little"))

    def in_groups(self, groups: Mapping[str, Any]) -> "LiveStudent":
        """The same student, in those of the `groups` that are classes of the model."""
        given = by_role(dict(groups), self.model.classes, allow_unknown=True)
        event = self.last.event
        event = event._replace(classes={**event.classes, **class_rows(self.model, given)})
        return self._replace(last=self.last._replace(event=event))

    def covering(self, coding: Coding) -> "LiveStudent":
        """The same student, with room for any skills that `coding` adds."""
        if coding is self.model.coding:
            return self
        model = self.model.covering(coding)
        carry = model.with_skill_rows(self.carry, np.arange(len(self.coding.bank.skills)))
        return self._replace(model=model, packed=model.pack(carry))

    def update(self, arguments: dict[str, Any]) -> "LiveStudent":
        """The student after one more answer, given by the arguments of `Student.update`."""
        given = by_role(arguments, self.model.columns)
        if "correct" not in given:
            raise InputError("An answer needs its outcome: update(item, correct).")
        coding, code, row, combination = coded_question(
            self.model.coding, given.get("item"), given.get("skills")
        )
        correct = outcome(given["correct"])
        if correct == BLANK:
            return self
        model, packed, last, answered, previous, revisions = self.covering(coding)
        require_inputs(model, given)
        answer = self._checked(given, row, combination, correct)

        previous_item = NO_PREVIOUS_ITEM
        if model.uses_previous_item:
            previous_item = previous.get(int(combination), NO_PREVIOUS_ITEM)
            previous = {**previous, int(combination): int(row)}
        event = completed(model, answer, last, previous_item)
        last = LastAnswer(event, answer.label or NO_LABEL, last.time if answer.time is None else answer.time)
        if code != UNSEEN:
            answered |= 1 << code
        return LiveStudent(model, model.step(packed, event), last, answered, previous, revisions)

    def predict(self, items: list[Any], arguments: dict[str, Any]) -> np.ndarray:
        """P(correct) on each of the `items`, given the other arguments of `Student.predict`."""
        given = by_role(arguments, self.model.columns)
        coding = self.coding
        rows, combinations = np.empty((2, len(items)), np.int32)
        for place, item in enumerate(items):
            coding, _, rows[place], combinations[place] = coded_question(coding, item, given.get("skills"))
        student = self.covering(coding)

        # Items share a context, unless they follow different previous items.
        previous = np.array([self.previous.get(code, NO_PREVIOUS_ITEM) for code in combinations.tolist()])
        p = np.empty(len(items))
        for previous_item in set(previous.tolist()):
            alike = previous == previous_item
            context = student.context(given, previous_item)
            p[alike] = student.ask(emit_probability, rows[alike], combinations[alike], context)
        return p

    def context(
        self, given: Mapping[str, Any] | None = None, previous_item: int = NO_PREVIOUS_ITEM
    ) -> Events:
        """The step, time, controls and classes of the next question, as a blank event."""
        blank = self.model.blank_event
        question = self._checked(given or {}, blank.item, blank.combination, blank.correct)
        return completed(self.model, question, self.last, previous_item)

    def ask(self, emit: Emit, rows: np.ndarray, combinations: np.ndarray, context: Events) -> Any:
        """What `emit` says of each item, given by its row of the parameters and its combination."""
        bound = self.model.bound
        carries, contexts = jax.tree.map(lambda leaf: np.asarray(leaf)[None], (self.carry, context))
        emitted = probe(
            bound.model,
            emit,
            bound.device_params,
            self.coding.device_lookup,
            carries,
            contexts,
            padded(rows),
            padded(combinations),
        )
        return jax.tree.map(lambda values: np.asarray(values)[0, : len(rows)], emitted)

    def _checked(
        self, given: Mapping[str, Any], row: np.int32, combination: np.int32, correct: np.int8
    ) -> GivenAnswers:
        """One answer that may follow the last."""
        for name in ("time", "step", *self.model.columns):
            if given.get(name) is not None and is_column(given[name]):
                raise InputError(f"An answer has one {name}, and not {given[name]!r}.")
        answer = given_answers(self.model, given, row, combination, correct)
        if answer.time is not None:
            require_in_order(self.model, answer.time, self.last.time, absorbing=bool(correct != BLANK))
        return answer
