"""Tables with one row an answer."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from jaxkt.data.bank import SKILL_SEPARATOR
from jaxkt.data.coding import look_up, recode
from jaxkt.data.formats.layouts import ASSISTMENTS, IRW, Layout, assign_roles
from jaxkt.data.formats.timing import Timing
from jaxkt.data.options import ReadOptions, option
from jaxkt.data.outcomes import outcomes, score
from jaxkt.data.report import ReadReport
from jaxkt.data.rows import Rows, SkillSets, per_key, texts_by_id
from jaxkt.data.sources.cells import Cells
from jaxkt.data.sources.opening import ROW_LABELS
from jaxkt.data.sources.table import Table, name_key
from jaxkt.data.vocabulary import UNSEEN, Categories

_ID_ROLES = (
    "student",
    "item",
    "skill",
    "correct",
    "answer",
    "item_text",
    "skill_text",
    "combination",
    "split",
)
_NO_SKILL_SPELLINGS = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "."}


def read_long(table: Table, layout: Layout, options: ReadOptions) -> Rows:
    report = ReadReport(table.name, layout.name)
    roles = assign_roles(table, layout, options, report)
    parts = [name for name in map(table.find, layout.item_parts) if name and name not in options.ignore]
    parts = [roles["item"]] if "item" in roles else parts
    groups = named_groups(table, options)
    kept = {name: column for name in options.columns if (column := table.find(name))}
    further = _further_columns(
        table, layout, {*roles.values(), *groups.values(), *kept.values(), *options.ignore}
    )

    timing = Timing(table, roles, options, layout.month_first)
    measured = [*kept.values(), *further, *filter(None, [roles.get("duration")])]
    cells = Cells(
        table,
        [
            *(roles[role] for role in _ID_ROLES if role in roles),
            *parts,
            *groups.values(),
            *kept.values(),
            *further,
            *timing.labels,
        ],
        {**dict.fromkeys(measured), **timing.numbers},
        [roles["attempt"]] if "attempt" in roles else [],
    )
    report.rows = cells.height
    report.roles = describe_roles(
        table, roles, {"item": parts, "group": groups.values(), "kept": [*kept.values(), *further]}
    )

    student = student_ids(cells, roles["student"])
    item = reduce(_joined, map(cells.labels, parts)) if parts else None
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
        np.arange(cells.height, dtype=np.int32) if table.source_rows is None else table.source_rows,
        item if item is not None and len(item.vocabulary) else None,
        skills,
        cells.labels(roles["combination"]) if "combination" in roles else None,
        attempt=cells.hashes(roles["attempt"]) if "attempt" in roles else None,
        one_step=layout.one_step,
        report=report,
    )
    cells.skipped = None if usable is None else ~usable
    timing.add_to(rows, cells)
    _add_details(rows, cells, roles, layout)
    rows.columns |= {name: cells.numbers_or_labels(column) for name, column in kept.items()}
    add_groups(rows, cells, groups)
    _add_further(rows, cells, further)
    if usable is not None:
        rows.keep(usable)
    return rows


def student_ids(cells: Cells, column: str) -> Categories:
    student = cells.labels(column)
    rounded = [
        len(text) < 14 and "E+" in text and re.fullmatch(r"\d[.,]\d+E\+\d\d", text)
        for text in student.vocabulary.texts
    ]
    problem = "is an id that a spreadsheet has rounded, so students may be confused. Export the ids as text."
    cells.refuse(column, student, np.array([bool(found) for found in rounded], bool), problem)
    return student


def skill_sets(cells: Categories, separator: str | None) -> SkillSets:
    """Cells that hold one skill, several joined by the separator, or a list such as `[3, 71]`."""

    def parts(cell: str) -> list[str]:
        found = cell.split(separator or SKILL_SEPARATOR)
        if re.fullmatch(r"\[\s*(\d+\s*,?\s*)*+\]", cell):
            found = re.findall(r"\d+", cell)
        elif re.fullmatch(r"""\[\s*(("[^"\\]*"|'[^'\\]*')\s*,?\s*)++\]""", cell):
            found = [quoted[1:-1] for quoted in re.findall(r""""[^"]*"|'[^']*'""", cell)]
        return [part.strip() for part in found if part.strip() not in _NO_SKILL_SPELLINGS]

    return SkillSets.split(cells, parts)


def named_groups(table: Table, options: ReadOptions) -> dict[str, str]:
    """The columns among `options.groups`, which may also hold side tables."""
    given = options.groups if isinstance(options.groups, list | tuple) else ()
    return {name: column for name in given if isinstance(name, str) and (column := table.find(name))}


def add_groups(rows: Rows, cells: Cells, groups: dict[str, str]) -> None:
    for name, column in groups.items():
        rows.groups[name], differing = per_key(rows.student, cells.labels(column))
        if len(differing):
            raise cells.table.error(
                differing[0],
                column,
                f"the student is in another group in an earlier row. Correct it, or use {option('columns')} "
                "for a value that changes.",
            )


def describe_roles(table: Table, roles: dict[str, str], others: dict[str, Iterable[str]]) -> dict[str, str]:
    found: dict[str, dict[str, None]] = {name: {} for name in table.columns}
    for role, columns in [*((role, [column]) for role, column in roles.items()), *others.items()]:
        for column in columns:
            found[column][role.replace("_", " ")] = None
    return {name: ", ".join(role) or "unused" for name, role in found.items() if role or name != ROW_LABELS}


def _further_columns(table: Table, layout: Layout, used: set[str]) -> list[str]:
    """Columns that are kept unasked: all of a table laid out as `Responses.write` does, and IRW's covariates."""
    start = [name for name in table.header[:4] if name not in ("item", "skill")]
    free = [
        name for name in table.columns if name in table.header and name not in used and name != ROW_LABELS
    ]
    if start[:2] == ["student", "correct"]:
        return [name for name in free if not table.kinds[table.places[name]].is_nested()]
    return [name for name in free if layout is IRW and name.startswith("cov_")]


def _add_further(rows: Rows, cells: Cells, further: Sequence[str]) -> None:
    """Each is a group if it is the same throughout every student's rows, and otherwise a column."""
    for name in further:
        values, others = cells.parsed(name)
        labels = cells.labels(name)
        group = per_key(rows.student, labels)[0]
        fractional = others is None and any("." in text for text in labels.vocabulary.texts)
        fractional |= cells.table.kinds[cells.table.places[name]].is_float()
        if not fractional and (look_up(group.codes, rows.student.codes) == labels.codes).all():
            rows.groups[name] = group
            rows.report.roles[name] = "group"
        else:
            rows.columns[name] = values if others is None else labels


def _add_details(rows: Rows, cells: Cells, roles: dict[str, str], layout: Layout) -> None:
    if "answer" in roles:
        rows.columns["answer"] = cells.labels(roles["answer"])
    if "duration" in roles:
        remedy = f"Give seconds, or leave the column out with {option('ignore')}."
        rows.columns["duration"] = cells.numbers(roles["duration"], remedy) * layout.duration_unit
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
            unasked &= np.array([not members for members in skills.sets])[skills.codes]
    header = no_student & False
    if (code := student.vocabulary.code(roles["student"])) != UNSEEN:
        header = (student.codes == code) & (correct.codes == correct.vocabulary.code(roles["correct"]))
    reasons = {
        "empty": no_student & (correct.codes < 0) & (True if item is None else item.codes < 0),
        "no student": no_student,
        "neither item nor skill": unasked,
        "a repeat of the header": header,
    }
    dropped = np.zeros(cells.height, bool)
    for reason, found in reasons.items():
        report.dropped[reason] += int(np.count_nonzero(found & ~dropped))
        dropped |= found
    if 2 * report.dropped["no student"] >= cells.height - report.dropped["empty"] > 0:
        problem = (
            "the student is blank, as in half of the rows or more. Give every row its student; unmerge cells."
        )
        raise cells.table.error(int((no_student & ~reasons["empty"]).argmax()), roles["student"], problem)
    return ~dropped if dropped.any() else None


def _joined(first: Categories, second: Categories) -> Categories:
    """One id from two columns."""
    width = len(second.vocabulary) + 1
    pairs, codes = np.unique(
        (first.codes.astype(np.int64) + 1) * width + second.codes + 1, return_inverse=True
    )
    left, right = ["", *first.vocabulary.texts], ["", *second.vocabulary.texts]
    return recode(
        codes, [f"{left[pair // width]} :: {right[pair % width]}" if pair else "" for pair in pairs.tolist()]
    )
