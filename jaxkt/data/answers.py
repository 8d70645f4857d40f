"""`Answers`: what a table in memory and a stream on disk have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from jaxkt.data.bank import NO_SKILL, ItemBank
from jaxkt.data.report import ReadReport
from jaxkt.data.vocabulary import Categories, Vocabulary
from jaxkt.errors import InputError

if TYPE_CHECKING:
    from jaxkt.data.responses import Responses

T = TypeVar("T")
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
    def to_polars(self) -> Any: ...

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
            for some in (codes[:: len(codes) // 20_000 | 1], codes):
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
        from jaxkt.data.preparation import split_by_time

        return split_by_time(self, test)

    def published_split(self, test: str | int | None = None) -> tuple[Self, Self]:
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
        if PERSON in self.groups:
            people, person = np.unique(self.groups[PERSON].codes[self.present], return_inverse=True)
        else:
            people, person = self.present, np.arange(self.n_students)
        if len(people) < parts:
            raise InputError(
                f"Cannot split {len(people)} student(s) into {parts} parts. "
                "Bring more students, or a separate test file."
            )
        return np.random.default_rng(seed).permutation(len(people))[person]

    def _partition(self, held_out_students: np.ndarray) -> tuple[Self, Self]:
        held_out = np.zeros(len(self.students), bool)
        held_out[self.present] = held_out_students
        return self.where(lambda part: ~held_out[part.student]), self.where(
            lambda part: held_out[part.student]
        )
