"""Rows for the pairs of a student and a skill or item that have met, which are few of all pairs."""

import numpy as np

EMPTY = 0  # No key that is added is 0, as students' codes count from 1.
FIRST_SIZE = 1 << 10
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over it, the usual multiplier for mixing bits


def pair_keys(student: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The student's code times 2³², plus the other code. For an `other` of -1, that is 2³² - 1."""
    return student.astype(np.int64) << 32 | other.astype(np.uint32)


def put_rows(array: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    """`array[places] = rows`, for a matrix. Of several rows for one place, the last stays."""
    if array.size:
        # NumPy copies a row several times faster if it sees it as a single value.
        whole_row = np.dtype((np.void, array.strides[0]))
        array.view(whole_row).put(places, np.ascontiguousarray(rows, array.dtype).view(whole_row))


class PairRows:
    """A row of integers for each key. A key that was never added has a row of zeros.

    It is a hash map with open addressing, which takes whole arrays of keys. With a `dict`, or with sorted
    keys and `searchsorted`, a cohort's batches take about twice as long.

    Attributes:
        keys: the key at each place, or `EMPTY`. Their number is a power of two, and at most half are taken.
        rows: the row at each place.
    """

    def __init__(self, width: int) -> None:
        self._reset(FIRST_SIZE, width)

    def get(self, keys: np.ndarray) -> np.ndarray:
        return self.rows.take(self._places(keys, adding=False), axis=0)

    def holds(self, keys: np.ndarray) -> np.ndarray:
        return self.keys.take(self._places(keys, adding=False)) != EMPTY

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Each key's place in `rows`, which it keeps until the next keys are added."""
        if 2 * (self._taken + keys.size) > len(self.keys):
            old_keys, old_rows = self.contents()
            self._reset(2 ** (3 * (len(old_keys) + keys.size)).bit_length(), self.rows.shape[1])
            put_rows(self.rows, self._places(old_keys, adding=True), old_rows)
        return self._places(keys, adding=True)

    def put(self, keys: np.ndarray, rows: np.ndarray) -> None:
        places = self.add(keys)
        put_rows(self.rows, places, rows)

    def contents(self) -> tuple[np.ndarray, np.ndarray]:
        """A copy of all keys, and of their rows."""
        taken = np.flatnonzero(self.keys)
        return self.keys[taken], self.rows[taken]

    def _reset(self, size: int, width: int) -> None:
        self.keys = np.zeros(size, np.int64)
        self.rows = np.zeros((size, width), np.int32)
        self._taken = 0  # an upper bound, as keys that want one place are each counted

    def _places(self, keys: np.ndarray, adding: bool) -> np.ndarray:
        """Where each key is, or else the empty place that it would have. With `adding`, it takes that."""
        size = len(self.keys)
        wanted = keys.ravel()
        # A key first tries the place that the top bits of its hash name, then 1 further, 2 more, and so on.
        spare_bits = np.uint64(64 - (size - 1).bit_length())
        tried = (wanted.view(np.uint64) * GOLDEN_RATIO >> spare_bits).view(np.int64)
        places = tried
        searching = np.arange(len(wanted))
        stride = 0
        while len(searching):
            found = self.keys.take(tried)
            if adding:
                # Of several keys that want one empty place, the last gets it, and the others search on.
                empty = np.flatnonzero(found == EMPTY)
                claimed = tried[empty]
                self.keys[claimed] = wanted[empty]
                found[empty] = self.keys.take(claimed)
                self._taken += len(empty)
            collided = np.flatnonzero((found != wanted) & (found != EMPTY))
            stride += 1
            searching = searching[collided]
            wanted = wanted[collided]
            tried = (tried[collided] + stride) & (size - 1)
            places[searching] = tried
        return places.reshape(keys.shape)
