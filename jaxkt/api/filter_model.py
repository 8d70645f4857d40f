"""Any filter as a `Model`, and what it can do once fitted."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.api import mastery, parameters
from jaxkt.api.bank_storage import bank_from_json, bank_to_json
from jaxkt.api.live import Student
from jaxkt.api.model import FitSummary, FittedModel, Model, Saved, answer_table
from jaxkt.api.progress import report_progress
from jaxkt.api.storage import digest
from jaxkt.api.student_storage import restore_student
from jaxkt.data.joining import join
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError
from jaxkt.filtering.coding import Coding
from jaxkt.filtering.driver import Emit, emit_probability
from jaxkt.filtering.interface import Filter
from jaxkt.filtering.params import ITEM, SKILL, Params
from jaxkt.filtering.probing import emit_trace
from jaxkt.filtering.running import run
from jaxkt.fitting.choosing import declare, fit_filter

if TYPE_CHECKING:
    import polars as pl

FEW_STUDENTS, FEW_ANSWERS = 10, 200


@dataclass(frozen=True)
class FilterModel(Model):
    filter: Filter

    def __post_init__(self) -> None:
        if not isinstance(self.filter, Filter):
            raise InputError(f"{self.filter!r} is no model. Give a name, or subclass jaxkt.Filter.")
        # Compiled code is found again by the filter's value, so a setting that changed would go unnoticed.
        frozen = dataclasses.is_dataclass(self.filter) and self.filter.__dataclass_params__.frozen  # type: ignore[attr-defined]
        if vars(self.filter) and not frozen:
            raise InputError(
                f"{type(self.filter).__name__} has settings, so make it a @dataclass(frozen=True)."
            )

    @property
    def definition(self) -> Filter:
        return self.filter

    @property
    def needed_columns(self) -> tuple[str, ...]:
        return (*self.filter.controls, *self.filter.classes)

    def fit(self, train: Responses, valid: Responses | None, seed: int) -> "FittedFilter":
        train = _answered(train, "training")
        valid = None if valid is None else _answered(valid, "validation")
        coding, params, counts, outcome = fit_filter(self.filter, train, valid, seed, report_progress)
        notes = parameters.skill_notes(coding, params, counts)
        if train.n_students < FEW_STUDENTS or len(train) < FEW_ANSWERS:
            notes.insert(
                0,
                f"The data are too few to trust: {len(train):,} answers by {train.n_students} student(s).",
            )
        if not outcome.converged:
            notes.insert(
                0, f"The fit did not converge in {outcome.passes} passes; this is the best point found."
            )
        summary = FitSummary(
            outcome.method, outcome.passes, outcome.converged, len(train), train.n_students, notes
        )
        counted = {axis: count for axis, count in counts.items() if axis is not None}
        return FittedFilter(self, coding, params, counted, _student_hashes(train), summary)

    def restore(self, saved: Saved) -> "FittedFilter":
        details, arrays = saved
        axes = {axis: Vocabulary.of(ids) for axis, ids in details["axes"].items()}
        coding = Coding(self.filter, bank_from_json(details["bank"]), axes)
        start = declare(coding).start
        declared = {
            f"params/{name}": value.shape
            for name, value in zip(start.layout.names, start.values, strict=True)
        }
        if declared != {name: array.shape for name, array in arrays.items() if name.startswith("params/")}:
            raise InputError(
                f"The saved parameters are not those that {type(self.filter).__name__} declares now. "
                "Load with the code that it was fitted with, or fit it again."
            )
        params = start.with_values([arrays[name] for name in declared])
        counts = {axis: arrays[f"counts/{axis}"] for axis in axes}
        return FittedFilter(
            self, coding, params, counts, arrays["students"], FitSummary(**details["summary"])
        )


@dataclass(frozen=True, eq=False, repr=False)
class FittedFilter(FittedModel):
    """A filter with its parameters and the ids that they belong to.

    Items and skills that training never met get the mean parameters of those it did. `trace` flags them and
    `evaluate` counts them.
    """

    model: FilterModel
    coding: Coding
    params: Params
    counts: Mapping[str, np.ndarray]
    student_hashes: np.ndarray
    summary: FitSummary = dataclasses.field()

    def __repr__(self) -> str:
        return f"<{self.filter!r} fitted on {self.summary.answers:,} answers>"

    @property
    def filter(self) -> Filter:
        return self.model.filter

    @cached_property
    def device_params(self) -> Params:
        return jax.device_put(self.params)

    @cached_property
    def fingerprint(self) -> str:
        """Differs between any two models that could give a student different states."""
        details, arrays = self.export()
        values = {name: array for name, array in arrays.items() if name.startswith("params/")}
        return digest([details["bank"], details["axes"]], values)

    def probabilities(self, history: Responses | None, targets: Responses) -> np.ndarray:
        return self._run(emit_probability, history, targets)

    def trace(self, data: Any, history: Any = None) -> "pl.DataFrame":
        data, history = self.read(data, history)
        interval, explained = self._run(emit_trace, history, data)
        nothing = np.full(len(data), np.nan)
        columns = {name: interval.get(name, nothing) for name in ("p_correct", "lower", "upper")}
        for column in explained:
            columns |= {
                name: np.where(data.correct == BLANK, np.nan, values) for name, values in column.items()
            }
        return answer_table(data, columns | self.unseen(data))

    def unseen(self, data: Responses) -> dict[str, np.ndarray]:
        """Masks, in the order of `data`, of the answers with an item or a skill that training never met."""
        events, coding = self.coding.encode(data)
        slots, rows = coding.table
        new_skill = ((slots >= 0) & (rows[slots] == coding.sizes[SKILL])).any(axis=1)
        return {
            "unseen_item": events.item == coding.sizes[ITEM],
            "unseen_skill": new_skill[events.combination],
        }

    def audit(self, data: Responses) -> dict[str, Any]:
        counts = {f"{name}_answers": int(mask.sum()) for name, mask in self.unseen(data).items()}
        return counts | {
            "students_also_in_train": int(np.isin(_student_hashes(data), self.student_hashes).sum())
        }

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
        """Each student's `ability` and its `sd` after their last answer, for models with one such scale."""
        return mastery.ability_table(self, *self.read(data, history))

    def parameters(self, by: str | None = None) -> "pl.DataFrame":
        """One row a value: `parameter`, the `axis` and `id` it belongs to, `value`, `answers` and `flag`.

        Args:
            by: `"skill"` or `"item"`, for one row an id and one column a parameter.
        """
        return parameters.long_table(self) if by is None else parameters.wide_table(self, by)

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
        named = zip(self.params.layout.names, self.params.values, strict=True)
        arrays = {f"params/{name}": np.asarray(value) for name, value in named}
        arrays |= {f"counts/{axis}": count for axis, count in self.counts.items()}
        return Saved(details, arrays | {"students": self.student_hashes})

    def _run(self, emit: Emit, history: Responses | None, data: Responses) -> Any:
        if not len(data):
            raise InputError("The data holds no answers.")
        both, is_data = join(history, data)
        events, coding = self.coding.encode(both)
        emitted = run(self.filter, emit, self.device_params, coding.table, events)
        return emitted if both is data else jax.tree.map(lambda values: values[is_data], emitted)


def _answered(data: Responses, role: str) -> Responses:
    answered = data.correct != BLANK
    if not answered.any():
        raise InputError(f"The {role} data has no answer with an outcome. Check its column of outcomes.")
    return data if answered.all() else data.take(answered)


def _student_hashes(data: Responses) -> np.ndarray:
    """Enough to notice a training student in test data, without saving anyone's id."""
    texts = data.students.texts
    digests = (
        hashlib.blake2b(texts[code].encode(), digest_size=8).digest()
        for code in data.student[data.starts].tolist()
    )
    return np.frombuffer(b"".join(digests), "<i8")
