"""Files with one sequence a student: the line layouts of DKT, AKT and pyKT, and pyKT's CSV."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import polars as pl

from jaxkt.data.assembly.rows import SourceRows
from jaxkt.data.bank import SKILL_SEPARATOR
from jaxkt.data.readers import names
from jaxkt.data.readers.formats.layouts import LONG
from jaxkt.data.readers.formats.long import read_long
from jaxkt.data.readers.options import ReadOptions
from jaxkt.data.readers.outcomes import score
from jaxkt.data.readers.sources.cells import number
from jaxkt.data.readers.sources.open import file_stem
from jaxkt.data.readers.sources.table import HEAD_ROWS, Table
from jaxkt.data.readers.sources.text import SEPARATORS, TextFile
from jaxkt.errors import InputError

LINES = {
    "three-line": ("skill", "correct"),
    "three-line-items": ("item", "correct"),
    "four-line": ("item", "skill", "correct"),
    "pykt-text": ("item", "skill", "correct", "time", "duration"),
}
PYKT_COLUMNS = {
    "questions": "item",
    "concepts": "skill",
    "responses": "correct",
    "timestamps": "time",
    "usetimes": "duration",
    "selectmasks": "mask",
    "is_repeat": "repeat",
}


def line_layout(file: TextFile) -> str | None:
    """The layout whose blocks the first lines follow: a short heading, then lists of one length."""
    rows = [line.split(",") for line in _plain_lines(file, file.first_lines)["line"]]
    if len(set(map(len, rows))) < 2:
        return None

    def fits(block: list[list[str]], roles: Sequence[str]) -> bool:
        heading = block[0]
        lists = dict(zip(roles, block[1:], strict=True))
        lowest, highest = (-np.inf, np.inf) if heading == [str(len(lists["correct"]))] else (-1, 1)
        return (
            (len(heading) == 1 or _is_heading(heading))
            and len({len(cells) for cells in lists.values() if cells != ["NA"]}) == 1
            and all(lowest <= score(cell) <= highest for cell in set(lists["correct"]))
        )

    # The layout that explains the most blocks wins, even out of step, so that a fault gets its own message.
    likely = []
    for name, roles in LINES.items():
        size = len(roles) + 1
        for shift in range(size):
            starts = range(shift, len(rows) - size + 1, size)[:8]
            fitting = [fits(rows[at : at + size], roles) for at in starts]
            if 2 * sum(fitting) + any(fitting[:1]) > len(fitting) and (not shift or sum(fitting) > 2):
                likely.append((sum(fitting) / len(fitting), size, name))
    return max(likely, key=lambda found: found[:2])[2] if likely else None


def _is_heading(cells: list[str]) -> bool:
    return len(cells) <= 2 and any(number(cell.strip()).is_integer() for cell in cells)


def _plain_lines(file: TextFile, lines: Iterable[str]) -> pl.DataFrame:
    """The filled lines below any title, with commas between their cells, and the row of each."""
    # Names may hold any punctuation, so the lines without letters tell the separator.
    start = "\n".join(line.strip() for line in file.first_lines if not re.search(r"[^\W\d]", line))
    separator = file.delimiter if file.separator else max((",", *SEPARATORS), key=start.count)
    line = pl.col("line").str.strip_chars()
    if separator == " " or (" " in start and separator not in start):
        line = line.str.replace_all(" +", ",")
    elif separator != ",":
        line = line.str.replace_all(separator, ",", literal=True)
    if '"' in start:
        line = line.str.replace_all('"', "", literal=True)
    text = pl.DataFrame({"line": list(lines)}, {"line": pl.String}).with_row_index("row")
    text = text.with_columns(line.str.strip_chars_end(", ")).filter(pl.col("line") != "")
    top = [line.split(",") for line in text["line"].head(HEAD_ROWS)]
    title = len(list(takewhile(lambda cells: len(cells) <= 2 and not _is_heading(cells), top)))
    # Above nothing wider than itself, such a line is the header of a table.
    titled = any(len(cells) > 2 for cells in top) and _is_heading(top[title])
    return text.slice(title) if titled else text


def read_lines(file: TextFile, layout: str, options: ReadOptions) -> SourceRows:
    roles = LINES[layout]
    size = len(roles) + 1
    with file.lines() as lines:
        text = _plain_lines(file, lines)
    if text.height % size:
        raise InputError(
            f"{file.path} has {text.height:,} lines, but the {layout} layout has {size} a student. "
            "Check for a missing line, or a file cut short."
        )
    starts = text.gather_every(size)
    lists = {role: text["line"].gather_every(size, place + 1) for place, role in enumerate(roles)}
    students = []
    for place, (row, line) in enumerate(starts.iter_rows(), 1):
        heading = [cell.strip() for cell in line.split(",")]
        if len(heading) > 2:
            raise InputError(
                f"{file.path}, row {row + 1}: a student's heading should be here. "
                "Check for a missing line above it."
            )
        ids = heading[1:] if _is_heading(heading) and layout != "pykt-text" else heading
        students.append(ids[0] if ids else f"{file_stem(file.path)}:{place}")
    frame = pl.DataFrame({"row": starts["row"], "student": students, **lists})
    answers = _one_row_an_answer(frame, str(file.path), first_row=1)
    if layout == "pykt-text":
        # pyKT hides the commas and underscores of names, since its lists use both.
        hidden = {"####": "_", "@@@@": ","}
        answers = answers.with_columns(
            _if_present("skill").str.replace_many({"_": SKILL_SEPARATOR, **hidden}),
            _if_present("item").str.replace_many(hidden),
        )
    rows = _read(answers, str(file.path), 1, layout, options)
    # A lone number may also be an index, so it is held to be a length only where it mostly is one.
    stated = starts["line"].cast(pl.Int64, strict=False)
    wrong = (stated != lists["correct"].str.count_matches(",") + 1).fill_null(True)
    if 0 < 2 * wrong.sum() < len(wrong):
        rows.report.doubts.append(
            f"Row {starts['row'].filter(wrong)[0] + 1} does not give the length of the lists below it. "
            "Check them for lost answers."
        )
    return rows


def is_pykt(header: Sequence[str]) -> bool:
    return {"uid", "responses"} <= names.keys(header)


def read_pykt(table: Table, options: ReadOptions) -> SourceRows:
    """A student's windows follow each other; what `selectmasks` leaves out is padding or context."""
    columns = {"uid": "student", "fold": "split", **PYKT_COLUMNS}
    found = {column: columns[name] for name, column in table.find_each(columns).items()}
    for name in ("uid", "responses"):
        table.require(name, "pyKT's layout")
    if table.find("qidxs", "orirow"):
        raise InputError(
            f"{table.name} repeats each history for every question. Read test.csv or test_sequences.csv."
        )
    frame = table.texts({role: column for column, role in found.items()})
    unanswered = frame["correct"].null_count()
    frame = frame.with_row_index("row").filter(pl.col("correct").is_not_null())
    answers = _one_row_an_answer(frame, table.name, table.first_row).filter(pl.col("correct") != "-1")
    entries = answers.height
    if "mask" in answers.columns:
        answers = answers.filter(pl.col("mask") != "-1").drop("mask")
    if "repeat" in answers.columns:
        answers = answers.with_columns(attempt_id=(pl.col("repeat") != "1").cum_sum()).drop("repeat")
    answers = answers.with_columns(
        _if_present("skill").str.replace_all("_", SKILL_SEPARATOR),
        _if_present("split").str.replace(r"^\s*-1(\.0)?\s*$", "test"),
    )
    rows = _read(answers, table.name, table.first_row, "pykt", options)
    rows.report.flagged["rows without any answer"] += unanswered
    rows.report.merged["context, repeated from the window before"] += entries - answers.height
    rows.report.rows = entries
    rows.report.roles = {name: found.get(name, "unused") for name in table.columns}
    return rows


