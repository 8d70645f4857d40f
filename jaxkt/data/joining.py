"""Earlier and later answers of the same students, as one table."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxkt.data.responses import Column, Responses
from jaxkt.data.vocabulary import UNSEEN, Categories
from jaxkt.errors import InputError

LONGER_THAN_CHANCE = 100


def join(history: Responses | None, later: Responses, everyone: bool = False) -> tuple[Responses, np.ndarray]:
    """The answers of `later`, each student's led by their `history`, and a mask of the rows from `later`.

    Those rows keep their order. They begin a new step, unless both tables were cut from one. With `everyone`,
    students who have only a history are kept too.
    """
    if history is not None:
        later = _knowing_students_of(history, later) if everyone else later
        student = later.students.codes(history.students)[history.student]
        known = np.isin(student, later.student[later.starts])
    if history is None or not (everyone or known.any()):
        return later, np.ones(len(later), bool)
    continued = history.take(known)
    last = continued.starts + continued.lengths - 1
    first = later.starts[np.searchsorted(later.student[later.starts], student[known][last])]
    if known.any():
        _require_earlier(continued, later, last, first)

    step = later.step
    if history.students is not later.students:
        offset = np.zeros(len(later.students), np.int32)
        offset[later.student[first]] = continued.step[last] + 1 - later.step[first]
        step = step + offset[later.student]
    if not everyone:
        history, student = continued, student[known]
    bank, items, combinations = later.bank.extended(history.bank)
    both = replace(
        later,
        student=np.concatenate([student, later.student]),
        item=np.concatenate([items[history.item], later.item]),
        combination=np.concatenate([combinations[history.combination], later.combination]),
        correct=np.concatenate([history.correct, later.correct]),
        step=np.concatenate([history.step, step]),
        source_row=np.concatenate([history.source_row, later.source_row]),
        time=None
        if history.time is None or later.time is None
        else np.concatenate([history.time, later.time]),
        columns=_joined_columns(history.columns, later.columns),
        bank=replace(bank, item_features=bank.item_features or history.bank.item_features),
    )
    order = np.argsort(both.student, kind="stable")
    return both.take(order), order >= len(history)


def _knowing_students_of(history: Responses, later: Responses) -> Responses:
    students, codes = later.students.extended(history.students)
    new, groups = codes >= len(later.students), {}
    for name, group in later.groups.items():
        theirs = history.groups.get(name, Categories(np.full(len(codes), UNSEEN), group.vocabulary))
        groups[name] = _in_turn(group, theirs[new])
    return replace(later, students=students, groups=groups)


def _require_earlier(history: Responses, later: Responses, last: np.ndarray, first: np.ndarray) -> None:
    """Refuse a history that would show a prediction its own answer, or a later one."""
    if history.bank.has_items != later.bank.has_items or history.bank.has_skills != later.bank.has_skills:
        raise InputError("The history and the data must both name items, and both name skills, or neither.")
    if history.students is later.students:
        width = len(later.bank.items)
        ours, theirs = (part.source_row.astype(np.int64) * width + part.item for part in (history, later))
        shared = np.logical_or.reduceat(np.isin(ours, theirs), history.starts)
        too_late = shared | (history.step[last] > later.step[first])
    elif history.time is not None and later.time is not None:
        too_late = history.time[last] > later.time[first]
    else:
        # Without times, only a copy can be told, and only where it is too long to be chance.
        too_late = np.full(len(last), len(later) >= LONGER_THAN_CHANCE and _same_answers(history, later))
    if too_late.any():
        who = later.students.texts[later.student[first[too_late.argmax()]]]
        raise InputError(
            f"The history of student {who!r} does not end before their answers to predict begin. "
            "Give only earlier answers as history."
        )


def _same_answers(history: Responses, later: Responses) -> bool:
    return (
        np.array_equal(history.correct, later.correct)
        and np.array_equal(later.bank.items.codes(history.bank.items)[history.item], later.item)
        and 0 < later.correct.mean() < 1
    )


def _in_turn(first: Categories, second: Categories) -> Categories:
    vocabulary, codes = second.vocabulary.extended(first.vocabulary)
    return Categories(np.concatenate([np.append(codes, UNSEEN)[first.codes], second.codes]), vocabulary)


def _joined_columns(earlier: Mapping[str, Column], later: Mapping[str, Column]) -> dict[str, Column]:
    joined: dict[str, Column] = {}
    for name in later.keys() & earlier.keys():
        old, new = earlier[name], later[name]
        if isinstance(old, Categories) and isinstance(new, Categories):
            joined[name] = _in_turn(old, new)
        elif isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
            joined[name] = np.concatenate([old, new])
    return joined
