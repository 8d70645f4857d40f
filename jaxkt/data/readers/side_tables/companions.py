"""Finding and attaching side tables: those that the user names, else those that lie beside the file."""

import re
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxkt.data.assembly.codes import recode
from jaxkt.data.assembly.rows import QMatrix, SkillSets, SourceRows, texts_by_id
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.side_tables.q_matrix import read_q_matrix
from jaxkt.data.readers.side_tables.tables import (
    add_answer_times,
    add_controls,
    open_side_table,
    read_groups,
    read_texts,
)
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.data.readers.sources.open import as_path
from jaxkt.data.readers.sources.table import listing, name_key
from jaxkt.data.vocabulary import UNSEEN, Categories
from jaxkt.errors import InputError

# A file without skills may have its Q-matrix beside it, and then the texts that go with that.
_Q_MATRICES = {
    "q_matrix.csv": ("items.csv", None),
    "q.txt": (None, "qnames.txt"),
    "Question_KC_Relationships.csv": ("Questions.csv", "KCs.csv"),
}


def find_companions(path: Path, rows: SourceRows) -> dict[str, Path]:
    """The side tables that the file's format keeps beside it, or in a folder of such files, by option."""

    def beside(*patterns: str | None) -> Path | None:
        folders = [path, path.parent] if path.is_dir() else [path.parent]
        found = [
            file for pattern in filter(None, patterns) for folder in folders for file in folder.glob(pattern)
        ]
        return found[0] if len(found) == 1 and found[0] != path else None

    found: dict[str, Path | None] = {}
    match rows.report.format:
        case "gervet":
            found = {"q_matrix": beside("q_mat.npz")}
        case "educdm":
            found = {"q_matrix": beside("item.csv")}
        case "three-line" | "three-line-items" | "four-line":
            found = {"skill_text": beside("skill.json")}
            found["q_matrix"] = beside("*qid_sid_sname") if rows.report.format != "four-line" else None
        case "eedi":
            for name, pattern in _eedi_tables(path).items():
                found[name] = beside(pattern) or beside(f"../metadata/{pattern}")
    if not any(found.values()) and rows.skills is None and rows.item is not None:
        for name, (items, skills) in _Q_MATRICES.items():
            if beside(name):
                found = {"q_matrix": beside(name), "item_text": beside(items), "skill_text": beside(skills)}
    return {name: file for name, file in found.items() if file}


def attach_side_tables(rows: SourceRows, path: Path | None, options: ReadOptions) -> None:
    report = rows.report
    columns = {name_key(name) for name in report.roles}

    def is_table(given: object) -> bool:
        return given is not None and not (isinstance(given, str) and name_key(given) in columns)

    found = find_companions(path, rows) if path and options.companions else {}
    offered = {"q_matrix": options.q_matrix, "item_text": options.item_text, "skill_text": options.skill_text}
    named = {name: given for name, given in offered.items() if is_table(given)}
    if "q_matrix" in found and found["q_matrix"].name in _Q_MATRICES:
        found = found if _covers(found["q_matrix"], options, rows) else {}
    if options.skill is not None or (
        "q_matrix" in named and as_path(named["q_matrix"]) != found.get("q_matrix")
    ):
        found = {name: file for name, file in found.items() if name not in ("q_matrix", "skill_text")}
    chosen = {**found, **named}

    if "q_matrix" in chosen and rows.q_matrix is None:
        _attach_q_matrix(rows, chosen["q_matrix"], options)

    def texts_of(kind: str, ids: Iterable[Any]) -> dict[str, str]:
        table = chosen[f"{kind}_text"]
        texts = read_texts(table, kind, options)
        if f"{kind}_text" in named and texts.keys().isdisjoint(map(str, ids)):
            raise InputError(f"No {kind} of {_name(table)} is in {report.source}. Use the same ids in both.")
        return texts

    if "item_text" in chosen:
        rows.item_text |= texts_of("item", rows.item.vocabulary.texts if rows.item else ())
    if "skill_text" in chosen:
        sets = rows.skills.sets if rows.skills else []
        listed = rows.q_matrix.skills.sets if rows.q_matrix else []
        rows.skill_text |= texts_of("skill", frozenset().union(*sets, *listed))
        if report.format == "eedi" and rows.q_matrix is not None and "skill_text" in found:
            rows.q_matrix = _most_specific(rows.q_matrix, found["skill_text"], options)
    if "times" in found and rows.time is None:
        add_answer_times(found["times"], options, rows)
    group_tables = [found["groups"]] if "groups" in found else []
    group_tables += filter(is_table, _listed(options.groups))
    _attach_groups(rows, group_tables, options)
    if report.format == "eedi" and "groups" in found and "Gender" in rows.groups:
        gender = rows.groups["Gender"]
        unspecified = gender.codes == gender.vocabulary.code(0)
        rows.groups["Gender"] = Categories(np.where(unspecified, UNSEEN, gender.codes), gender.vocabulary)
    if options.controls is not None:
        add_controls(options.controls, options, rows)
        chosen["controls"] = options.controls
    report.side_tables = {name: _name(table) for name, table in chosen.items()} | report.side_tables


