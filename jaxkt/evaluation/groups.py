"""Students in groups, one of which is the reference for the others."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxkt.data.responses import Responses
from jaxkt.data.vocabulary import UNSEEN, id_order, id_text
from jaxkt.errors import InputError

MOST_GROUPS = 100
FEWEST_STUDENTS = 5
UNKNOWN = ("", "unknown", "unspecified", "not specified", "missing", "na", "n/a", "nan", "null", "?")


class Groups(NamedTuple):
    """`of_answer` is a place in `names`, where the reference comes first, or -1 for an unknown group."""

    names: list[Any]
    of_answer: np.ndarray
    students: np.ndarray
    unknown_students: int

    @classmethod
    def of(cls, data: Responses, by: str, reference: object = None, unknown: object = ()) -> "Groups":
        """By default the reference is the largest. `unknown` lists values that stand for no group."""
        named = [name for name in data.groups if name == by] or [
            name for name in data.groups if name.casefold() == str(by).casefold()
        ]
        if not named:
            known = f"It has {', '.join(data.groups)}" if data.groups else "Read it with groups=, or --groups"
            raise InputError(f"The data has no student group {by!r}. {known}.")
        group = data.groups[named[0]]
        texts = group.vocabulary.texts
        codes = group.codes[data.student]
        if isinstance(unknown, str) or not isinstance(unknown, Iterable):
            unknown = [unknown]
        listed = [id_text(value) for value in unknown]
        if strangers := [value for value in listed if value not in texts]:
            raise InputError(
                f"No student has the {by} {strangers[0]!r}. The values are {', '.join(texts[:10])}."
            )
        sizes = np.bincount(codes[data.starts][codes[data.starts] != UNSEEN], minlength=len(texts))
        real = [
            code
            for code in np.flatnonzero(sizes).tolist()
            if texts[code] not in listed and texts[code].strip().casefold() not in UNKNOWN
        ]
        if not 2 <= len(real) <= MOST_GROUPS:
            raise InputError(
                f"{by} has {len(real):,} known group(s). Comparing needs from 2 to {MOST_GROUPS}."
            )
        real.sort(key=lambda code: id_order(texts[code]))
        first = max(real, key=sizes.__getitem__) if reference is None else group.vocabulary.code(reference)
        if first not in real:
            raise InputError(
                f"No student has the {by} {reference!r}. Choose the reference among the known groups."
            )
        order = [first, *(code for code in real if code != first)]
        place = np.full(len(texts) + 1, -1)
        place[order] = np.arange(len(order))
        return cls(
            names=group.vocabulary.ids[order].tolist(),
            of_answer=place[codes],
            students=sizes[order],
            unknown_students=data.n_students - int(sizes[order].sum()),
        )

    def fault(self, place: int, correct: np.ndarray) -> str | None:
        """Why no figure can be given for that group. `correct` has every answer's outcome."""
        if self.students[place] < FEWEST_STUDENTS:
            return f"only {self.students[place]} student(s), of the {FEWEST_STUDENTS} needed"
        outcomes = correct[self.of_answer == place]
        if outcomes.min() == outcomes.max():
            return f"every answer is {'right' if outcomes[0] else 'wrong'}"
        return None

    def require_comparable(self, correct: np.ndarray) -> None:
        faults = [self.fault(place, correct) for place in range(len(self.names))]
        if faults[0] or all(faults[1:]):
            place = 0 if faults[0] else 1
            raise InputError(
                f"The groups cannot be compared. In the group {self.names[place]!r}: {faults[place]}."
            )
