"""The ids of a cohort's students, and their codes."""

from typing import Any

import numpy as np

from jaxkt.data.vocabulary import id_text, tidy_id
from jaxkt.live.inputs import Column, IdCodes, require_id

NOBODY = 0  # the code of anyone who has not joined; its state stays empty


class Roster:
    """Attributes:
    ids: in the order of joining. The first has the code 1.
    """

    def __init__(self) -> None:
        self.ids: list[Any] = []
        self._codes = IdCodes()

    def codes(self, students: Column) -> np.ndarray:
        """`NOBODY` for those who have not joined."""
        return self._codes.look_up(students, lambda student: self._code(student, self._tidied(student)))

    def codes_on_joining(self, students: Column) -> tuple[np.ndarray, list[Any]]:
        """The codes as they will be once the newcomers `join`, and the ids of those."""
        newcomers: list[Any] = []
        new_codes: dict[str, int] = {}

        def resolve(student: Any) -> int:
            tidied = self._tidied(student)
            code = self._code(student, tidied)
            if code != NOBODY:
                return code
            text = id_text(tidied)
            if text not in new_codes:
                newcomers.append(tidied)
                new_codes[text] = len(self.ids) + len(newcomers)
            return new_codes[text]

        return self._codes.look_up(students, resolve), newcomers

    def join(self, newcomers: list[Any]) -> None:
        known = self._codes.known
        for student in newcomers:
            self.ids.append(student.item() if isinstance(student, np.generic) else student)
            known[student] = known[id_text(student)] = len(self.ids)

    def _tidied(self, student: Any) -> Any:
        """An id that is known as it stands is left alone."""
        if id_text(student) in self._codes.known:
            return student
        require_id(student, "student")
        return tidy_id(student) if isinstance(student, str) else student

    def _code(self, student: Any, tidied: Any) -> int:
        """It also remembers the spelling `student`, which is then found at once."""
        code = self._codes.known.get(id_text(tidied), NOBODY)
        if code != NOBODY:
            self._codes.known[student] = code
        return code
