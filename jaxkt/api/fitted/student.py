"""A live student, and an adaptive test that one sits."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.adaptive.rules import AdaptiveTest
from jaxkt.adaptive.sitting import LiveTest
from jaxkt.analysis.distributions import distributions
from jaxkt.analysis.mastery import MasterySettings, mastery_of_student
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.lookup import Events
from jaxkt.core.interface import State
from jaxkt.data.tables.skill_names import with_skill_names
from jaxkt.live.inputs import as_list
from jaxkt.live.storage import ModelIdentity, save_student
from jaxkt.live.student import LiveStudent

if TYPE_CHECKING:
    import polars as pl

NOT_GIVEN: Any = object()


class Student:
    """A live student. It never changes: `update` returns the next one, in time independent of the history."""

    __slots__ = ("_identity", "_live")

    def __init__(self, live: LiveStudent, identity: Callable[[], ModelIdentity]) -> None:
        self._live = live
        self._identity = identity

    def __repr__(self) -> str:
        return f"<Student after {self.answers:,} answers under {self._live.model.bound.name}>"

    @property
    def answers(self) -> int:
        """How many answers have been absorbed."""
        return int(self.carry.position)

    @property
    def state(self) -> State:
        """The filter's own state after the last answer. A `SkillState` has a row for every skill."""
        return self._live.state

    @property
    def carry(self) -> Carry:
        """The state with the driver's counts and clocks: the pytree of arrays that `core.step` takes."""
        return self._live.carry

    @property
    def last(self) -> Events:
        """The latest answer, whose time and columns stand in where a question gives none."""
        return self._live.last.event

    @property
    def step(self) -> str | None:
        """The label of the latest answer's step, if it had one."""
        return self._live.last.label or None

    @property
    def time(self) -> float:
        """In seconds, of the latest answer that had one, whether or not the model uses times."""
        return self._live.last.time

    @property
    def answered(self) -> int:
        """A bit for each item of the bank that has been answered."""
        return self._live.answered

    @property
    def previous(self) -> Mapping[int, int]:
        """The row of the last item of each combination, if the model has `PREVIOUS_ITEM` as a class."""
        return self._live.previous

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
        arguments = {"item": item, "skills": skills, "time": time, "step": step, **columns}
        if correct is not NOT_GIVEN:
            arguments["correct"] = correct
        return Student(self._live.update(arguments), self._identity)

    def predict(
        self, items: Any, *, skills: Any = None, time: Any = None, step: Any = None, **columns: Any
    ) -> np.ndarray:
        """P(correct) on each of `items`, were it asked next; for a single id, one number.

        `skills` is as in `update`, and holds for all of the items.
        """
        p = self._live.predict(as_list(items), {"skills": skills, "time": time, "step": step, **columns})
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
        live = self._live
        return self._named(
            mastery_of_student(live.model.bound, live.coding, live.carry, live.context(), settings)
        )

    def belief(self, skill: Any = None) -> dict[str, Any]:
        """The belief before the next answer as distrax distributions: `shared`, and that of a `skill`."""
        live = self._live
        return distributions(live.model.bound, live.coding, live.carry, live.context(), skill)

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
        from jaxkt.adaptive.forecasts import Forecast, Plan, plan_table  # it needs Polars

        planned = Plan(as_list(plan), times, skills, columns or {})
        return self._named(plan_table(self._live, planned, show, Forecast.of(settings)))

    def practice_needed(self, skills: Any = None, **settings: Any) -> "pl.DataFrame":
        """For each skill, the median number of further answers until the model is sure that it is mastered.

        Args:
            settings: `mastered_at`; the `confidence` that counts as sure; the `most` answers to look ahead,
                beyond which a number is null; `paths` and `seed`.
        """
        from jaxkt.adaptive.forecasts import Forecast, practice_table  # it needs Polars

        return self._named(practice_table(self._live, skills, Forecast.of(settings)))

    def begin_test(self, *, seed: int | None = None, **rules: Any) -> "Sitting":
        """An adaptive test that starts from this state. For the rules, see `AdaptiveTest`."""
        return Sitting(self, LiveTest.begin(self._live, seed, rules))

    def next_item(self, among: Iterable[Any] | None = None, exclude: Iterable[Any] = (), **rules: Any) -> Any:
        """The id of the unanswered item that should tell most about this student: a test's first."""
        return self.begin_test(among=among, exclude=exclude, **rules).next_item()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this state to one JSON file, for the same model's `restore`.

        It replaces only a saved student, and not one who was saved there since this one was restored.
        """
        save_student(self._live, self._identity(), path)

    def _named(self, table: "pl.DataFrame") -> "pl.DataFrame":
        return with_skill_names(table, self._live.model.bound.coding.bank.skill_text)


class Sitting:
    """A live student's adaptive test. It never changes: `update` returns the next one."""

    def __init__(self, student: Student, test: LiveTest) -> None:
        self._student = student
        self._test = test

    def __repr__(self) -> str:
        return f"<Sitting after {len(self.asked)} items>"

    @property
    def student(self) -> Student:
        """The student, after this test's answers so far."""
        return self._student

    @property
    def rules(self) -> AdaptiveTest:
        """Those that the test was begun with."""
        return self._test.rules

    @property
    def asked(self) -> tuple[Any, ...]:
        """The ids of this test's items so far."""
        return self._test.asked

    @property
    def stopped(self) -> str | None:
        """Why the test is over, or None while it goes on."""
        return self._test.stopped

    @property
    def estimate(self) -> dict[str, float]:
        """The `expected_score` on the bank, any ability, and the figures that the rules stop on."""
        return self._test.estimate

    def next_item(self) -> Any:
        """The id of the item to ask now. It raises `InputError` once the test has `stopped`."""
        return self._test.next_item()

    def scores(self) -> "pl.DataFrame":
        """Each item's `p_correct`, its `score` by the criterion, and whether it is `unasked`."""
        return self._test.scores()

    def update(self, item: Any, correct: Any, **more: Any) -> "Sitting":
        """See `Student.update`. An item that is skipped, with the outcome None, is not offered again."""
        student = self._student.update(item, correct, **self._test.step_argument | more)
        return Sitting(student, self._test.after(item, student._live))
