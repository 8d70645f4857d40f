"""How many wrong and right answers bear on each row of the parameters."""

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.driver.lookup import Events, rows_of
from jaxkt.core.params.declaration import ITEM, SHARED, SKILL, parts_of


def answer_counts(coding: Coding, events: Events) -> dict[str, np.ndarray]:
    """Each table's `[rows, 2]` wrong and right answers. A nested table's skills count all of theirs."""

    def tally(codes: np.ndarray, size: int) -> np.ndarray:
        keys = np.multiply(codes.T, 2, dtype=np.intp)
        keys += events.correct
        return np.bincount(keys.ravel(), minlength=2 * size).reshape(-1, 2)[:size]

    lookup, sizes = coding.lookup, coding.table_sizes
    counts = {
        axis: tally(codes, sizes[axis]) for axis, codes in {ITEM: events.item, **events.classes}.items()
    }
    counts[SHARED] = counts[ITEM].sum(axis=0)[None]

    if len(coding.bank.combinations) > 1:
        by_combination = tally(events.combination, len(lookup.slots))
    else:
        by_combination = np.pad(counts[SHARED], ((0, len(lookup.slots) - 1), (0, 0)))
    counts[SKILL] = np.zeros((sizes[SKILL], 2), np.int64)
    by_slot = by_combination[:, None] * (lookup.slots >= 0)[..., None]
    np.add.at(counts[SKILL], lookup.rows[lookup.slots], by_slot)

    for table, ids in coding.nested_ids.items():
        if parts_of(table) == (ITEM,):
            of_ids = counts[ITEM][: len(ids)]
        else:
            of_ids = tally(rows_of(table, lookup, events), len(ids))
        counts[table] = np.concatenate([of_ids, counts[SKILL]])
    return counts
