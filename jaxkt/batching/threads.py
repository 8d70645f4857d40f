"""Several batches at once, so that no device or core waits for the host."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import jax

from jaxkt.batching.devices import fetched

T = TypeVar("T")

WORKERS = min(os.cpu_count() or 1, 8)
_DEBUGGING = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")
_pool = ThreadPoolExecutor(WORKERS, "jaxkt")


def in_background(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Start `function` on another thread, under this thread's settings of JAX.

    While the user is debugging, it runs here and now instead, so that errors and breakpoints are theirs.
    """
    if any(getattr(jax.config, name) for name in _DEBUGGING):
        done: Future[T] = Future()
        done.set_result(function(*arguments))
        return done

    # JAX keeps what `with` statements set apart for each thread.
    x64, device = jax.enable_x64.value, jax.default_device.value

    def with_settings() -> T:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(*arguments)

    return _pool.submit(with_settings)


def map_batches(
    compiled: Callable[[T], Any], batches: Iterable[T], fetch: Callable[[Any], Any] = fetched
) -> Iterator[Any]:
    """`compiled(batch)` for each batch, in order and as NumPy arrays, with few in memory at a time."""

    def on_a_thread(batch: T) -> Callable[[], Any]:
        return in_background(lambda: fetch(compiled(batch))).result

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
