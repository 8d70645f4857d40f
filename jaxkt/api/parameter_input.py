"""A user's table of parameter values, and a model made from one alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxkt.api.parameters import BOOKKEEPING
from jaxkt.api.pybkt_table import CLASS, from_pybkt
from jaxkt.data.bank import NO_SKILL
from jaxkt.data.building import from_arrays
from jaxkt.data.vocabulary import Vocabulary, id_order
from jaxkt.errors import InputError
from jaxkt.filtering.coding import Coding, model_bank
from jaxkt.filtering.given import Given, placed, with_values
from jaxkt.filtering.interface import Filter
from jaxkt.filtering.params import ITEM, PREVIOUS_ITEM, SKILL, Params, is_nested, parts_of


def read_parameters(source: Any, model: Filter) -> list[Given]:
    """From a path, a table or a dictionary of columns: long as `parameters()` gives it, wide, or pyBKT's."""
    import polars as pl

    from jaxkt.data import names
    from jaxkt.data.options import ReadOptions
    from jaxkt.data.side_tables import open_side_table
    from jaxkt.data.sources.cells import Cells

    if isinstance(source, Mapping):
        try:
            source = pl.DataFrame(dict(source), strict=False)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"The columns of parameters do not make a table: {error}") from error
    table = open_side_table(source, ReadOptions(), "the table of parameters")
    is_pybkt = all(map(table.find, ("param", CLASS, "value")))
    classes = [CLASS] if is_pybkt else model.classes
    spellings = {ITEM: names.ITEM, SKILL: names.SKILL} | {name: (name,) for name in classes}
    keys = {kind: column for kind, usual in spellings.items() if (column := table.find(kind, *usual))}
    label, value = table.find("parameter", "param"), table.find("value")
    skipped = {*keys.values(), *map(table.find, BOOKKEEPING)}
    wide = [
        name
        for name in table.columns
        if name not in skipped and not name.lower().endswith("_se") and table.is_named(name)
    ]
    numbers = [value] if label and value else wide
    cells = Cells(table, [*keys.values(), *([label] if label and value else [])], dict.fromkeys(numbers))

    def texts(column: str) -> list[str | None]:
        coded = cells.labels(column)
        known = [*coded.vocabulary.texts, None]
        return [known[code] for code in coded.codes.tolist()]

    ids = list(zip(*map(texts, keys.values()), strict=True)) if keys else [()] * cells.height
    entries: dict[tuple[str | None, ...], dict[str, float]] = {}
    for column in numbers:
        labels = texts(label) if label and value else [column] * cells.height
        for row, (key, name, number) in enumerate(
            zip(ids, labels, cells.numbers(column).tolist(), strict=True)
        ):
            if name is None or np.isnan(number):
                continue
            head, bracket, tail = name.partition("[")
            if entries.setdefault(key, {}).setdefault(head.lower() + bracket + tail, number) != number:
                raise table.error(row, column, f"an earlier row gives these ids another {name}. Keep one.")
    if not entries:
        raise InputError(
            f"{table.name} holds no parameter values. Lay it out as the model's own parameters are."
        )
    given = [
        Given({kind: id for kind, id in zip(keys, key, strict=True) if id is not None}, values)
        for key, values in entries.items()
    ]
    return from_pybkt(given, model) if is_pybkt else given


def imported(model: Filter, entries: Sequence[Given]) -> tuple[Coding, Params]:
    coding = _coding_of(model, entries)
    space, (values, _) = coding.space(), placed(entries, coding)
    own = placed([Given(*entry) for entry in model.anchors(coding.trained_bank)], coding)[0]
    for index, (spec, given, held, anchored) in enumerate(space.each(values, space.held, own)):
        given[...] = np.where(np.isnan(given), np.where(np.isnan(anchored), held, anchored), given)
        if spec.nested:
            _fill_skills(coding, spec.table, given)
        if np.isnan(given[:-1] if spec.table else given).any():
            missing = np.isnan(given[:-1] if spec.table else given[None]).reshape(-1, np.size(spec.value))
            label = coding.layout.labels(index)[missing.any(axis=0).argmax()]
            kinds = " and ".join(parts_of(spec.table)) or "shared"
            raise InputError(
                f"The table lacks {label} for {missing.any(axis=1).sum():,} of its {kinds} rows. "
                "Add it, or choose the settings that these parameters were fitted with."
            )
    space = with_values(space, values, [True] * len(values))
    return coding, space.fitted(space.centre)


def _fill_skills(coding: Coding, table: str, given: np.ndarray) -> None:
    """A skill with no value of its own takes the mean of its cells'."""
    parents, shares = coding.parents(table)
    cells, skills = (
        part.reshape(len(part), -1) for part in np.split(given.reshape(len(given), -1), [len(parents)])
    )
    known, total, weight = ~np.isnan(cells), np.zeros(skills.shape), np.zeros(skills.shape)
    np.add.at(total, parents, shares[..., None] * np.nan_to_num(cells)[:, None])
    np.add.at(weight, parents, shares[..., None] * known[:, None])
    with np.errstate(invalid="ignore"):
        means = np.where(weight > 0, total / weight, total.sum(axis=0) / weight.sum(axis=0))
    skills[...] = np.where(np.isnan(skills), means, skills)


def _coding_of(model: Filter, entries: Sequence[Given]) -> Coding:
    def vocabulary(*kinds: str) -> Vocabulary:
        return Vocabulary.of(
            sorted({ids[kind] for ids, _ in entries for kind in kinds if kind in ids}, key=id_order)
        )

    skills_of: dict[str, dict[str, None]] = {}
    for ids, _ in entries:
        if ITEM in ids:
            skills_of.setdefault(ids[ITEM], {}).update(dict.fromkeys([ids[SKILL]] if SKILL in ids else []))
    # Without items, each skill stands in for one.
    items = list(skills_of) or None
    skills = (
        ["~~".join(names) or NO_SKILL for names in skills_of.values()]
        or vocabulary(SKILL).texts
        or [NO_SKILL]
    )
    lone = from_arrays(student=[0] * len(skills), correct=[0] * len(skills), item=items, skill=skills)
    bank = model_bank(model, lone.bank)
    others = [name for name in vocabulary(SKILL).texts if bank.skills.code(name) < 0 and "~~" not in name]
    if items and others:
        more = from_arrays(student=[0] * len(others), correct=[0] * len(others), skill=others).bank
        more = replace(more, items=Vocabulary.of([]), item_combination=np.zeros(0, np.int32))
        bank = bank.extended(more)[0]
    axes = {ITEM: bank.items, SKILL: bank.skills} | {name: vocabulary(name) for name in model.classes}
    coding = Coding(model, bank, axes | {name: bank.items for name in axes if name == PREVIOUS_ITEM})
    given_cells = {}
    for name in filter(is_nested, coding.layout.tables):
        parts = parts_of(name)
        whole = (ids for ids, _ in entries if ids.keys() | {PREVIOUS_ITEM} >= set(parts))
        rows = [[coding.row(part, ids.get(part, "")) for part in parts] for ids in whole]
        given_cells[name] = np.array(rows, np.int32).reshape(-1, len(parts))
    return coding.with_cells_of(coding.asking(np.zeros(0), np.zeros(0)), given_cells)
