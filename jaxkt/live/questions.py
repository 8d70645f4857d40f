"""From an item's id, and any skills given with it, to the codes that a filter is run on."""

from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.params.declaration import ITEM
from jaxkt.data.assembly.item_bank import set_name
from jaxkt.data.bank import NO_SKILL, SKILL_SEPARATOR, ItemBank, skills_in
from jaxkt.data.report import warn
from jaxkt.data.vocabulary import UNSEEN, Vocabulary, id_text, tidy_id
from jaxkt.live.inputs import as_list, is_blank, require_id

_COMBINATIONS: WeakKeyDictionary[Coding, dict[frozenset[str], int]] = WeakKeyDictionary()


class Question(NamedTuple):
    """Attributes:
    coding: one that covers the item's skills. It is a new one only if they are a new combination.
    code: of the item in the bank, or `UNSEEN`.
    row: of the item's parameters.
    """

    coding: Coding
    code: int
    row: np.int32
    combination: np.int32


def coded_question(coding: Coding, item: Any, skills: Any = None) -> Question:
    """It refuses a blank id, and warns of one that the model knows nothing about."""
    bank = coding.bank
    if skills is not None and is_blank(skills):
        skills = None
    if skills is not None and not bank.has_items:  # the skills then stand in for the item
        item = SKILL_SEPARATOR.join(map(id_text, as_list(skills)))
        skills = None
    code = bank.items.code(item)
    if code == UNSEEN or type(item) not in (str, int):
        require_id(item, "item")
        if is_stranger(coding, item, skills):
            warn(f"The model knows nothing of {id_text(item)!r}, so uses fallback parameters. Check the id.")

    names = None if skills is None else _skill_names(bank, skills)
    if not names and code != UNSEEN:
        return Question(coding, code, coding.item_rows[code], bank.item_combination[code])
    if not names and not bank.has_items:
        names = _skill_names(bank, item)
    coding, combination = _with_combination(coding, frozenset(names or [NO_SKILL]))
    return Question(coding, code, coding.row(ITEM, item), np.int32(combination))


def is_stranger(coding: Coding, item: Any, skills: Any) -> bool:
    """Whether the model has neither the item, nor its features, nor any skills for it."""
    bank = coding.bank
    if skills is not None or bank.items.code(item) != UNSEEN or bank.items.texts == [NO_SKILL]:
        return False
    return bank.item_features is None or bank.item_features.items.code(item) == UNSEEN


def _skill_names(bank: ItemBank, skills: Any) -> set[str]:
    """Each skill as the bank spells it, or tidied if it is new."""
    texts = [text for cell in as_list(skills) for text in skills_in(id_text(cell)) if text]
    names = set()
    for text in texts:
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
