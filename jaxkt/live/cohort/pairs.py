"""Rows for the pairs of a student and a skill or item that have met, which are few of all pairs."""

from typing import NamedTuple

import numpy as np

CODE_BITS = 32
SIZE_RATIO = 4  # Each sorted run is at least so many times as long as the next.


def pair_keys(student: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The student's code times 2³², plus the other code. For an `other` of -1, that is 2³² - 1."""
    return student.astype(np.int64) << CODE_BITS | other.astype(np.uint32)


def put_rows(array: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    """`array[places] = rows`, for a matrix. Of several rows for one place, the last stays."""
    if array.size:
        # NumPy copies a row several times faster if it sees it as a single value.
        whole_row = np.dtype((np.void, array.strides[0]))
        array.view(whole_row).put(places, np.ascontiguousarray(rows, array.dtype).view(whole_row))


class SortedRun(NamedTuple):
    """Sorted keys, and the place of each one's row."""

    keys: np.ndarray
    places: np.ndarray

    def merged(self, other: "SortedRun") -> "SortedRun":
        before = self.keys.searchsorted(other.keys)
        return SortedRun(
            np.insert(self.keys, before, other.keys), np.insert(self.places, before, other.places)
        )


class PairRows:
    """A row of integers for each key. A key that was never added has the row at place 0, which is all zeros.

    The keys are kept in a few sorted runs, and a run is merged with the one before when it nears its length.
    With one sorted array, every batch would have to move all the keys.
    """

    def __init__(self, width: int) -> None:
        self.rows = np.zeros((1, width), np.int32)
        self._used = 1
        self._runs: list[SortedRun] = []

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's place in `rows`."""
        distinct, inverse = np.unique(keys, return_inverse=True)
        return self._find_sorted(distinct)[inverse]

    def get(self, keys: np.ndarray) -> np.ndarray:
        return self.rows.take(self.find(keys), axis=0)

    def add(self, keys: np.ndarray) -> np.ndarray:
        """As `find`, but a new key gets a row of its own."""
        distinct, inverse = np.unique(keys, return_inverse=True)
        places = self._find_sorted(distinct)
        new = np.flatnonzero(places == 0)
        if len(new):
            places[new] = self._new_places(len(new))
            run = SortedRun(distinct[new], places[new])
            while self._runs and len(self._runs[-1].keys) < SIZE_RATIO * len(run.keys):
                run = self._runs.pop().merged(run)
            self._runs.append(run)
        return places[inverse]

    def put(self, keys: np.ndarray, rows: np.ndarray) -> None:
        places = self.add(keys)
        put_rows(self.rows, places, rows)

    def contents(self) -> tuple[np.ndarray, np.ndarray]:
        """A copy of all keys, and of their rows."""
        return self._between(0, np.iinfo(np.int64).max)

    def of_student(self, student: int) -> tuple[np.ndarray, np.ndarray]:
        """The codes that a student is paired with, and their rows."""
        keys, rows = self._between(student << CODE_BITS, (student + 1) << CODE_BITS)
        return keys.astype(np.int32), rows

    def _between(self, least: int, beyond: int) -> tuple[np.ndarray, np.ndarray]:
        keys = [np.zeros(0, np.int64)]
        places = [np.zeros(0, np.int32)]
        for run in self._runs:
            start, stop = run.keys.searchsorted([least, beyond])
            keys.append(run.keys[start:stop])
            places.append(run.places[start:stop])
        return np.concatenate(keys), self.rows[np.concatenate(places)]

    def _find_sorted(self, keys: np.ndarray) -> np.ndarray:
        places = np.zeros(len(keys), np.int32)
        for run in self._runs:
            nearest = run.keys.searchsorted(keys)
            found = np.flatnonzero(run.keys.take(nearest, mode="clip") == keys)
            places[found] = run.places[nearest[found]]
        return places

    def _new_places(self, count: int) -> np.ndarray:
        start = self._used
        if start + count > len(self.rows):
            self.rows = with_room(self.rows, start + count)
        self._used += count
        return np.arange(start, self._used)


def with_room(rows: np.ndarray, count: int) -> np.ndarray:
    """At least `count` rows, and at least twice as many as before. The new ones copy the first."""
    more = max(count - len(rows), len(rows))
    return np.concatenate([rows, rows[:1].repeat(more, axis=0)])
