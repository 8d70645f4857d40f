"""Models of format version 1 that were fitted on Gervet's files know combinations by those files' numbers.

Data names combinations by their skills. The items that both have tell which name goes with which number.
"""

from dataclasses import replace

import numpy as np

from jaxkt.data.bank import ItemBank
from jaxkt.data.vocabulary import Vocabulary


def may_be_numbered(bank: ItemBank) -> bool:
    return bank.has_items and all(text.isdecimal() for text in bank.combinations.texts)


def renumbered(data: ItemBank, model: ItemBank) -> ItemBank:
    """`data`, with its combinations under the ids of `model`, if they match one to one under other ids."""
    items = model.items.codes(data.items)
    ours, theirs = model.item_combination[items[items >= 0]], data.item_combination[items >= 0]
    codes = np.full(len(data.combinations), -1)
    codes[theirs] = ours
    one_to_one = (codes[theirs] == ours).all() and len(np.unique(ours)) == len(np.unique(theirs))
    renamed = model.combinations.codes(data.combinations)[theirs] != ours
    if not (data.has_items and data.has_skills and len(ours) and one_to_one and renamed.mean() > 0.5):
        return data
    known = model.combinations.texts
    pairs = zip(codes.tolist(), data.combinations.texts, strict=True)
    names = [known[code] if code >= 0 else f"skills {name}" for code, name in pairs]
    return replace(data, combinations=Vocabulary.of(names))
