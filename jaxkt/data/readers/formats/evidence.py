"""The columns that have no role, as evidence on who answered what.

A guess may not stand against them. `ignore` takes a column out of the evidence.
"""

import math
import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from jaxkt.data.assembly.multi_skill_rows import LEAST_AGREEMENT
from jaxkt.data.assembly.rows import SourceRows, per_key, sort_keys
from jaxkt.data.readers import names
from jaxkt.data.readers.formats.layouts import ColumnLayout, missing_column
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.sources.cells import Cells, id_key, number
from jaxkt.data.readers.sources.table import Table, listing, name_key, name_words
from jaxkt.data.readers.sources.times import holds_dates
from jaxkt.data.sort import first_equal, occurrence
from jaxkt.data.vocabulary import EXACT_IN_A_FLOAT, Categories
from jaxkt.errors import InputError

MOST = 0.8  # the share of a column's values for which a pattern must hold
_NUMBER_WORDS = {"number", "no", "nr", "num", "seat", "roll"}


@dataclass(frozen=True)
class RoleEvidence:
    """The `columns` of `table` that have no role. They are read only when a guess needs them."""

    table: Table
    columns: list[str]

    @classmethod
    def of(cls, table: Table, layout: ColumnLayout, used: set[str | None]) -> "RoleEvidence":
        listed = table.columns if layout.evidence is None else table.find_each(layout.evidence).values()
        counters = names.keys(names.ROW_NUMBERS)

        def tells(name: str) -> bool:
            kind = table.kinds[table.places[name]]
            header = table.header[table.places[name]]
            return name_key(header) not in counters and not (
                kind.is_nested() or kind.is_object() or kind == pl.Binary
            )

        return cls(table, [name for name in listed if name not in used and tells(name)])

    def named(self, words: set[str]) -> list[str]:
        return [name for name in self.columns if name_words(name) & words]

    def cells_at(self, source_rows: np.ndarray) -> dict[str, np.ndarray]:
        """See `SourceRows.other_cells`."""
        if not self.columns:
            return {}
        table = self.table
        rows = source_rows if table.source_rows is None else table.source_rows.searchsorted(source_rows)
        hashes = table.select([id_key(table, name).hash().alias(name) for name in self.columns])
        return {name: hashes[name].to_numpy().view(np.int64)[rows] for name in self.columns}

    def labels(self, columns: list[str]) -> dict[str, Categories]:
        if not columns:
            return {}
        cells = Cells(self.table, columns)
        return {name: cells.labels(name) for name in columns}


def serial_numbers(rows: SourceRows, evidence: RoleEvidence, attempts: list[str]) -> np.ndarray | None:
    """A column such as `log_id`, in which each number stands for one answer, and is not just its row's."""
    table = evidence.table
    facts = sort_keys(rows.student, rows.item, rows.correct)
    for name in (*attempts, *evidence.named({"id"})):
        if not all(cell.isdecimal() for cell in table.sample(name)):
            continue
        numbers = Cells(table, numbers={name: None}).parsed(name)[0]
        if not (numbers < EXACT_IN_A_FLOAT).all() or _counts_rows(numbers):
            continue
        first = first_equal([numbers])
        if all(np.array_equal(fact[first], fact) for fact in facts):
            return numbers
    return None


def _counts_rows(numbers: np.ndarray) -> bool:
    return bool(numbers[0] <= 1 and (np.diff(numbers) == 1).all())


def require_one_student(evidence: RoleEvidence, options: ReadOptions) -> None:
    """A table without a column of students is one student's, unless another column may tell some apart."""
    table = evidence.table

    def may_be_ids(name: str) -> bool:
        fractions = any(number(cell) % 1 > 0 for cell in table.sample(name) if not math.isnan(number(cell)))
        return not (name_words(name) & names.MEASURES or fractions or holds_dates(table, name))

    if table.locate is not None:  # several files may each be a student's
        raise missing_column(table.name, table.columns, "student")
    columns = evidence.labels(list(filter(may_be_ids, evidence.columns)))
    # A column with one value may be the student's id, unless the user is naming the columns.
    fewest = 1 if options.correct is None else 2
    if varied := [name for name, ids in columns.items() if len(ids.vocabulary) >= fewest]:
        remedy = f"; or, if this is one student's log, leave out {listing(varied)} with {option('ignore')}"
        raise missing_column(table.name, table.columns, "student", remedy)


