"""Each student's answers to one skill as a history of its own, for filters whose skills are independent."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxkt.batching.packing.lanes import gather, laid_out, round_up, runs, tiers
from jaxkt.core.driver.lookup import Events, Packed

SEGMENT = 16  # the steps of a lane that hold one skill only, so that sums by skill can add whole segments
# Many small batches let the work shrink as skills drop out of a fit.
BATCHES, CELLS_A_BATCH = 8, 1 << 16
FEWEST_LANES, FEWEST_STEPS = 32, 128
# A lane holds several short chains, so that little of it is left empty.
LONG_CHAIN, SHORT_CHAINS_A_LANE = 256, 4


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
        student = np.cumsum(events.first, dtype=np.int32).take(order)
        keys = keys.take(order)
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
        """The chains that are `wanted`, with one skill in each `SEGMENT` of steps of a lane.

        Their shapes do not depend on `wanted`, so that fewer skills reuse the compiled code.
        """
        for tier in tiers(self.lengths):
            longest, total = int(self.lengths[tier].max()), int(self.lengths[tier].sum())
            if longest > LONG_CHAIN:
                steps = round_up(longest + SEGMENT)
            else:
                steps = round_up(max(SHORT_CHAINS_A_LANE * longest, FEWEST_STEPS))
            cells = min(CELLS_A_BATCH * width, total // BATCHES)
            lanes = round_up(min(max(cells // steps, FEWEST_LANES), total // steps + 1))
            chosen = tier if wanted is None else tier[wanted[tier]]
            if len(chosen):
                yield from self._cut(chosen, steps, lanes)

    def _cut(self, chosen: np.ndarray, steps: int, lanes: int) -> Iterator[Packed]:
        """Lay the chains on one tape, each skill from the start of a segment, and cut it between chains."""
        lengths = self.lengths[chosen]
        packed_starts = np.cumsum(lengths) - lengths
        skill_firsts = np.flatnonzero(np.append(True, np.diff(self.combinations[chosen]) != 0))
        skill_sizes = np.ceil(np.add.reduceat(lengths, skill_firsts) / SEGMENT).astype(int) * SEGMENT
        padding_before = np.cumsum(skill_sizes) - skill_sizes - packed_starts[skill_firsts]
        tape_starts = packed_starts + np.repeat(padding_before, np.diff(skill_firsts, append=len(chosen)))
        segment_starts = tape_starts - tape_starts % SEGMENT

        # For each chain, the one that opens the next lane if this one opens a lane.
        following = (tape_starts + lengths).searchsorted(segment_starts + steps, side="right").tolist()
        openers = [0]
        while openers[-1] < len(chosen):
            openers.append(following[openers[-1]])
        edges = np.array(openers)

        # Lanes of the same students share a batch, which then reads one stretch of memory and has all skills.
        by_student = np.argsort(self.order[self.starts[chosen[edges[:-1]]]])
        for members in np.split(by_student, range(lanes, len(by_student), lanes)):
            opener = edges[members]
            counts = edges[members + 1] - opener
            chains = runs(opener, counts)
            lane_shifts = steps * np.arange(len(opener)) - segment_starts[opener]
            first_cells = tape_starts[chains] + np.repeat(lane_shifts, counts)
            rows = self.order.take(runs(self.starts[chosen[chains]], lengths[chains]))
            rows = laid_out(rows, runs(first_cells, lengths[chains]), steps, lanes)
            yield Packed(gather(self.events, rows), rows)
