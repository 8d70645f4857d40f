"""Response matrices: one row a student or a pattern, one column an item."""

import numpy as np

from jaxkt.data.assembly.codes import encode, look_up, recode
from jaxkt.data.assembly.rows import SourceRows, per_key
from jaxkt.data.readers.formats.extras import add_groups, describe_roles, named_groups
from jaxkt.data.readers.formats.ids import exact_ids
from jaxkt.data.readers.formats.time_columns import Timing
from jaxkt.data.readers.formats.wide_columns import (
    check_shape,
    group_columns,
    id_column,
    item_columns,
    named_roles,
)
from jaxkt.data.readers.names import is_summary
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.outcomes import outcomes
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.data.readers.sources.open import ROW_LABELS, file_stem
from jaxkt.data.readers.sources.table import Table, name_key
from jaxkt.data.report import BLANK_CELLS, ReadReport
from jaxkt.data.responses import BLANK
from jaxkt.data.sort import occurrence
from jaxkt.data.vocabulary import UNSEEN, Categories
from jaxkt.errors import InputError

MOST_ANSWERS = 200_000_000


def read_wide(table: Table, options: ReadOptions) -> SourceRows:
    report = ReadReport(table.name, "wide")
    roles = named_roles(table, options)
    groups = named_groups(table, options)
    kept = table.find_each(options.columns)
    ignored = {table.require(name, option("ignore")) for name in options.ignore}
    readable = [name for name in table.columns if name not in ignored]
    timing = Timing(table, roles, options, unused=[name for name in readable if name_key(name) == "time"])
    counted = [roles["count"]] if "count" in roles else []
    numbers = {**dict.fromkeys([*counted, *kept.values()]), **timing.numbers}
    cells = Cells(table, readable, numbers, decimal=options.decimal)
    if not cells.height:
        raise InputError(f"There are no answers in {table.name}, only a header. Export the data again.")

    spoken_for = {*roles.values(), *groups.values(), ROW_LABELS}
    free = [name for name in readable if name not in spoken_for and len(cells.labels(name).vocabulary)]
    items = [table.require(name, option("items")) for name in dict.fromkeys(options.items)]
    items = items or item_columns(
        cells, [name for name in free if name not in kept.values()], options, report
    )
    others = sorted(set(free) - set(items), key=table.places.__getitem__)
    id_name = None if "student" in roles else id_column(cells, others)
    if id_name:
        roles["student"] = id_name
        others.remove(id_name)
    check_shape(table, items, others, roles, options)
    report.roles = describe_roles(
        table, roles, {"item": items, "group": groups.values(), "kept": kept.values()}
    )

    student = _students(cells, roles)
    summary = _summary_rows(student) if "student" in roles else np.zeros(cells.height, bool)
    matrix = np.stack(
        [outcomes(cells, name, _without(cells.labels(name), summary), options) for name in items], axis=1
    )
    filled = matrix != BLANK
    for row in np.flatnonzero(summary):
        cells_dropped = sum(int(cells.labels(name).codes[row] >= 0) for name in items)
        label = student.vocabulary.texts[student.codes[row]]
        report.dropped[f"in the row {label!r}, which is no student"] += cells_dropped
    answered = filled.any(axis=1)
    nameless = answered & (student.codes < 0)
    if nameless.any():
        problem = "the student is blank. Fill it in, or remove the row."
        raise table.error(int(nameless.argmax()), roles["student"], problem)
    # An empty row matters where a student may have been absent, which rows at the end cannot show.
    absent = ~answered & ~summary & (student.codes >= 0)
    report.flagged["rows without any answer"] += int(
        np.count_nonzero(absent if "student" in roles else np.trim_zeros(answered, "b") == 0)
    )
    report.flagged[BLANK_CELLS] += int(np.count_nonzero(~filled[answered]))

    # So far a row is the whole of a student's answers; it is unfolded last.
    rows = SourceRows(student, np.zeros(cells.height, np.int8), one_step=True, report=report)
    cells.skipped = ~answered
    timing.add_to(rows, cells)
    rows.columns = {name: cells.numbers_or_labels(column) for name, column in kept.items()}
    _mark_occasions(rows, cells, roles, answered)
    add_groups(rows, cells, groups)
    for name in group_columns(cells, others):
        group, differing = per_key(student, cells.labels(name))
        if not len(differing):
            rows.groups[name] = group
            report.roles[name] = "group"
    sources = np.arange(cells.height)
    if counted:
        sources = _expand_patterns(rows, cells, counted[0], filled.sum(axis=1))
    answer_rows, place = np.nonzero(filled[sources])
    rows.keep(answer_rows)
    rows.correct = matrix[sources[answer_rows], place]
    rows.item = recode(place, items)
    report.rows = len(rows) + report.dropped.total()
    return rows


def _students(cells: Cells, roles: dict[str, str]) -> Categories:
    """The id column, else a pandas index, else row numbers, which a file's name keeps from clashing."""
    table = cells.table
    if "student" in roles:
        return exact_ids(cells, roles["student"], roles.get("student_within"))
    if ROW_LABELS in table.places and len(cells.labels(ROW_LABELS).vocabulary) == cells.height:
        return cells.labels(ROW_LABELS)
    numbers = list(range(1, cells.height + 1))
    return encode(
        numbers if table.path is None else [f"{file_stem(table.path)}:{number}" for number in numbers]
    )


def _summary_rows(student: Categories) -> np.ndarray:
    """A mask of the rows of totals, maximum points or the key."""
    summaries = np.array([is_summary(text) for text in student.vocabulary.texts], bool)
    return look_up(summaries, student.codes, False)


def _without(column: Categories, rows: np.ndarray) -> Categories:
    return Categories(np.where(rows, UNSEEN, column.codes), column.vocabulary) if rows.any() else column


def _mark_occasions(rows: SourceRows, cells: Cells, roles: dict[str, str], answered: np.ndarray) -> None:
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
            "this student has an earlier row. "
            f"If rows are occasions, name their column with {option('step')}; "
            f"if they are single answers, name the outcome with {option('correct')}; "
            f"if the ids are elsewhere, use {option('student')}; "
            f"if they restart in each class, use {option('student_within')}.",
        )


def _expand_patterns(rows: SourceRows, cells: Cells, column: str, answers: np.ndarray) -> np.ndarray:
    """Make one student for each count of each pattern, and return the row of each."""
    counts = np.where(answers > 0, cells.numbers(column), 0)
    wrong = ~(counts >= 0) | (counts % 1 > 0)
    if wrong.any():
        problem = f"a count must be a whole number, 0 or more. If this is no count, use {option('ignore')}."
        raise cells.table.error(int(wrong.argmax()), column, problem)
    if counts @ answers > MOST_ANSWERS:
        raise InputError(
            f"{cells.table.name}: the counts make over {MOST_ANSWERS:,} answers. Scale them down."
        )
    sources = np.repeat(np.arange(len(rows)), counts.astype(np.int64))
    rows.keep(sources)
    pattern = rows.student.codes
    texts = rows.student.vocabulary.texts
    copies = zip(pattern.tolist(), occurrence([pattern]).tolist(), strict=True)
    rows.student = encode([f"{texts[code]}.{copy + 1}" for code, copy in copies])
    patterns = np.empty_like(pattern)
    patterns[rows.student.codes] = pattern
    rows.groups = {name: group[patterns] for name, group in rows.groups.items()}
    return sources