def check_students(rows: SourceRows, column: str, evidence: RoleEvidence, options: ReadOptions) -> None:
    """Refuse ids that stand for several students: names that two share, or numbers that restart."""
    usual = names.keys([*names.STUDENT, *names.VAGUE_STUDENT, "email_address"]) - {"subject", "subjectid"}
    are_names = "name" in name_key(column) or not re.search(r"\d", "".join(evidence.table.sample(column)))
    guessed_by_name = options.student is None and are_names
    finer = [name for name in evidence.columns if guessed_by_name and name_key(name) in usual]
    most_ids = min(len(rows), 2 * len(rows.student.vocabulary) + 1)  # A column with more ids numbers answers.
    for name, ids in evidence.labels(finer).items():
        splits = per_key(rows.student, ids)[1]
        if len(splits) and not len(per_key(ids, rows.student)[1]) and len(ids.vocabulary) < most_ids:
            problem = (
                f"an earlier row has the same {column!r} and another {name!r}, so two students may share it. "
                f"Name the column of students with {option('student')}."
            )
            raise evidence.table.error(int(splits[0]), column, problem)
    set_columns = evidence.named(names.STUDENT_SETS | names.VAGUE_STUDENT_SETS)
    numbered = set_columns and all(
        re.fullmatch(r"\D{0,8}\d+", text) for text in rows.student.vocabulary.texts
    )
    for name, sets in evidence.labels(set_columns if numbered else []).items():
        if _restarts(rows.student, sets):
            likely = bool(name_words(column) & _NUMBER_WORDS) or _sit_one_test_twice(rows, sets)
            if likely or name_words(name) & names.STUDENT_SETS:
                _report_restart(rows, evidence.table, "student", column, name, refuse=likely)


def check_items(rows: SourceRows, roles: dict[str, str], evidence: RoleEvidence) -> None:
    """Refuse question numbers that start again in each quiz."""
    column = roles["item"]
    numbered = bool(name_words(roles["item"]) & _NUMBER_WORDS)
    if rows.item is None or not (evidence.columns or numbered):
        return
    named = evidence.named(names.ITEM_SETS)
    # Skills that stay with an item from one set to the next show that it is the same item.
    has_skills = rows.skills is not None and sum(map(bool, rows.skills.sets)) > 1
    unlike = rows.skills is not None and _skills_tell_answers_apart(rows, rows.item, rows.skills.codes)
    suspects = evidence.columns if unlike or numbered else named
    if unlike and numbered:
        suspects = [*suspects, roles["skill"]]
    for name, sets in evidence.labels(suspects).items():
        if not _restarts(rows.item, sets):
            continue
        retaken = name_words(" ".join([name, *sets.vocabulary.texts[:10]])) & names.RETAKES
        if rows.skills is not None and _skills_differ(rows.item, sets, rows.skills.codes):
            _report_restart(rows, evidence.table, "item", column, name, refuse=True)
        elif not retaken and (numbered or (name in named and not has_skills)):
            called_an_id = name_key(column).endswith("id") or name_key(column) == "item"
            if name in named or _sit_one_test_twice(rows, sets):
                _report_restart(rows, evidence.table, "item", column, name, refuse=not called_an_id)


def _report_restart(
    rows: SourceRows, table: Table, role: str, column: str, within: str, refuse: bool
) -> None:
    problem = (
        f"The ids in {column!r} start again for each {within!r}. If they stand for different {role}s there, "
        f"set {option(f'{role}_within')} to {within!r}; if for the same, add it to {option('ignore')}."
    )
    if refuse:
        raise InputError(f"{table.name}: {problem}")
    rows.report.doubts.append(problem)


def _distinct(*codes: np.ndarray) -> np.ndarray:
    """The first row of each set of codes, among the rows where the first two are filled."""
    rows = np.flatnonzero((codes[0] >= 0) & (codes[1] >= 0))
    return rows[first_equal([column[rows] for column in codes]) == np.arange(len(rows))]


def _restarts(ids: Categories, sets: Categories) -> bool:
    """Whether most values of `sets` go with the first few `ids`, as they do where each counts from 1."""
    pairs = _distinct(sets.codes, ids.codes)
    counts = np.bincount(sets.codes[pairs])
    last = np.zeros(len(sets.vocabulary), int)
    np.maximum.at(last, sets.codes[pairs], ids.codes[pairs])
    from_first = ((counts > 1) & (counts >= MOST * (last[: len(counts)] + 1)))[counts > 0]
    return from_first.sum() > 1 and from_first.mean() >= MOST


def _sit_one_test_twice(rows: SourceRows, sets: Categories) -> bool:
    """Whether students answer an item once under each value of `sets`, as namesakes would."""
    if rows.item is None:
        return False
    asked = rows.student.codes, rows.item.codes
    pairs = len(_distinct(*asked))
    triples = len(_distinct(*asked, sets.codes))
    return pairs < MOST * triples and triples == np.count_nonzero(rows.student.codes >= 0)


def _skills_differ(item: Categories, sets: Categories, skill: np.ndarray) -> bool:
    """Whether many items have only some of their skills under each value of `sets`."""
    of_item = np.bincount(item.codes[_distinct(item.codes, item.codes, skill)])
    triples = _distinct(item.codes, sets.codes, skill)
    pair = first_equal([item.codes[triples], sets.codes[triples]])
    return bool((np.bincount(pair)[pair] < of_item[item.codes[triples]]).mean() >= 0.5)


def _skills_tell_answers_apart(rows: SourceRows, item: Categories, skill: np.ndarray) -> bool:
    """Whether items come under several skills, in rows that are no copies of one answer."""
    if not len(per_key(item, Categories(skill, item.vocabulary))[1]):
        return False
    asked = [rows.student.codes, item.codes]
    first = first_equal([*asked, occurrence([*asked, skill])])
    agree = (rows.correct == rows.correct[first])[first != np.arange(len(rows))]
    return not len(agree) or agree.mean() < LEAST_AGREEMENT
