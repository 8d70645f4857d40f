"""Response matrices: one row a student or a pattern, one column an item."""

import math
import re
from collections import Counter

import numpy as np

from jaxkt.data import names
from jaxkt.data.coding import encode, recode
from jaxkt.data.formats.layouts import missing_column
from jaxkt.data.formats.long import add_groups, describe_roles, named_groups, student_ids
from jaxkt.data.formats.timing import Timing
from jaxkt.data.options import ReadOptions, option
from jaxkt.data.outcomes import is_blank, outcomes, score
from jaxkt.data.report import ReadReport
from jaxkt.data.responses import BLANK
from jaxkt.data.rows import Rows
from jaxkt.data.sorting import occurrence
from jaxkt.data.sources.cells import Cells
from jaxkt.data.sources.opening import ROW_LABELS, file_stem
from jaxkt.data.sources.table import Source, Table, listing, name_key
from jaxkt.data.vocabulary import Categories
from jaxkt.errors import InputError

MOST_ANSWERS = 200_000_000
_SUMMARY_ROWS = {
    "total",
    "totals",
    "grandtotal",
    "sum",
    "mean",
    "average",
    "key",
    "max",
    "maxpoints",
    "points",
}


def find_header(source: Source) -> int:
    """The fullest row of names above the first row of outcomes; -1 if there is none."""
    rows = [[cell.strip() for cell in row if cell.strip()] for row in source.possible_headers]
    width = max(map(len, rows))
    best, most = -1, max(width / 2, 1)
    for place, row in enumerate(rows):
        distinct = len(set(row))
        scores = [score(cell) for cell in row]
        binary = sum(value in (0, 1) for value in scores)
        numbered = distinct == len(row) == width and best < 0 and any(value > 1 for value in scores[1:])
        if (
            row
            and not numbered
            and (binary >= 2 or 3 * sum(value >= 0 for value in scores) >= 2 * len(row) > width)
        ):
            break
        if distinct > most:
            best, most = place, distinct
    return 0 if source.typed else best


def read_wide(table: Table, options: ReadOptions) -> Rows:
    report = ReadReport(table.name, "wide")
    roles = _named_roles(table, options)
    groups = named_groups(table, options)
    kept = {name: column for name in options.columns if (column := table.find(name))}
    ignored = {table.require(name, option("ignore")) for name in options.ignore}
    timing = Timing(table, roles, options)
    readable = [name for name in table.columns if name not in ignored]
    counted = [roles["count"]] if "count" in roles else []
    cells = Cells(table, readable, {**dict.fromkeys([*counted, *kept.values()]), **timing.numbers})
    if not cells.height:
        raise InputError(f"There are no answers in {table.name}, only a header. Export the data again.")

    spoken_for = {*roles.values(), *groups.values(), *kept.values(), ROW_LABELS}
    free = [name for name in readable if name not in spoken_for and len(cells.labels(name).vocabulary)]
    items = [table.require(name, option("items")) for name in options.items] or _item_columns(
        cells, free, options, report
    )
    others = [name for name in free if name not in items]
    if "student" not in roles and (column := _id_column(cells, others)):
        roles["student"] = column
    _check_shape(table, items, others, roles, options)
    for name in others:
        few = 2 * len(cells.labels(name).vocabulary) <= cells.height or name_key(name) in names.keys(
            names.GROUPS
        )
        if few and name != roles.get("student") and name_key(name) not in names.keys(names.TOTALS):
            groups[name] = name
    report.roles = describe_roles(
        table, roles, {"item": items, "group": groups.values(), "kept": kept.values()}
    )

    student = _students(cells, roles)
    summary = np.array([name_key(text) in _SUMMARY_ROWS for text in student.vocabulary.texts], bool)
    cells.refuse(roles.get("student", ""), student, summary, "is not a student. Remove this row.")
    matrix = np.stack([outcomes(cells, name, cells.labels(name), options) for name in items], axis=1)
    filled = matrix != BLANK
    answered = filled.any(axis=1)
    if (nameless := answered & (student.codes < 0)).any():
        raise table.error(
            int(nameless.argmax()), roles["student"], "the student is blank. Fill it in, or remove the row."
        )
    report.flagged["rows without any answer"] += int(np.count_nonzero(~answered))
    report.flagged["blank cells, which are not answers"] += int(np.count_nonzero(~filled[answered]))

    rows = Rows(
        student, np.zeros(cells.height, np.int8), np.arange(cells.height), one_step=True, report=report
    )
    timing.add_to(rows, cells)
    rows.columns = {name: cells.numbers_or_labels(column) for name, column in kept.items()}
    _mark_occasions(rows, cells, roles, answered)
    add_groups(rows, cells, groups)
    if counted:
        _expand_patterns(rows, cells, counted[0], filled.sum(axis=1))
    row, column = np.nonzero(filled[rows.source_row])
    rows.keep(row)
    rows.correct = matrix[rows.source_row, column]
    rows.item = recode(column, items)
    report.rows = len(rows)
    return rows


