"""A model's item bank as JSON values. Item and skill text is not part of it."""

from typing import Any

import numpy as np

from jaxkt.data.bank import ItemBank
from jaxkt.data.vocabulary import Vocabulary

_VOCABULARIES = ("items", "skills", "combinations")


def bank_to_json(bank: ItemBank, base: ItemBank | None = None) -> dict[str, Any]:
    """The bank, or only what it adds to the `base` that it extends."""
    known = {name: len(getattr(base, name)) if base else 0 for name in _VOCABULARIES}
    members = bank.combination_skills[known["combinations"] :].tolist()
    return {
        **{name: getattr(bank, name).ids[count:].tolist() for name, count in known.items()},
        "combination_skills": [[skill for skill in skills if skill >= 0] for skills in members],
        "item_combination": bank.item_combination[known["items"] :].tolist(),
        "has_items": bank.has_items,
    }


def bank_from_json(stored: dict[str, Any], base: ItemBank | None = None) -> ItemBank:
    if base is not None:
        if not any(stored[name] for name in _VOCABULARIES):
            return base
        stored = {
            key: old if key == "has_items" else old + stored[key] for key, old in bank_to_json(base).items()
        }
    members = stored["combination_skills"]
    width = max(map(len, members))
    return ItemBank(
        items=Vocabulary.of(stored["items"]),
        skills=Vocabulary.of(stored["skills"]),
        combinations=Vocabulary.of(stored["combinations"]),
        combination_skills=np.array([skills + [-1] * (width - len(skills)) for skills in members], np.int32),
        item_combination=np.array(stored["item_combination"], np.int32),
        has_items=stored["has_items"],
        skill_text=base.skill_text if base else {},
    )
