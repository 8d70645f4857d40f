"""Nested tables of parameters: which ids get a row, and which skills each row shrinks towards."""

from collections.abc import Mapping

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.driver.lookup import Events, keys_of, skill_weights
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM, SKILL, is_nested, parts_of
from jaxkt.data.responses import Responses
from jaxkt.errors import InputError


def with_ids_met(coding: Coding, events: Events, earlier: Mapping[str, np.ndarray] | None = None) -> Coding:
    """`coding`, with a row in each nested table for the ids that meet in `events` or in `earlier`."""
    nested_ids = {}
    for table in filter(is_nested, coding.layout.tables):
        axes = parts_of(table)
        # Having no previous item is a class of its own.
        limits = [coding.sizes[axis] + (axis == PREVIOUS_ITEM) for axis in axes]
        if axes == (ITEM,):
            nested_ids[table] = np.arange(limits[0], dtype=np.int32)[:, None]
            continue
        columns = np.broadcast_arrays(*keys_of(table, coding.lookup, events))
        keys = np.stack(columns, axis=-1).reshape(-1, len(axes))
        if earlier and table in earlier:
            keys = np.concatenate([keys, earlier[table]])
        known = keys[(keys < limits).all(axis=1)]
        shape = np.maximum(limits, 1)
        distinct = np.unique(np.ravel_multi_index(known.T, shape))
        nested_ids[table] = np.stack(np.unravel_index(distinct, shape), axis=1).astype(np.int32)
    return coding.with_nested_ids(nested_ids)


def coding_for(model: Parametric, data: Responses) -> Coding:
    """The coding that gives parameters to every id of `data`, without a fit."""
    events, coding = Coding.learn(model, data).encode(data)
    return with_ids_met(coding, events)


def parent_skills(coding: Coding, table: str) -> tuple[np.ndarray, np.ndarray]:
    """For each row of a nested table's ids, the `[rows, skills]` rows and weights of its skills."""
    ids, axes = coding.nested_ids[table], parts_of(table)
    if SKILL in axes:
        return ids[:, [axes.index(SKILL)]], np.ones((len(ids), 1))
    if ITEM not in axes:
        raise InputError(f"A nested parameter's axis must hold {ITEM!r} or {SKILL!r}, not only {axes}.")
    slots = coding.lookup.slots[coding.trained_bank.item_combination[ids[:, axes.index(ITEM)]]]
    return coding.lookup.rows[slots], skill_weights(slots)


def row_ids(coding: Coding, table: str) -> dict[str, np.ndarray]:
    """For each kind of id, its code in each row of `table` but the last; -1 where a row has none."""
    if not is_nested(table):
        return {axis: np.arange(coding.sizes[axis]) for axis in parts_of(table)}
    nested, skills = coding.nested_ids[table], np.arange(coding.sizes[SKILL])
    ids = {}
    for axis, codes in zip(parts_of(table), nested.T, strict=True):
        ids[axis] = np.append(np.where(codes < coding.sizes[axis], codes, -1), np.full_like(skills, -1))
    of_nested = ids[SKILL][: len(nested)] if SKILL in ids else np.full(len(nested), -1)
    return ids | {SKILL: np.append(of_nested, skills)}
