"""Stable sorting and grouping on several columns.

NumPy sorts plain 64-bit words many times faster than it runs `lexsort`, so the keys are packed into words
whose low bits hold the row number.
"""

from collections.abc import Iterator, Sequence

import numpy as np


def stable_order(keys: Sequence[np.ndarray]) -> np.ndarray:
    """The rows sorted by `keys`, the most significant first. Ties keep their order; NaN is not allowed."""
    size = len(keys[0])
    index_bits = max(size - 1, 1).bit_length()
    order = None
    for digit in _digits(keys, 64 - index_bits) if size else ():
        packed = digit if order is None else digit[order]
        packed <<= np.uint64(index_bits)
        packed |= np.arange(size, dtype=np.min_scalar_type(size))
        packed.sort()
        packed &= np.uint64(2**index_bits - 1)
        order = packed.view(np.int64) if order is None else order[packed.view(np.int64)]
    return np.arange(size) if order is None else order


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


def _digits(keys: Sequence[np.ndarray], width: int) -> Iterator[np.ndarray]:
    """The keys' bits laid end to end and cut into words of `width` bits, the least significant first."""
    digit, used = np.zeros(len(keys[0]), np.uint64), 0
    for key in reversed(keys):
        value = _unsigned(key)
        bits = int(value.max()).bit_length()
        while used + bits > width:
            taken = width - used
            digit |= (value & np.uint64(2**taken - 1)) << np.uint64(used)
            value >>= np.uint64(taken)
            yield digit
            digit, used, bits = np.zeros(len(key), np.uint64), 0, bits - taken
        value <<= np.uint64(used)
        digit |= value
        used += bits
    if used:
        yield digit


def _unsigned(key: np.ndarray) -> np.ndarray:
    """New unsigned integers, from 0, that sort as `key` does."""
    with np.errstate(invalid="ignore"):
        whole = key.astype(np.int64)
    if key.dtype.kind == "f" and (whole != key).any():
        whole = (key.astype(np.float64, copy=False) + 0.0).view(np.int64)  # adding 0 turns -0 into 0
        np.bitwise_xor(whole, np.int64(2**63 - 1), out=whole, where=whole < 0)
    whole -= whole.min()
    return whole.view(np.uint64)
