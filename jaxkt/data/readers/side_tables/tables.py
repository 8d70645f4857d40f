"""Tables that go with the answers: texts, student groups and control inputs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxkt.data.assembly.codes import encode, look_up
from jaxkt.data.assembly.rows import SourceRows, per_key, spread, texts_by_id
from jaxkt.data.readers import names
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.outcomes import score
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.data.readers.sources.open import ROW_LABELS, as_path, open_sources
from jaxkt.data.readers.sources.table import Table, listing
from jaxkt.data.readers.sources.text import TextFile
from jaxkt.data.readers.sources.times import date_format, seconds
from jaxkt.data.sort import first_equal
from jaxkt.data.vocabulary import Categories, id_text
from jaxkt.errors import InputError

ITEM_KEYS = (*names.ITEM, "items", "id", "no")
_SKILL_KEYS = (*(name for name in names.SKILL if "name" not in name), "subject_id", "id", "no")
_STUDENT_KEYS = (*names.STUDENT, *names.VAGUE_STUDENT)
ITEM_TEXTS = ("item_text", "text", "question_text", "problem_text", "stem", "prompt", "question", "name")
_SKILL_TEXTS = (*names.ALIASES["skill_text"], "skill_names", "name", "text", "title", "description")


def open_side_table(source: object, options: ReadOptions, name: str) -> Table:
    """The header is the first row to name an id column, else the first full row unless all 0 and 1."""
    opened = open_sources(source, ReadOptions(encoding=options.encoding), name)
    grid = opened.source() if isinstance(opened, TextFile) else opened[0]
    rows = grid.possible_headers
    known = names.keys([*ITEM_KEYS, *_SKILL_KEYS, *_STUDENT_KEYS])
    headers = [place for place, row in enumerate(rows) if len(row) > 1 and names.keys(row) & known]
    width = max(map(len, rows))
    header = (
        headers[0]
        if headers
        else next(place for place, row in enumerate(rows) if len(row) >= max(width - 1, min(width, 2)))
    )
    return grid.below(-1 if rows[header] and all(score(cell) in (0, 1) for cell in rows[header]) else header)


def read_texts(source: object, kind: str, options: ReadOptions) -> dict[str, str]:
    """The text of each item or skill, by the text of its id."""
    path = as_path(source)
    if path is not None and path.suffix.lower() == ".json":
        source = _json_texts(path, options.text_column or "content")
    if isinstance(source, Mapping):
        return {id_text(key): str(text) for key, text in source.items()}
    table = open_side_table(source, options, f"the table of {kind} text")
    if kind == "item":
        key = item_column(table, options.item)
    else:
        key = key_column(table, options.skill, _SKILL_KEYS) or table.columns[0]
    others = [name for name in table.columns if name not in (key, ROW_LABELS)]
    named = (table.find(name) for name in (ITEM_TEXTS if kind == "item" else _SKILL_TEXTS))
    text = next((name for name in named if name in others), None)
    if text is None and len(others) == 1:
        text = others[0]
    if kind == "item" and options.text_column is not None:
        text = table.require(options.text_column, option("text_column"))
    if text is None:
        raise InputError(
            f"{table.name} has no column called 'text' among {listing(table.columns)}. "
            "Rename the one that holds it."
        )
    cells = Cells(table, [key, text])
    return texts_by_id(cells.labels(key), cells.labels(text))


def read_groups(source: object, options: ReadOptions, rows: SourceRows) -> dict[str, Categories]:
    """Every column of a table of students, or each `{student: group}` of a mapping by name."""
    if isinstance(source, Mapping):
        if not all(isinstance(group, Mapping) for group in source.values()):
            raise InputError(f"As a mapping, {option('groups')} is like {{'school': {{'ada': 'north'}}}}.")
        pairs = {name: (encode(list(group)), encode(list(group.values()))) for name, group in source.items()}
        return {
            name: _by_student(per_key(*pair)[0], pair[0], rows, "the groups") for name, pair in pairs.items()
        }
    table = open_side_table(source, options, "the table of groups")
    key = key_column(table, options.student, _STUDENT_KEYS) or table.columns[0]
    cells = Cells(table, table.columns)
    groups = {}
    for name in table.columns:
        if name not in (key, ROW_LABELS) and table.is_named(name):
            group, differing = per_key(cells.labels(key), cells.labels(name))
            if len(differing):
                raise table.error(
                    differing[0], name, "an earlier row puts this student in another group. Keep one."
                )
            groups[name] = _by_student(group, cells.labels(key), rows, table.name)
    return groups


def add_controls(source: object, options: ReadOptions, rows: SourceRows) -> None:
    """Give each answer the other columns of the row that matches it in student, step and item."""
    table = open_side_table(source, options, "the table of controls")
    usual = {"student": names.STUDENT, "step": names.ALIASES["step"], "item": names.ITEM}
    found = {role: key_column(table, getattr(options, role), usual[role]) for role in usual}
    keys = {role: name for role, name in found.items() if name}
    absent = [role for role in keys if getattr(rows, role) is None]
    if not keys or absent:
        problem = f"is keyed by {absent[0]}, which the answers do not have" if keys else "has no key"
        raise InputError(
            f"{table.name} {problem}. Key it by 'student', 'step' or 'item' columns that both tables have."
        )
    values = [
        name for name in table.columns if name not in (*keys.values(), ROW_LABELS) and table.is_named(name)
    ]
    cells = Cells(table, keys.values(), dict.fromkeys(values), decimal=options.decimal)
    both = []
    for role, name in keys.items():
        ours = getattr(rows, role)
        theirs = cells.labels(name)
        ours = ours if isinstance(ours, Categories) else encode(ours)
        known = look_up(theirs.vocabulary.codes(ours.vocabulary), ours.codes)
        # An id that the table lacks becomes -2, so that it does not match the table's blanks, which are -1.
        both.append(np.concatenate([theirs.codes, np.where(known < 0, -2, known)]))
    first = first_equal(both)
    repeated = (first[: cells.height] != np.arange(cells.height)) & (both[0][: cells.height] >= 0)
    if repeated.any():
        raise table.error(
            int(repeated.argmax()), next(iter(keys.values())), "an earlier row has the same keys. Keep one."
        )
    match = np.where(first[cells.height :] < cells.height, first[cells.height :], -1)
    if (match < 0).all():
        raise InputError(f"No row of {table.name} matches an answer. Use the same ids in both tables.")
    rows.report.flagged["rows that the table of controls does not cover"] += int((match < 0).sum())
    rows.columns |= {name: spread(cells.numbers_or_labels(name), match) for name in values}


def add_answer_times(source: Path, options: ReadOptions, rows: SourceRows) -> None:
    """Eedi keeps the time of each answer in a table of its own, by the answer's id."""
    table = open_side_table(source, options, "the table of answers")
    key, time = (table.require(name, "Eedi's answer metadata") for name in ("AnswerId", "DateAnswered"))
    cells = Cells(table, numbers={time: date_format(table, time, options)}, hashes=[key])
    if rows.attempt is not None:
        match = first_equal([np.concatenate([cells.hashes(key), rows.attempt])])[cells.height :]
        rows.time = look_up(
            seconds(cells, time, options, rows.report), np.where(match < cells.height, match, -1), np.nan
        )