def _eedi_tables(path: Path) -> dict[str, str]:
    """The two pairs of tasks number their students and questions differently, so each has its own tables."""
    task = re.search(r"task_([1-4])", path.name)
    tasks = "" if task is None else "1_2" if task[1] in "12" else "3_4"
    return {
        "q_matrix": f"question_metadata*{tasks}.csv",
        "groups": f"student_metadata*{tasks}.csv",
        "times": f"answer_metadata*{tasks}.csv",
        "skill_text": "subject_metadata.csv",
    }


def _as_ids(cells: SkillSets) -> Categories:
    """A column that was read as skills, and turns out to hold other ids."""
    return recode(cells.codes, [min(ids, default="") for ids in cells.sets])


def _listed(given: object) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _attach_groups(rows: SourceRows, tables: list[Any], options: ReadOptions) -> None:
    report = rows.report
    for table in tables:
        if not isinstance(table, str) or Path(table).expanduser().exists():
            rows.groups |= read_groups(table, options, rows)
            report.side_tables["groups"] = _name(table)
    for name in tables:
        if isinstance(name, str) and name not in rows.groups and not Path(name).expanduser().exists():
            raise InputError(
                f"{option('groups')}: {name!r} is neither a file nor a column of {report.source}, which has "
                f"{listing([*report.roles, *rows.groups])}."
            )


def _attach_q_matrix(rows: SourceRows, source: object, options: ReadOptions) -> None:
    report = rows.report
    if report.format == "three-line" and rows.skills is not None:
        # With a Q-matrix, the one line of ids is of items.
        rows.item = _as_ids(rows.skills)
        rows.skills = None
        report.roles = {role: role for role in ("student", "item", "correct")}
    if rows.item is None:
        raise InputError(
            f"A Q-matrix needs items, and {report.source} has none. Name their column with {option('item')}."
        )
    rows.q_matrix = read_q_matrix(source, options, rows)
    if (rows.q_matrix.items.codes(rows.item.vocabulary) < 0).all():
        raise InputError(
            f"The Q-matrix {_name(source)} lists {listing(rows.q_matrix.items.texts, 3)}, but the items of "
            f"{report.source} are {listing(rows.item.vocabulary.texts, 3)}. Use the same ids in both."
        )
    if not any(rows.q_matrix.skills.sets):
        raise InputError(
            f"The Q-matrix {_name(source)} gives no item a skill. "
            "Fill in a 'skill' column, or one column of 0 and 1 a skill."
        )
    if report.format == "gervet":
        # Its column of skills numbers their combinations, and those numbers would pass for skills.
        report.roles = {name: "unused" if role == "skill" else role for name, role in report.roles.items()}
    rows.one_step |= report.format == "educdm"


def _covers(file: Path, options: ReadOptions, rows: SourceRows) -> bool:
    """A file with a common name may belong to other data, so it must list every item to be used."""
    assert rows.item is not None
    try:
        # Reading adds to the texts and the report, so the trial gets copies of them.
        trial = replace(rows, skill_text={}, report=deepcopy(rows.report))
        listed = read_q_matrix(file, options, trial).items
        if (listed.codes(rows.item.vocabulary) >= 0).all():
            return True
        reason = "it does not list every item"
    except InputError as error:
        reason = str(error).rstrip(".")
    rows.report.doubts.append(f"{file} is not used: {reason}.")
    return False


def _most_specific(q_matrix: QMatrix, tree: Path, options: ReadOptions) -> QMatrix:
    """Eedi tags a question with whole paths of its subject tree; only their ends tell questions apart."""
    table = open_side_table(tree, options, "the subjects")
    subject, parent = (table.require(name, "the subject tree") for name in ("SubjectId", "ParentId"))
    cells = Cells(table, [subject, parent])
    parents = texts_by_id(cells.labels(subject), cells.labels(parent))
    ends = SkillSets.of(
        members - {parents.get(member) for member in members} for members in q_matrix.skills.sets
    )
    return replace(q_matrix, skills=ends[q_matrix.skills.codes])


def _name(table: object) -> str:
    return str(as_path(table) or "the table given")
