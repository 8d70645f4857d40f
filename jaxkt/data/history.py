"""Earlier and later answers of the same students, as one table."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxkt.data.leaks import require_earlier
from jaxkt.data.responses import Responses, times_of
from jaxkt.data.vocabulary import UNSEEN, Categories, Column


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
        require_earlier(continued, later, last, first)

    step = later.step
    if history.students is not later.students:
        offset = np.zeros(len(later.students), np.int32)
        offset[later.student[first]] = continued.step[last] + 1 - later.step[first]
        step = step + offset[later.student]
    if not everyone:
        history = continued
        student = student[known]
    bank, items, combinations = later.bank.extended(history.bank)
    both = replace(
        later,
        student=np.concatenate([student, later.student]),
        item=np.concatenate([items[history.item], later.item]),
        combination=np.concatenate([combinations[history.combination], later.combination]),
        correct=np.concatenate([history.correct, later.correct]),
        step=np.concatenate([history.step, step]),
        source_row=np.concatenate([history.source_row, later.source_row]),
        time=_joined_times(history, later),
        order=None,
        columns=_joined_columns(history.columns, later.columns),
        bank=replace(bank, item_features=bank.item_features or history.bank.item_features),
    )
    order = np.argsort(both.student, kind="stable")
    return both.take(order), order >= len(history)


def _joined_times(history: Responses, later: Responses) -> np.ndarray | None:
    earlier_times = times_of(history)
    later_times = times_of(later)
    if earlier_times is None or later_times is None:
        return None
    return np.concatenate([earlier_times, later_times])


def _knowing_students_of(history: Responses, later: Responses) -> Responses:
    students, codes = later.students.extended(history.students)
    new = codes >= len(later.students)
    groups = {}
    for name, group in later.groups.items():
        theirs = history.groups.get(name, Categories(np.full(len(codes), UNSEEN), group.vocabulary))
        groups[name] = _concatenated(group, theirs[new])
    return replace(later, students=students, groups=groups)


def _concatenated(first: Categories, second: Categories) -> Categories:
    vocabulary, codes = second.vocabulary.extended(first.vocabulary)
    return Categories(np.concatenate([np.append(codes, UNSEEN)[first.codes], second.codes]), vocabulary)


def _joined_columns(earlier: Mapping[str, Column], later: Mapping[str, Column]) -> dict[str, Column]:
    joined: dict[str, Column] = {}
    for name in later.keys() & earlier.keys():
        old = earlier[name]
        new = later[name]
        if isinstance(old, Categories) and isinstance(new, Categories):
            joined[name] = _concatenated(old, new)
        elif isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
            joined[name] = np.concatenate([old, new])
    return joined
