"""Tables that go with the answers: the Q-matrix, texts, student groups and control inputs."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from jaxkt.data import names
from jaxkt.data.coding import encode, look_up
from jaxkt.data.formats.long import skill_sets
from jaxkt.data.options import ReadOptions, option
from jaxkt.data.outcomes import score
from jaxkt.data.rows import QMatrix, Rows, SkillSets, per_key, spread, texts_by_id
from jaxkt.data.sorting import first_equal
from jaxkt.data.sources.cells import MISSING, Cells
from jaxkt.data.sources.opening import ROW_LABELS, as_path, open_sources
from jaxkt.data.sources.table import Table, listing
from jaxkt.data.sources.text import TextFile
from jaxkt.data.vocabulary import Categories, Vocabulary, id_text
from jaxkt.errors import InputError

_ITEM_KEYS = (*names.ITEM, "items", "id", "no")
_SKILL_KEYS = (*(name for name in names.SKILL if "name" not in name), "subject_id", "id", "no")
_STUDENT_KEYS = (*names.STUDENT, *names.VAGUE_STUDENT)
_ITEM_TEXTS = ("item_text", "text", "question_text", "problem_text", "stem", "prompt", "question", "name")
_SKILL_TEXTS = (*names.ALIASES["skill_text"], "skill_names", "name", "text", "title", "description")


def open_side_table(source: Any, options: ReadOptions, name: str) -> Table:
    """The header is the first row that names an id column, or else the first full row unless it is all 0 and 1."""
    opened = open_sources(source, ReadOptions(encoding=options.encoding), name)
    grid = opened.source() if isinstance(opened, TextFile) else opened[0]
    rows = [[cell.strip() for cell in row if cell.strip()] for row in grid.possible_headers]
    known = names.keys([*_ITEM_KEYS, *_SKILL_KEYS, *_STUDENT_KEYS])
    headers = [place for place, row in enumerate(rows) if len(row) > 1 and names.keys(row) & known]
    width = max(map(len, rows))
    header = (
        headers[0]
        if headers
        else next(place for place, row in enumerate(rows) if len(row) >= max(width - 1, min(width, 2)))
    )
    return grid.below(-1 if rows[header] and all(score(cell) in (0, 1) for cell in rows[header]) else header)


def read_q_matrix(source: Any, options: ReadOptions, rows: Rows) -> QMatrix:
    """A mapping from item to skills, a long or wide table, or a matrix of 0 and 1 with one row an item."""
    path = as_path(source)
    if isinstance(source, Mapping):
        cells = [[cell] if isinstance(cell, str | int) else cell for cell in source.values()]
        return QMatrix(Vocabulary.of(source), SkillSets.of(map(id_text, cell) for cell in cells))
    if isinstance(source, np.ndarray | list) or hasattr(source, "tocsr") or (path and path.suffix == ".npz"):
        return _from_matrix(source, path, rows)
    table = open_side_table(source, options, "the Q-matrix")
    item = _key(table, options.item, _ITEM_KEYS)
    skill = table.find(*filter(None, [options.skill]), *names.SKILL, "subject_id")
    text = table.find(*names.ALIASES["skill_text"])
    cells = Cells(
        table, table.columns if skill is None or item is None else [item, skill, *filter(None, [text])]
    )
    if item is None:
        unnamed = [ROW_LABELS] if _has_row_labels(cells) else []
        first = [name for name in table.columns[:1] if not _is_binary(cells.labels(name))]
        item = next(iter(first + unnamed), None)
    others = [name for name in table.columns if name not in (item, ROW_LABELS)]
    if skill is None and len(others) == 1 and not _is_binary(cells.labels(others[0])):
        skill = others[0]
    if item is not None and skill is not None:
        if text is not None and text != skill:
            rows.skill_text |= texts_by_id(cells.labels(skill), cells.labels(text))
        return _united(cells.labels(item), skill_sets(cells.labels(skill), options.skill_separator))

    texts = names.keys(_ITEM_TEXTS)
    skills = [name for name in others if table.header[table.places[name]] and not names.keys([name]) & texts]
    needed = np.zeros((cells.height, len(skills)), bool)
    filled = np.zeros(cells.height, bool)
    for place, name in enumerate(skills):
        column = cells.labels(name)
        marks = np.array([_mark(cell) for cell in column.vocabulary.texts])
        cells.refuse(
            name, column, (marks != 0) & (marks != 1), "is not 0 or 1, as a wide Q-matrix's cells must be."
        )
        needed[:, place], filled = look_up(marks == 1, column.codes, False), filled | (column.codes >= 0)
    sets = SkillSets.of([skills[place] for place in np.flatnonzero(row)] for row in needed)
    if item is None:
        return QMatrix(_items_by_place(rows, int(filled.sum()), table.name), sets[filled], tuple(skills))
    return replace(_united(cells.labels(item), sets), unused_skills=tuple(skills))


def read_texts(source: Any, kind: str, options: ReadOptions) -> dict[str, str]:
    """The text of each item or skill, by the text of its id."""
    path = as_path(source)
    if path is not None and path.suffix.lower() == ".json":
        source = _json_texts(path)
    if isinstance(source, Mapping):
        return {id_text(key): str(text) for key, text in source.items()}
    table = open_side_table(source, options, f"the table of {kind} text")
    keys, texts = (_ITEM_KEYS, _ITEM_TEXTS) if kind == "item" else (_SKILL_KEYS, _SKILL_TEXTS)
    key = (
        _key(table, getattr(options, kind), [name for name in keys if name != "question"]) or table.columns[0]
    )
    others = [name for name in table.columns if name not in (key, ROW_LABELS)]
    text = next(
        (name for name in map(table.find, texts) if name in others), others[0] if len(others) == 1 else None
    )
    if kind == "item" and options.text_column is not None:
        text = table.require(options.text_column, option("text_column"))
    if text is None:
        raise InputError(
            f"{table.name} has no column called 'text' among {listing(table.columns)}. Rename the one that holds it."
        )
    cells = Cells(table, [key, text])
    return texts_by_id(cells.labels(key), cells.labels(text))


def read_groups(source: Any, options: ReadOptions, rows: Rows) -> dict[str, Categories]:
    """Every column of a table of students, or each `{student: group}` of a mapping by name."""
    if isinstance(source, Mapping):
        pairs = {name: (encode(list(group)), encode(list(group.values()))) for name, group in source.items()}
        return {
            name: _by_student(per_key(*pair)[0], pair[0], rows, "the groups") for name, pair in pairs.items()
        }
    table = open_side_table(source, options, "the table of groups")
    key = _key(table, options.student, _STUDENT_KEYS) or table.columns[0]
    cells = Cells(table, table.columns)
    groups = {}
    for name in table.columns:
        if name not in (key, ROW_LABELS) and name in table.header:
            group, differing = per_key(cells.labels(key), cells.labels(name))
            if len(differing):
                raise table.error(
                    differing[0], name, "an earlier row puts this student in another group. Keep one."
                )
            groups[name] = _by_student(group, cells.labels(key), rows, table.name)
    return groups


def add_controls(source: Any, options: ReadOptions, rows: Rows) -> None:
    """Give each answer the other columns of the row that has its student, step and item, or those it names."""
    table = open_side_table(source, options, "the table of controls")
    usual = {"student": names.STUDENT, "step": names.ALIASES["step"], "item": names.ITEM}
    keys = {role: name for role in usual if (name := _key(table, getattr(options, role), usual[role]))}
    if not keys or (absent := [role for role in keys if getattr(rows, role) is None]):
        problem = f"is keyed by {absent[0]}, which the answers do not have" if keys else "has no key"
        raise InputError(
            f"{table.name} {problem}. Key it by 'student', 'step' or 'item' columns that both tables have."
        )
    values = [
        name for name in table.columns if name not in (*keys.values(), ROW_LABELS) and name in table.header
    ]
    cells = Cells(table, [*keys.values(), *values], dict.fromkeys(values))
    both = []
    for role, name in keys.items():
        ours, theirs = getattr(rows, role), cells.labels(name)
        ours = ours if isinstance(ours, Categories) else encode(ours)
        known = look_up(theirs.vocabulary.codes(ours.vocabulary), ours.codes)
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


def _key(table: Table, named: str | None, usual: Sequence[str]) -> str | None:
    return table.find(*filter(None, [named]), *usual)


def _mark(cell: str) -> float:
    return 0 if cell.casefold() in MISSING else 1 if cell.casefold() == "x" else score(cell)


def _is_binary(column: Categories) -> bool:
    return all(_mark(cell) in (0, 1) for cell in column.vocabulary.texts)


def _has_row_labels(cells: Cells) -> bool:
    """Whether a pandas index says more than the rows' places."""
    if ROW_LABELS not in cells.table.places:
        return False
    return cells.labels(ROW_LABELS).vocabulary.texts != [str(place) for place in range(cells.height)]


