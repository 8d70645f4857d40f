"""Stable sorting and grouping on several columns.

NumPy sorts plain 64-bit words many times faster than it runs `lexsort`, so the keys are packed into words
whose low bits hold the row number. Rows that tie on the bits that fit are sorted again on the rest.
"""

from collections.abc import Iterator, Sequence

import numpy as np

_BLOCK = 2**15  # rows whose temporaries stay in the processor's cache


def stable_order(keys: Sequence[np.ndarray]) -> np.ndarray:
    """The rows sorted by `keys`, the most significant first. Ties keep their order; NaN is not allowed."""
    size = len(keys[0])
    if size < 2:
        return np.arange(size)
    row_bits = (size - 1).bit_length()
    room = 64 - row_bits
    fields = []
    for key in keys:
        fields.append(_Field(key, room))
        room -= fields[-1].packed_bits
    words = np.empty(size, np.uint64)
    for block in _blocks(size):
        word = np.zeros(block.stop - block.start, np.uint64)
        for field in fields:
            if field.packed_bits:
                word <<= field.packed_bits
                word |= field.unsigned(block) >> field.spare_bits
        words[block] = word << row_bits | np.arange(block.start, block.stop, dtype=np.uint64)
    words.sort()

    unfinished = [field for field in fields if field.spare_bits]
    tied = np.zeros(size + 1, bool)  # with the row before
    for block in _blocks(size - 1) if unfinished else ():
        tied[1:][block] = (words[1:][block] ^ words[block]) < 2**row_bits
    words &= 2**row_bits - 1
    order = words.view(np.int64)
    places = np.flatnonzero(tied[:-1] | tied[1:])
    if len(places):
        rows = order[places]
        rest = [
            np.cumsum(~tied[places]),
            *(field.unsigned(rows) & (2**field.spare_bits - 1) for field in unfinished),
        ]
        if not is_sorted(rest):
            order[places] = rows[stable_order(rest)]
    return order


def is_sorted(keys: Sequence[np.ndarray]) -> bool:
    tied = np.True_
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return False
        tied = tied & (key[1:] == key[:-1])
    return True


def run_starts(keys: Sequence[np.ndarray]) -> np.ndarray:
    """True for each row that differs from the row before it in some key."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def latest(marked: np.ndarray) -> np.ndarray:
    """For each row, the last marked row up to and including it; 0 before the first."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))


def first_equal(keys: Sequence[np.ndarray]) -> np.ndarray:
    """For each row, the first row with the same keys."""
    order = stable_order(keys)
    first = np.empty_like(order)
    first[order] = order[latest(run_starts([key[order] for key in keys]))]
    return first


def occurrence(keys: Sequence[np.ndarray]) -> np.ndarray:
    """For each row, how many earlier rows have the same keys."""
    order = stable_order(keys)
    earlier = np.empty_like(order)
    earlier[order] = np.arange(len(order)) - latest(run_starts([key[order] for key in keys]))
    return earlier


class _Field:
    """A key as unsigned integers from 0, of which the top `packed_bits` fit in the room that is left."""

    def __init__(self, key: np.ndarray, room: int) -> None:
        self.key = key
        ends = np.array([key.min(), key.max()])
        self.fractional = key.dtype.kind == "f" and (
            np.abs(ends).max() >= 2**62
            or any((np.trunc(key[block]) != key[block]).any() for block in _blocks(len(key)))
        )
        self.least, most = self._integers(ends)
        bits = ((int(most) - int(self.least)) % 2**64).bit_length()
        self.packed_bits = min(bits, room)
        self.spare_bits = bits - self.packed_bits

    def unsigned(self, rows: slice | np.ndarray) -> np.ndarray:
        return (self._integers(self.key[rows]) - self.least).view(np.uint64)

    def _integers(self, values: np.ndarray) -> np.ndarray:
        if not self.fractional:
            return values.astype(np.int64)
        bits = (values.astype(np.float64) + 0.0).view(np.int64)  # adding 0 turns -0 into 0
        return np.where(bits < 0, bits ^ (2**63 - 1), bits)


def _blocks(size: int) -> Iterator[slice]:
    return (slice(start, min(start + _BLOCK, size)) for start in range(0, size, _BLOCK))
