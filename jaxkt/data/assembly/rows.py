"""`SourceRows`: coded answers as a source holds them, before they are ordered and merged."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from jaxkt.data.assembly.codes import look_up, narrowest
from jaxkt.data.bank import NO_SKILL, SKILL_SEPARATOR
from jaxkt.data.report import ReadReport
from jaxkt.data.vocabulary import Categories, Column, Vocabulary, comparable

SkillSet = frozenset[Any]


@dataclass(frozen=True, eq=False)
class SkillSets:
    """A column whose cells are sets of skills: `codes` index `sets`, which are distinct."""

    codes: np.ndarray
    sets: list[SkillSet]

    @classmethod
    def of(cls, cells: Iterable[Iterable[Any]]) -> Self:
        places: dict[SkillSet, int] = {}
        codes = [places.setdefault(frozenset(cell) - {"", NO_SKILL}, len(places)) for cell in cells]
        return cls(np.array(codes, narrowest(len(places))), list(places))

    @classmethod
    def split(
        cls,
        cells: Categories,
        parts: Callable[[str], Iterable[str]] = lambda cell: cell.split(SKILL_SEPARATOR),
    ) -> "SkillSets":
        ids = cells.vocabulary.ids.tolist()
        distinct = cls.of([*(parts(cell) if isinstance(cell, str) else [cell] for cell in ids), []])
        return distinct[cells.codes]

    def __getitem__(self, rows: np.ndarray) -> "SkillSets":
        return SkillSets(self.codes[rows], self.sets)

    @property
    def lacking(self) -> np.ndarray:
        """True for each cell without a skill."""
        return np.array([not members for members in self.sets])[self.codes]

    def joined(self, other: "SkillSets") -> "SkillSets":
        """These cells followed by those of `other`."""
        both = SkillSets.of([*self.sets, *other.sets])
        return both[np.concatenate([self.codes, other.codes.astype(np.int32) + len(self.sets)])]


@dataclass(frozen=True, eq=False)
class QMatrix:
    """The skills of each of `items`.

    Attributes:
        unused_skills: skills that belong in the bank even if no item needs them.
    """

    items: Vocabulary
    skills: SkillSets
    unused_skills: tuple[Any, ...] = ()


@dataclass(eq=False)
class SourceRows:
    """Columns of equal length, in the source's order. Codes may be as narrow as int8: widen before adding.

    Attributes:
        source_row: None while the rows are all the source's, in its order.
        order: breaks ties in time, or stands in for time.
        step: numbers, which also give an order, or labels, which do not.
        attempt: equal for the rows that the source says are one answer.
        serial: the source's own number for each answer. It tells copies, and which table came first.
        groups: by name, with one code for each id of `student.vocabulary`.
        one_step: the source has no order, so all of a student's answers count as given together.
        to_the_second: its times are fine enough to tell a retry from the answer before it.
        untimed: the rows whose time was blank, and has been filled in from a neighbour.
        other_cells: given source rows, a number for their cell in each other column, equal for equal cells.
    """

    student: Categories
    correct: np.ndarray
    source_row: np.ndarray | None = None
    item: Categories | None = None
    skills: SkillSets | None = None
    time: np.ndarray | None = None
    order: np.ndarray | None = None
    step: Column | None = None
    attempt: np.ndarray | None = None
    serial: np.ndarray | None = None
    columns: dict[str, Column] = field(default_factory=dict)
    groups: dict[str, Categories] = field(default_factory=dict)
    q_matrix: QMatrix | None = None
    item_text: dict[str, str] = field(default_factory=dict)
    skill_text: dict[str, str] = field(default_factory=dict)
    one_step: bool = False
    to_the_second: bool = False
    untimed: np.ndarray | None = None
    other_cells: Callable[[np.ndarray], dict[str, np.ndarray]] = lambda _: {}
    report: ReadReport = field(default_factory=ReadReport)

    def __len__(self) -> int:
        return len(self.correct)

    def keep(self, rows: np.ndarray) -> None:
        """Select or reorder rows. Columns are replaced two at a time: faster than one, leaner than all."""
        places = np.flatnonzero(rows) if rows.dtype == bool else rows

        def select(home: dict[str, Any], name: str) -> None:
            column = home[name]
            if isinstance(column, np.ndarray):
                home[name] = column.take(places)
            elif isinstance(column, Categories | SkillSets):
                home[name] = replace(column, codes=column.codes.take(places))

        with ThreadPoolExecutor(2) as pool:
            jobs = [
                pool.submit(select, home, name) for home in (vars(self), self.columns) for name in list(home)
            ]
            for job in jobs:
                job.result()
        if self.source_row is None:
            self.source_row = places


def sort_keys(*columns: Column | None) -> list[np.ndarray]:
    """The columns that are not None, as numbers among which all blanks are equal."""
    found = [comparable(column) for column in columns if column is not None]
    return [
        np.nan_to_num(key, nan=-1) if key.dtype.kind == "f" and np.isnan(key).any() else key for key in found
    ]


def per_key(key: Categories, column: Categories) -> tuple[Categories, np.ndarray]:
    """The value of `column` for each id of `key`, and the rows that hold another value for their id."""
    known = np.flatnonzero((column.codes >= 0) & (key.codes >= 0))
    codes = np.full(len(key.vocabulary), -1, np.int32)
    codes[key.codes[known[::-1]]] = column.codes[known[::-1]]
    return replace(column, codes=codes), known[codes[key.codes[known]] != column.codes[known]]


def texts_by_id(key: Categories, text: Categories) -> dict[str, str]:
    """The first text that each id of `key` has."""
    texts = text.vocabulary.texts
    codes = per_key(key, text)[0].codes.tolist()
    return {name: texts[code] for name, code in zip(key.vocabulary.texts, codes, strict=True) if code >= 0}


def spread(column: Column, rows: np.ndarray) -> Column:
    """`column[rows]`, blank where a row is -1."""
    if isinstance(column, Categories):
        return replace(column, codes=look_up(column.codes, rows))
    return look_up(column, rows, np.nan)