def _united(item: Categories, skills: SkillSets) -> QMatrix:
    """Each item with the skills of all its rows."""
    sets: list[set[str]] = [set() for _ in range(len(item.vocabulary))]
    for code, cell in zip(item.codes.tolist(), skills.codes.tolist(), strict=True):
        if code >= 0:
            sets[code] |= skills.sets[cell]
    return QMatrix(item.vocabulary, SkillSets.of(sets))


def _items_by_place(rows: Rows, count: int, name: str) -> Vocabulary:
    """What the rows of a Q-matrix without ids stand for: a matrix's item columns, or items 0, 1, 2, ..."""
    columns = [column for column, role in rows.report.roles.items() if role == "item"]
    answered = set(rows.item.vocabulary.texts) if rows.item else set()
    if rows.report.format == "wide":
        if len(columns) == count:
            return Vocabulary.of(columns)
    else:
        for start in (0, 1):
            numbers = [str(place + start) for place in range(count)]
            if answered <= set(numbers) and (start == 0 or str(count) in answered):
                return Vocabulary.of(numbers)
    raise InputError(
        f"{name} has {count:,} rows and no item ids, and these do not line up with the {len(answered):,} items of "
        f"{rows.report.source}. Add an 'item' column to it."
    )


def _from_matrix(source: Any, path: Path | None, rows: Rows) -> QMatrix:
    from scipy import sparse

    name = str(path or "The Q-matrix")
    try:
        matrix = sparse.csr_array(sparse.load_npz(path) if path else source, copy=True)
        matrix.check_format()
        matrix.eliminate_zeros()
        count, width = matrix.shape
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} is not a matrix of items by skills ({error}). Save it again.") from error
    if (matrix.data != 1).any():
        raise InputError(
            f"{name} holds values other than 0 and 1. Mark each skill that an item needs with 1."
        )
    skills = (
        tuple(range(width))
        if rows.item and rows.item.vocabulary.ids.dtype.kind == "i"
        else tuple(map(str, range(width)))
    )
    needed, ends = [skills[place] for place in matrix.indices.tolist()], matrix.indptr.tolist()
    sets = SkillSets.of(needed[start:end] for start, end in pairwise(ends))
    # Gervet et al. number combinations by the rank of their rows, compared as strings of 0 and 1.
    ranked = sorted(sets.sets, key=lambda members: sorted((-int(skill) for skill in members), reverse=True))
    return QMatrix(
        _items_by_place(rows, count, name),
        sets,
        skills,
        {members: rank for rank, members in enumerate(ranked)},
    )


def _by_student(group: Categories, key: Categories, rows: Rows, name: str) -> Categories:
    places = key.vocabulary.codes(rows.student.vocabulary)
    if (places < 0).all():
        raise InputError(f"No student of {name} is in {rows.report.source}. Use the same ids in both.")
    rows.report.flagged["students that the table of groups does not list"] = int((places < 0).sum())
    return replace(group, codes=look_up(group.codes, places))


def _json_texts(path: Path) -> dict[Any, Any]:
    """`{id: text}`, or `{name: number}` as AKT stores it."""
    try:
        found = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} is not a JSON object of ids and texts ({error}). Check the file."
        ) from error
    inverted = all(isinstance(value, int) for value in found.values())
    return {value: key for key, value in found.items()} if inverted else found
