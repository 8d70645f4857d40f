"""The items that an adaptive test chooses from, by the user's own ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxkt.adaptive.rules import AdaptiveTest
from jaxkt.adaptive.selection import Pool
from jaxkt.batching.coding import Coding
from jaxkt.batching.lanes import round_up
from jaxkt.batching.skill_items import skill_codes
from jaxkt.errors import InputError
from jaxkt.live.inputs import as_list


class ItemPool(NamedTuple):
    """`codes` are the bank's for the items of `pool`, without its padding; `places` is the inverse, or -1."""

    pool: Pool
    codes: np.ndarray
    places: np.ndarray
    excluded: np.ndarray

    @classmethod
    def of(cls, coding: Coding, rules: AdaptiveTest) -> "ItemPool":
        bank, chosen = coding.bank, coding.real_trained_items
        if rules.among is not None:
            chosen = np.zeros(len(bank.items), bool)
            chosen[item_codes(coding, rules.among)] = True
        members, shares = bank.combination_skills[bank.item_combination], np.ones(1)
        areas = np.zeros_like(members[:, :1])
        if rules.content is not None:
            skills, shares = _content(coding, rules.content, members[chosen])
            place = np.full(len(bank.skills) + 1, -1, np.int32)
            place[skills] = np.arange(len(skills))
            areas = place[members]
            chosen = chosen & (areas >= 0).any(axis=1)
        if not len(codes := np.flatnonzero(chosen)):
            raise InputError("No item is left to ask: the bank is empty. Name some items with among.")
        # Few sizes, so that a shrinking choice seldom compiles anew.
        size = min(round_up(len(bank.items), 8), 1 << (len(codes) - 1).bit_length() // 2 * 2 + 2)
        padded, places = codes.take(np.arange(size), mode="clip"), np.full(len(bank.items) + 1, -1)
        places[codes] = np.arange(len(codes))
        listed = np.arange(size) < len(codes)
        pool = Pool(
            *coding.questions(padded), listed, areas[padded], (shares / shares.sum()).astype(np.float32)
        )
        excluded = places[[bank.items.code(item) for item in as_list(rules.exclude)]]
        return cls(pool, codes, places, excluded[excluded >= 0])

    def unasked(self, lanes: int, lane: np.ndarray, codes: Any) -> np.ndarray:
        """`[lanes, items]`, given the lane and the bank's code of each answer so far."""
        mask, places = np.tile(self.pool.listed, (lanes, 1)), self.places[codes]
        mask[lane[places >= 0], places[places >= 0]] = mask[:, self.excluded] = False
        return mask

    def counts(self, lanes: int, lane: np.ndarray, codes: Any) -> np.ndarray:
        """`[lanes, areas]` of such answers."""
        places, counts = self.places[codes], np.zeros((lanes, len(self.pool.shares) + 1), np.int32)
        np.add.at(counts, (lane[places >= 0, None], self.pool.areas[places[places >= 0]]), 1)
        return counts[:, :-1]


def item_codes(coding: Coding, items: Any) -> list[int]:
    codes = [coding.bank.items.code(item) for item in as_list(items)]
    if -1 in codes:
        raise InputError(
            f"The model does not know the item {as_list(items)[codes.index(-1)]!r}. Leave it out."
        )
    return codes


def _content(coding: Coding, content: Any, members: np.ndarray) -> tuple[Any, np.ndarray]:
    present = np.unique(members[members >= 0])
    if not isinstance(content, Mapping):
        return present, np.ones(len(present))
    skills = skill_codes(coding.bank.skills, list(content))
    if lacking := [name for name, code in zip(content, skills, strict=True) if code not in present]:
        raise InputError(f"The bank has no item of the skill {lacking[0]!r}. Leave it out of content.")
    return skills, np.array(list(content.values()), float)
