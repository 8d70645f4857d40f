"""Reading a Q-matrix: which skills each item needs."""

import zipfile
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from jaxkt.data.assembly.codes import look_up
from jaxkt.data.assembly.rows import QMatrix, SkillSets, SourceRows, texts_by_id
from jaxkt.data.readers import names
from jaxkt.data.readers.formats.ids import doubt_lookalikes, doubt_unsplit, skill_sets
from jaxkt.data.readers.options import ReadOptions
from jaxkt.data.readers.outcomes import score
from jaxkt.data.readers.side_tables.tables import ITEM_KEYS, ITEM_TEXTS, key_column, open_side_table
from jaxkt.data.readers.sources.archives import check_archive
from jaxkt.data.readers.sources.cells import MISSING, Cells
from jaxkt.data.readers.sources.open import ROW_LABELS, as_path
from jaxkt.data.readers.sources.table import listing, name_key
from jaxkt.data.vocabulary import Categories, Vocabulary, id_text
from jaxkt.errors import InputError


def read_q_matrix(source: object, options: ReadOptions, rows: SourceRows) -> QMatrix:
    """A mapping from item to skills, a long or wide table, or a matrix of 0 and 1 with one row an item."""
    path = as_path(source)
    if isinstance(source, Mapping):
        lists = [[] if cell is None else [cell] if np.isscalar(cell) else cell for cell in source.values()]
        return QMatrix(Vocabulary.of(source), SkillSets.of(map(id_text, skills) for skills in lists))
    if isinstance(source, np.ndarray | list) or hasattr(source, "tocsr") or (path and path.suffix == ".npz"):
        return _from_matrix(source, path, rows)
    table = open_side_table(source, options, "the Q-matrix")
    item = key_column(table, options.item, ITEM_KEYS)
    skill = key_column(table, options.skill, [*names.SKILL, "subject_id"])
    text = table.find(*names.ALIASES["skill_text"])
    cells = Cells(
        table, table.columns if skill is None or item is None else [item, skill, *filter(None, [text])]
    )
    if item is None:
        first = [name for name in table.columns[:1] if name != skill and not _is_binary(cells.labels(name))]
        item = next(iter(first), ROW_LABELS if _has_row_labels(cells) else None)
    others = [name for name in table.columns if name not in (item, ROW_LABELS)]
    if skill is None and len(others) == 1 and not _is_binary(cells.labels(others[0])):
        skill = others[0]
    if item is not None and skill is not None:
        if text is not None and text != skill:
            rows.skill_text |= texts_by_id(cells.labels(skill), cells.labels(text))
        sets = skill_sets(cells.labels(skill), options.skill_separator)
        doubt_lookalikes(rows.report, skill, cells.labels(skill))
        if options.skill_separator is None:
            doubt_unsplit(rows.report, skill, sets)
        return _united(cells.labels(item), sets)
    texts = names.keys(ITEM_TEXTS)
    return _from_wide(
        cells, item, [name for name in others if table.is_named(name) and name_key(name) not in texts], rows
    )


def _from_wide(cells: Cells, item: str | None, skills: list[str], rows: SourceRows) -> QMatrix:
    marks = {name: np.array([_mark(cell) for cell in cells.labels(name).vocabulary.texts]) for name in skills}
    remarks = [name for name in skills if len(marks[name]) and np.isnan(marks[name]).all()]
    if 0 < 2 * len(remarks) < len(skills):
        rows.report.doubts.append(f"{cells.table.name}: {listing(remarks)} holds text, so is no skill.")
        skills = [name for name in skills if name not in remarks]
    needed = np.zeros((cells.height, len(skills)), bool)
    filled = np.zeros(cells.height, bool)
    for place, name in enumerate(skills):
        column = cells.labels(name)
        problem = (
            "is not 0 or 1. A Q-matrix has one such column a skill, or else the columns 'item' and 'skill'."
        )
        cells.refuse(name, column, (marks[name] != 0) & (marks[name] != 1), problem)
        needed[:, place] = look_up(marks[name] == 1, column.codes, False)
        filled |= column.codes >= 0
    sets = SkillSets.of([skills[place] for place in np.flatnonzero(row)] for row in needed)
    if item is None:
        return QMatrix(
            _items_by_place(rows, int(filled.sum()), cells.table.name), sets[filled], tuple(skills)
        )
    return replace(_united(cells.labels(item), sets), unused_skills=tuple(skills))


def _mark(cell: str) -> float:
    if cell.casefold() in MISSING:
        return 0
    return 1 if cell.casefold() == "x" else score(cell)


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


def _items_by_place(rows: SourceRows, count: int, name: str) -> Vocabulary:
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
        f"{name} has {count:,} rows and no item ids, and these do not line up with the {len(answered):,} "
        f"items of {rows.report.source}. Add an 'item' column to it."
    )


def _from_matrix(source: object, path: Path | None, rows: SourceRows) -> QMatrix:
    from scipy import sparse

    name = str(path or "The Q-matrix")
    try:
        if path:
            check_archive(path)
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
    needed = [skills[place] for place in matrix.indices.tolist()]
    ends = matrix.indptr.tolist()
    sets = SkillSets.of(needed[start:end] for start, end in pairwise(ends))
    return QMatrix(_items_by_place(rows, count, name), sets, skills)
