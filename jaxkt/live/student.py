"""One student, followed answer by answer."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.adaptive.sitting import Sitting
from jaxkt.analysis.mastery import MasterySettings, mastery_of_student
from jaxkt.batching.coding import Coding, split_time
from jaxkt.batching.lanes import padded
from jaxkt.batching.probes import ask, probe
from jaxkt.batching.runs import states_after
from jaxkt.batching.skill_items import FEW_ITEMS_A_SKILL, skill_items
from jaxkt.core.driver import Carry, Emit, emit_probability
from jaxkt.core.lookup import Events
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM
from jaxkt.data.bank import SKILL_SEPARATOR
from jaxkt.data.responses import BLANK, Responses, times_of
from jaxkt.data.vocabulary import UNSEEN, id_text
from jaxkt.documents import Revisions
from jaxkt.errors import InputError
from jaxkt.live.inputs import as_list, by_role, outcome, question, require_inputs, seconds
from jaxkt.live.single_step import Rows, Stepper

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.fitted_filter import FittedFilter


ONE = np.int32(1)
NOT_GIVEN: Any = object()


@dataclass(frozen=True, eq=False, repr=False)
class Student:
    """A live student. It never changes: `update` returns the next one, in time independent of the history.

    Attributes:
        state: the carry, as the `stepper` packs it.
        last: the latest answer, whose time and columns stand in where a question gives none.
        step: the label of the latest answer's step, if it had one.
        answered: a bit for each item of the bank that has been answered.
        previous: the row of the last item of each combination, if the model has `PREVIOUS_ITEM` as a class.
        time: of the latest answer that had one, whether or not the model uses times.
        revisions: of the files that this student was restored from or saved to, shared with the next ones.
    """

    fitted: "FittedFilter"
    stepper: Stepper
    state: Rows
    last: Events
    step: str | None
    answered: int
    previous: Mapping[int, int]
    time: float
    revisions: Revisions

    @classmethod
    def of(
        cls,
        fitted: "FittedFilter",
        stepper: Stepper,
        carry: Carry,
        last: Events,
        step: str | None = None,
        answered: Iterable[int] = (),
        previous: Mapping[int, int] | None = None,
        time: float = -math.inf,
    ) -> "Student":
        bits = sum(1 << item for item in answered)
        return cls(fitted, stepper, stepper.state(carry), last, step, bits, previous or {}, time, {})

    @classmethod
    def begin(cls, fitted: "FittedFilter", history: Responses | None, groups: Mapping[str, Any]) -> "Student":
        model, coding = fitted.filter, fitted.coding
        if history is None or not (history.correct != BLANK).any():
            student = cls.of(fitted, fitted.stepper, fitted.stepper.empty, coding.blank_event())
        elif history.n_students > 1:
            raise InputError(f"A live student starts from one student's history, not {history.n_students:,}.")
        else:
            history = history.take(history.correct != BLANK)
            events, coding = coding.encode(history)
            ends = np.arange(len(history)) == len(history) - 1
            ((_, lanes),) = states_after(model, fitted.device_params, coding.device_lookup, events, ends)
            carry = jax.tree.map(lambda leaf: np.asarray(leaf)[0], lanes)
            items = np.unique(coding.bank.items.codes(history.bank.items)[history.item]).tolist()
            last = jax.tree.map(lambda column: column[-1], events)._replace(first=np.False_)
            pairs = zip(events.combination.tolist(), events.item.tolist(), strict=True)
            previous = dict(pairs) if PREVIOUS_ITEM in model.classes else {}
            time = -math.inf if (times := times_of(history)) is None else float(times[-1])
            student = cls.of(fitted, fitted.stepper_for(coding), carry, last, None, items, previous, time)
        groups = by_role(groups, fitted.stepper.classes, is_table=True)
        return replace(student, last=student.last._replace(classes=student._classes(groups)))

    @property
    def coding(self) -> Coding:
        return self.stepper.coding

    @cached_property
    def carry(self) -> Carry:
        return self.stepper.carry(self.state)

    @property
    def answers(self) -> int:
        """How many answers have been absorbed."""
        return int(self.carry.position)

    def __repr__(self) -> str:
        return f"<Student after {self.answers:,} answers under {type(self.fitted.model.filter).__name__}>"

    def update(
        self,
        item: Any = None,
        correct: Any = NOT_GIVEN,
        *,
        skills: Any = None,
        time: Any = None,
        step: Any = None,
        **columns: Any,
    ) -> "Student":
        """The student after one more answer. Arguments may have any name that `read` knows their column by.

        Args:
            item: its id; for a model fitted without items, the skill's.
            correct: true or false. None, an unknown outcome, changes nothing.
            skills: the item's skill or skills, needed only if the model does not know the item.
            time: a date or a number, as `read` takes it, with any `time_unit` or `time_format`. Where a
                model does not insist on it, no time passes without it.
            step: a label that answers given together share. By default each answer is a step of its own.
            columns: the controls and classes that the model was fitted with.
        """
        if columns:
            given = {"item": item, "skills": skills, "time": time, "step": step, **columns}
            columns = by_role(
                given if correct is NOT_GIVEN else given | {"correct": correct}, self.stepper.columns
            )
            item, skills, time, step = (
                columns.pop(name, None) for name in ("item", "skills", "time", "step")
            )
            correct = columns.pop("correct", NOT_GIVEN)
        if correct is NOT_GIVEN:
            raise InputError("An answer needs its outcome: update(item, correct).")
        if item is None and not self.coding.bank.has_items:
            item, skills = (
                SKILL_SEPARATOR.join(map(id_text, as_list(skills))) if skills is not None else None,
                None,
            )
        coding, row, combination = question(self.stepper.coding, item, skills)
        if (result := outcome(correct)) == BLANK:
            return self
        require_inputs(self.stepper, time, columns)
        now = None if time is None else self._not_earlier(seconds(time))
        student, previous = self.under(coding), self.previous
        _, _, _, number, _, moment, controls, classes, _ = self._context(now, step, columns)
        if PREVIOUS_ITEM in classes:
            classes = {**classes, PREVIOUS_ITEM: np.int32(previous.get(int(combination), coding.sizes[ITEM]))}
            previous = {**previous, int(combination): int(row)}
        event = Events(np.False_, row, combination, number, result, moment, controls, classes)
        state, code = student.stepper(student.state, event), coding.bank.items.code(item)
        answered = self.answered if code == UNSEEN else self.answered | 1 << code
        label = None if step is None else id_text(step)
        latest = self.time if now is None else now
        return Student(
            self.fitted, student.stepper, state, event, label, answered, previous, latest, self.revisions
        )

    def predict(
        self, items: Any, *, skills: Any = None, time: Any = None, step: Any = None, **columns: Any
    ) -> np.ndarray:
        """P(correct) on each of `items`, were it asked next; for a single id, one number.

        `skills` is as in `update`, and holds for all of the items.
        """
        columns = by_role({"skills": skills, "time": time, "step": step, **columns}, self.stepper.columns)
        skills, time, step = (columns.pop(name, None) for name in ("skills", "time", "step"))
        if time is not None and self.coding.timed:
            self._not_earlier(time)
        coding, questions = self.coding, []
        for item in as_list(items):
            coding, *asked = question(coding, item, skills)
            questions.append(asked)
        if not questions:
            return np.empty(0)
        student = self.under(coding)
        rows, combinations = np.array(questions, np.int32).T
        p = student.ask(emit_probability, rows, combinations, self._context(time, step, columns)).astype(
            np.float64
        )
        return p[0] if np.isscalar(items) else p

    def mastery(
        self,
        skills: Iterable[Any] | None = None,
        *,
        after_days: float = 0.0,
        mastered_at: float | None = None,
    ) -> "pl.DataFrame":
        """One row a skill, as in the model's `mastery`."""
        settings = MasterySettings(
            skills=None if skills is None else as_list(skills), after_days=after_days, mastered_at=mastered_at
        )
        context = self._context(None, None, {})
        return self.fitted.named(
            mastery_of_student(self.fitted.bound, self.coding, self.carry, context, settings)
        )

    def belief(self, skill: Any = None) -> dict[str, Any]:
        """The belief before the next answer as distrax distributions: `shared`, and that of a `skill`."""
        from jaxkt.analysis.distributions import distributions

        return distributions(self.fitted.bound, self.coding, self.carry, self._context(None, None, {}), skill)

    def forecast(
        self,
        plan: Any,
        *,
        times: Any = None,
        skills: Any = None,
        show: Any = None,
        columns: Any = None,
        **settings: Any,
    ) -> "pl.DataFrame":
        """Mastery now and after each item of a `plan`, over many possible runs of answers.

        `lower` and `upper` hold 90% of the runs' `mean`, and `p_correct` is the chance of the item itself.

        Args:
            times: when each item is asked; by default no time passes.
            skills: as in `update`, those of the items that the model does not know.
            show: the skills to give the mastery of; by default, the plan's.
            columns: by name, the controls and classes of the planned answers.
            settings: `mastered_at`, `paths` and `seed`.
        """
        from jaxkt.adaptive.forecasts import Forecast, plan_table

        return self.fitted.named(
            plan_table(self, plan, times, skills, show, columns or {}, Forecast.of(settings))
        )

    def practice_needed(self, skills: Any = None, **settings: Any) -> "pl.DataFrame":
        """For each skill, the median number of further answers until the model is sure that it is mastered.

        Args:
            settings: `mastered_at`; the `confidence` that counts as sure; the `most` answers to look ahead,
                beyond which a number is null; `paths` and `seed`.
        """
        from jaxkt.adaptive.forecasts import Forecast, practice_table

        chosen = skill_items(self.fitted.bound, self.coding, skills, FEW_ITEMS_A_SKILL)
        return self.fitted.named(
            practice_table(self, chosen, range(len(chosen.skills)), Forecast.of(settings))
        )

    def begin_test(self, *, seed: int | None = None, **rules: Any) -> Sitting:
        """An adaptive test that starts from this state. For the rules, see `AdaptiveTest`."""
        return Sitting.begin(self, seed, rules)

    def next_item(self, among: Iterable[Any] | None = None, exclude: Iterable[Any] = (), **rules: Any) -> Any:
        """The id of the unanswered item that should tell most about this student: a test's first."""
        return self.begin_test(among=among, exclude=exclude, **rules).next_item()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this state to one JSON file, for the same model's `restore`.

        It replaces only a saved student, and not one who was saved there since this one was restored.
        """
        from jaxkt.live.student_storage import save_student

        save_student(self, path)

    def answered_items(self) -> list[int]:
        packed = self.answered.to_bytes(self.answered.bit_length() // 8 + 1, "little")
        return np.flatnonzero(np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")).tolist()

    def ask(
        self, emit: Emit, rows: np.ndarray, combinations: np.ndarray, context: Events | None = None
    ) -> Any:
        """What `emit` says of each item, given by its row of the parameters."""
        lane = jax.tree.map(
            lambda leaf: np.asarray(leaf)[None], (self.carry, context or self._context(None, None, {}))
        )
        model, params, lookup = self.fitted.filter, self.fitted.device_params, self.coding.device_lookup
        emitted = probe(model, emit, params, lookup, *lane, padded(rows), padded(combinations))
        return jax.tree.map(lambda values: np.asarray(values)[0, : len(rows)], emitted)

    def would_say(self, emit: Emit) -> Any:
        """The shapes of what `emit` says, which take no compiling."""
        model, params, lookup = self.fitted.filter, self.fitted.device_params, self.coding.device_lookup
        lane, question = (self.carry, self.last), np.zeros((2, 1), np.int32)
        return jax.eval_shape(partial(ask, model, emit), params, lookup, *lane, *question)

    def _not_earlier(self, time: float) -> float:
        if time < self.time - 1e-3:
            raise InputError("That time lies before the previous answer's. Give each answer once, in order.")
        return time

    def _context(self, time: float | None, step: Any, columns: Mapping[str, Any]) -> Events:
        last, names = self.last, self.stepper.controls
        same_step = step is not None and id_text(step) == self.step
        event = Events(*last[:3], last.step if same_step else last.step + ONE, *last[4:])
        if time is not None and self.coding.timed:
            event = event._replace(time=split_time(np.array([time]), 1)[0])
        if not columns:
            return event
        controls = last.controls.copy()
        for index, name in enumerate(names):
            value = columns.get(name, controls[index])
            if not isinstance(value, int | float | np.number) or not math.isfinite(value):
                raise InputError(f"{name} must be a number, not {value!r}.")
            controls[index] = value
        others = {name: value for name, value in columns.items() if name not in names}
        return event._replace(controls=controls, classes=self._classes(others))

    def _classes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        rows = {name: self.coding.row(name, given[name]) for name in self.stepper.classes if name in given}
        return {**self.last.classes, **rows}

    def under(self, coding: Coding) -> "Student":
        """The same student, with room for any skills that `coding` adds."""
        if coding is self.stepper.coding:
            return self
        stepper = self.fitted.stepper_for(coding)
        carry = stepper.with_skill_rows(self.carry, np.arange(len(self.coding.bank.skills)))
        return replace(self, stepper=stepper, state=stepper.state(carry))
