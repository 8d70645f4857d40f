"""The windows that minibatch training sees, from one part of the students after another."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxkt.background import ahead
from jaxkt.batching.lanes import cut_short, ring_windows
from jaxkt.batching.windows import shuffled_pieces
from jaxkt.core.lookup import Events
from jaxkt.core.parts import Minibatches
from jaxkt.core.sequences import SequenceModel

FEWEST_LANES, WINDOWS_AN_EPOCH = 4, 16
WIDE_WINDOWS_AN_EPOCH = 1000  # an accelerator gets more lanes only while so many updates are left


class _Visit(NamedTuple):
    """The windows from `first` up to `stop` come from one part."""

    part: int
    first: int
    stop: int
    seed: int


class Feed(NamedTuple):
    """The windows are a function of the seed and their number, so training can resume at any of them."""

    model: Any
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

        def affordable(windows: int) -> int:
            return 1 << max(self.answers // (self.settings.window * windows), FEWEST_LANES).bit_length() - 1

        most = self.settings.most_lanes
        return max(
            min(affordable(WINDOWS_AN_EPOCH), most), min(affordable(WIDE_WINDOWS_AN_EPOCH), most * self.width)
        )

    @property
    def cells(self) -> int:
        return self.lanes * self.settings.window

    @property
    def updates_an_epoch(self) -> float:
        return max(self.answers / self.cells, 1.0)

    def windows(self, start: int = 0) -> Iterator[Events]:
        lay_out = shuffled_pieces if isinstance(self.model, SequenceModel) else ring_windows
        for visit, events in ahead((own, self.parts[own.part]) for own in self._visits() if own.stop > start):
            laid = lay_out(events, self.lanes, self.settings.window, visit.seed)
            if length := self.settings.curriculum:
                laid = cut_short(laid, events, length, self.updates_an_epoch, visit.first)
            for number, (window, _) in zip(range(visit.first, visit.stop), laid, strict=False):
                # A lane enters a part in the middle of a history, and must not bring another's state along.
                window.first[0] |= number == visit.first
                if number >= start:
                    yield window

    def _visits(self) -> Iterator[_Visit]:
        if len(self.sizes) == 1:
            yield _Visit(0, 0, sys.maxsize, self.seed)
            return
        rng, first = np.random.default_rng(self.seed), 0
        while True:
            for part in rng.permutation(len(self.sizes)).tolist():
                stop = first + -(-self.sizes[part] // self.cells)
                yield _Visit(part, first, stop, int(rng.integers(2**32)))
                first = stop
