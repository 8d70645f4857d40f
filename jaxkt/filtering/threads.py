"""Several batches at once. A scan keeps only one CPU core busy."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")
WORKERS = min(os.cpu_count() or 1, 8)
_pool = ThreadPoolExecutor(WORKERS, "jaxkt")
in_background = _pool.submit


def map_batches(compiled: Callable[[T], Any], batches: Iterable[T]) -> Iterator[Any]:
    """`compiled(batch)` for each batch, in order and as NumPy arrays, with few in memory at a time."""
    running: deque[Future[Any]] = deque()
    for batch in batches:
        running.append(_pool.submit(lambda batch: jax.tree.map(np.asarray, compiled(batch)), batch))
        if len(running) > 2 * WORKERS:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
