"""Values that wait on disk. The files have no names, so they go when the process does, however it ends."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import IO, Any, TypeVar

from jaxkt.background import ahead
from jaxkt.errors import InputError

T = TypeVar("T")
U = TypeVar("U")
MOST_BYTES_IN_MEMORY = 10**8


class Lazy(Sequence[T]):
    """Values that are made anew whenever they are asked for. A loop has the next one made meanwhile."""

    def __init__(self, count: int, make: Callable[[int], T]) -> None:
        self._count = count
        self._make = make

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._make(range(self._count)[index])

    def __iter__(self) -> Iterator[T]:
        return ahead(map(self._make, range(self._count)))

    def mapped(self, function: Callable[[T], U]) -> "Lazy[U]":
        return Lazy(self._count, lambda index: function(self._make(index)))

    def only(self, places: Sequence[int]) -> "Lazy[T]":
        return Lazy(len(places), lambda index: self._make(places[index]))


def spilled(values: Iterable[T]) -> Lazy[T]:
    """`values`, written to a file that only this process can reach."""
    starts: list[int] = []
    lock = threading.Lock()
    file = scratch_file()

    def read(index: int) -> T:
        with lock:
            file.seek(starts[index])
            return pickle.load(file)

    def close() -> None:
        with suppress(OSError):  # it tries again to write what a full disk refused
            file.close()

    weakref.finalize(read, close)
    for value in values:
        with writing_scratch():
            starts.append(file.tell())
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
    return Lazy(len(starts), read)


def dealt(pieces: Iterable[tuple[int, T]]) -> dict[int, Lazy[T]]:
    """Numbered pieces, spilled and then gathered by number. Those of one number keep their order."""
    places: dict[int, list[int]] = {}

    def noted() -> Iterator[T]:
        for place, (number, piece) in enumerate(pieces):
            places.setdefault(number, []).append(place)
            yield piece

    everything = spilled(noted())
    return {number: everything.only(places[number]) for number in sorted(places)}


def scratch_file(size: float = float("inf")) -> IO[bytes]:
    """A file for about so many bytes, which stays in memory if they are few."""
    with writing_scratch():
        return BytesIO() if size <= MOST_BYTES_IN_MEMORY else tempfile.TemporaryFile(prefix="jaxkt-")


@contextmanager
def writing_scratch() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write working files in {tempfile.tempdir}: {error.strerror or error}. "
            "Make room, or set TMPDIR to a folder on a larger disk."
        ) from error
