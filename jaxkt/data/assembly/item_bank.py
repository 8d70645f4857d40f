"""Making the item bank from coded rows and any Q-matrix."""

import numpy as np

from jaxkt.data.assembly.codes import compact, look_up, recode, sorted_vocabulary
from jaxkt.data.assembly.rows import QMatrix, SkillSet, SkillSets, SourceRows
from jaxkt.data.bank import NO_ITEM, NO_SKILL, SKILL_SEPARATOR, ItemBank
from jaxkt.data.sort import run_starts
from jaxkt.data.vocabulary import Categories, Vocabulary, id_order


def build_bank(rows: SourceRows) -> tuple[ItemBank, np.ndarray, np.ndarray]:
    """The bank, and each row's item and combination in it."""
    cells = rows.skills or SkillSets(np.zeros(len(rows), np.int8), [frozenset()])
    item = None if rows.item is None else compact(_with_stand_ins(rows.item, cells))
    q_matrix = rows.q_matrix if item is not None else None
    listed = np.zeros(0, np.int32)
    if item is not None and q_matrix is not None:
        item, listed, cells = _under_q_matrix(rows, item, cells, q_matrix)

    # The cells are those of the rows, followed by those of the Q-matrix's items.
    used = np.zeros(len(cells.sets), bool)
    used[cells.codes] = True
    sets = [
        members or frozenset([NO_SKILL]) for members, wanted in zip(cells.sets, used, strict=True) if wanted
    ]
    skills = sorted_vocabulary(frozenset(q_matrix.unused_skills if q_matrix else ()).union(*sets))
    places = np.cumsum(used, dtype=np.int32) - 1
    names = [set_name(members) for members in sets]
    named = recode(np.arange(len(sets)), names)
    codes = named.codes[places][cells.codes]
    combination = codes[: len(rows)]

    members = np.full((len(named.vocabulary), max(map(len, sets))), -1, np.int32)
    for code, skill_set in zip(named.codes.tolist(), sets, strict=True):
        members[code, : len(skill_set)] = sorted(map(skills.code, skill_set))
    has_items = item is not None
    item = item or Categories(combination, named.vocabulary)
    usual = _usual_combinations(item, combination, len(members))
    usual[listed] = codes[len(rows) :]
    bank = ItemBank(
        item.vocabulary,
        skills,
        named.vocabulary,
        members,
        usual,
        has_items,
        _known(rows.item_text, item.vocabulary),
        _known(rows.skill_text, skills),
    )
    return bank, item.codes.astype(np.int32, copy=False), combination


def set_name(skills: SkillSet) -> int | str:
    """The default id of a combination."""
    if len(skills) == 1:
        return next(iter(skills))
    return SKILL_SEPARATOR.join(sorted(map(str, skills), key=id_order))


def _with_stand_ins(item: Categories, cells: SkillSets) -> Categories:
    """An answer with skills but no item gets an item that stands for those skills."""
    if item.codes.min() >= 0:
        return item
    names = [f"{NO_ITEM} {set_name(members)}" for members in cells.sets]
    codes = np.where(item.codes < 0, len(item.vocabulary) + cells.codes.astype(np.int32), item.codes)
    return recode(codes, item.vocabulary.texts + names)


def _under_q_matrix(
    rows: SourceRows, item: Categories, cells: SkillSets, q_matrix: QMatrix
) -> tuple[Categories, np.ndarray, SkillSets]:
    """All items, answered or listed; the codes of the listed ones; and the cells of rows and listed items."""
    ids: list[int | str] = [*q_matrix.items.texts]
    if item.vocabulary.ids.dtype.kind == "i":
        ids = [_as_integer(text) for text in q_matrix.items.texts]
    both = recode(np.arange(len(ids) + len(item.vocabulary)), ids + item.vocabulary.ids.tolist())
    place = q_matrix.items.codes(item.vocabulary)[item.codes]
    rows.report.flagged["answers to items that the Q-matrix does not list"] += int((place < 0).sum())
    given_or_listed = np.where(place < 0, np.arange(len(rows)), len(rows) + place)
    chosen = np.concatenate([given_or_listed, len(rows) + np.arange(len(ids))])
    return both[len(ids) :][item.codes], both.codes[: len(ids)], cells.joined(q_matrix.skills)[chosen]


def _as_integer(text: str) -> int | str:
    return int(text) if text.isdecimal() and str(int(text)) == text else text


def _usual_combinations(item: Categories, combination: np.ndarray, width: int) -> np.ndarray:
    """Each item's most frequent combination."""
    usual = np.zeros(len(item.vocabulary), np.int32)
    usual[item.codes] = combination
    if (look_up(usual, item.codes) != combination).any():
        pairs, counts = np.unique(item.codes.astype(np.int64) * width + combination, return_counts=True)
        pairs = pairs[np.lexsort((-counts, pairs // width))]
        best = pairs[run_starts([pairs // width])]
        usual[best // width] = best % width
    return usual


def _known(texts: dict[str, str], vocabulary: Vocabulary) -> dict[str, str]:
    return {name: texts[name] for name in vocabulary.texts if name in texts} if texts else {}
