"""`Responses`: the one table of answers that every model and metric reads."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from jaxkt.data.answers import Answers
from jaxkt.data.bank import ItemBank
from jaxkt.data.report import ReadReport
from jaxkt.data.vocabulary import Categories, Vocabulary

if TYPE_CHECKING:
    import polars as pl

BLANK = -1
T = TypeVar("T")

Column = np.ndarray | Categories


@dataclass(frozen=True, eq=False, repr=False)
class Responses(Answers):
    """One row an answer, sorted by student and then by the order of answering. Never changed in place.

    Parts cut from one table share its vocabularies and bank, so those may hold ids with no answer here.

    Attributes:
        student, item, combination: int32 codes into `students`, `bank.items` and `bank.combinations`.
        correct: int8; 1, 0, or `BLANK` for an answer that is predicted but never absorbed or scored.
        step: int32, never falling within a student. Answers given together share one.
        source_row: the row of the source that held the answer, from 0, not counting the header.
        time: float64 seconds, or None.
        order: float64; the source's own numbers that order a student's answers, or None.
        columns: further values of each answer by name, as floats or categories.
        groups: what is known of each student beforehand, by name, with one code for each id of `students`.
        report: how the source was read. Parts keep the report of the whole.
    """

    student: np.ndarray
    item: np.ndarray
    combination: np.ndarray
    correct: np.ndarray
    step: np.ndarray
    source_row: np.ndarray
    students: Vocabulary
    bank: ItemBank
    time: np.ndarray | None = None
    columns: Mapping[str, Column] = field(default_factory=dict)
    groups: Mapping[str, Categories] = field(default_factory=dict)
    report: ReadReport | None = None
    order: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.student)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each student who has answers here."""
        first = np.ones(len(self), bool)
        first[1:] = self.student[1:] != self.student[:-1]
        return np.flatnonzero(first)

    @property
    def present(self) -> np.ndarray:
        return self.student[self.starts]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self))

    @property
    def position(self) -> np.ndarray:
        """For each answer, how many of its student's answers come before it."""
        return np.arange(len(self)) - np.repeat(self.starts, self.lengths)

    @cached_property
    def source_order(self) -> np.ndarray:
        """The rows in the order of the source; answers that share a source row keep the order here."""
        return np.argsort(self.source_row, kind="stable")

    @property
    def first_attempts(self) -> np.ndarray:
        """The rows of each student's first answer to each item."""
        pairs = self.student.astype(np.int64) * len(self.bank.items) + self.item
        return np.sort(np.unique(pairs, return_index=True)[1])

    @property
    def arrays(self) -> list[np.ndarray]:
        """All that has one entry an answer."""
        own = [self.student, self.item, self.combination, self.correct, self.step, self.source_row]
        further = [
            column.codes if isinstance(column, Categories) else column for column in self.columns.values()
        ]
        return own + further + [array for array in (self.order, self.time) if array is not None]

    def with_arrays(self, arrays: Sequence[np.ndarray]) -> Self:
        """Other answers under the same ids, from their `arrays`."""
        student, item, combination, correct, step, source_row, *further = arrays
        columns = {
            name: replace(like, codes=own) if isinstance(like, Categories) else own
            for (name, like), own in zip(self.columns.items(), further, strict=False)
        }
        return replace(
            self,
            student=student,
            item=item,
            combination=combination,
            correct=correct,
            step=step,
            source_row=source_row,
            order=None if self.order is None else further[len(columns)],
            time=None if self.time is None else further[-1],
            columns=columns,
        )

    def take(self, rows: np.ndarray) -> Self:
        """The given rows (a mask, or indices that keep each student's answers together)."""
        return self.with_arrays([array[rows] for array in self.arrays])

    def where(self, choose: Callable[["Responses"], np.ndarray]) -> Self:
        return self.take(choose(self))

    @property
    def part_sizes(self) -> list[int]:
        return [len(self)]

    def each(self, function: Callable[["Responses"], T]) -> list[T]:
        return [function(self)]

    def keep(self, values: Iterable[T]) -> list[T]:
        return list(values)

    def load(self) -> Self:
        return self

    def without_outcomes(self) -> Self:
        """The same questions with every outcome blank, and without the answers given."""
        columns = {name: column for name, column in self.columns.items() if name != "answer"}
        return replace(self, correct=np.full(len(self), BLANK, np.int8), columns=columns)

    def to_polars(self) -> "pl.DataFrame":
        """One row an answer, under the user's own ids. Several skills are joined by `~~`."""
        from jaxkt.data.tables.write import to_frames

        return to_frames(self)[0]
