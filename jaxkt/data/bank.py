"""The item bank: items, skills and the Q-matrix between them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from jaxkt.data.features import ItemFeatures
from jaxkt.data.vocabulary import Vocabulary

NO_SKILL = "(none)"
NO_ITEM = "(no item)"
SKILL_SEPARATOR = "~~"
_NO_SKILL_SPELLINGS = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "."}


def skills_in(cell: str, separator: str | None = None) -> list[str]:
    """A cell holds one skill, several joined by the separator, or a list such as `[3, 71]`."""
    found = cell.split(separator or SKILL_SEPARATOR)
    if re.fullmatch(r"\[\s*(\d+\s*,?\s*)*+\]", cell):
        found = re.findall(r"\d+", cell)
    elif re.fullmatch(r"""\[\s*(("[^"\\]*"|'[^'\\]*')\s*,?\s*)++\]""", cell):
        found = [quoted[1:-1] for quoted in re.findall(r""""[^"]*"|'[^']*'""", cell)]
    return [part.strip() for part in found if part.strip() not in _NO_SKILL_SPELLINGS]


@dataclass(frozen=True, eq=False)
class ItemBank:
    """Items and their skills. It may hold items and skills that nobody answered.

    The Q-matrix is stored through *combinations*, the distinct sets of skills. Every combination has at
    least one skill: answers without any get the placeholder skill `NO_SKILL`.

    Attributes:
        combinations: one id a set: the skill's own id if it is alone, else the ids in `id_order`
            joined by `SKILL_SEPARATOR`.
        combination_skills: `[combinations, most skills]` skill codes, padded on the right with -1.
        item_combination: `[items]` each item's usual combination; an answer may carry another.
        has_items: false if the source names no items; each combination then stands in as one item.
        item_text, skill_text: by the id's text, where known.
    """

    items: Vocabulary
    skills: Vocabulary
    combinations: Vocabulary
    combination_skills: np.ndarray
    item_combination: np.ndarray
    has_items: bool = True
    item_text: Mapping[str, str] = field(default_factory=dict)
    skill_text: Mapping[str, str] = field(default_factory=dict)
    item_features: ItemFeatures | None = None

    @property
    def has_skills(self) -> bool:
        return len(self.skills) > 1 or self.skills.texts != [NO_SKILL]

    @property
    def n_features(self) -> int:
        return len(self.item_features.names) if self.item_features else 0

    def with_combinations_as_skills(self) -> Self:
        """The same bank, with each combination counted as one skill."""
        alone = np.arange(len(self.combinations), dtype=np.int32)[:, None]
        return replace(self, skills=self.combinations, combination_skills=alone)

    def extended(self, other: "ItemBank") -> tuple["ItemBank", np.ndarray, np.ndarray]:
        """This bank followed by what is new in `other`, and the codes there of its items and combinations."""
        items, item_codes = self.items.extended(other.items)
        skills, skill_codes = self.skills.extended(other.skills)
        combinations, combination_codes = self.combinations.extended(other.combinations)
        theirs = other.combination_skills[combination_codes >= len(self.combinations)]
        ours = self.combination_skills
        members = np.full((len(combinations), max(ours.shape[1], theirs.shape[1])), -1, np.int32)
        members[: len(ours), : ours.shape[1]] = ours
        members[len(ours) :, : theirs.shape[1]] = np.where(theirs < 0, -1, skill_codes[theirs])
        new_items = combination_codes[other.item_combination[item_codes >= len(self.items)]]
        bank = replace(
            self,
            items=items,
            skills=skills,
            combinations=combinations,
            combination_skills=members,
            item_combination=np.concatenate([self.item_combination, new_items]),
            item_text={**other.item_text, **self.item_text},
            skill_text={**other.skill_text, **self.skill_text},
            item_features=self.item_features and self.item_features.extended(other.item_features),
        )
        return bank, item_codes, combination_codes
