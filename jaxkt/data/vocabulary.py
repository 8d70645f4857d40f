"""The user's own ids, and the integer codes that stand for them."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

UNSEEN = -1
WHOLE_WITH_POINT = re.compile(r"-?\d+\.0")
EXACT_IN_A_FLOAT = 2**53  # whole numbers from here on share their float with their neighbours


def id_text(value: object) -> str:
    """The text by which an id is matched: 7, 7.0 and "7" are one id, and "007" is another."""
    if type(value) not in (str, int) and isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def tidy_id(text: str) -> str:
    """One id as `read` would take it from a cell."""
    text = unicodedata.normalize("NFC", text.strip().strip("\0\ufeff\u200b")).replace("\xa0", " ")
    return text[:-2] if WHOLE_WITH_POINT.fullmatch(text) else text


def rounded_floats(values: np.ndarray) -> np.ndarray:
    """A mask of the floats that are too large to differ from the next whole number."""
    if values.dtype.kind != "f":
        return np.zeros(values.shape, bool)
    return np.abs(np.spacing(values)) > 1


def id_order(text: str) -> tuple[int, str]:
    """Sort key of ids. Shorter ones come first, so numbers sort alike as text and as integers."""
    return len(text), text


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Distinct ids; an id's code is its position. `ids` holds integers or `str` objects."""

    ids: np.ndarray
    # The vocabulary that this one was taken from, and its codes there, to map between them without text.
    origin: tuple["Vocabulary", np.ndarray] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, ids: Iterable[Any]) -> Self:
        """Distinct ids in the given order. They stay integers if all of them are."""
        values = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
        if values and all(type(value) is int and abs(value) < 2**63 for value in values):
            return cls(np.array(values, dtype=np.int64))
        return cls(np.array([id_text(value) for value in values], dtype=object))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def texts(self) -> list[str]:
        return [str(value) for value in self.ids.tolist()]

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.texts)}

    def code(self, value: object) -> int:
        """The code of one id, as it is spelled or else tidied, or `UNSEEN`."""
        text = id_text(value)
        code = self._codes.get(text)
        return self._codes.get(tidy_id(text), UNSEEN) if code is None else code

    def codes(self, other: "Vocabulary") -> np.ndarray:
        """For each id of `other`, its code here, or `UNSEEN`."""
        if other is self:
            return np.arange(len(self), dtype=np.int32)
        if other.origin is not None and other.origin[0] is self:
            return other.origin[1].astype(np.int32)
        if self.origin is not None and self.origin[0] is other:
            codes = np.full(len(other), UNSEEN, np.int32)
            codes[self.origin[1]] = np.arange(len(self))
            return codes
        known = self._codes
        return np.fromiter((known.get(text, UNSEEN) for text in other.texts), np.int32, len(other))

    def take(self, codes: np.ndarray) -> "Vocabulary":
        return Vocabulary(self.ids[codes], (self, np.arange(len(self))[codes]))

    def extended(self, other: "Vocabulary") -> tuple["Vocabulary", np.ndarray]:
        """These ids followed by the new ones of `other`, and the code there of each id of `other`."""
        codes = self.codes(other)
        new = np.flatnonzero(codes == UNSEEN)
        if not len(new):
            return self, codes
        codes[new] = len(self) + np.arange(len(new))
        return Vocabulary.of(self.ids.tolist() + other.ids[new].tolist()), codes


@dataclass(frozen=True, eq=False)
class Categories:
    """A categorical column. A code of `UNSEEN` is a blank."""

    codes: np.ndarray
    vocabulary: Vocabulary

    def __getitem__(self, rows: np.ndarray | slice) -> "Categories":
        return Categories(self.codes[rows], self.vocabulary)


Column = np.ndarray | Categories


def comparable(column: Column) -> np.ndarray:
    """Numbers that are equal where the cells of `column` are."""
    return column.codes if isinstance(column, Categories) else column
