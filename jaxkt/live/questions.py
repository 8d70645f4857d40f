"""From an item's id, and any skills given with it, to the codes that a filter is run on."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.core.params.declaration import ITEM
from jaxkt.data.assembly.item_bank import set_name
from jaxkt.data.bank import NO_SKILL, SKILL_SEPARATOR, ItemBank, skills_in
from jaxkt.data.vocabulary import UNSEEN, Vocabulary, id_text, tidy_id

_COMBINATIONS: WeakKeyDictionary[Coding, dict[frozenset[str], int]] = WeakKeyDictionary()


def coded_question(coding: Coding, item: Any, skills: Any = None) -> tuple[Coding, np.int32, np.int32]:
    """A coding that covers one item id and its skills, the item's row and its combination."""
    bank = coding.bank
    code = bank.items.code(item)
    names = set() if skills is None else _skill_names(bank, skills)
    if not names and code != UNSEEN:
        return coding, coding.item_rows[code], bank.item_combination[code]
    if not names and not bank.has_items:
        names = _skill_names(bank, item)
    coding, combination = _with_combination(coding, frozenset(names or [NO_SKILL]))
    return coding, coding.row(ITEM, item), np.int32(combination)


def _skill_names(bank: ItemBank, skills: Any) -> set[str]:
    """Each skill as the bank spells it, or tidied if it is new."""
    given: Iterable[Any] = [skills] if np.isscalar(skills) else skills
    names = set()
    for text in (part for name in given for part in skills_in(id_text(name)) if part):
        code = bank.skills.code(text)
        names.add(tidy_id(text) if code == UNSEEN else bank.skills.texts[code])
    return names


def _with_combination(coding: Coding, skills: frozenset[str]) -> tuple[Coding, int]:
    """A coding that has this set of skills as a combination, and its code there."""
    bank = coding.bank
    name = str(set_name(skills))
    members = frozenset([name]) if coding.model.combines_skills else skills
    known = _combinations(coding)
    if members in known:
        return coding, known[members]
    if bank.combinations.code(name) != UNSEEN:  # the source gave that name to another set of skills
        name += SKILL_SEPARATOR
    new = ItemBank(
        items=Vocabulary.of([]),
        skills=Vocabulary.of(sorted(members)),
        combinations=Vocabulary.of([name]),
        combination_skills=np.arange(len(members), dtype=np.int32)[None],
        item_combination=np.zeros(0, np.int32),
    )
    return replace(coding, bank=bank.extended(new)[0]), len(bank.combinations)


def _combinations(coding: Coding) -> dict[frozenset[str], int]:
    """The code of each set of skills, worked out once for a coding."""
    if coding not in _COMBINATIONS:
        names = coding.bank.skills.texts
        _COMBINATIONS[coding] = {
            frozenset(names[skill] for skill in skills if skill >= 0): code
            for code, skills in enumerate(coding.bank.combination_skills.tolist())
        }
    return _COMBINATIONS[coding]
