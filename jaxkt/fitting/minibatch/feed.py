"""The minibatches that training sees. Each follows from the seed and its number, so a run can resume."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxkt.background import ahead
from jaxkt.batching.packing.lanes import cut_short, gather, ring_windows
from jaxkt.batching.packing.windows import shuffled_pieces
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.empty_carry import blank_lanes
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.interface import Filter
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import Minibatches
from jaxkt.core.sequence_model import SequenceModel

FEWEST_LANES = 4
UPDATES_AN_EPOCH = 16  # little data gets fewer lanes, so that an epoch still has so many updates
WIDE_UPDATES_AN_EPOCH = 1000  # an accelerator gets more lanes only while an epoch has so many


class _Visit(NamedTuple):
    """The minibatches from number `first` up to `stop` come from one part of the students."""

    part: int
    first: int
    stop: int
    seed: int


@dataclass(frozen=True)
class WindowFeed:
    """Short windows of many histories, from one part of the students after another.

    Attributes:
        parts, sizes: the encoded answers of each part, and their number.
        width: see `Devices.width`.
    """

    model: Parametric
    settings: Minibatches
    parts: Sequence[Events]
    sizes: Sequence[int]
    seed: int
    width: int = 1

    @property
    def answers(self) -> int:
        return sum(self.sizes)

    @property
    def lanes(self) -> int:
        """The same for any number of devices, so that they all give the same fit."""
        usual = min(self._lanes_for(UPDATES_AN_EPOCH), self.settings.most_lanes)
        wide = min(self._lanes_for(WIDE_UPDATES_AN_EPOCH), self.settings.most_lanes * self.width)
        return max(usual, wide)

    @property
    def batch_answers(self) -> int:
        return self.lanes * self.settings.window

    @property
    def updates_an_epoch(self) -> float:
        return max(self.answers / self.batch_answers, 1.0)

    def first_carry(self, params: FlatParams, lookup: Lookup) -> Carry | None:
        if not isinstance(self.model, Filter):
            return None
        one_step = gather(self.parts[0], np.zeros((1, self.lanes), int))
        return blank_lanes(self.model, params, lookup, one_step)

    def minibatches(self, start: int = 0) -> Iterator[Events]:
        """Endless `[window, lanes]` events, from number `start` on."""
        lay_out = shuffled_pieces if isinstance(self.model, SequenceModel) else ring_windows
        visits = (visit for visit in self._visits() if visit.stop > start)
        for visit, events in ahead((visit, self.parts[visit.part]) for visit in visits):
            windows = lay_out(events, self.lanes, self.settings.window, visit.seed)
            if self.settings.curriculum:
                windows = cut_short(
                    windows, events, self.settings.curriculum, self.updates_an_epoch, visit.first
                )
            for number, (window, _) in zip(range(visit.first, visit.stop), windows, strict=False):
                # A lane enters a part in the middle of a history, and must not bring another's state along.
                if number == visit.first:
                    window.first[0] = True
                if number >= start:
                    yield window

    def _lanes_for(self, updates_an_epoch: int) -> int:
        """The largest power of two that gives an epoch at least so many updates."""
        lanes = max(self.answers // (self.settings.window * updates_an_epoch), FEWEST_LANES)
        return 2 ** int(math.log2(lanes))

    def _visits(self) -> Iterator[_Visit]:
        if len(self.sizes) == 1:
            yield _Visit(0, 0, sys.maxsize, self.seed)
            return
        rng = np.random.default_rng(self.seed)
        first = 0
        while True:
            for part in rng.permutation(len(self.sizes)).tolist():
                stop = first + math.ceil(self.sizes[part] / self.batch_answers)
                yield _Visit(part, first, stop, int(rng.integers(2**32)))
                first = stop


@dataclass(frozen=True)
class BatchFeed:
    """A sequence model's own batches, in a new order each epoch.

    A model that declares no windows may need whole histories to make its batches, as to count earlier wins.
    """

    settings: Minibatches
    batches: Sequence[Events]
    answers: int
    seed: int

    @property
    def batch_answers(self) -> float:
        return self.answers / len(self.batches)

    @property
    def updates_an_epoch(self) -> float:
        return len(self.batches)

    def first_carry(self, params: FlatParams, lookup: Lookup) -> None:
        return None

    def minibatches(self, start: int = 0) -> Iterator[Events]:
        rng = np.random.default_rng(self.seed)
        order = (index for _ in itertools.count() for index in rng.permutation(len(self.batches)).tolist())
        return ahead(self.batches[index] for index in itertools.islice(order, start, None))


Feed = WindowFeed | BatchFeed
