"""From columns of ids and outcomes to `Responses`, with NumPy alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxkt.data.assembly.answer_order import number_steps, put_in_order
from jaxkt.data.assembly.codes import compact, encode
from jaxkt.data.assembly.copies import drop_copies, drop_second_copy
from jaxkt.data.assembly.item_bank import build_bank
from jaxkt.data.assembly.multi_skill_rows import merge_repeats
from jaxkt.data.assembly.rows import SkillSets, SourceRows, per_key, texts_by_id
from jaxkt.data.bank import NO_SKILL
from jaxkt.data.report import BLANK_OUTCOMES, TIES
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.sort import is_sorted, run_starts
from jaxkt.data.vocabulary import Categories, Column, id_text, rounded_floats
from jaxkt.errors import InputError


def from_arrays(
    *,
    student: Any,
    correct: Any,
    item: Any = None,
    skill: Any = None,
    step: Any = None,
    time: Any = None,
    columns: Mapping[str, Any] | None = None,
    groups: Mapping[str, Any] | None = None,
    item_text: Any = None,
) -> Responses:
    """`Responses` from arrays with one entry an answer, in answering order within each student.

    No rows are merged or dropped.

    Args:
        student, item, skill: integer or string ids. Several skills are joined by `~~`.
        correct: 1, 0, or NaN or `BLANK` for an outcome that is not known.
        step: equal for the answers that a student gave together.
        time: seconds.
        columns, groups: further arrays by name. A group is the same for all of a student's answers.
        item_text: an array, or a mapping from item id to text.
    """
    columns = columns or {}
    groups = groups or {}
    named = {"student": student, "item": item, "skill": skill, "step": step, "time": time}
    for name, values in [*named.items(), *columns.items(), *groups.items()]:
        if values is not None and len(values) != len(correct):
            raise InputError(f"{name} has {len(values):,} entries, but correct has {len(correct):,}.")
    for name, values in ("student", student), ("item", item):
        if isinstance(values, np.ndarray) and rounded_floats(values).any():
            raise InputError(f"{name} holds floats too large to tell ids apart. Give integers or text.")
    rows = SourceRows(
        student=encode(student),
        correct=outcome_codes(correct),
        item=None if item is None else encode(item),
        skills=None if skill is None else SkillSets.split(encode(skill)),
        step=None if step is None else _column(step),
        time=None if time is None else np.array(time, np.float64),
        columns={name: _column(values) for name, values in columns.items()},
    )
    rows.report.rows = len(rows)
    if (rows.student.codes < 0).any():
        raise InputError(f"student[{np.argmin(rows.student.codes)}] is blank. Give every answer a student.")
    for name, values in groups.items():
        rows.groups[name], differing = per_key(rows.student, encode(values))
        if len(differing):
            raise InputError(f"The group {name!r} changes within a student, at entry {differing[0]}.")
    if isinstance(item_text, Mapping):
        rows.item_text = {id_text(name): text for name, text in item_text.items()}
    elif item_text is not None and rows.item is not None:
        rows.item_text = texts_by_id(rows.item, encode(item_text))
    return assemble(rows, merge=False)


def assemble(rows: SourceRows, merge: bool = True) -> Responses:
    """Order the rows, merge repeats and build the bank. `rows` is used up."""
    report = rows.report
    if not len(rows):
        lost = f" Rows: {report.losses()}." if report.losses() else ""
        raise InputError(f"There are no answers in {report.source}.{lost} Check that it is the right one.")
    if merge:
        drop_second_copy(rows)
    put_in_order(rows)
    if merge:
        drop_copies(rows)
        merge_repeats(rows)
    bank, item, combination = build_bank(rows)
    student = compact(rows.student)
    kept_students = rows.student.vocabulary.codes(student.vocabulary)

    report.flagged[BLANK_OUTCOMES] += int(np.count_nonzero(rows.correct == BLANK))
    if rows.skills is not None or rows.q_matrix is not None:
        lacking = bank.combination_skills[:, 0] == bank.skills.code(NO_SKILL)
        report.flagged["answers without a skill"] += int(np.count_nonzero(lacking[combination]))
        if rows.q_matrix is not None and report.flagged["answers without a skill"]:
            bare = bank.items.take(np.unique(item[lacking[combination]])).texts
            report.doubts.append(
                f"The Q-matrix gives no skill to {len(bare):,} answered item(s), such as {bare[0]!r}. "
                f"They share the skill {NO_SKILL}."
            )
    if rows.item is not None:
        report.flagged["answers without an item"] += int(np.count_nonzero(rows.item.codes < 0))
    if rows.time is not None:
        ties = len(rows) - int(np.count_nonzero(run_starts([student.codes, rows.time])))
        report.flagged[TIES] += ties
    # A counter's unary plus drops its zeros.
    report.merged = +report.merged
    report.dropped = +report.dropped
    report.flagged = +report.flagged
    return Responses(
        student=student.codes.astype(np.int32, copy=False),
        item=item,
        combination=combination,
        correct=rows.correct,
        step=number_steps(rows),
        source_row=np.arange(len(rows)) if rows.source_row is None else rows.source_row,
        students=student.vocabulary,
        bank=bank,
        time=rows.time,
        order=_order(rows),
        columns={name: _tidy(column) for name, column in rows.columns.items()},
        groups={name: compact(group[kept_students]) for name, group in rows.groups.items()},
        report=report,
    )


def _order(rows: SourceRows) -> np.ndarray | None:
    """The order column, else numbered steps, else rising serial numbers. It tells which data came first."""
    if rows.order is not None:
        return rows.order
    if isinstance(rows.step, np.ndarray) and "step" in rows.report.roles.values():
        return rows.step
    return rows.serial if rows.serial is not None and is_sorted([rows.student.codes, rows.serial]) else None


def _tidy(column: Column) -> Column:
    if not isinstance(column, Categories):
        return column
    return compact(Categories(column.codes.astype(np.int32), column.vocabulary))


def _column(values: Any) -> Column:
    array = np.asarray(values)
    return array.astype(np.float64) if array.dtype.kind in "biuf" else encode(values)


def outcome_codes(correct: Any) -> np.ndarray:
    values = np.asarray(correct)
    if values.dtype.kind not in "biu":
        try:
            values = np.nan_to_num(values.astype(np.float64), nan=BLANK)
        except (TypeError, ValueError) as error:
            raise InputError(f"correct must hold 1, 0 or NaN: {error}.") from error
    wrong = np.flatnonzero((values != 0) & (values != 1) & (values != BLANK))
    if len(wrong):
        raise InputError(f"correct[{wrong[0]}] is {values[wrong[0]]}. Use 1 for right and 0 for wrong.")
    return values.astype(np.int8)
