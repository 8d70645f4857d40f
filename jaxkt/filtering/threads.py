"""Several batches at once. A scan keeps only one CPU core busy."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

T = TypeVar("T")


def map_batches(compiled: Callable[[T], Any], batches: Iterable[T]) -> Iterator[Any]:
    """`compiled(batch)` for each batch, in order and as NumPy arrays, with few in memory at a time."""
    workers = min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[Any]] = deque()
        for batch in batches:
            running.append(pool.submit(lambda batch: jax.device_get(compiled(batch)), batch))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
