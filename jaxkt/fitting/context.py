"""What every fitter is given besides its model."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxkt.batching.devices import Devices, local_sum
from jaxkt.batching.threads import map_batches
from jaxkt.core.driver.lookup import Events
from jaxkt.data.responses import Answers
from jaxkt.data.stream.parts import Stream
from jaxkt.data.stream.spill import spilled
from jaxkt.fitting.checkpoints import Checkpointer
from jaxkt.fitting.result import Progress


class Context(NamedTuple):
    """`train` has no blank outcomes."""

    train: Answers
    seed: int
    progress: Progress
    checkpoints: Checkpointer
    devices: Devices

    def kept(self, batches: Iterable[Events]) -> Sequence[Events]:
        """The batches, stored for many passes: on the devices, or on disk if the data is a stream."""
        batches = self.devices.abreast(batches)
        if isinstance(self.train, Stream):
            return spilled(batches).mapped(self.devices.spread)
        return list(map(self.devices.spread, batches))

    def total(
        self, sums_of: Callable[[Events], tuple[Array, ...]], batches: Iterable[Events]
    ) -> list[np.ndarray]:
        """One pass: each array that `sums_of` gives, added up in float64 over its first axis and the batches.

        The devices exchange nothing until the pass is over.
        """
        by_batch = map_batches(sums_of, batches, lambda sums: list(map(local_sum, jax.tree.leaves(sums))))
        totals = reduce(partial(jax.tree.map, np.add), by_batch)
        return [self.devices.added_up(np.ravel(total)).reshape(np.shape(total)) for total in totals]
