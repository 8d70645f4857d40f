"""What a fitted filter can do."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.api import mastery, parameters
from jaxkt.api.bank_storage import bank_to_json
from jaxkt.api.live import Student
from jaxkt.api.model import FitSummary, FittedModel, Saved, answer_table
from jaxkt.api.storage import digest
from jaxkt.api.student_storage import restore_student
from jaxkt.api.training_students import TrainingStudents
from jaxkt.data.joining import join
from jaxkt.data.responses import BLANK, Responses
from jaxkt.errors import InputError
from jaxkt.filtering.coding import Coding
from jaxkt.filtering.driver import Emit, emit_probability
from jaxkt.filtering.interface import Filter
from jaxkt.filtering.params import ITEM, SKILL, Params, parts_of
from jaxkt.filtering.probing import emit_trace
from jaxkt.filtering.running import run

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.filter_model import FilterModel


@dataclass(frozen=True, eq=False, repr=False)
class FittedFilter(FittedModel):
    """A filter with its parameters and the ids that they belong to.

    An item that training never met gets its skills' parameters, and such a skill the mean of the others'.
    `trace` flags both and `evaluate` counts them.

    Attributes:
        counts: for each table of parameters, `[rows, 2]` wrong and right answers in training.
        errors: standard errors by parameter, where the fit gave them.
        item_covariance: `[items, size, size]` of the parameters that have one row an item; or empty.
    """

    model: "FilterModel"
    coding: Coding
    params: Params
    counts: Mapping[str, np.ndarray]
    errors: Mapping[str, np.ndarray]
    item_covariance: np.ndarray
    training_students: TrainingStudents
    summary: FitSummary = dataclasses.field()

    def __repr__(self) -> str:
        return f"<{self.filter!r} fitted on {self.summary.answers:,} answers>"

    @property
    def filter(self) -> Filter:
        return self.model.filter

    @property
    def values_an_item(self) -> int:
        return sum(np.size(spec.value) for spec in self.params.layout.specs if ITEM in parts_of(spec.table))

    @cached_property
    def device_params(self) -> Params:
        return jax.device_put(self.params)

    @cached_property
    def fingerprint(self) -> str:
        """Differs between any two models that could give a student different states."""
        details, arrays = self.export()
        values = {name: array for name, array in arrays.items() if name.startswith(("params/", "cells/"))}
        return digest([details["bank"], details["axes"]], values)

    def probabilities(self, history: Responses | None, targets: Responses) -> np.ndarray:
        return self._run(emit_probability, history, targets)

    def trace(self, data: Any, history: Any = None) -> "pl.DataFrame":
        data, history = self.read(data, history)
        interval, explained = self._run(emit_trace, history, data)
        nothing, blank = np.full(len(data), np.nan), data.correct == BLANK
        columns = {name: interval.get(name, nothing) for name in ("p_correct", "lower", "upper")}
        for column in explained:
            columns |= {name: np.where(blank, np.nan, values) for name, values in column.items()}
        return answer_table(data, columns | self.unseen(data))

    def unseen(self, data: Responses) -> dict[str, np.ndarray]:
        """Masks, in the order of `data`, of the answers with an item or a skill that training never met."""
        events, coding = self.coding.encode(data)
        slots, rows, _ = coding.table
        new_skill = ((slots >= 0) & (rows[slots] == coding.sizes[SKILL])).any(axis=1)
        new_item = (events.item == coding.sizes[ITEM]) & bool(self.values_an_item)
        return {"unseen_item": new_item, "unseen_skill": new_skill[events.combination]}

    def audit(self, data: Responses) -> dict[str, Any]:
        counts = {f"{name}_answers": int(mask.sum()) for name, mask in self.unseen(data).items()}
        return counts | {"students_also_in_train": self.training_students.count_in(data)}

    def mastery(
        self, data: Any, history: Any = None, *, every_step: bool = False, skills: Sequence[Any] | None = None
    ) -> "pl.DataFrame":
        """What each student knows after their last answer: `student`, `skill`, `mean`, `lower`, `upper`.

        `mean` is the expected P(correct) on the skill's items, and the bounds are its 90% interval.

        Args:
            every_step: one row a skill after each `step`, counted from 0, and not only after the last.
            skills: only these.
        """
        return mastery.mastery_table(self, *self.read(data, history), every_step, skills)

    def abilities(self, data: Any, history: Any = None) -> "pl.DataFrame":
        """Each student's final `ability` and its `sd`, by `dimension` if there are several."""
        return mastery.ability_table(self, *self.read(data, history))

    def parameters(self, by: str | None = None) -> "pl.DataFrame":
        """One row a value, with the ids that it belongs to, its standard error, 95% interval and any flag.

        Args:
            by: `"skill"`, `"item"` or a class, for one row an id and one column a parameter.
        """
        return parameters.long_table(self) if by is None else parameters.wide_table(self, by)

    def item_information(self, abilities: Any = None, items: Any = None) -> "pl.DataFrame":
        """Each item's P(correct) and Fisher information at each ability, by default from -4 to 4."""
        from jaxkt.api.psychometrics import information_table

        return information_table(self, abilities, items, by_item=True)

    def test_information(self, abilities: Any = None, items: Any = None) -> "pl.DataFrame":
        """The expected score, information and standard error of a test of `items`, by default all."""
        from jaxkt.api.psychometrics import information_table

        return information_table(self, abilities, items, by_item=False)

    def item_fit(self, data: Any) -> "pl.DataFrame":
        """Each item's `infit` and `outfit`, near 1 if it fits, and a chi-square test over groups of answers.

        A static model predicts each answer from all of the student's others; the rest, from the earlier ones.
        """
        from jaxkt.api.psychometrics import item_fit_table

        return item_fit_table(self, self.model.read(data))

    def reliability(self, data: Any) -> Any:
        """The share of the variance in ability that the scores recover; by dimension if several."""
        from jaxkt.api.psychometrics import reliability

        return reliability(self.abilities(data))

    def start(self, history: Any = None, groups: Mapping[str, Any] | None = None) -> Student:
        """A live student: new, or after the `history` of one student. `groups` are theirs, by name."""
        return Student.begin(self, None if history is None else self.model.read(history), groups or {})

    def restore(self, path: str | os.PathLike[str]) -> Student:
        """A live student saved under this model."""
        return restore_student(self, path)

    def export(self) -> Saved:
        details = {
            "bank": bank_to_json(self.coding.bank),
            "axes": {axis: ids.ids.tolist() for axis, ids in self.coding.axes.items()},
            "summary": dataclasses.asdict(self.summary),
        }
        values = dict(zip(self.params.layout.names, self.params.values, strict=True))
        groups = {"params": values, "errors": self.errors, "counts": self.counts, "cells": self.coding.cells}
        arrays = {
            f"{group}/{name}": array for group, named in groups.items() for name, array in named.items()
        }
        others = {"item_covariance": self.item_covariance, "students": self.training_students.hashes}
        return Saved(details, arrays | others)

    def _run(self, emit: Emit, history: Responses | None, data: Responses) -> Any:
        if not len(data):
            raise InputError("The data holds no answers.")
        both, is_data = join(history, data)
        events, coding = self.coding.encode(both)
        emitted = run(self.filter, emit, self.device_params, coding.device_table, events)
        return emitted if both is data else jax.tree.map(lambda values: values[is_data], emitted)
