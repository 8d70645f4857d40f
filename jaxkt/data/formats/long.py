"""Tables with one row an answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from jaxkt.data import names
from jaxkt.data.coding import recode
from jaxkt.data.formats.extras import add_further, add_groups, describe_roles, further_columns, named_groups
from jaxkt.data.formats.ids import doubt_lookalikes, doubt_unsplit, joined_ids, skill_sets, student_ids
from jaxkt.data.formats.layouts import ASSISTMENTS, Layout, assign_roles
from jaxkt.data.formats.timing import Timing
from jaxkt.data.options import ReadOptions, option
from jaxkt.data.outcomes import outcomes, score
from jaxkt.data.report import EMPTY, ReadReport
from jaxkt.data.rows import Rows, SkillSets, texts_by_id
from jaxkt.data.sources.cells import Cells
from jaxkt.data.sources.partitioning import by_student, parts_wanted
from jaxkt.data.sources.table import Table, listing, name_key
from jaxkt.data.vocabulary import UNSEEN, Categories
from jaxkt.errors import InputError

_ID_ROLES = ("student", "item", "skill", "correct", "answer", "combination", "split")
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

    @classmethod
    def of(cls, table: Table, layout: Layout, options: ReadOptions, report: ReadReport) -> "_Columns":
        roles, groups = assign_roles(table, layout, options, report), named_groups(table, options)
        parts = [name for name in map(table.find, layout.item_parts) if name and name not in options.ignore]
        used = {*roles.values(), *groups.values(), *map(table.find, options.ignore)}
        return cls(
            roles,
            [roles["item"]] if "item" in roles else parts,
            groups,
            table.find_each(options.columns),
            further_columns(table, layout, used),
            Timing(table, roles, options, layout.month_first),
        )

    @property
    def labels(self) -> list[str]:
        own = [self.roles[role] for role in (*_ID_ROLES, *_TEXT_ROLES) if role in self.roles]
        return [*own, *self.item_parts, *self.groups.values()]

    @property
    def numbers(self) -> dict[str, str | None]:
        measured = [*self.kept.values(), *self.further, *filter(None, [self.roles.get("duration")])]
        return {**dict.fromkeys(measured), **self.timing.numbers}

    @property
    def attempts(self) -> list[str]:
        return (
            [self.roles["attempt"]]
            if self.roles.get("attempt") not in (None, self.roles.get("order"))
            else []
        )


def read_long_in_parts(table: Table, layout: Layout, options: ReadOptions) -> Rows | Iterator[Rows]:
    """All the rows; or, for a table that is to be streamed, those of some students at a time."""
    if not (count := parts_wanted(table, options)):
        return read_long(table, layout, options)
    columns = _Columns.of(table, layout, options, ReadReport())
    wanted = {*columns.labels, *columns.numbers, *columns.attempts}
    parts = by_student(table, columns.roles["student"], wanted, count, options.part_rows)
    return (read_long(part, layout, options) for part in parts)


def read_long(table: Table, layout: Layout, options: ReadOptions) -> Rows:
    report = ReadReport(table.name, layout.name)
    columns = _Columns.of(table, layout, options, report)
    roles, parts, groups, kept, further, timing = vars(columns).values()
    attempts = columns.attempts
    cells = Cells(table, columns.labels, columns.numbers, attempts, options.decimal)
    report.rows = cells.height
    report.roles = describe_roles(
        table, roles, {"item": parts, "group": groups.values(), "kept": [*kept.values(), *further]}
    )

    student = student_ids(cells, roles["student"])
    item = reduce(joined_ids, map(cells.labels, parts)) if parts else None
    skills = None
    if "skill" in roles:
        collapsed = layout is ASSISTMENTS and name_key(roles["skill"]) == "skillid"
        skills = skill_sets(
            cells.labels(roles["skill"]), options.skill_separator or ("_" if collapsed else None)
        )
    usable = _usable(cells, roles, student, item, skills, report)
    correct = cells.labels(roles["correct"])
    if usable is not None:
        correct = Categories(np.where(usable, correct.codes, UNSEEN), correct.vocabulary)
    rows = Rows(
        student,
        outcomes(cells, roles["correct"], correct, options),
        table.source_rows,
        item if item is not None and len(item.vocabulary) else None,
        skills,
        cells.labels(roles["combination"]) if "combination" in roles else None,
        attempt=cells.hashes(attempts[0]) if attempts else None,
        one_step=layout.one_step,
        report=report,
    )
    cells.skipped = None if usable is None else ~usable
    timing.add_to(rows, cells)
    if "attempt" in roles and not attempts and rows.order is not None:
        # One column is both, and is read once. Each blank gets an id of its own.
        blank = np.isnan(rows.order)
        rows.attempt = np.where(blank, -0.5 - np.arange(len(rows)), rows.order) if blank.any() else rows.order
    _add_details(rows, cells, roles, layout, options)
    rows.columns |= {name: cells.numbers_or_labels(column) for name, column in kept.items()}
    add_groups(rows, cells, groups)
    add_further(rows, cells, further)
    _raise_doubts(rows, cells, roles, options)
    if usable is not None:
        rows.keep(usable)
    return rows


def _add_details(
    rows: Rows, cells: Cells, roles: dict[str, str], layout: Layout, options: ReadOptions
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
        rows.skill_text = texts_by_id(cells.labels(roles["skill"]), cells.labels(roles["skill_text"]))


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
    if (code := correct.vocabulary.code(roles["correct"])) != UNSEEN:
        header = (
            (correct.codes == code)
            & (student.codes == student.vocabulary.code(roles["student"]))
            & ~no_student
        )
    if not (no_student.any() or unasked.any() or header.any()):
        return None
    reasons = {
        EMPTY: no_student & (correct.codes < 0) & (True if item is None else item.codes < 0),
        "no student": no_student,
        "neither item nor skill": unasked,
        "a repeat of the header": header,
    }
    dropped = np.zeros(cells.height, bool)
    for reason, found in reasons.items():
        report.dropped[reason] += int(np.count_nonzero(found & ~dropped))
        dropped |= found
    if 2 * report.dropped["no student"] >= cells.height - report.dropped[EMPTY] > 0:
        problem = "the student is blank, as in half of the rows or more. Unmerge cells, and fill them in."
        raise cells.table.error(int((no_student & ~reasons[EMPTY]).argmax()), roles["student"], problem)
    return ~dropped


def _raise_doubts(rows: Rows, cells: Cells, roles: dict[str, str], options: ReadOptions) -> None:
    report, student = rows.report, roles["student"]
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
