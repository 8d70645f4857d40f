"""Each student's answers to one skill as a history of its own, for filters whose skills are independent."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxkt.filtering.lookup import Events
from jaxkt.filtering.packing import SHORT_LANE, Batch, gather, round_up, tiers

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

    def batches(self, wanted: np.ndarray | None = None) -> Iterator[Batch]:
        """The chains of the `wanted` combinations, with one skill in each `BLOCK` of steps of a lane.

        Their shapes do not depend on `wanted`, so that fewer skills reuse the compiled code.
        """
        for tier in tiers(self.lengths):
            longest, total = int(self.lengths[tier].max()), int(self.lengths[tier].sum())
            steps = round_up(longest + BLOCK if longest > SHORT_LANE // 8 else max(4 * longest, 128))
            lanes = min(
                round_up(max(min(CELLS_A_BATCH, total // BATCHES) // steps, FEWEST_LANES)),
                round_up(total // steps + 1),
            )
            chosen = tier if wanted is None else tier[wanted[self.combinations[tier]]]
            if len(chosen):
                yield from self._cut(chosen, steps, lanes)

    def _cut(self, chosen: np.ndarray, steps: int, lanes: int) -> Iterator[Batch]:
        """Lay the chains on one tape, each skill from the start of a block, and cut it between chains."""
        lengths = self.lengths[chosen]
        before = np.cumsum(lengths) - lengths
        firsts = np.flatnonzero(np.append(True, np.diff(self.combinations[chosen]) != 0))
        sizes = -(-np.add.reduceat(lengths, firsts) // BLOCK) * BLOCK
        begins = before + np.repeat(
            np.cumsum(sizes) - sizes - before[firsts], np.diff(firsts, append=len(chosen))
        )
        ends, running = begins + lengths, np.arange(lengths.sum(), dtype=np.int32)
        tape = np.full(sizes.sum() + steps, -1, np.int32)
        source = running + np.repeat((self.starts[chosen] - before).astype(np.int32), lengths)
        tape[running + np.repeat((begins - before).astype(np.int32), lengths)] = self.order.take(source)
        chain = 0
        while chain < len(chosen):
            rows = np.full((lanes, steps), -1, np.int32)
            for lane in rows:
                if chain < len(chosen):
                    begin = int(begins[chain])
                    origin = begin - begin % BLOCK
                    chain = int(ends.searchsorted(origin + steps, side="right"))
                    end = int(ends[chain - 1])
                    lane[begin - origin : end - origin] = tape[begin:end]
            rows = np.ascontiguousarray(rows.T)
            yield Batch(gather(self.events, rows), rows)
