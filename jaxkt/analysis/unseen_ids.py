"""Answers on items and skills that training never met, which get fallback parameters."""

import numpy as np

from jaxkt.batching.bound import BoundModel
from jaxkt.core.params.declaration import ITEM, SKILL
from jaxkt.data.report import warn
from jaxkt.data.responses import Answers, Responses

SAMPLED_ANSWERS = 20_000
SHARE_WORTH_A_WARNING = 0.1


def unseen_masks(bound: BoundModel, data: Responses) -> dict[str, np.ndarray]:
    """`unseen_item` and `unseen_skill`, in the order of `data`."""
    events, coding = bound.coding.encode(data)
    slots = coding.lookup.slots
    is_fallback = coding.lookup.rows[slots] == coding.sizes[SKILL]
    has_new_skill = ((slots >= 0) & is_fallback).any(axis=1)
    # A model without parameters for items loses nothing on a new one.
    new_item = (events.item >= coding.sizes[ITEM]) & (bound.values_an_item > 0)
    return {"unseen_item": new_item, "unseen_skill": has_new_skill[events.combination]}


def warn_of_unseen(bound: BoundModel, data: Answers) -> None:
    """Warn if the model knows too few of the ids in a sample of `data`."""
    bank = bound.coding.bank
    if not len(data) or data.bank.items is bank.items:
        return
    part = data.parts[0]
    masks = unseen_masks(bound, part.take(np.arange(0, len(part), len(part) // SAMPLED_ANSWERS + 1)))
    checked = {}
    # With features, new items are expected.
    if bank.item_features is None:
        checked[ITEM] = data.bank.items
    if bank.has_skills:
        checked[SKILL] = data.bank.skills
    for kind, ids in checked.items():
        share = masks[f"unseen_{kind}"].mean()
        if share >= SHARE_WORTH_A_WARNING:
            warn(
                f"{share:.0%} of the answers have {kind}s that the model does not know, which get "
                f"fallback parameters. The data's {kind}s begin {ids.texts[:3]}, and the model's "
                f"{bound.coding.axes[kind].texts[:3]}."
            )
