"""Each student's answers to one skill as a history of its own, for filters whose skills are independent."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxkt.batching.lanes import SHORT_LANE, gather, laid_out, round_up, runs, tiers
from jaxkt.core.lookup import Events, Packed

BLOCK = 16  # steps
# Many small batches let the work shrink as skills drop out of a fit.
BATCHES, CELLS_A_BATCH = 8, 1 << 16
FEWEST_LANES = 32


class Chains(NamedTuple):
    """`order` sorts the events by skill and then student; each chain is a run in that order."""

    events: Events
    order: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    combinations: np.ndarray

    @classmethod
    def of(cls, events: Events) -> "Chains":
        # NumPy radix-sorts 16-bit keys, several times faster.
        keys = events.combination.astype(np.min_scalar_type(events.combination.max()))
        order = np.argsort(keys, kind="stable").astype(np.int32)
        student, keys = np.cumsum(events.first, dtype=np.int32).take(order), keys.take(order)
        starts = np.flatnonzero(np.append(True, (student[1:] != student[:-1]) | (keys[1:] != keys[:-1])))
        first = np.zeros(len(order), bool)
        first[order[starts]] = True
        return cls(
            events._replace(first=first), order, starts, np.diff(starts, append=len(order)), keys[starts]
        )

    @property
    def first_rows(self) -> np.ndarray:
        return self.order[self.starts]

    def batches(self, wanted: np.ndarray | None = None, width: int = 1) -> Iterator[Packed]:
        """The chains that are `wanted`, with one skill in each `BLOCK` of steps of a lane.

        Their shapes do not depend on `wanted`, so that fewer skills reuse the compiled code.
        """
        for tier in tiers(self.lengths):
            longest, total = int(self.lengths[tier].max()), int(self.lengths[tier].sum())
            steps = round_up(longest + BLOCK if longest > SHORT_LANE // 8 else max(4 * longest, 128))
            lanes = min(
                round_up(max(min(CELLS_A_BATCH * width, total // BATCHES) // steps, FEWEST_LANES)),
                round_up(total // steps + 1),
            )
            chosen = tier if wanted is None else tier[wanted[tier]]
            if len(chosen):
                yield from self._cut(chosen, steps, lanes)

    def _cut(self, chosen: np.ndarray, steps: int, lanes: int) -> Iterator[Packed]:
        """Lay the chains on one tape, each skill from the start of a block, and cut it between chains."""
        lengths = self.lengths[chosen]
        before = np.cumsum(lengths) - lengths
        firsts = np.flatnonzero(np.append(True, np.diff(self.combinations[chosen]) != 0))
        sizes = -(-np.add.reduceat(lengths, firsts) // BLOCK) * BLOCK
        begins = before + np.repeat(
            np.cumsum(sizes) - sizes - before[firsts], np.diff(firsts, append=len(chosen))
        )
        origins = begins - begins % BLOCK
        # For each chain, the one that opens the next lane if it opens this one.
        following = (begins + lengths).searchsorted(origins + steps, side="right").tolist()
        openers = [0]
        while openers[-1] < len(chosen):
            openers.append(following[openers[-1]])
        edges = np.array(openers)
        # Lanes of the same students share a batch, which then reads one stretch of memory and has all skills.
        by_student = np.argsort(self.order[self.starts[chosen[edges[:-1]]]])
        for members in np.split(by_student, range(lanes, len(by_student), lanes)):
            opener, count = edges[members], edges[members + 1] - edges[members]
            chains = runs(opener, count)
            first_cells = begins[chains] + np.repeat(steps * np.arange(len(opener)) - origins[opener], count)
            rows = self.order.take(runs(self.starts[chosen[chains]], lengths[chains]))
            rows = laid_out(rows, runs(first_cells, lengths[chains]), steps, lanes)
            yield Packed(gather(self.events, rows), rows)
