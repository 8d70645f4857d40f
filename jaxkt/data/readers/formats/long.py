"""Tables with one row an answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from jaxkt.data.assembly.codes import encode, recode
from jaxkt.data.assembly.copies import drop_same_serials
from jaxkt.data.assembly.rows import SkillSets, SourceRows, texts_by_id
from jaxkt.data.bank import SKILL_SEPARATOR, skills_in
from jaxkt.data.readers import names
from jaxkt.data.readers.formats.evidence import (
    RoleEvidence,
    check_items,
    check_students,
    require_one_student,
    serial_numbers,
)
from jaxkt.data.readers.formats.extras import (
    add_further,
    add_groups,
    describe_roles,
    further_columns,
    named_groups,
)
from jaxkt.data.readers.formats.ids import (
    doubt_lookalikes,
    doubt_unsplit,
    exact_ids,
    joined_ids,
    skill_sets,
)
from jaxkt.data.readers.formats.layouts import ASSISTMENTS, ATTEMPT_NUMBER, WITHIN, ColumnLayout, assign_roles
from jaxkt.data.readers.formats.time_columns import Timing
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.outcomes import outcomes, score
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.data.readers.sources.open import file_stem
from jaxkt.data.readers.sources.partitions import by_student, parts_wanted
from jaxkt.data.readers.sources.table import Table, listing, name_key
from jaxkt.data.report import EMPTY, SUMMARY, ReadReport
from jaxkt.data.vocabulary import UNSEEN, Categories
from jaxkt.errors import InputError

_ID_ROLES = ("student", "item", "skill", "correct", "answer", "split", *WITHIN, ATTEMPT_NUMBER)
_TEXT_ROLES = ("item_text", "skill_text")


@dataclass(frozen=True)
class _Columns:
    """What each column of a table is read for."""

    roles: dict[str, str]
    item_parts: list[str]
    groups: dict[str, str]
    kept: dict[str, str]
    further: list[str]
    timing: Timing
    evidence: RoleEvidence

    @classmethod
    def of(cls, table: Table, layout: ColumnLayout, options: ReadOptions, report: ReadReport) -> "_Columns":
        roles = assign_roles(table, layout, options, report)
        groups = named_groups(table, options)
        parts = [name for name in map(table.find, layout.item_parts) if name and name not in options.ignore]
        used = {*roles.values(), *map(table.find, options.ignore)}
        evidence = RoleEvidence.of(table, layout, used)
        if "student" not in roles:
            require_one_student(evidence, options)
        unused = evidence.columns if layout.evidence is None else ()
        return cls(
            roles=roles,
            item_parts=[roles["item"]] if "item" in roles else parts,
            groups=groups,
            kept=table.find_each(options.columns),
            further=further_columns(table, layout, used | set(groups.values())),
            timing=Timing(table, roles, options, layout.month_first, unused),
            evidence=evidence,
        )

    @property
    def labels(self) -> list[str]:
        with_roles = [self.roles[role] for role in (*_ID_ROLES, *_TEXT_ROLES) if role in self.roles]
        return [*with_roles, *self.item_parts, *self.skill_columns, *self.groups.values()]

    @property
    def skill_columns(self) -> list[str]:
        """DataShop repeats the column of a skill model for each further skill of a step."""
        table = self.evidence.table
        first = self.roles.get("skill")
        return [name for name, place in table.places.items() if table.header[place] == first]

    @property
    def numbers(self) -> dict[str, str | None]:
        measured = [*self.kept.values(), *self.further, *filter(None, [self.roles.get("duration")])]
        return {**dict.fromkeys(measured), **self.timing.numbers}

    @property
    def attempts(self) -> list[str]:
        """The column of attempt ids, unless there is none, or it is read as the order."""
        column = self.roles.get("attempt")
        return [] if column is None or column == self.roles.get("order") else [column]


def read_long_in_parts(
    table: Table, layout: ColumnLayout, options: ReadOptions
) -> SourceRows | Iterator[SourceRows]:
    """All the rows; or, for a table that is to be streamed, those of some students at a time."""
    count = parts_wanted(table, options)
    if not count:
        return read_long(table, layout, options)
    columns = _Columns.of(table, layout, options, ReadReport())
    if "student" not in columns.roles:
        return read_long(table, layout, options)
    wanted = {*columns.labels, *columns.numbers, *columns.attempts, *columns.evidence.columns}
    parts = by_student(table, columns.roles["student"], wanted, count, options.part_rows)
    return (read_long(part, layout, options) for part in parts)


def read_long(table: Table, layout: ColumnLayout, options: ReadOptions) -> SourceRows:
    report = ReadReport(table.name, layout.name)
    columns = _Columns.of(table, layout, options, report)
    roles = columns.roles
    attempts = columns.attempts
    cells = Cells(table, columns.labels, columns.numbers, attempts, options.decimal)
    report.rows = cells.height
    report.roles = describe_roles(
        table,
        roles,
        {
            "item": columns.item_parts,
            "group": columns.groups.values(),
            "kept": [*columns.kept.values(), *columns.further],
        },
    )

    student = _students(cells, roles, report)
    item = None
    if columns.item_parts:
        item = reduce(
            joined_ids, (exact_ids(cells, part, roles.get("item_within")) for part in columns.item_parts)
        )
    skills = None
    collapsed = layout is ASSISTMENTS and name_key(roles.get("skill", "")) == "skillid"
    separator = options.skill_separator or ("_" if collapsed else SKILL_SEPARATOR)
    if "skill" in roles:
        each = (exact_ids(cells, column) for column in columns.skill_columns or [roles["skill"]])
        skills = skill_sets(reduce(partial(joined_ids, between=separator), each), separator)
    usable = _usable(cells, roles, student, item, skills, report)
    correct = cells.labels(roles["correct"])
    if usable is not None:
        correct = Categories(np.where(usable, correct.codes, UNSEEN), correct.vocabulary)
    rows = SourceRows(
        student=student,
        correct=outcomes(cells, roles["correct"], correct, options),
        source_row=table.source_rows,
        item=item if item is not None and len(item.vocabulary) else None,
        skills=skills,
        attempt=cells.hashes(attempts[0]) if attempts else None,
        one_step=layout.one_step,
        other_cells=columns.evidence.cells_at,
        report=report,
    )
    cells.skipped = None if usable is None else ~usable
    columns.timing.add_to(rows, cells)
    if "attempt" in roles and not attempts and rows.order is not None:
        # One column gives both the order and the attempt, and is read once. Each blank gets an id of its own.
        blank = np.isnan(rows.order)
        rows.attempt = np.where(blank, -0.5 - np.arange(len(rows)), rows.order) if blank.any() else rows.order
    _add_details(rows, cells, roles, layout, options, separator)
    rows.columns |= {name: cells.numbers_or_labels(column) for name, column in columns.kept.items()}
    add_groups(rows, cells, columns.groups)
    add_further(rows, cells, columns.further)
    _raise_doubts(rows, cells, roles, options)
    if layout.evidence is None and "student" in roles:
        check_students(rows, roles["student"], columns.evidence, options)
    if layout.evidence is None and "item" in roles:
        check_items(rows, roles, columns.evidence)
    if layout.evidence is None and rows.order is None and not rows.to_the_second:
        rows.serial = serial_numbers(rows, columns.evidence, attempts)
    if usable is not None:
        rows.keep(usable)
    if options.merge:
        drop_same_serials(rows)
    if table.source_rows is not None:
        rows.serial = None  # the parts of a stream might not agree on whether it rises
    return rows


def _add_details(
    rows: SourceRows,
    cells: Cells,
    roles: dict[str, str],
    layout: ColumnLayout,
    options: ReadOptions,
    separator: str,
) -> None:
    if "answer" in roles:
        rows.columns["answer"] = cells.labels(roles["answer"])
    if "duration" in roles:
        try:
            rows.columns["duration"] = cells.numbers(roles["duration"]) * layout.duration_unit
        except InputError as error:
            if (options.duration, options.min_duration, options.sitting_gap) != (None, None, None):
                raise
            rows.report.roles[roles["duration"]] = "unused"
            rows.report.doubts.append(f"Durations are not read. {error}")
    if "split" in roles:
        split = cells.labels(roles["split"])
        if name_key(roles["split"]).startswith("istarget"):
            split = recode(
                split.codes, ["test" if score(text) else "train" for text in split.vocabulary.texts]
            )
        rows.columns["split"] = split
    if "item_text" in roles and rows.item is not None:
        rows.item_text = texts_by_id(rows.item, cells.labels(roles["item_text"]))
    if "skill_text" in roles and "skill" in roles:
        by_cell = texts_by_id(cells.labels(roles["skill"]), cells.labels(roles["skill_text"]))
        for cell, text in by_cell.items():
            ids = skills_in(cell, separator)
            texts = text.split(SKILL_SEPARATOR)
            if len(ids) == len(texts):
                rows.skill_text |= {skill: name for skill, name in zip(ids, texts, strict=True) if name}


def _students(cells: Cells, roles: dict[str, str], report: ReadReport) -> Categories:
    if "student" in roles:
        return exact_ids(cells, roles["student"], roles.get("student_within"))
    report.doubts.append(f"No column names students, so all rows are one student's. See {option('student')}.")
    only = encode([1 if cells.table.path is None else f"{file_stem(cells.table.path)}:1"])
    filled = np.any([cells.labels(name).codes >= 0 for name in cells.read_labels], axis=0)
    return Categories(np.where(filled, 0, UNSEEN), only.vocabulary)


def _usable(
    cells: Cells,
    roles: dict[str, str],
    student: Categories,
    item: Categories | None,
    skills: SkillSets | None,
    report: ReadReport,
) -> np.ndarray | None:
    """Which rows are answers, or None if all are. The others are counted by reason."""
    correct = cells.labels(roles["correct"])
    no_student = student.codes < 0
    unasked = np.zeros(cells.height, bool)
    if item is not None and len(item.vocabulary) and item.codes.min() < 0:
        unasked = item.codes < 0
        if skills is not None:
            unasked &= skills.lacking
    elif item is None and skills is not None and correct.codes.min(initial=0) < 0:
        unasked = (correct.codes < 0) & skills.lacking
    header = np.zeros(cells.height, bool)
    code = correct.vocabulary.code(roles["correct"])
    if code != UNSEEN:
        header = (correct.codes == code) & ~no_student
        if "student" in roles:
            ids = cells.labels(roles["student"])
            header &= ids.codes == ids.vocabulary.code(roles["student"])
    retry = np.zeros(cells.height, bool)
    if ATTEMPT_NUMBER in roles:
        tries = cells.labels(roles[ATTEMPT_NUMBER])
        retry = (tries.codes < 0) | (tries.codes != tries.vocabulary.code(1))
    summary = _closing_summary(student if "student" in roles or item is None else item)
    if not (no_student.any() or unasked.any() or header.any() or retry.any() or summary.any()):
        return None
    reasons = {
        EMPTY: no_student & (correct.codes < 0) & (True if item is None else item.codes < 0),
        "no student": no_student,
        SUMMARY: summary,
        "neither item nor skill": unasked,
        "a repeat of the header": header,
        "not a first attempt at a step": retry,
    }
    dropped = np.zeros(cells.height, bool)
    for reason, found in reasons.items():
        report.dropped[reason] += int(np.count_nonzero(found & ~dropped))
        dropped |= found
    if 2 * report.dropped["no student"] >= cells.height - report.dropped[EMPTY] > 0:
        problem = "the student is blank, as in half of the rows or more. Unmerge cells, and fill them in."
        raise cells.table.error(int((no_student & ~reasons[EMPTY]).argmax()), roles["student"], problem)
    return ~dropped


def _closing_summary(ids: Categories) -> np.ndarray:
    """A mask of the last row with an id, if that id is a label such as `Total` and has no other row."""
    found = np.zeros(len(ids.codes), bool)
    if len(ids.vocabulary):
        last = ids.codes[::-1][(ids.codes[::-1] >= 0).argmax()]
        if names.is_summary(str(ids.vocabulary.ids[last])) and np.count_nonzero(ids.codes == last) == 1:
            found = ids.codes == last
    return found


def _raise_doubts(rows: SourceRows, cells: Cells, roles: dict[str, str], options: ReadOptions) -> None:
    report = rows.report
    student = roles.get("student", "")
    for role in ("student", "item", "skill"):
        if role in roles and report.format == "long":
            doubt_lookalikes(report, roles[role], cells.labels(roles[role]))
    if rows.skills is not None and options.skill_separator is None:
        doubt_unsplit(report, roles["skill"], rows.skills)
    unused = [name for name, role in report.roles.items() if role == "unused"]
    if (
        options.student is None
        and report.format == "long"
        and name_key(student) in names.keys(names.VAGUE_STUDENT)
    ):
        if len(rows.student.vocabulary) == len(rows) > 5:
            raise InputError(
                f"{report.source}: {student!r} differs in every row, so it numbers rows rather than "
                f"students. Name the column of students with {option('student')}."
            )
        if unused:
            report.doubts.append(
                f"{student!r} is taken for the student. Name another with {option('student')}."
            )
    if rows.item is None and rows.skills is None and unused:
        report.doubts.append(
            f"No items or skills were found among {listing(unused)}. "
            f"Name them with {option('item')} and {option('skill')}."
        )
