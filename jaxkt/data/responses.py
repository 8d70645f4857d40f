"""`Responses`: the one table of answers that every model and metric reads."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from jaxkt.data.bank import NO_SKILL, ItemBank
from jaxkt.data.report import ReadReport
from jaxkt.data.vocabulary import Categories, Vocabulary
from jaxkt.errors import InputError

if TYPE_CHECKING:
    import polars as pl

BLANK = -1
PERSON = "sitting_of"  # the group that says whose sitting each student is, once histories are cut

Column = np.ndarray | Categories


@dataclass(frozen=True, eq=False, repr=False)
class Responses:
    """One row an answer, sorted by student and then by the order of answering. Never changed in place.

    Parts cut from one table share its vocabularies and bank, so those may hold ids with no answer here.

    Attributes:
        student, item, combination: int32 codes into `students`, `bank.items` and `bank.combinations`.
        correct: int8; 1, 0, or `BLANK` for an answer that is predicted but never absorbed or scored.
        step: int32, never falling within a student. Answers given together share one.
        source_row: the row of the source that held the answer, from 0, not counting the header.
        time: float64 seconds, or None.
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

    def __len__(self) -> int:
        return len(self.student)

    def __repr__(self) -> str:
        return (
            f"Responses({len(self):,} answers, {self.n_students:,} students, "
            f"{self.n_items:,} items, {self.n_skills:,} skills)"
        )

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each student who has answers here."""
        first = np.ones(len(self), bool)
        first[1:] = self.student[1:] != self.student[:-1]
        return np.flatnonzero(first)

    @property
    def lengths(self) -> np.ndarray:
        """The number of answers of each of those students."""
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
    def n_students(self) -> int:
        return len(self.starts)

    @property
    def n_items(self) -> int:
        """Items with an answer here."""
        return int(np.count_nonzero(np.bincount(self.item))) if self.bank.has_items else 0

    @property
    def n_skills(self) -> int:
        """Skills with an answer here."""
        skills = np.unique(self.bank.combination_skills[np.flatnonzero(np.bincount(self.combination))])
        return int(np.count_nonzero((skills >= 0) & (skills != self.bank.skills.code(NO_SKILL))))

    def take(self, rows: np.ndarray) -> Self:
        """The given rows (a mask, or indices that keep each student's answers together)."""
        return replace(
            self,
            student=self.student[rows],
            item=self.item[rows],
            combination=self.combination[rows],
            correct=self.correct[rows],
            step=self.step[rows],
            source_row=self.source_row[rows],
            time=None if self.time is None else self.time[rows],
            columns={name: column[rows] for name, column in self.columns.items()},
        )

    def without_outcomes(self) -> Self:
        """The same questions with every outcome blank, and without the answers given."""
        columns = {name: column for name, column in self.columns.items() if name != "answer"}
        return replace(self, correct=np.full(len(self), BLANK, np.int8), columns=columns)

    def to_polars(self) -> "pl.DataFrame":
        """One row an answer, under the user's own ids. Several skills are joined by `~~`."""
        from jaxkt.data.writing import to_frame

        return to_frame(self)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a CSV, TSV or Parquet file, by the suffix of `path`, that `read` takes back."""
        from jaxkt.data.writing import write_table

        write_table(self.to_polars(), path)

    def split(self, test: float = 0.2, seed: int = 0) -> tuple[Self, Self]:
        """Training and test answers, with the share `test` of the students in the second."""
        if not 0 < test < 1:
            raise InputError(f"test must be a share between 0 and 1, such as 0.2, not {test}.")
        rank = self._shuffled_students(seed, parts=2)
        return self._partition(rank < np.clip(round(test * (rank.max() + 1)), 1, rank.max()))

    def split_by_time(self, test: float | str | date = 0.2) -> tuple["Responses", "Responses"]:
        """Earlier and later answers. `test` is the later share, or the date or time at which they start."""
        from jaxkt.data.preparation import split_by_time

        return split_by_time(self, test)

    def published_split(self, test: str | int | None = None) -> tuple["Responses", "Responses"]:
        """Training and test answers as the source marks them. `test` names another part, such as a fold."""
        from jaxkt.data.preparation import published_split

        return published_split(self, test)

    def folds(self, k: int = 5, seed: int = 0) -> Iterator[tuple[Self, Self]]:
        """`k` pairs of training and test answers. Each student is tested once."""
        if k < 2:
            raise InputError(f"folds must be at least 2, not {k}.")
        fold = self._shuffled_students(seed, parts=k) % k
        return (self._partition(fold == index) for index in range(k))

    def _shuffled_students(self, seed: int, parts: int) -> np.ndarray:
        """A random rank for each student. The sittings of one person share theirs."""
        students = self.student[self.starts]
        if PERSON in self.groups:
            people, person = np.unique(self.groups[PERSON].codes[students], return_inverse=True)
        else:
            people, person = students, np.arange(len(students))
        if len(people) < parts:
            raise InputError(
                f"Cannot split {len(people)} student(s) into {parts} parts. "
                "Bring more students, or a separate test file."
            )
        return np.random.default_rng(seed).permutation(len(people))[person]

    def _partition(self, held_out_students: np.ndarray) -> tuple[Self, Self]:
        held_out = np.repeat(held_out_students, self.lengths)
        return self.take(~held_out), self.take(held_out)