def key_column(table: Table, named: str | None, usual: Sequence[str]) -> str | None:
    return table.find(*filter(None, [named]), *usual)


def item_column(table: Table, named: str | None) -> str:
    """The column of ids in a table of item text, where a column called `question` holds the text."""
    return key_column(table, named, [name for name in ITEM_KEYS if name != "question"]) or table.columns[0]


def _by_student(group: Categories, key: Categories, rows: SourceRows, name: str) -> Categories:
    places = key.vocabulary.codes(rows.student.vocabulary)
    if (places < 0).all():
        raise InputError(f"No student of {name} is in {rows.report.source}. Use the same ids in both.")
    rows.report.flagged["students that the table of groups does not list"] = int((places < 0).sum())
    return replace(group, codes=look_up(group.codes, places))


def _json_texts(path: Path, field: str) -> dict[Any, Any]:
    """`{id: text}`, `{id: {field: text}}` as XES3G5M stores it, or `{name: number}` as AKT does."""
    try:
        found = dict(json.loads(path.read_bytes()))
        found = {key: value[field] if isinstance(value, dict) else value for key, value in found.items()}
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path} is not a JSON object of ids and texts ({error!r}). Check the file."
        ) from error
    inverted = all(isinstance(value, int) for value in found.values())
    return {value: key for key, value in found.items()} if inverted else found