def _one_row_an_answer(frame: pl.DataFrame, name: str, first_row: int) -> pl.DataFrame:
    """Unfold the comma-separated lists. `NA` stands for a whole list that is missing."""
    lists = [role for role in PYKT_COLUMNS.values() if role in frame.columns]
    absent = [role for role in lists if role != "correct" and frame[role].fill_null("NA").eq("NA").all()]
    lists = [role for role in lists if role not in absent]
    frame = frame.drop(absent).with_columns(pl.col(lists).fill_null("NA").str.split(","))
    length = pl.col("correct").list.len()
    for role in lists:
        missing = pl.col(role).list.join(",") == "NA"
        frame = frame.with_columns(
            pl.when(missing).then(pl.lit("").repeat_by(length)).otherwise(role).alias(role)
        )
        uneven = frame.filter(pl.col(role).list.len() != length)
        if uneven.height:
            raise InputError(
                f"{name}, row {uneven['row'][0] + first_row}: "
                f"this student has {len(uneven['correct'][0])} outcomes "
                f"but {len(uneven[role][0])} entries for {role}. Make the lists equally long."
            )
    return frame.explode(lists).with_columns(pl.col(lists).str.strip_chars())


def _if_present(column: str) -> pl.Expr:
    return pl.selectors.by_name(column, require_all=False).as_expr()


def _read(answers: pl.DataFrame, name: str, first_row: int, layout: str, options: ReadOptions) -> SourceRows:
    source_rows = answers["row"].to_numpy().astype(np.int64)
    table = Table.of(answers.drop("row"), name, first_row=first_row, source_rows=source_rows)
    milliseconds = replace(options, time_unit=options.time_unit or "ms")
    return read_long(table, replace(LONG, name=layout, duration_unit=1e-3), milliseconds)
