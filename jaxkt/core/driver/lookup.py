"""Answers as numbers, and the rows of the parameters that each one uses.

Finding rows works on NumPy and JAX arrays alike.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxkt.core.params.declaration import ITEM, SKILL, is_nested, parts_of
from jaxkt.core.params.layout import FlatParams


class Events(NamedTuple):
    """Answers as numbers, with any leading shape. Padding is blank.

    `item` is a row of the parameters. Past the last, it is an unseen item that has features of its own.
    `time` is a pair of float32s that add up to the seconds, as one alone resolves a date only to minutes.
    `classes` has the row of each class, and may hold a nested table's rows, to save finding them again.
    `extra` is a pytree that reaches the filter as `Query.extra`.
    """

    first: Any
    item: Any
    combination: Any
    step: Any
    correct: Any
    time: Any
    controls: Any
    classes: Mapping[str, Any]
    extra: Any = None


class Packed(NamedTuple):
    """`[steps, lanes]` events, and the flat event that each came from; -1 marks padding."""

    events: Events
    rows: np.ndarray


class Lookup(NamedTuple):
    """Where a combination's skills are: `slots` in the state (-1 pads), and each slot's row of parameters.

    They differ for unseen skills, which share the fallback parameters but each have a state of their own.
    `nested_ids` has, for each nested table, the sorted `[rows, parts]` ids of the rows that are not skills'.
    `features` has a row for each of `Events.item`, if the model was fitted with any.
    `trained_items` counts the items that training met, which have the first rows.
    """

    slots: Any
    rows: Any
    nested_ids: Mapping[str, Any]
    features: Any = None
    trained_items: Any = np.int32(0)


class Inputs(NamedTuple):
    """An event with what was looked up for it. `values` is None for parameters without an axis."""

    event: Events
    slots: Any
    skills: Any
    values: tuple[Any, ...]
    features: Any
    seen: Any


def keys_of(name: str, lookup: Lookup, events: Events) -> list[Any]:
    """The ids that pick a row of the table `name`, each `[..., skills]` or `[..., 1]`."""
    plain = {ITEM: events.item, **events.classes}
    return [
        lookup.rows[lookup.slots[events.combination]] if part == SKILL else plain[part][..., None]
        for part in parts_of(name)
    ]


def rows_of(name: str, lookup: Lookup, events: Events) -> Any:
    """Each event's rows in the table `name`: `[..., skills]`, or `[..., 1]` where skills play no part."""
    if not is_nested(name):
        return keys_of(name, lookup, events)[0]
    if name in events.classes:
        return events.classes[name]
    nested_ids, keys = lookup.nested_ids[name], keys_of(name, lookup, events)
    fallback = len(nested_ids) + lookup.rows[lookup.slots[events.combination]]
    if not len(nested_ids):
        return fallback
    xp = fallback.__array_namespace__()
    if parts_of(name) == (ITEM,):
        return xp.where(keys[0] < len(nested_ids), keys[0], fallback)
    row = _last_row_up_to(nested_ids, keys, xp.zeros_like(fallback))
    found = True
    for part, key in enumerate(keys):
        found = found & (nested_ids[:, part][row] == key)
    return xp.where(found, row, fallback)


def _last_row_up_to(sorted_ids: Any, keys: list[Any], row: Any) -> Any:
    """By bisection from row 0. `searchsorted` takes one key only, and joined keys would overflow int32."""
    xp = row.__array_namespace__()
    for power in reversed(range((len(sorted_ids) - 1).bit_length())):
        trial = xp.minimum(row + 2**power, len(sorted_ids) - 1)
        not_after = True
        for part in reversed(range(len(keys))):
            ids = sorted_ids[:, part][trial]
            not_after = (ids < keys[part]) | ((ids == keys[part]) & not_after)
        row = xp.where(not_after, trial, row)
    return row


def skill_weights(slots: Any) -> Any:
    """Equal weights on an item's skills, which add up to 1, and 0 on padding."""
    real = (slots >= 0).astype(float)
    return real / real.sum(axis=-1, keepdims=True)


def skill_matrix(lookup: Lookup, events: Events, skills: int) -> Any:
    """A sparse `[answers, skills + 1]` array of the flat events' weights on their skills' rows."""
    from scipy.sparse import csr_array

    combination, place = (lookup.slots >= 0).nonzero()
    places = combination, lookup.rows[lookup.slots[combination, place]]
    weights = skill_weights(lookup.slots)[combination, place]
    return csr_array((weights, places), (len(lookup.slots), skills + 1))[events.combination]


def look_up(params: FlatParams, lookup: Lookup, events: Events) -> Inputs:
    """Fetch each event's rows of the parameters. Inside the scan, its gradient would sweep whole tables."""
    slots = lookup.slots[events.combination]
    rows = {name: rows_of(name, lookup, events) for name in params.layout.tables if name}
    features = events.controls[..., :0] if lookup.features is None else lookup.features[events.item]
    if lookup.features is not None and ITEM in rows:
        rows[ITEM] = jnp.minimum(rows[ITEM], _rows_in(params, ITEM) - 1)
    values: list[Any] = []
    for spec, value in zip(params.layout.specs, params.values, strict=True):
        if not spec.table:
            values.append(None)
        elif spec.separate:
            values.append(value[jnp.broadcast_to(rows[spec.table], slots.shape)])
        elif rows[spec.table].shape[-1] == 1:
            values.append(value[rows[spec.table][..., 0]])
        else:
            weights = jnp.expand_dims(skill_weights(slots), range(slots.ndim, slots.ndim + value.ndim - 1))
            # With the weights as the first factor, jaxlib 0.10.2 miscompiles this sum under `vmap` on a CPU.
            values.append((value[rows[spec.table]] * weights).sum(axis=slots.ndim - 1))
    seen = events.item < lookup.trained_items
    return Inputs(events, slots, lookup.rows[slots], tuple(values), features, seen)


def _rows_in(params: FlatParams, table: str) -> int:
    pairs = zip(params.layout.specs, params.values, strict=True)
    return next(len(value) for spec, value in pairs if spec.table == table)


def answer_params(params: FlatParams, inputs: Inputs) -> Any:
    """The pytree that the filter declared, holding the values for one answer."""
    values, leading_axes = [], []
    for spec, whole, rows in zip(params.layout.specs, params.values, inputs.values, strict=True):
        values.append(whole if rows is None else rows)
        leading_axes.append(0 if rows is None else np.ndim(inputs.event.item) + spec.separate)
    return params.layout.unflatten(values, leading_axes)
