"""Telling a response matrix from a long table, and its items from its other columns."""

import math
import re
from collections import Counter

import numpy as np

from jaxkt.data.readers import names
from jaxkt.data.readers.formats.layouts import missing_column
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.outcomes import is_blank, score
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.data.readers.sources.table import Source, Table, listing, name_key, name_words
from jaxkt.data.report import ReadReport
from jaxkt.data.vocabulary import Categories
from jaxkt.errors import InputError

_NOT_IDS = names.keys([*names.GROUPS, *names.TOTALS, "time", "duration"])
_NOT_ITEMS = _NOT_IDS | names.keys([*names.STUDENT, *names.VAGUE_STUDENT])
_NEVER_SCORES = {"id", "time", "timestamp", "date", "duration", "seconds", "ms"}


def is_wide(table: Table, options: ReadOptions) -> bool:
    """Whether the outcomes lie in many columns. A matrix may have a `score` column too, but has no `item`."""
    if options.items or options.count:
        return True
    if options.correct or options.item or options.skill:
        return False
    header = names.keys(table.header)
    if not header & names.keys(names.CORRECT):
        return not header & names.keys([*names.ITEM, *names.SKILL])
    if header & names.keys([*names.ITEM, *names.SKILL]):
        return False
    student = table.find(*filter(None, [options.student]), *names.STUDENT, *names.VAGUE_STUDENT)
    students = table.sample(student) if student else []
    samples = [set(table.sample(name)) for name in table.columns]
    binary = [cells for cells in samples if cells and all(score(cell) in (0, 1) for cell in cells)]
    return len(set(students)) == len(students) and len(binary) >= 3


def find_header(source: Source) -> int:
    """The fullest row of names above the first row of outcomes; -1 if there is none."""
    rows = source.possible_headers
    width = max(map(len, rows))
    best = -1
    most = max(width / 2, 1)
    for place, row in enumerate(rows):
        distinct = len(set(row))
        scores = [score(cell) for cell in row]
        binary = sum(value in (0, 1) for value in scores)
        # Items may be named by numbers, and the column of ids by nothing.
        full = bool(row) and len(row) + (not source.top[place][0].strip()) >= width
        numbered = full and distinct == len(row) and best < 0 and any(value > 1 for value in scores[1:])
        mostly_scores = 3 * sum(value >= 0 for value in scores) >= 2 * len(row) > width
        if row and not numbered and (binary >= 2 or mostly_scores):
            break
        if distinct > most:
            best = place
            most = distinct
    return 0 if source.typed else best


def named_roles(table: Table, options: ReadOptions) -> dict[str, str]:
    usual = {"student": (*names.STUDENT, *names.VAGUE_STUDENT), "count": names.COUNT}
    usual |= {role: names.ALIASES[role] for role in ("time", "step")}
    usual["student_within"] = ()
    roles = {}
    for role, candidates in usual.items():
        named = getattr(options, role)
        if named is not None:
            roles[role] = table.require(named, option(role))
            continue
        found = table.find(*candidates)
        if found and found not in (*options.ignore, *options.items):
            # Items may be lettered, and `n` is then one of them.
            lettered = name_key(found) == "n" and table.find("m") is not None
            if not lettered:
                roles[role] = found
    if "time" in roles and options.time is None and name_key(roles["time"]) == "time":
        del roles["time"]  # beside a row of answers, it is more often how long the test took
    return roles


def check_shape(
    table: Table, items: list[str], others: list[str], roles: dict[str, str], options: ReadOptions
) -> None:
    """A long table whose column names are unknown must not pass for a matrix."""
    asked = options.format == "wide" or options.items
    student = roles.get("student")
    led_by_students = student is not None and (table.places[student] == 0 or name_key(student) in _NOT_ITEMS)
    plausible = len(items) >= 5 or (
        len(items) >= 2 and (led_by_students or len(items) > len(others) + bool(student))
    )
    if not (plausible or (asked and items)):
        error = missing_column(table.name, table.columns, "correct")
        raise InputError(f"{error} For a matrix of students by items, list the items with {option('items')}.")
    spellings = Counter(table.header)
    if repeated := [name for name in items if spellings[name] > 1]:
        raise InputError(
            f"{table.name} has several columns called {repeated[0]!r}. Give each item its own name."
        )


