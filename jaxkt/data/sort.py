"""Stable sorting and grouping on several columns.

NumPy sorts single 64-bit words several times faster than it runs `lexsort`, with which reading a shuffled log
of 10 million rows takes twice as long. So a row's keys are packed into one word, above its row number.
"""

from collections.abc import Sequence

import numpy as np

WORD_BITS = 64


def stable_order(keys: Sequence[np.ndarray]) -> np.ndarray:
    """The rows sorted by `keys`, the most significant first. Ties keep their order; NaN is not allowed."""
    size = len(keys[0])
    if size < 2:
        return np.arange(size)
    row_bits = (size - 1).bit_length()
    words, leftovers = _packed(keys, WORD_BITS - row_bits)
    words <<= row_bits
    words |= np.arange(size, dtype=np.uint64)
    words.sort()
    order = (words & (2**row_bits - 1)).view(np.int64)
    if leftovers:
        words >>= row_bits
        _break_ties(order, run_starts([words]), leftovers)
    return order


def _packed(keys: Sequence[np.ndarray], room: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The first `room` bits of each row's keys as one word, and the bits that did not fit as further keys."""
    words = np.zeros(len(keys[0]), np.uint64)
    leftovers = []
    for key in keys:
        if not room:
            leftovers.append(key)
            continue
        values = _offsets(key)
        bits = int(values.max()).bit_length()
        if bits > room:
            mask = 2 ** (bits - room) - 1
            leftovers.append(values.astype(np.min_scalar_type(mask)) & mask)
            values >>= bits - room
            bits = room
        words <<= bits
        words |= values
        room -= bits
    return words, leftovers


def _break_ties(order: np.ndarray, starts: np.ndarray, keys: Sequence[np.ndarray]) -> None:
    """Sort each run of `order` by `keys`, in place. `starts` is true where a run begins."""
    is_alone = starts & np.append(starts[1:], True)
    places = np.flatnonzero(~is_alone)
    rows = order[places]
    tied_keys = [np.cumsum(starts[places]), *(key[rows] for key in keys)]
    if not is_sorted(tied_keys):
        order[places] = rows[stable_order(tied_keys)]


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


def spread_sample(values: np.ndarray, count: int) -> np.ndarray:
    """About `count` evenly spaced values. The stride is odd, so that it sees both of two that alternate."""
    return values[:: (len(values) // count) | 1]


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


def _offsets(key: np.ndarray) -> np.ndarray:
    """Unsigned 64-bit integers from 0 that sort as `key` does."""
    if key.dtype.kind == "f" and not _are_whole(key):
        # Floats sort as their bits do, once the bits after the sign of a negative one are inverted.
        # Adding 0 turns -0 into 0.
        integers = np.add(key, 0.0, dtype=np.float64).view(np.int64)
        integers[integers < 0] ^= 2**63 - 1
    else:
        integers = key.astype(np.int64)
    integers -= integers.min()
    return integers.view(np.uint64)


def _are_whole(floats: np.ndarray) -> bool:
    """Whether all are integers that int64 holds. As such they need far fewer bits."""
    return bool(floats.min() > -(2**62) and floats.max() < 2**62 and (np.trunc(floats) == floats).all())
