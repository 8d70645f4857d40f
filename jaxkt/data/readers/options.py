"""The options of reading, declared once for `jaxkt.read` and for the command line."""

# ruff: noqa: RUF009  (`_option` returns a dataclass field)
import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

from jaxkt.errors import InputError

COLUMNS = "Data: columns"
FILE = "Data: file"
SIDE_TABLES = "Data: side tables"
PREPARATION = "Data: preparation"


def _option(panel: str, text: str, kind: Any = str, metavar: str = "COLUMN", default: Any = None) -> Any:
    return field(default=default, metadata={"panel": panel, "help": text, "kind": kind, "metavar": metavar})


def _names(text: str, metavar: str = "COLUMNS") -> Any:
    return _option(COLUMNS, text, list, metavar, ())


@dataclass(frozen=True)
class ReadOptions:
    """A side table is a path, a pandas, Polars or Arrow table, or a mapping by id."""

    student: str | None = _option(COLUMNS, "Column of student ids.")
    item: str | None = _option(COLUMNS, "Column of item ids.")
    student_within: str | None = _option(COLUMNS, "Column, such as a class, in which student ids restart.")
    item_within: str | None = _option(COLUMNS, "Column, such as a quiz, in which item ids restart.")
    skill: str | None = _option(COLUMNS, "Column of skills, or the name of a DataShop skill model.")
    correct: str | None = _option(COLUMNS, "Column of outcomes.")
    time: str | None = _option(COLUMNS, "Column of dates or times.")
    order: str | None = _option(COLUMNS, "Column that orders answers, and breaks ties in time.")
    step: str | None = _option(COLUMNS, "Column that is equal for answers given together.")
    attempt: str | None = _option(COLUMNS, "Column of ids that are equal for the rows of one answer.")
    answer: str | None = _option(COLUMNS, "Column of the answers given.")
    duration: str | None = _option(COLUMNS, "Column of the seconds that each answer took.")
    count: str | None = _option(COLUMNS, "Column of pattern counts in a wide matrix.")
    items: Sequence[str] = _names("The item columns of a wide matrix.")
    columns: Sequence[str] = _names("Further columns to keep.")
    ignore: Sequence[str] = _names("Columns to leave unread, whatever their names suggest.")
    threshold: float | None = _option(COLUMNS, "Scores of at least this count as right.", float, "SCORE")
    blanks: Sequence[str] = _names("Codes for a missing outcome, such as -1 or 9.", "CODES")
    skill_separator: str | None = _option(COLUMNS, "What joins several skills in a cell.", metavar="TEXT")
    time_format: str | None = _option(COLUMNS, "How dates are spelled: '%d/%m/%Y %H:%M'.", metavar="FORMAT")
    time_unit: str | None = _option(COLUMNS, "Unit of numeric times: ns, us, ms, s, m, h, d.", metavar="UNIT")
    decimal: str | None = _option(COLUMNS, "The decimal mark, '.' or ',', if in doubt.", metavar="MARK")

    format: str | None = _option(FILE, "The layout, if the header does not tell.", metavar="NAME")
    encoding: str | None = _option(FILE, "Text encoding other than UTF-8, such as cp1252.", metavar="NAME")
    separator: str | None = _option(FILE, "The character between fields, or 'tab'.", metavar="CHARACTER")
    sheet: str | None = _option(FILE, "The sheet of a workbook.", metavar="NAME")
    header_row: int | None = _option(FILE, "Row of the column names, from 1; 0 for none.", int, "ROW")

    stream: bool | None = _option(FILE, "Keep the answers on disk; by default, over 20M rows.", bool)
    part_rows: int = _option(FILE, "Rows in memory at a time, if streamed.", int, "N", 2_000_000)
    q_matrix: Any = _option(SIDE_TABLES, "The skills of each item, long or wide.", metavar="FILE")
    item_text: Any = _option(SIDE_TABLES, "The text of each item.", metavar="FILE|COLUMN")
    item_features: Any = _option(SIDE_TABLES, "Numbers for each item, such as embeddings.", metavar="FILE")
    text_column: str | None = _option(SIDE_TABLES, "Which column of the item table holds the text.")
    skill_text: Any = _option(SIDE_TABLES, "The name of each skill.", metavar="FILE|COLUMN")
    groups: Any = _option(SIDE_TABLES, "Student groups: a table, or columns.", list, "FILE|COLUMNS", ())
    controls: Any = _option(SIDE_TABLES, "Further columns by student, step or item.", metavar="FILE")
    companions: bool = _option(SIDE_TABLES, "Use the side tables found beside the file.", bool, default=True)

    merge: bool = _option(PREPARATION, "Join the rows that repeat one answer.", bool, default=True)
    step_gap: float | None = _option(PREPARATION, "Start a new step after a longer pause.", float, "SECONDS")
    sitting_gap: float | None = _option(PREPARATION, "Cut histories at longer pauses.", float, "SECONDS")
    min_duration: float | None = _option(PREPARATION, "Drop answers given faster.", float, "SECONDS")
    min_answers: int | None = _option(PREPARATION, "Drop shorter histories or sittings.", int, "N")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Options from keywords. None means the default, and one name stands for a list of one."""
        known = {option.name: option for option in fields(cls)}
        values: dict[str, Any] = {}
        for name, value in given.items():
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                remedy = f"Did you mean {close[0]}=?" if close else f"The options are {', '.join(known)}."
                raise InputError(f"read() has no option {name!r}. {remedy}")
            if value is None:
                continue
            kind = known[name].metadata["kind"]
            if kind is int and not isinstance(value, Integral):
                raise InputError(f"{option(name)} takes a whole number, not {value!r}.")
            if kind is float and (not isinstance(value, Real) or math.isnan(value)):
                raise InputError(f"{option(name)} takes a number, not {value!r}.")
            values[name] = (value,) if kind is list and isinstance(value, str | int | float) else value
        if values.get("part_rows", 1) < 1:
            raise InputError(f"{option('part_rows')} must be at least 1, not {values['part_rows']}.")
        if values.get("decimal", ".") not in (".", ","):
            raise InputError(f"{option('decimal')} is '.' or ',', not {values['decimal']!r}.")
        return cls(**values)


def option(name: str) -> str:
    """An option as a message names it, for readers in Python and on the command line."""
    return f"{name}= (--{name.replace('_', '-')})"
