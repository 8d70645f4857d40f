"""Whether all the items of a calibration are on one scale."""

from collections.abc import Sequence

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.driver.lookup import Events
from jaxkt.core.params.declaration import ITEM

NAMED_IN_A_NOTE = 3


def unlinked_groups(coding: Coding, parts: Sequence[Events], anchors: np.ndarray) -> list[str]:
    """A note if the items fall into groups that no student and no `anchors` connect."""
    count = coding.sizes[ITEM]
    group = np.arange(count)
    answered = np.zeros(count, bool)
    for events in parts:
        starts = np.flatnonzero(events.first)
        lengths = np.diff(starts, append=len(events.item))
        longest = events.item[starts[lengths.argmax()] :][: lengths.max()]
        # One student who met every item links them all.
        if len(np.unique(longest)) == count:
            return []
        answered[events.item] = True
        same_student = ~events.first[1:]
        group = _joined(group, events.item[:-1][same_student], events.item[1:][same_student])
    group = _joined(group, anchors[:-1], anchors[1:])
    _, firsts, sizes = np.unique(group[answered], return_index=True, return_counts=True)
    if len(sizes) < 2 or not coding.bank.has_items:
        return []
    examples = np.flatnonzero(answered)[firsts[np.argsort(-sizes, kind="stable")[:NAMED_IN_A_NOTE]]]
    names = ", ".join(repr(coding.axes[ITEM].texts[item]) for item in examples)
    return [
        f"The items fall into {len(sizes):,} groups, such as those of {names}, that share no item or "
        "student, so their scales are not linked. Each group's students are taken to be equally able. "
        "To compare across groups, give them common items, or anchors."
    ]


def _joined(group: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each item's group, once those of each pair of items are one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), bool), (group[first], group[second])), (len(group),) * 2)
    return connected_components(links, directed=False)[1][group]
