"""Files with one sequence a student: the line layouts of DKT, AKT and pyKT, and pyKT's CSV."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from jaxkt.data import names
from jaxkt.data.formats.layouts import LONG
from jaxkt.data.formats.long import read_long
from jaxkt.data.options import ReadOptions
from jaxkt.data.rows import Rows
from jaxkt.data.sources.opening import file_stem
from jaxkt.data.sources.table import Table
from jaxkt.data.sources.text import TextFile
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


def line_layout(lines: Sequence[str]) -> str | None:
    """The layout whose blocks the first lines follow: a short heading, then lists of one length."""
    rows = [[cell.strip() for cell in line.strip().rstrip(",").split(",")] for line in lines if line.strip()]

    def fits(block: list[list[str]], roles: Sequence[str]) -> bool:
        heading, lists = block[0], dict(zip(roles, block[1:], strict=True))
        given = [cells for cells in lists.values() if cells != ["NA"]]
        return (
            len(heading) <= 2
            and heading[0 if len(heading) == 1 else 1].strip() != ""
            and (heading[0].isdecimal() or heading[-1].isdecimal())
            and all(re.fullmatch(r"-?[01](\.\d+)?", cell) for cell in lists["correct"])
            and len({len(cells) for cells in given}) == 1
        )

    def blocks(size: int) -> list[list[list[str]]]:
        return [rows[start : start + size] for start in range(0, len(rows) - size + 1, size)][:4]

    if len({len(row) for row in rows}) == 1:
        return None
    # The layout that explains the most blocks wins, so that a fault in a later block gets its own message.
    explained = {
        name: sum(fits(block, roles) for block in found) / len(found)
        for name, roles in LINES.items()
        if (found := blocks(len(roles) + 1)) and fits(found[0], roles)
    }
    likely = [name for name, share in explained.items() if share >= 0.5]
    return max(likely, key=lambda name: (explained[name], len(LINES[name])), default=None)


def read_lines(file: TextFile, layout: str, options: ReadOptions) -> Rows:
    roles = LINES[layout]
    size = len(roles) + 1
    with file.lines() as lines:
        text = pl.DataFrame({"line": list(lines)}, {"line": pl.String}).with_row_index("row")
    text = text.with_columns(pl.col("line").str.strip_chars().str.strip_chars_end(",")).filter(
        pl.col("line") != ""
    )
    if text.height % size:
        raise InputError(
            f"{file.path} has {text.height:,} lines, but the {layout} layout has {size} a student. "
            "Check for a missing line, or a file cut short."
        )
    starts = text.gather_every(size)
    lists = {role: text["line"].gather_every(size, place + 1) for place, role in enumerate(roles)}
    headings = [[cell.strip() for cell in line.split(",")] for line in starts["line"]]
    students = []
    for number, heading in enumerate(headings):
        if len(heading) > 2:
            raise InputError(
                f"{file.path}, row {starts['row'][number] + 1}: a student's heading should be here. "
                "Check for a missing line above it."
            )
        students.append(
            heading[0]
            if layout == "pykt-text"
            else heading[1]
            if len(heading) == 2
            else f"{file_stem(file.path)}:{number + 1}"
        )
    frame = pl.DataFrame({"row": starts["row"], "student": students, **lists})
    answers = _one_row_an_answer(frame, str(file.path), first_row=1)
    if layout == "pykt-text":
        # pyKT hides the commas and underscores of names, since its lists use both.
        hidden = {"_": "~~", "####": "_", "@@@@": ","}
        answers = answers.with_columns(
            pl.selectors.by_name("skill", require_all=False).str.replace_many(hidden)
        )
        del hidden["_"]
        answers = answers.with_columns(
            pl.selectors.by_name("item", require_all=False).str.replace_many(hidden)
        )
    return _read(
        answers, Table.of(answers.head(0), str(file.path), first_row=1, path=file.path), layout, options
    )


def is_pykt(header: Sequence[str]) -> bool:
    return {"uid", "responses"} <= names.keys(header)


def read_pykt(table: Table, options: ReadOptions) -> Rows:
    """A student's windows follow each other; what `selectmasks` leaves out is padding or context."""
    columns = {"uid": "student", "fold": "split", **PYKT_COLUMNS}
    found = {column: role for name, role in columns.items() if (column := table.find(name))}
    for name in ("uid", "responses"):
        table.require(name, "pyKT's layout")
    if table.find("qidxs", "orirow"):
        raise InputError(
            f"{table.name} repeats each history for every question. Read test.csv or test_sequences.csv."
        )
    frame = table.select(
        [pl.nth(table.places[column]).cast(pl.String).alias(role) for column, role in found.items()]
    )
    frame = frame.with_row_index("row").filter(pl.col("correct").is_not_null())
    answers = _one_row_an_answer(frame, table.name, table.first_row).filter(pl.col("correct") != "-1")
    entries = answers.height
    if "mask" in answers.columns:
        answers = answers.filter(pl.col("mask") != "-1").drop("mask")
    if "repeat" in answers.columns:
        answers = answers.with_columns(attempt_id=(pl.col("repeat") != "1").cum_sum()).drop("repeat")
    answers = answers.with_columns(
        pl.selectors.by_name("skill", require_all=False).str.replace_all("_", "~~"),
        pl.selectors.by_name("split", require_all=False).replace("-1", "test"),
    )
    rows = _read(answers, table, "pykt", options)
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


def _read(answers: pl.DataFrame, origin: Table, layout: str, options: ReadOptions) -> Rows:
    source_rows = answers["row"].to_numpy().astype(np.int64)
    table = Table.of(
        answers.drop("row"),
        origin.name,
        first_row=origin.first_row,
        path=origin.path,
        source_rows=source_rows,
    )
    milliseconds = replace(options, time_unit=options.time_unit or "ms")
    return read_long(table, replace(LONG, name=layout, duration_unit=1e-3), milliseconds)
