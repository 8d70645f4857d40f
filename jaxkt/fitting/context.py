"""What every fitter is given besides its model."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxkt.batching.devices import Devices, local_sum
from jaxkt.batching.threads import map_batches
from jaxkt.core.lookup import Events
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
        """For many passes: on the devices, or for a stream on disk, from where each is fetched ahead."""
        batches = self.devices.abreast(batches)
        if isinstance(self.train, Stream):
            return spilled(batches).mapped(self.devices.spread)
        return list(map(self.devices.spread, batches))

    def total(self, sums_of: Callable[[Events], Any], batches: Iterable[Events]) -> list[np.ndarray]:
        """One pass: each array that `sums_of` gives, added up in float64 over its first axis and the batches.

        The devices exchange nothing until the pass is over.
        """
        parts = map_batches(sums_of, batches, lambda sums: list(map(local_sum, jax.tree.leaves(sums))))
        totals = reduce(partial(jax.tree.map, np.add), parts)
        return [self.devices.added_up(np.ravel(own)).reshape(np.shape(own)) for own in totals]
