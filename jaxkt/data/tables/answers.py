"""Coded answers as a table under the user's ids, in the layout that `read` takes back."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from jaxkt.data.assembly.item_bank import set_name
from jaxkt.data.bank import NO_SKILL, SKILL_SEPARATOR, ItemBank
from jaxkt.data.tables.write import id_series
from jaxkt.data.vocabulary import UNSEEN, Categories, Column, Vocabulary


def exported_table(
    bank: ItemBank,
    *,
    student: Categories,
    item: np.ndarray,
    combination: np.ndarray,
    correct: np.ndarray,
    step: np.ndarray | None,
    time: np.ndarray | None,
    attempt: np.ndarray | None,
    columns: Mapping[str, Column],
) -> pl.DataFrame:
    """One row an answer. The arrays are those of `Responses`, and any that is None gets no column."""
    skill_sets = _skill_sets(bank)
    series = [_series("student", student)]
    if bank.has_items:
        series.append(id_series("item", bank.items, item))
    if bank.has_skills:
        lacking = np.array([text == NO_SKILL for text in skill_sets.texts])
        series.append(id_series("skill", skill_sets, np.where(lacking[combination], UNSEEN, combination)))
    outcomes = pl.Series("correct", correct)
    series.append(outcomes.set(outcomes < 0, None))
    for name, values in {"step": step, "time": time, "attempt_id": attempt}.items():
        if values is not None:
            series.append(pl.Series(name, values))
    if bank.item_text:
        texts = [bank.item_text.get(name) for name in bank.items.texts]
        series.append(pl.Series("item_text", texts, pl.String).gather(item))
    if bank.skill_text:
        texts = [_skill_texts(bank, name) for name in skill_sets.texts]
        series.append(pl.Series("skill_text", texts, pl.String).gather(combination))
    for name, column in columns.items():
        taken = any(name == earlier.name for earlier in series)
        series.append(_series(f"{name}_column" if taken else name, column))
    return pl.DataFrame(series)


def _skill_sets(bank: ItemBank) -> Vocabulary:
    """For each combination, the ids of its skills as one cell."""
    ids = bank.skills.ids.tolist()
    sets = [frozenset(ids[code] for code in codes if code >= 0) for codes in bank.combination_skills.tolist()]
    return Vocabulary.of(map(set_name, sets))


def _skill_texts(bank: ItemBank, skill_set: str) -> str | None:
    texts = [bank.skill_text.get(skill, "") for skill in skill_set.split(SKILL_SEPARATOR)]
    return SKILL_SEPARATOR.join(texts) or None


def _series(name: str, column: Column) -> pl.Series:
    if isinstance(column, Categories):
        return id_series(name, column.vocabulary, column.codes)
    return pl.Series(name, column, nan_to_null=True)
