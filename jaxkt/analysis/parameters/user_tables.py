"""A user's table of parameter values, and a model made from one alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxkt.analysis.parameters.pybkt import CLASS, from_pybkt
from jaxkt.batching.coding import Coding, model_bank
from jaxkt.batching.nested import parent_skills, with_ids_met
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM, SKILL, is_nested, parts_of
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional
from jaxkt.data.bank import NO_SKILL
from jaxkt.data.building import from_arrays
from jaxkt.data.vocabulary import Vocabulary, id_order
from jaxkt.errors import InputError
from jaxkt.fitting.given_values import Given, placed, with_derived, with_values

_NOT_A_NUMBER = (
    "Correct or empty the cell. If the column holds no parameter, remove it, or call it 'item' or 'skill'."
)


def read_parameters(source: Any, model: Parametric) -> list[Given]:
    """From a path, a table or a dictionary of columns: long as `parameters()` gives it, wide, or pyBKT's."""
    import polars as pl

    from jaxkt.analysis.parameters.tables import BOOKKEEPING, ITEM_SKILLS
    from jaxkt.data.readers import names
    from jaxkt.data.readers.options import ReadOptions
    from jaxkt.data.readers.side_tables.tables import open_side_table
    from jaxkt.data.readers.sources.cells import Cells
    from jaxkt.data.readers.sources.open import ROW_LABELS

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
    value, item_skills = table.find("value"), table.find(ITEM_SKILLS)
    label = table.find("parameter", "param") if value else None
    skipped = {*keys.values(), *map(table.find, BOOKKEEPING), ROW_LABELS}
    # `require` refuses a name that two columns have.
    numbers = [
        table.require(name, "parameters")
        for name in ([value] if label and value else table.header)
        if name and name not in skipped and not name.lower().endswith("_se")
    ]
    cells = Cells(table, [*keys.values(), *filter(None, [label, item_skills])], dict.fromkeys(numbers))

    def texts(column: str) -> list[Any]:
        """Items alone stay integers, if they are, as they come back from `next_item`."""
        coded = cells.labels(column)
        known = [
            *(coded.vocabulary.ids.tolist() if column == keys.get(ITEM) else coded.vocabulary.texts),
            None,
        ]
        return [known[code] for code in coded.codes.tolist()]

    named = {kind: texts(column) for kind, column in keys.items()}
    if item_skills:
        own = named.get(SKILL, [None] * cells.height)
        named[SKILL] = [skill or usual for skill, usual in zip(own, texts(item_skills), strict=True)]
    if not label and any(names.is_summary(str(item)) for item in named.get(ITEM, [])[-1:]):
        problem = "this row sums up the others. Remove it, or move it up if it is an item."
        raise table.error(cells.height - 1, keys[ITEM], problem)
    ids = list(zip(*named.values(), strict=True)) if named else [()] * cells.height
    remedy = "Keep one." if keys else "Give the table a column called 'item' or 'skill'."
    entries: dict[tuple[str | None, ...], dict[str, float]] = {}
    for column in numbers:
        labels = texts(label) if label else [column] * cells.height
        found = cells.numbers(column, _NOT_A_NUMBER).tolist()
        for row, (key, name, number) in enumerate(zip(ids, labels, found, strict=True)):
            if np.isnan(number):
                continue
            if name is None or (keys and not label and set(key) <= {None}):
                blank = label or next(iter(keys.values()))
                raise table.error(row, blank, "this is empty, but the row has values. Fill it in.")
            head, bracket, tail = name.partition("[")
            if entries.setdefault(key, {}).setdefault(head.lower() + bracket + tail, number) != number:
                raise table.error(row, column, f"an earlier row gives these ids another {name}. {remedy}")
    if not entries:
        raise InputError(
            f"{table.name} holds no parameter values. Lay it out as the model's own parameters are."
        )
    given = [
        Given({kind: id for kind, id in zip(named, key, strict=True) if id is not None}, values)
        for key, values in entries.items()
    ]
    _require_discriminations(given, table.name)
    # Later entries win, and an item's own value must outlast its skill's.
    given.sort(key=lambda entry: ITEM in entry.ids)
    return from_pybkt(given, model) if is_pybkt else given


