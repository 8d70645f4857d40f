"""`Responses`, the answers that every model and metric reads, and `Answers`, its base with `Stream`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from jaxkt.data import splits
from jaxkt.data.bank import NO_SKILL, ItemBank
from jaxkt.data.clock import EARLIEST_DATE
from jaxkt.data.report import ReadReport
from jaxkt.data.sort import occurrence, run_starts, spread_sample
from jaxkt.data.vocabulary import Categories, Column, Vocabulary, comparable
from jaxkt.errors import InputError

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")
BLANK = -1
PERSON = "sitting_of"  # the group that says whose sitting each student is, once histories are cut


class Answers(ABC):
    """Answers in parts, each of which is a `Responses` with whole students. All share their ids."""

    students: Vocabulary
    bank: ItemBank
    groups: Mapping[str, Categories]
    report: ReadReport | None

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def present(self) -> np.ndarray:
        """The sorted codes of the students who have answers here."""

    @property
    @abstractmethod
    def lengths(self) -> np.ndarray:
        """The number of answers of each of those students."""

    @property
    @abstractmethod
    def part_sizes(self) -> Sequence[int]: ...

    @abstractmethod
    def each(self, function: Callable[["Responses"], T]) -> Sequence[T]:
        """What `function` makes of each part. Only a table in memory holds on to the result."""

    @abstractmethod
    def where(self, choose: Callable[["Responses"], np.ndarray]) -> Self:
        """The rows for which `choose`, given a part, is true."""

    @abstractmethod
    def keep(self, values: Iterable[T]) -> Sequence[T]:
        """`values`, which are as large as these answers, kept as they are: in memory or on disk."""

    @abstractmethod
    def load(self) -> "Responses":
        """All the answers, in memory."""

    @abstractmethod
    def to_polars(self) -> "pl.DataFrame | pl.LazyFrame": ...

    @property
    def parts(self) -> Sequence["Responses"]:
        return self.each(lambda part: part)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({len(self):,} answers, {self.n_students:,} students, "
            f"{self.n_items:,} items, {self.n_skills:,} skills)"
        )

    @property
    def n_students(self) -> int:
        return len(self.present)

    @property
    def n_items(self) -> int:
        """Items with an answer here."""
        return len(self.used(lambda part: part.item, len(self.bank.items))) if self.bank.has_items else 0

    @property
    def n_skills(self) -> int:
        """Skills with an answer here."""
        bank = self.bank
        combinations = self.used(lambda part: part.combination, len(bank.combinations))
        skills = np.unique(bank.combination_skills[combinations])
        return int(np.count_nonzero((skills >= 0) & (skills != bank.skills.code(NO_SKILL))))

    def used(self, codes_of: Callable[["Responses"], np.ndarray], known: int) -> np.ndarray:
        """The codes that occur in a column, of `known` ones. A sample usually shows them all."""
        met = np.zeros(known + 1, bool)
        for codes in self.each(codes_of):
            for some in (spread_sample(codes, 20_000), codes):
                met[some] = True
                if met[:-1].all():
                    return np.arange(known)
        return np.flatnonzero(met[:-1])

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a CSV, TSV or Parquet file, by the suffix of `path`, that `read` takes back."""
        from jaxkt.data.tables.write import require_other_file, write_table

        require_other_file(path, self.report.inputs if self.report else ())
        write_table(self.to_polars(), path)

    def split(self, test: float = 0.2, seed: int = 0) -> tuple[Self, Self]:
        """Training and test answers, with the share `test` of the students in the second."""
        if not 0 < test < 1:
            raise InputError(f"test must be a share between 0 and 1, such as 0.2, not {test}.")
        rank = self._shuffled_students(seed, parts=2)
        return self._partition(rank < np.clip(round(test * (rank.max() + 1)), 1, rank.max()))

    def split_by_time(self, test: float | str | date = 0.2) -> tuple[Self, Self]:
        """Earlier and later answers. `test` is the later share, or the date or time at which they start."""
        # In a stream, the share is that of the first part.
        moment = splits.starting_moment(self.parts[0].time, test)

        def is_later(part: Responses) -> np.ndarray:
            assert part.time is not None
            return splits.later_steps(part.student, part.step, part.time, moment)

        earlier = self.where(lambda part: ~is_later(part))
        later = self.where(is_later)
        if not len(earlier) or not len(later):
            raise InputError(
                f"No answers fall {'before' if len(later) else 'after'} {test}. "
                "Choose a moment or share within the data."
            )
        return earlier, later

    def published_split(self, test: str | int | None = None) -> tuple[Self, Self]:
        """Training and test answers as the source marks them. `test` names another part, such as a fold."""
        marks = self.parts[0].columns.get("split")
        if not isinstance(marks, Categories):
            raise InputError(
                "These answers have no 'split' column, so no published split. Split by student or by time."
            )

        def codes_of(part: Responses) -> np.ndarray:
            return comparable(part.columns["split"])

        present = self.used(codes_of, len(marks.vocabulary))
        is_train, is_test = splits.published_parts(marks.vocabulary, present, test)
        train = self.where(lambda part: is_train[codes_of(part)])
        return train, self.where(lambda part: is_test[codes_of(part)])

    def folds(self, k: int = 5, seed: int = 0) -> Iterator[tuple[Self, Self]]:
        """`k` pairs of training and test answers. Each student is tested once."""
        if k < 2:
            raise InputError(f"folds must be at least 2, not {k}.")
        fold = self._shuffled_students(seed, parts=k) % k
        return (self._partition(fold == index) for index in range(k))

    def _shuffled_students(self, seed: int, parts: int) -> np.ndarray:
        """A random rank for each student. The sittings of one person share theirs."""
        person = self.groups[PERSON].codes[self.present] if PERSON in self.groups else self.present
        return splits.random_ranks(person, seed, parts)

    def _partition(self, held_out_students: np.ndarray) -> tuple[Self, Self]:
        held_out = np.zeros(len(self.students), bool)
        held_out[self.present] = held_out_students
        train = self.where(lambda part: ~held_out[part.student])
        return train, self.where(lambda part: held_out[part.student])

    def _tables(self) -> Sequence["pl.DataFrame"]:
        """Each part as a table that `read` takes back. All parts get the same columns."""
        from jaxkt.data.tables.answers import exported_table

        needs = list(self.each(lambda part: (_has_shared_steps(part), _would_be_merged(part))))
        with_steps, with_attempts = np.any(needs, axis=0)

        def table(part: Responses) -> "pl.DataFrame":
            groups = {name: group[part.student] for name, group in part.groups.items()}
            return exported_table(
                part.bank,
                student=Categories(part.student, part.students),
                item=part.item,
                combination=part.combination,
                correct=part.correct,
                step=part.step if with_steps else None,
                time=part.time,
                attempt=np.arange(len(part)) if with_attempts else None,
                columns={**groups, **part.columns},
            )

        return self.each(table)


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
        return np.flatnonzero(run_starts([self.student]))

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
        """The arrays with one entry an answer, in the order that `with_arrays` takes."""
        fixed = [self.student, self.item, self.combination, self.correct, self.step, self.source_row]
        further = [
            column.codes if isinstance(column, Categories) else column for column in self.columns.values()
        ]
        return fixed + further + [array for array in (self.order, self.time) if array is not None]

    def with_arrays(self, arrays: Sequence[np.ndarray]) -> Self:
        """Other answers under the same ids, from their `arrays`."""
        student, item, combination, correct, step, source_row, *further = arrays
        columns = {
            name: replace(like, codes=array) if isinstance(like, Categories) else array
            for (name, like), array in zip(self.columns.items(), further, strict=False)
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
        return self._tables()[0]


def times_of(data: Responses) -> np.ndarray | None:
    """The times of the answers, or else the one date that all of them share."""
    constant = data.report.constant_time if data.report else None
    if data.time is None and constant is not None and constant >= EARLIEST_DATE:
        return np.full(len(data), constant)
    return data.time


def _has_shared_steps(data: Responses) -> bool:
    return not run_starts([data.student, data.step]).all()


def _would_be_merged(data: Responses) -> bool:
    """Whether `read` could take a retry, at the same time or under another skill, for a repeated row."""
    if (data.bank.item_combination[data.item] != data.combination).any():
        return True
    if data.time is None or run_starts([data.student, data.time]).all():
        return False
    return bool(occurrence([data.student, data.time, data.item]).any())
