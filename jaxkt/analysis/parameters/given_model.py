"""A model's ids and parameters from given values alone, with no answers to fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxkt.analysis.parameters.columns import listed_rows
from jaxkt.batching.host_space import final_params
from jaxkt.batching.ids.coding import Coding, model_bank
from jaxkt.batching.ids.nested import parent_skills, with_ids_met
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM, SKILL, is_nested, parts_of
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional
from jaxkt.data.bank import NO_SKILL, SKILL_SEPARATOR, ItemBank
from jaxkt.data.building import from_arrays
from jaxkt.data.vocabulary import Vocabulary, id_order
from jaxkt.errors import InputError
from jaxkt.fitting.given_values import Given, placed, with_derived, with_values


def imported(model: Parametric, entries: Sequence[Given]) -> tuple[Coding, FlatParams]:
    """What the `entries` leave out comes from the model's anchors, or else from its fixed values."""
    coding = _coding_of(model, entries)
    space = coding.space()
    given, _ = placed(entries, coding)
    anchored, _ = placed([Given(*anchor) for anchor in optional(model).anchors(coding.trained_bank)], coding)
    values = []
    for index, spec in enumerate(space.specs):
        fixed = np.where(space.fixed[index], space.start.values[index], np.nan)
        value = _filled(given[index], _filled(anchored[index], fixed))
        if spec.nested:
            value = _with_skill_means(coding, spec.table, value)
        _require_complete(value, spec.table, coding.layout.labels(index))
        values.append(value)
    space = with_values(space, values, [True] * len(values))
    return coding, with_derived(model, final_params(space, space.centre))


def _filled(values: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), fallback, values)


def _require_complete(value: np.ndarray, table: str, labels: Sequence[str]) -> None:
    missing = np.isnan(value).reshape(-1, len(labels))[listed_rows(table)]
    if not missing.any():
        return
    label = labels[missing.any(axis=0).argmax()]
    if table:
        where = f" for {missing.any(axis=1).sum():,} of its {' and '.join(parts_of(table))} rows"
    else:
        where = ", which only the long form of `parameters` lists"
    raise InputError(
        f"The table lacks {label}{where}. "
        "Add it, or choose the settings that these parameters were fitted with."
    )


def _with_skill_means(coding: Coding, table: str, value: np.ndarray) -> np.ndarray:
    """A skill without a value takes the mean of the ids nested in it, or without any, that of all ids."""
    parents, shares = parent_skills(coding, table)
    nested, skills = np.split(value.reshape(len(value), -1), [len(parents)])
    total = np.zeros(skills.shape)
    weight = np.zeros(skills.shape)
    np.add.at(total, parents, shares[..., None] * np.nan_to_num(nested)[:, None])
    np.add.at(weight, parents, shares[..., None] * ~np.isnan(nested)[:, None])
    with np.errstate(invalid="ignore"):
        means = np.where(weight > 0, total / weight, total.sum(axis=0) / weight.sum(axis=0))
    return np.concatenate([nested, _filled(skills, means)]).reshape(value.shape)


def _coding_of(model: Parametric, entries: Sequence[Given]) -> Coding:
    bank = _bank_of(model, entries)
    axes = {ITEM: bank.items, SKILL: bank.skills}
    for name in model.classes:
        axes[name] = bank.items if name == PREVIOUS_ITEM else _ids_of(entries, name)
    coding = Coding(model, bank, axes)

    nested_ids = {}
    for table in filter(is_nested, coding.layout.tables):
        kinds = parts_of(table)
        # Having no previous item is a class of its own, so that id may be left out.
        needed = set(kinds) - {PREVIOUS_ITEM}
        rows = [
            [coding.row(kind, ids.get(kind, "")) for kind in kinds]
            for ids, _ in entries
            if needed <= ids.keys()
        ]
        nested_ids[table] = np.array(rows, np.int32).reshape(-1, len(kinds))
    no_events = coding.asking(np.zeros(0), np.zeros(0))
    return with_ids_met(coding, no_events, nested_ids)


def _bank_of(model: Parametric, entries: Sequence[Given]) -> ItemBank:
    """The items and skills that the entries name. An item has all the skills that it is listed with."""
    skills_of: dict[str, list[str]] = {}
    for ids, _ in entries:
        if ITEM in ids:
            skills = skills_of.setdefault(ids[ITEM], [])
            if SKILL in ids and ids[SKILL] not in skills:
                skills.append(ids[SKILL])
    all_skills = _ids_of(entries, SKILL).texts
    combinations = [SKILL_SEPARATOR.join(skills) or NO_SKILL for skills in skills_of.values()]

    # A model that was fitted without items lists each skill as an item, which only stands in for one.
    if all(
        _members(str(item)) == _members(SKILL_SEPARATOR.join(skills)) for item, skills in skills_of.items()
    ):
        return model_bank(model, _bank(combinations or all_skills or [NO_SKILL]))
    bank = model_bank(model, _bank(combinations, list(skills_of)))
    without_items = [
        name for name in all_skills if bank.skills.code(name) < 0 and SKILL_SEPARATOR not in name
    ]
    if without_items:
        more = replace(_bank(without_items), items=Vocabulary.of([]), item_combination=np.zeros(0, np.int32))
        bank = bank.extended(more)[0]
    return bank


def _bank(skills: Sequence[str], items: Sequence[str] | None = None) -> ItemBank:
    """The bank that data with one answer on each would have."""
    zeros = [0] * len(skills)
    return from_arrays(student=zeros, correct=zeros, item=items, skill=skills).bank


def _members(combination: str) -> set[str]:
    return set(combination.split(SKILL_SEPARATOR))


def _ids_of(entries: Sequence[Given], kind: str) -> Vocabulary:
    return Vocabulary.of(sorted({ids[kind] for ids, _ in entries if kind in ids}, key=id_order))