def _require_discriminations(entries: Sequence[Given], source: str) -> None:
    """A difficulty alone is on the Rasch scale, which is wrong for one item among others that have slopes."""
    if any("discrimination" in values for _, values in entries):
        for ids, values in entries:
            if "difficulty" in values and values.keys().isdisjoint({"discrimination", "intercept"}):
                raise InputError(
                    f"{source} gives {_owner(ids)} a difficulty but no discrimination. Fill that in."
                )


def _owner(ids: Mapping[str, str]) -> str:
    return " and ".join(f"the {kind} {id!r}" for kind, id in ids.items()) or "all items"


def imported(model: Parametric, entries: Sequence[Given]) -> tuple[Coding, FlatParams]:
    coding = _coding_of(model, entries)
    space, (values, _) = coding.space(), placed(entries, coding)
    own = placed([Given(*entry) for entry in optional(model).anchors(coding.trained_bank)], coding)[0]
    for index, (spec, given, anchored) in enumerate(space.each(values, own)):
        held = np.where(space.fixed[index], space.start.values[index], np.nan)
        given[...] = np.where(np.isnan(given), np.where(np.isnan(anchored), held, anchored), given)
        if spec.nested:
            _fill_skills(coding, spec.table, given)
        if np.isnan(given[:-1] if spec.table else given).any():
            missing = np.isnan(given[:-1] if spec.table else given[None]).reshape(-1, np.size(spec.value))
            label = coding.layout.labels(index)[missing.any(axis=0).argmax()]
            kinds = " and ".join(parts_of(spec.table))
            where = (
                f" for {missing.any(axis=1).sum():,} of its {kinds} rows"
                if kinds
                else ", which only the long form of `parameters` lists"
            )
            raise InputError(
                f"The table lacks {label}{where}. "
                "Add it, or choose the settings that these parameters were fitted with."
            )
    space = with_values(space, values, [True] * len(values))
    return coding, with_derived(model, space.fitted(space.centre))


def _fill_skills(coding: Coding, table: str, given: np.ndarray) -> None:
    """A skill with no value of its own takes the mean of its cells'."""
    parents, shares = parent_skills(coding, table)
    cells, skills = (
        part.reshape(len(part), -1) for part in np.split(given.reshape(len(given), -1), [len(parents)])
    )
    known, total, weight = ~np.isnan(cells), np.zeros(skills.shape), np.zeros(skills.shape)
    np.add.at(total, parents, shares[..., None] * np.nan_to_num(cells)[:, None])
    np.add.at(weight, parents, shares[..., None] * known[:, None])
    with np.errstate(invalid="ignore"):
        means = np.where(weight > 0, total / weight, total.sum(axis=0) / weight.sum(axis=0))
    skills[...] = np.where(np.isnan(skills), means, skills)


def _coding_of(model: Parametric, entries: Sequence[Given]) -> Coding:
    def vocabulary(*kinds: str) -> Vocabulary:
        return Vocabulary.of(
            sorted({ids[kind] for ids, _ in entries for kind in kinds if kind in ids}, key=id_order)
        )

    skills_of: dict[str, dict[str, None]] = {}
    for ids, _ in entries:
        if ITEM in ids:
            skills_of.setdefault(ids[ITEM], {}).update(dict.fromkeys([ids[SKILL]] if SKILL in ids else []))
    # Without items, each skill stands in for one.
    stand_ins = all(
        set(str(item).split("~~")) == {part for name in names for part in name.split("~~")}
        for item, names in skills_of.items()
    )
    items = None if stand_ins else list(skills_of)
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
    return with_ids_met(coding, coding.asking(np.zeros(0), np.zeros(0)), given_cells)
