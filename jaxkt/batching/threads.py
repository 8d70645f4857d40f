"""Several batches at once, so that no device or core waits for the host."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import jax

from jaxkt.batching.devices import fetched

T = TypeVar("T")

WORKERS = min(os.cpu_count() or 1, 8)
_pool = ThreadPoolExecutor(WORKERS, "jaxkt")
in_background = _pool.submit


def map_batches(
    compiled: Callable[[T], Any], batches: Iterable[T], fetch: Callable[[Any], Any] = fetched
) -> Iterator[Any]:
    """`compiled(batch)` for each batch, in order and as NumPy arrays, with few in memory at a time."""

    def on_a_thread(batch: T) -> Callable[[], Any]:
        return _pool.submit(lambda: fetch(compiled(batch))).result

    def in_the_queue(batch: T) -> Callable[[], Any]:
        return partial(fetch, compiled(batch))

    # A scan keeps only one CPU core busy. Other devices have queues of their own.
    start = on_a_thread if jax.device_count() == 1 and jax.default_backend() == "cpu" else in_the_queue
    running: deque[Callable[[], Any]] = deque()
    for batch in batches:
        running.append(start(batch))
        if len(running) > 2 * WORKERS:
            yield running.popleft()()
    while running:
        yield running.popleft()()
