"""From ids to integer codes, in the one order that every vocabulary has."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxkt.data.vocabulary import UNSEEN, Categories, Vocabulary, id_text

_BLOCK = 2**18


def encode(values: Any) -> Categories:
    """Code an array of ids. None, NaN and empty text are blanks."""
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.dtype.kind in "iu" and len(array) and array.min() >= 0 and array.max() < 4 * len(array):
        every_id = Vocabulary(np.arange(int(array.max()) + 1))
        return compact(Categories(array.astype(np.int32), every_id))
    if array.dtype.kind in "iuf":
        distinct, codes = np.unique(array, return_inverse=True)
        return recode(codes, distinct.tolist())
    cells = array.tolist()
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return recode(np.fromiter(map(places.__getitem__, cells), np.int32, len(cells)), places)


def recode(codes: np.ndarray, values: Iterable[Any]) -> Categories:
    """`codes` index `values`, which may repeat, be blank, or come in any order."""
    ids = [value if type(value) is str else _plain(value) for value in values]
    vocabulary = sorted_vocabulary(value for value in ids if value != "")
    places = np.fromiter(map(vocabulary.code, ids), np.int32, len(ids))
    return Categories(look_up(places, codes), vocabulary)


def sorted_vocabulary(ids: Iterable[Any]) -> Vocabulary:
    """The distinct ids in `id_order`. They stay integers if all of them are."""
    distinct = set(ids)
    if all(type(value) is int for value in distinct):
        return Vocabulary.of(sorted(sorted(distinct, key=str), key=lambda value: len(str(value))))
    texts = sorted({value if type(value) is str else id_text(value) for value in distinct})
    return Vocabulary(np.array(sorted(texts, key=len), dtype=object))


def compact(column: Categories) -> Categories:
    """The same column, without the ids that it does not use."""
    used = np.zeros(len(column.vocabulary) + 1, bool)
    for start in range(0, len(column.codes), _BLOCK):
        used[column.codes[start : start + _BLOCK]] = True
        if used[:-1].all():
            return column
    places = used.cumsum(dtype=np.int32) - 1
    places[-1] = UNSEEN
    return Categories(places[column.codes], Vocabulary(column.vocabulary.ids[used[:-1]]))


def narrowest(size: int) -> np.dtype:
    """The smallest type for codes of `size` ids. On long tables, allocating memory is most of the cost."""
    return np.min_scalar_type(-size - 2)


def look_up(values: np.ndarray, codes: np.ndarray, blank: float = UNSEEN) -> np.ndarray:
    """`values[codes]`, with `blank` where a code is `UNSEEN`."""
    return np.concatenate([values, np.array([blank], values.dtype)])[codes]


def _plain(value: object) -> int | str:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) is int else id_text(value)
