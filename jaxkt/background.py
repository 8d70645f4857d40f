"""Work on another thread, so that reading overlaps computing."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_END: Any = object()


def ahead(values: Iterable[T]) -> Iterator[T]:
    """`values`, each of which is made while the one before is in use."""
    source = iter(values)
    with ThreadPoolExecutor(1, "jaxkt-reader") as pool:
        coming = pool.submit(next, source, _END)
        while (value := coming.result()) is not _END:
            coming = pool.submit(next, source, _END)
            yield value
