"""The values of live calls, read by the rules of `read`: ids, outcomes, numbers and step labels.

A student's call gives single values. A cohort's gives columns, which are lists or NumPy arrays.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxkt.data.assembly.codes import encode
from jaxkt.data.building import outcome_codes
from jaxkt.data.responses import BLANK
from jaxkt.data.vocabulary import EXACT_IN_A_FLOAT, UNSEEN, id_text, tidy_id
from jaxkt.errors import InputError

Column = list[Any] | np.ndarray
NO_LABEL = ""
SMALL_IDS = 1 << 24  # whole numbers below this index an array, in place of a dictionary
_WRONG_OR_RIGHT = np.int8(0), np.int8(1)


def is_column(values: Any) -> bool:
    return isinstance(values, list | np.ndarray) and getattr(values, "ndim", 1) > 0


def as_list(ids: Any) -> list[Any]:
    """Several ids, or one alone."""
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]


def python_values(column: Column) -> list[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else column


def is_blank(value: Any) -> bool:
    """None, NaN, or the missing value of pandas, which cannot be compared."""
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return is_nan or value is None or type(value).__name__ in ("NAType", "NaTType")


def require_id(value: Any, kind: str) -> None:
    if is_blank(value) or (isinstance(value, str) and not tidy_id(value)):
        raise InputError(f"An answer's {kind} is blank. Give every answer one.")
    if isinstance(value, float | np.floating) and abs(float(value)) >= EXACT_IN_A_FLOAT:
        raise InputError(
            f"The {kind} {value!r} is a float too large to tell ids apart. Give an integer or text."
        )
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise InputError(f"An answer has one {kind}, a number or text, and not {value!r}.")


def outcome(correct: Any) -> np.int8:
    """1, 0 or `BLANK`."""
    if type(correct) in (bool, int) and 0 <= correct <= 1:  # NumPy would take a tenth of a whole update
        return _WRONG_OR_RIGHT[correct]
    value: Any = _spelled_outcome(correct) if isinstance(correct, str) else correct
    if is_blank(value):
        return np.int8(BLANK)
    if np.ndim(value) or value not in (0, 1):
        raise InputError(
            f"correct must be True, False, 1, 0, a word such as 'right', or None, not {correct!r}."
        )
    return np.int8(value)


def outcomes(column: Column) -> np.ndarray:
    array = np.asarray(column)
    if array.dtype.kind in "UO":
        return np.array([outcome(value) for value in python_values(column)], np.int8)
    return outcome_codes(array)


def _spelled_outcome(text: str) -> float | str | None:
    """The score that `text` stands for, None for a blank, or else the text itself."""
    from jaxkt.data.readers.outcomes import MISSING, score  # the readers need Polars

    if text.strip().casefold() in MISSING:
        return None
    return text if math.isnan(score(text)) else score(text)


def numbers(name: str, values: Any) -> np.ndarray:
    """One finite number, or a column of them."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError(f"{name} must be a number for each answer. Fill it in, for instance with 0.")
    return array.astype(np.float64)


def step_labels(values: Any) -> tuple[Any, Any]:
    """Each answer's label as text, and a number from 1 that only answers with the same label share."""
    if not is_column(values):
        return NO_LABEL if is_blank(values) else id_text(values), 1
    coded = encode(values)
    labels = np.array([*coded.vocabulary.texts, NO_LABEL], object)[coded.codes]
    unshared = len(coded.vocabulary) + np.arange(len(labels), dtype=np.int32)
    return labels, 1 + np.where(coded.codes == UNSEEN, unshared, coded.codes)


class IdCodes:
    """The codes of ids as they are given, so that a column is looked up without a loop in Python."""

    def __init__(self) -> None:
        self.known: dict[Any, int] = {}
        self._of_small_ids = np.zeros(0, np.int64)

    def look_up(self, ids: Column, resolve: Callable[[Any], int]) -> np.ndarray:
        """The `known` codes. For the other ids, `resolve` is called, once for each."""
        are_integers = isinstance(ids, np.ndarray) and ids.dtype.kind in "iu" and len(ids) > 0
        if not are_integers or np.min(ids) < 0 or np.max(ids) >= SMALL_IDS:
            return self._of_list(python_values(ids), resolve)
        return self._of_integers(np.asarray(ids), resolve)

    def _of_integers(self, ids: np.ndarray, resolve: Callable[[Any], int]) -> np.ndarray:
        lacking = int(ids.max()) + 1 - len(self._of_small_ids)
        if lacking > 0:
            room = np.full(max(lacking, len(self._of_small_ids)), UNSEEN)
            self._of_small_ids = np.concatenate([self._of_small_ids, room])
        codes = self._of_small_ids.take(ids)
        missing = np.flatnonzero(codes == UNSEEN)
        if len(missing):
            others = ids[missing].tolist()
            codes[missing] = self._of_list(others, resolve)
            # What `resolve` says may hold for this call only, so the array copies only what is `known`.
            self._of_small_ids[ids[missing]] = self._known_codes(others)
        return codes

    def _of_list(self, ids: list[Any], resolve: Callable[[Any], int]) -> np.ndarray:
        codes = self._known_codes(ids)
        missing = np.flatnonzero(codes == UNSEEN).tolist()
        others = [ids[row] for row in missing]
        resolved = {value: resolve(value) for value in dict.fromkeys(others)}
        codes[missing] = [resolved[value] for value in others]
        return codes

    def _known_codes(self, ids: list[Any]) -> np.ndarray:
        try:
            return np.fromiter(map(self.known.get, ids, itertools.repeat(UNSEEN)), np.int64, len(ids))
        except TypeError as error:
            raise InputError(f"An id is a number or text ({error}). Join several skills by '~~'.") from error