def item_columns(cells: Cells, free: list[str], options: ReadOptions, report: ReadReport) -> list[str]:
    """The columns that hold scores, but for those whose names say that they are something else.

    Where most are numbered, as `Q1`, `Q2`, ..., the numbered ones are the items, whatever they hold.
    """
    shares = {name: _shares(cells, name, options) for name in free if _may_be_item(cells, name)}
    scored = [name for name, (scores, _) in shares.items() if scores >= 0.5]
    binary = {name for name, (_, zero_to_one) in shares.items() if zero_to_one >= 0.5}
    stems = Counter(_stem(name) for name in scored)
    in_series = {name for name in shares if _stem(name) is not None and stems[_stem(name)] > 1}
    if len(in_series) >= max(3, 0.75 * len(scored)):
        chosen = in_series | {name for name in binary if _stem(name) is not None}
    elif 2 * len(binary) > len(scored) and options.threshold is None:
        chosen = in_series | binary
    else:
        chosen = in_series | set(scored)
    telling = {name for name in chosen - in_series if names.keys(re.findall(r"[^\W\d_]+", name)) & _NOT_IDS}
    if 2 * len(telling) < len(chosen):
        chosen -= telling  # such as `is_female`, or `Gender (1 = girl)`
    if doubtful := [name for name in scored if name not in chosen]:
        report.doubts.append(
            f"Not taken for items: {listing(doubtful)}. List the items with {option('items')}."
        )
    return [name for name in free if name in chosen]


def id_column(cells: Cells, others: list[str]) -> str | None:
    """The first column that never repeats itself, and either leads the table or holds text."""
    for name in others:
        column = cells.labels(name)
        leading = cells.table.places[name] == 0 or math.isnan(score(column.vocabulary.texts[0]))
        if (
            leading
            and name_key(name) not in _NOT_IDS
            and _never_repeats(column)
            and 2 * len(column.vocabulary) > cells.height
        ):
            return name
    return None


def group_columns(cells: Cells, others: list[str]) -> list[str]:
    """The columns with few values, or a group's name; never a total, which holds the outcomes."""
    usual = names.keys(names.GROUPS)
    totals = names.keys(names.TOTALS)
    return [
        name
        for name in others
        if name_key(name) in usual
        or (name_key(name) not in totals and 2 * len(cells.labels(name).vocabulary) <= cells.height)
    ]


def _may_be_item(cells: Cells, name: str) -> bool:
    table = cells.table
    column = cells.labels(name)
    spelled = table.header[table.places[name]]
    numbers_rows = table.places[name] == 0 and len(column.vocabulary) > 2 and _never_repeats(column)
    numbers_rows = numbers_rows and all(text.isdecimal() for text in column.vocabulary.texts)
    # A question's own words may be any, so only short names count.
    words = name_words(name)
    measures = len(words) <= 2 and bool(words & _NEVER_SCORES) and not _is_binary(column)
    return bool(spelled) and not (
        numbers_rows or measures or name_key(name) in _NOT_ITEMS or spelled.startswith(("Unnamed: ", "cov_"))
    )


def _shares(cells: Cells, name: str, options: ReadOptions) -> tuple[float, float]:
    """Of a column's filled cells, the shares that are scores, and scores from 0 to 1."""
    column = cells.labels(name)
    texts = column.vocabulary.texts[:1000]
    is_filled = np.array([not is_blank(text, options) for text in texts], bool)
    counts = np.where(is_filled, np.bincount(column.codes + 1)[1 : len(texts) + 1], 0)
    if not counts.any():
        return 1, 1
    scores = np.array([score(text) for text in texts])
    total = counts.sum()
    return counts[~np.isnan(scores)].sum() / total, counts[(scores >= 0) & (scores <= 1)].sum() / total


def _is_binary(column: Categories) -> bool:
    return not any(score(text) > 1 for text in column.vocabulary.texts[-1000:])


def _never_repeats(column: Categories) -> bool:
    return len(column.vocabulary) == np.count_nonzero(column.codes >= 0)


def _stem(name: str) -> str | None:
    """What comes before the number in a column's name; None if it has no number."""
    found = re.match(r"(\D*)\d", name_key(name))
    return found and found[1]
