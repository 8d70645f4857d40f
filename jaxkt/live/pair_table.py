"""Rows for the pairs of a student and a skill or item that have met, which are few of all pairs."""

import numpy as np

_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
FIRST_SIZE = 1 << 10


def pair_keys(student: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Students count from 1, so that no key is 0."""
    return student.astype(np.int64) << 32 | other


def write_rows(table: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    """Of several rows for one place, the last stays. As single records, they are written far sooner."""
    if table.size:
        record = f"V{table.strides[0]}"
        table.view(record).put(places, np.ascontiguousarray(rows, table.dtype).view(record))


class PairTable:
    """A hash table that takes whole arrays of keys. A pair that it lacks has a row of zeros."""

    def __init__(self, width: int) -> None:
        self._count = 0
        self.keys, self.rows = np.zeros(FIRST_SIZE, np.int64), np.zeros((FIRST_SIZE, width), np.int32)

    def get(self, keys: np.ndarray) -> np.ndarray:
        return self.rows.take(self._places(keys, claim=False), axis=0)

    def holds(self, keys: np.ndarray) -> np.ndarray:
        return self.keys.take(self._places(keys, claim=False)) != 0

    def claim(self, keys: np.ndarray) -> np.ndarray:
        """Each key's place in `rows`, which holds until the next claim."""
        if 2 * (self._count + keys.size) > len(self.keys):
            old_keys, old_rows = self.contents()
            size = 1 << (3 * (len(old_keys) + keys.size)).bit_length()
            self.keys, self.rows = np.zeros(size, np.int64), np.zeros((size, old_rows.shape[1]), np.int32)
            self._count = 0
            write_rows(self.rows, self._places(old_keys, claim=True), old_rows)
        return self._places(keys, claim=True)

    def put(self, keys: np.ndarray, rows: np.ndarray) -> None:
        places = self.claim(keys)
        write_rows(self.rows, places, rows)

    def contents(self) -> tuple[np.ndarray, np.ndarray]:
        filled = np.flatnonzero(self.keys)
        return self.keys[filled], self.rows[filled]

    def _places(self, keys: np.ndarray, claim: bool) -> np.ndarray:
        size, wanted = len(self.keys), keys.ravel()
        places = (wanted.view(np.uint64) * _SCATTER >> np.uint64(65 - size.bit_length())).view(np.int64)
        waiting, at, stride = np.arange(len(wanted)), places, 0
        while len(waiting):
            there = self.keys.take(at)
            if claim and len(empty := np.flatnonzero(there == 0)):
                # Of several keys that want one place, the last gets it, and the others go on.
                self.keys[at[empty]] = wanted[empty]
                there = self.keys.take(at)
                self._count += len(empty)  # too many, if keys repeat; growing counts them anew
            others, stride = np.flatnonzero((there != wanted) & (there != 0)), stride + 1
            waiting, wanted, at = waiting[others], wanted[others], (at[others] + stride) & size - 1
            places[waiting] = at
        return places.reshape(keys.shape)