def _named_roles(table: Table, options: ReadOptions) -> dict[str, str]:
    usual = {"student": (*names.STUDENT, *names.VAGUE_STUDENT), "count": names.COUNT}
    usual |= {role: names.ALIASES[role] for role in ("time", "step")}
    roles = {}
    for role, candidates in usual.items():
        if (named := getattr(options, role)) is not None:
            roles[role] = table.require(named, option(role))
        elif (found := table.find(*candidates)) and found not in (*options.ignore, *options.items):
            # Items may be lettered, and `n` is then one of them.
            lettered = name_key(found) == "n" and table.find("m") is not None
            roles |= {} if lettered else {role: found}
    if "time" in roles and options.time is None and name_key(roles["time"]) == "time":
        del roles["time"]  # beside a row of answers, it is more often how long the test took
    return roles


def _item_columns(cells: Cells, free: list[str], options: ReadOptions, report: ReadReport) -> list[str]:
    """The columns that hold scores, but for those whose names say that they are something else."""
    table = cells.table
    not_items = names.keys(
        [*names.GROUPS, *names.TOTALS, *names.STUDENT, *names.VAGUE_STUDENT, "time", "duration"]
    )
    scored, binary = [], set()
    for name in free:
        column, spelled = cells.labels(name), table.header[table.places[name]]
        if name_key(name) in not_items or not spelled or spelled.startswith(("Unnamed: ", "cov_")):
            continue
        texts = column.vocabulary.texts[:1000]
        counts = np.bincount(column.codes + 1)[1 : len(texts) + 1] * [
            not is_blank(text, options) for text in texts
        ]
        scores = np.array([score(text) for text in texts])
        numbering = (
            table.places[name] == 0
            and len(column.vocabulary) > 2
            and counts.max() == 1
            and not (scores % 1).any()
        )
        if 2 * counts[~np.isnan(scores)].sum() >= counts.sum() and not numbering:
            scored.append(name)
            binary |= {name} if 2 * counts[(scores >= 0) & (scores <= 1)].sum() >= counts.sum() else set()
    numbered = [name for name in scored if re.search(r"\d", name)]
    stems = Counter(map(_stem, numbered))
    series = len(numbered) >= 3 and 4 * sum(count for count in stems.values() if count > 1) >= 3 * len(scored)
    if series:
        items = [name for name in scored if name in numbered and (name in binary or stems[_stem(name)] > 1)]
    else:
        mostly_binary = 2 * len(binary) > len(scored) and options.threshold is None
        items = [name for name in scored if name in binary or not mostly_binary or stems[_stem(name)] > 1]
    for name in free:
        if name not in scored and re.search(r"\d", name) and stems[_stem(name)] > 1:
            items.append(name)  # so that its cells are refused, rather than the item left out
    if doubtful := [name for name in scored if name not in items]:
        report.doubts.append(
            f"{listing(doubtful)}: not taken for items. List the items with {option('items')}."
        )
    return sorted(items, key=table.places.__getitem__)


