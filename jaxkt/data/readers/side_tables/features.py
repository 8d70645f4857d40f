"""Reading items' features from a table or a mapping."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxkt.data.features import MOST_FEATURES, ItemFeatures
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.side_tables.tables import ITEM_KEYS, key_column, open_side_table
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.data.readers.sources.open import ROW_LABELS
from jaxkt.data.report import ReadReport
from jaxkt.data.responses import Responses
from jaxkt.data.stream.parts import Stream
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError


def with_item_features(data: Responses | Stream, options: ReadOptions) -> Responses | Stream:
    source = options.item_features
    features = _of_mapping(source) if isinstance(source, Mapping) else _of_table(source, options)
    described = (features.items.codes(data.bank.items) >= 0) & data.bank.has_items
    if not described.any():
        raise InputError(f"No item of {option('item_features')} is in the answers. Use the same ids in both.")
    report: ReadReport | None = data.report
    lacking = sum(data.each(lambda part: int((~described[part.item]).sum())))
    if report is not None and lacking:
        flagged = report.flagged.copy()
        flagged["answers to items without features"] = lacking
        report = replace(report, flagged=flagged)
    bank = replace(data.bank, item_features=features)
    if isinstance(data, Stream):
        return Stream(replace(data.form, bank=bank, report=report), data.stored)
    return replace(data, bank=bank, report=report)


def _of_mapping(source: Mapping[Any, Any]) -> ItemFeatures:
    problem = f"As a mapping, {option('item_features')} gives each item equally many finite numbers."
    try:
        values = np.array([np.ravel(row) for row in source.values()], np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(problem) from error
    items = Vocabulary.of(source)
    if not values.size or not np.isfinite(values).all():
        raise InputError(problem)
    if len(set(items.texts)) < len(items):
        raise InputError(f"{option('item_features')} spells one item's id in two ways. Keep one.")
    _require_few(values.shape[1])
    return ItemFeatures(items, tuple(map(str, range(values.shape[1]))), values)


def _of_table(source: object, options: ReadOptions) -> ItemFeatures:
    table = open_side_table(source, options, "the table of item features")
    key = key_column(table, options.item, ITEM_KEYS) or table.columns[0]
    names = [name for name in table.columns if name not in (key, ROW_LABELS) and table.is_named(name)]
    if not names:
        raise InputError(f"{table.name} needs a column of item ids, and a named column for each feature.")
    _require_few(len(names))
    cells = Cells(table, [key], dict.fromkeys(names), decimal=options.decimal)
    ids = cells.labels(key)
    values = np.stack([cells.numbers(name, "Give each feature as a number.") for name in names], axis=1)
    rows = np.flatnonzero((ids.codes >= 0) | ~np.isnan(values).all(axis=1))
    nameless = rows[ids.codes[rows] < 0]
    if len(nameless):
        raise table.error(nameless[0], key, "the item's id is missing. Fill it in.")
    blanks = np.argwhere(np.isnan(values[rows]))
    if len(blanks):
        row, column = blanks[0]
        raise table.error(rows[row], names[column], "the feature is missing. Fill it in, or drop the row.")
    _, first, place = np.unique(ids.codes[rows], return_index=True, return_inverse=True)
    differing = rows[(values[rows] != values[rows[first[place]]]).any(axis=1)]
    if len(differing):
        raise table.error(differing[0], key, "an earlier row gives this item other features. Keep one.")
    kept = rows[first]
    spelled = tuple(name.strip().casefold() for name in names)
    return ItemFeatures(ids.vocabulary.take(ids.codes[kept]), spelled, values[kept])


def _require_few(count: int) -> None:
    if count > MOST_FEATURES:
        raise InputError(f"Items have {count:,} features; the limit is {MOST_FEATURES:,}. Keep fewer.")
