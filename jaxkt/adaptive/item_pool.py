"""The items that an adaptive test chooses from, by the user's own ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jaxkt.adaptive.rules import AdaptiveTest
from jaxkt.adaptive.selection import PoolArrays
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.packing.lanes import round_up
from jaxkt.batching.skill_items import skill_codes
from jaxkt.data.vocabulary import UNSEEN
from jaxkt.errors import InputError
from jaxkt.live.inputs import as_list


class ItemPool(NamedTuple):
    """Attributes:
    arrays: the pool as compiled code takes it, with padding.
    codes: in the bank, of the pool's items.
    places: in the pool, of each item of the bank, or -1. A last entry of -1 serves any other code.
    excluded: the places of the items that are scored but never asked.
    """

    arrays: PoolArrays
    codes: np.ndarray
    places: np.ndarray
    excluded: np.ndarray

    @classmethod
    def of(cls, coding: Coding, rules: AdaptiveTest) -> Self:
        bank = coding.bank
        chosen = coding.real_trained_items
        if rules.among is not None:
            chosen = np.zeros(len(bank.items), bool)
            chosen[item_codes(coding, rules.among)] = True
        areas, shares = _content_areas(coding, rules.content, chosen)
        codes = np.flatnonzero(chosen & (areas >= 0).any(axis=1))
        if not len(codes):
            raise InputError("No item is left to ask: the bank is empty. Name some items with among.")

        size = _padded_size(len(codes), len(bank.items))
        padded = codes.take(np.arange(size), mode="clip")
        rows, combinations = coding.questions(padded)
        arrays = PoolArrays(
            items=rows,
            combinations=combinations,
            is_real=np.arange(size) < len(codes),
            areas=areas[padded],
            shares=(shares / shares.sum()).astype(np.float32),
        )
        places = np.full(len(bank.items) + 1, -1)
        places[codes] = np.arange(len(codes))
        excluded = places[[bank.items.code(item) for item in as_list(rules.exclude)]]
        return cls(arrays, codes, places, excluded[excluded >= 0])

    def unasked(self, lanes: int, lane: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """A `[lanes, items]` mask, given the lane and the bank's code of each answer so far."""
        mask = np.tile(self.arrays.is_real, (lanes, 1))
        mask[self._in_pool(lane, codes)] = False
        mask[:, self.excluded] = False
        return mask

    def area_counts(self, lanes: int, lane: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """`[lanes, areas]` counts of such answers."""
        lane, places = self._in_pool(lane, codes)
        counts = np.zeros((lanes, len(self.arrays.shares) + 1), np.int32)
        np.add.at(counts, (lane[:, None], self.arrays.areas[places]), 1)
        return counts[:, :-1]  # the last column has counted the -1s

    def _in_pool(self, lane: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lanes and places of those answers whose item is in the pool."""
        places = self.places[np.minimum(codes, len(self.places) - 1)]
        return lane[places >= 0], places[places >= 0]


def item_codes(coding: Coding, items: Any) -> list[int]:
    ids = as_list(items)
    codes = [coding.bank.items.code(item) for item in ids]
    if UNSEEN in codes:
        raise InputError(f"The model does not know the item {ids[codes.index(UNSEEN)]!r}. Leave it out.")
    return codes


def _padded_size(items: int, items_in_bank: int) -> int:
    """The next power of four, or the whole bank, so that a shrinking choice seldom compiles anew."""
    power_of_four = 4 ** ((items - 1).bit_length() // 2 + 1)
    return min(power_of_four, round_up(items_in_bank, 8))


def _content_areas(coding: Coding, content: Any, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[items of the bank, skills of an item]` areas or -1, and each area's share of the test.

    An area is a skill that `content` gives a share. Without `content`, the whole bank is one area.
    """
    bank = coding.bank
    item_skills = bank.combination_skills[bank.item_combination]
    if content is None:
        return np.zeros_like(item_skills[:, :1]), np.ones(1)
    present = np.unique(item_skills[chosen])
    skills = present[present >= 0]
    shares = np.ones(len(skills))
    if isinstance(content, Mapping):
        skills = np.array(skill_codes(bank.skills, list(content)))
        shares = np.array(list(content.values()), float)
        for name, code in zip(content, skills, strict=True):
            if code not in present:
                raise InputError(f"The bank has no item of the skill {name!r}. Leave it out of content.")
    area_of_skill = np.full(len(bank.skills) + 1, -1, np.int32)
    area_of_skill[skills] = np.arange(len(skills))
    return area_of_skill[item_skills], shares