def _stem(name: str) -> str:
    return re.split(r"\d", name_key(name))[0]


def _id_column(cells: Cells, others: list[str]) -> str | None:
    """The first column that never repeats itself."""
    for name in others:
        column = cells.labels(name)
        known = name_key(name) in names.keys([*names.GROUPS, *names.TOTALS, "time", "duration"])
        leading = cells.table.places[name] == 0 or math.isnan(score(column.vocabulary.texts[0]))
        if (
            leading
            and not known
            and len(column.vocabulary) == np.count_nonzero(column.codes >= 0) > cells.height / 2
        ):
            return name
    return None


def _check_shape(
    table: Table, items: list[str], others: list[str], roles: dict[str, str], options: ReadOptions
) -> None:
    """A long table whose column names are unknown must not pass for a matrix."""
    asked = options.format == "wide" or options.items
    plausible = len(items) >= 5 or (len(items) >= 2 and ("student" in roles or len(items) > len(others)))
    if not (plausible or (asked and items)):
        error = missing_column(table.name, table.columns, "correct")
        raise InputError(f"{error} For a matrix of students by items, list the items with {option('items')}.")
    spelled = [table.header[table.places[name]] for name in items]
    if repeated := [name for name in spelled if table.header.count(name) > 1]:
        raise InputError(
            f"{table.name} has several columns called {repeated[0]!r}. Give each item its own name."
        )


def _students(cells: Cells, roles: dict[str, str]) -> Categories:
    """The id column, else a pandas index, else row numbers; a file's name keeps those apart from another's."""
    table = cells.table
    if "student" in roles:
        return student_ids(cells, roles["student"])
    if ROW_LABELS in table.places and len(cells.labels(ROW_LABELS).vocabulary) == cells.height:
        return cells.labels(ROW_LABELS)
    used = np.zeros(cells.height, bool)
    for name in cells.read_labels:
        used |= cells.labels(name).codes >= 0
    numbers = np.cumsum(used).tolist()
    return encode(
        numbers if table.path is None else [f"{file_stem(table.path)}:{number}" for number in numbers]
    )


def _mark_occasions(rows: Rows, cells: Cells, roles: dict[str, str], answered: np.ndarray) -> None:
    """Each row is one step. A student may have several rows, if a column says when each was."""
    again = answered & (occurrence([np.where(answered, rows.student.codes, -1)]) > 0)
    if not again.any():
        rows.step = np.zeros(len(rows))
    elif rows.step is None and rows.time is not None:
        rows.step = np.arange(len(rows), dtype=np.float64)
    elif rows.step is None:
        raise cells.table.error(
            int(again.argmax()),
            roles["student"],
            f"this student has an earlier row. If rows are occasions, name their column with {option('step')}; "
            f"if they are single answers, name the outcome with {option('correct')}.",
        )


def _expand_patterns(rows: Rows, cells: Cells, column: str, answers: np.ndarray) -> None:
    """One student for each count of each pattern."""
    counts = np.where(answers > 0, cells.numbers(column), 0)
    if (wrong := ~(counts >= 0) | (counts % 1 > 0)).any():
        problem = f"a count must be a whole number, 0 or more. If this is no count, use {option('ignore')}."
        raise cells.table.error(int(wrong.argmax()), column, problem)
    if counts @ answers > MOST_ANSWERS:
        raise InputError(
            f"{cells.table.name}: the counts make over {MOST_ANSWERS:,} answers. Scale them down."
        )
    rows.keep(np.repeat(np.arange(len(rows)), counts.astype(np.int64)))
    pattern, texts = rows.student.codes, rows.student.vocabulary.texts
    copies = zip(pattern.tolist(), occurrence([pattern]).tolist(), strict=True)
    rows.student = encode([f"{texts[code]}.{copy + 1}" for code, copy in copies])
    patterns = np.empty_like(pattern)
    patterns[rows.student.codes] = pattern
    rows.groups = {name: group[patterns] for name, group in rows.groups.items()}
