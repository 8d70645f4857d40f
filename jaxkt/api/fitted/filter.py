"""What a fitted filter can do."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxkt.analysis import predictions, unseen_ids
from jaxkt.analysis.mastery import MasterySettings, mastery_table
from jaxkt.api.fitted.cohort import Cohort
from jaxkt.api.fitted.parametric import FittedParametric
from jaxkt.api.fitted.student import Student
from jaxkt.api.registry import settings_of
from jaxkt.api.streams import by_parts
from jaxkt.data.leaks import require_shared_students
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.tables.results import answer_table
from jaxkt.documents import Saved, digest
from jaxkt.live.cohort.states import CohortStates
from jaxkt.live.cohort.students import LiveCohort
from jaxkt.live.model import LiveModel
from jaxkt.live.storage import ModelIdentity, restore_cohort, restore_student
from jaxkt.live.student import LiveStudent

if TYPE_CHECKING:
    import polars as pl


class FittedFilter(FittedParametric):
    """A filter keeps a state for each student, which gives mastery, intervals and live use."""

    @property
    def point(self) -> "FittedFilter":
        """The model at its fitted values, without any posterior around them."""
        return self

    @cached_property
    def fingerprint(self) -> str:
        """Differs between any two models that could give a student different states."""
        current = self._fingerprint_of(self.export_model())
        return self.earlier_fingerprints.get(current, current)

    def known_as_in(self, earlier: Saved) -> Self:
        """This model, under the fingerprint of the file that it was converted from, which students carry."""
        fingerprints = {}
        for model in (self, self.point):
            current = model.export_model()
            arrays = {
                name: array
                for name, array in earlier.arrays.items()
                if name in current.arrays or name.startswith("params/")
            }
            fingerprints[self._fingerprint_of(current)] = self._fingerprint_of(Saved(current.details, arrays))
        return replace(self, earlier_fingerprints=fingerprints)

    def _fingerprint_of(self, saved: Saved) -> str:
        details, arrays = saved
        values = {
            name: array
            for name, array in arrays.items()
            if name.startswith(("params/", "cells/", "features", "draws/"))
        }
        return digest([self.bound.name, details["bank"], details["axes"]], values)

    def _trace_columns(self, data: Responses, history: Responses | None) -> dict[str, np.ndarray]:
        return predictions.trace_columns(self.bound, data, history) | unseen_ids.unseen_masks(
            self.bound, data
        )

    @by_parts("source_row")
    def uncertainty(self, data: Any, history: Any = None) -> "pl.DataFrame":
        """One row an answer, with its entropy in nats, split in two.

        `epistemic` is what knowing the student would remove, and `aleatoric` what would remain.
        """
        return answer_table(data, predictions.uncertainty_columns(self.bound, data, history))

    def simulate(
        self, questions: Any = None, *, students: int = 1000, answers: int = 50, seed: int = 0
    ) -> Responses:
        """New students, who answer as this model says that students do.

        Args:
            questions: a table of who is asked what and when, whose outcomes are replaced. Without it, each of
                `students` gets `answers` random items.
        """
        from jaxkt.analysis.simulated_answers import answered_anew, random_questions

        if questions is None:
            asked = random_questions(self.bound, students, answers, seed)
        else:
            asked = self.model.read(questions)
        return answered_anew(self.bound, asked, seed)

    def predictive_check(
        self, data: Any, statistics: Mapping[str, Any] | None = None, *, replicates: int = 100, seed: int = 0
    ) -> "pl.DataFrame":
        """Each statistic of `data`, beside its 95% range over the model's own answers to the same questions.

        Args:
            statistics: by name, functions from `Responses` to a number.
        """
        from jaxkt.analysis.predictive_checks import check_table

        def simulate(questions: Responses, seed: int) -> Responses:
            return self.simulate(questions, seed=seed)

        return check_table(simulate, self.read(data)[0], statistics, replicates, seed)

    @by_parts("student")
    def mastery(
        self,
        data: Any,
        history: Any = None,
        *,
        every_step: bool = False,
        skills: Sequence[Any] | None = None,
        smoothed: bool = False,
        after_days: float = 0.0,
        mastered_at: float | None = None,
    ) -> "pl.DataFrame":
        """What each student knows after their last answer: `student`, `skill`, `mean`, `lower`, `upper`.

        `mean` is the expected P(correct) on the skill's items, and the bounds are its 90% interval.

        Args:
            every_step: one row a skill after each `step`, counted from 0, and not only after the last.
            skills: only these.
            smoothed: judge each step by the student's later answers too.
            after_days: forecast over a gap without practice.
            mastered_at: add `p_mastered`, the chance that `mean` is this high, unless the model has its own.
        """
        settings = MasterySettings(
            skills=skills, smoothed=smoothed, after_days=after_days, mastered_at=mastered_at
        )
        return mastery_table(self.bound, data, history, every_step, settings)

    @by_parts("student")
    def trajectories(
        self,
        data: Any,
        history: Any = None,
        *,
        skills: Sequence[Any] | None = None,
        smoothed: bool = False,
        mastered_at: float | None = None,
    ) -> "pl.DataFrame":
        """After each answer, the `mastery` of its own skills alone. It is far smaller than every step's."""
        from jaxkt.analysis.trajectories import trajectory_table

        settings = MasterySettings(skills=skills, smoothed=smoothed, mastered_at=mastered_at)
        return trajectory_table(self.bound, data, history, settings)

    def practice_needed(
        self, data: Any, *, skills: Sequence[Any] | None = None, **settings: Any
    ) -> "pl.DataFrame":
        """As for a live student, for everyone and each of the `skills`; by default, those that they met."""
        from jaxkt.adaptive.forecasts import Forecast, cohort_practice_table

        data, _ = self.read(data)
        return self.with_skill_names(
            cohort_practice_table(self.live_model, data, skills, Forecast.of(settings)), data
        )

    def next_items(
        self, data: Any = None, history: Any = None, *, seed: int = 0, **rules: Any
    ) -> "pl.DataFrame":
        """Each student's next `item`, or why their test has `stopped`. For the rules, see `AdaptiveTest`.

        Args:
            data: the answers of the test so far. With no answers at all, there is one row, for a new student.
            history: earlier answers, such as homework. They count for neither length nor content.
        """
        from jaxkt.adaptive.cohort_tests import next_items

        answers = None if data is None else self.read(data)[0]
        earlier = None if history is None else self.read(history)[0]
        if answers is not None and earlier is not None:
            require_shared_students(earlier, answers)
        return next_items(self.bound, answers, earlier, seed, rules)

    def simulate_tests(
        self, truth: Any = None, history: Any = None, *, students: Any = None, seed: int = 0, **rules: Any
    ) -> "pl.DataFrame":
        """A cohort's adaptive tests, of 30 items by default. A student has a first row, and one an answer.

        Args:
            truth: an array of true chances, with a row for each of `students` and a column for each item of
                `among`; or real answers to replay. Without it, students answer as the model expects.
            students: their ids, or how many; by default those of `truth`, or of `history`, or else 1,000.
        """
        from jaxkt.adaptive.cohort_tests import simulate_tests

        if truth is not None and not isinstance(truth, np.ndarray):
            truth = self.model.read(truth)
        earlier = None if history is None else self.read(history)[0]
        return simulate_tests(self.bound, students, truth, earlier, seed, rules)

    @by_parts("student")
    def abilities(self, data: Any, history: Any = None) -> "pl.DataFrame":
        """Each student's final `ability` and its `sd`, by `dimension` if there are several."""
        from jaxkt.analysis.abilities import ability_table

        return ability_table(self.bound, data, history)

    def item_information(self, abilities: Any = None, items: Any = None) -> "pl.DataFrame":
        """Each item's P(correct) and Fisher information at each ability, by default from -4 to 4."""
        from jaxkt.analysis.psychometrics import information_table

        return information_table(self.point.bound, abilities, items, by_item=True)

    def test_information(self, abilities: Any = None, items: Any = None) -> "pl.DataFrame":
        """The expected score, information and standard error of a test of `items`, by default all."""
        from jaxkt.analysis.psychometrics import information_table

        return information_table(self.point.bound, abilities, items, by_item=False)

    def item_fit(self, data: Any) -> "pl.DataFrame":
        """Each item's `infit` and `outfit`, near 1 if it fits, and a chi-square test over groups of answers.

        A static model predicts each answer from all of the student's others; the rest, from the earlier ones.
        """
        from jaxkt.analysis.psychometrics import item_fit_table

        answers = self.read(data)[0]
        answers = answers.take(answers.correct != BLANK)
        overlap = self.training_students.count_in(answers)
        was_fitted_here = len(answers) == self.summary.answers if overlap is None else overlap > 0
        return item_fit_table(self.point.bound, answers, was_fitted_here)

    def reliability(self, data: Any) -> Any:
        """The share of the variance in ability that the scores recover; by dimension if several."""
        from jaxkt.analysis.psychometrics import reliability

        return reliability(self.abilities(data))

    def start(self, history: Any = None, groups: Mapping[str, Any] | None = None) -> Student:
        """A live student: new, or after the `history` of one student. `groups` are theirs, by name."""
        if history is None:
            student = LiveStudent.new(self.live_model)
        else:
            student = LiveStudent.after(self.live_model, self.read(history)[0])
        return Student(student.in_groups(groups or {}), self._identity)

    def cohort(self, history: Any = None) -> Cohort:
        """Live students who take batches of answers: none yet, or those of a `history`."""
        cohort = LiveCohort(CohortStates(self.live_model))
        if history is not None:
            cohort.absorb_history(self.open(history)[0])
        return Cohort(cohort, self, self._identity)

    def restore(self, path: str | os.PathLike[str]) -> Student | Cohort:
        """A live student or cohort that was saved under this model."""
        if Path(path).expanduser().is_dir():
            return Cohort(restore_cohort(self.live_model, self._identity(), path), self, self._identity)
        return Student(restore_student(self.live_model, self._identity(), path), self._identity)

    @cached_property
    def live_model(self) -> LiveModel:
        return LiveModel(self.bound, self.coding)

    def _identity(self) -> ModelIdentity:
        return ModelIdentity(self.fingerprint, settings_of(self.model))
