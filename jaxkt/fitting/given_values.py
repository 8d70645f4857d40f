"""Parameter values given under the user's own ids: starting points, anchors and imported banks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.batching.nested import parent_skills
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.constraints import SLACK
from jaxkt.core.params.declaration import PREVIOUS_ITEM, SKILL, is_nested, parts_of
from jaxkt.core.params.layout import FlatParams, Layout
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.precision import as_floats
from jaxkt.errors import InputError

FARTHEST_START = 7.0  # in log-odds; beyond it the gradient is too small to bring a value back


class Given(NamedTuple):
    """Values by their label, for the ids by their kind. They hold for all ids of the kinds not named."""

    ids: Mapping[str, str]
    values: Mapping[str, float]


def placed(entries: Iterable[Given], coding: Coding) -> tuple[list[np.ndarray], int]:
    """Each parameter's given values, NaN elsewhere, and the number of entries whose ids are unknown."""
    layout, sizes = coding.layout, coding.table_sizes
    homes = {
        label: (index, at)
        for index in range(len(layout.specs))
        for at, label in enumerate(layout.labels(index))
    }
    tables = [np.full((sizes[spec.table], np.size(spec.value)), np.nan) for spec in layout.specs]
    finder, unknown = _RowFinder(coding), 0
    # The general before the particular, so that an item's value overrides its skill's.
    for ids, values in sorted(entries, key=lambda entry: len(entry.ids)):
        declared, missed = optional(coding.model).declared_values(values), False
        for label, value in declared.items():
            if label not in homes:
                known = [name for name in homes if not name.startswith("_")][:12]
                raise InputError(
                    f"The model has no parameter {label!r}. Rename it as in the model's own table of "
                    f"parameters, which has {', '.join(known)}."
                )
            index, at = homes[label]
            table = layout.specs[index].table
            if ids and not table and abs(tables[index][0, at] - value) > SLACK:
                raise InputError(f"This model has one {label} for all, but the table gives several.")
            rows = finder.rows(table, ids, label)
            missed |= rows is None
            if rows is not None:
                tables[index][rows, at] = value
        unknown += missed
    return [table.reshape(_shape(layout, index, sizes)) for index, table in enumerate(tables)], unknown


def with_values(space: Space, given: Sequence[np.ndarray], fix: Sequence[np.ndarray | bool]) -> Space:
    """`space`, starting at the `given` values, which are NaN where none is given.

    They stay where `fix` is true. What was fixed still is, and changes only to a value that is fixed too.
    """
    starts, masks = [], []
    for index, spec in enumerate(space.specs):
        is_given = ~np.isnan(given[index])
        newly_fixed = is_given & fix[index]
        taken = newly_fixed | (is_given & ~space.fixed[index])
        wanted = np.where(taken, given[index], space.start.values[index])
        masks.append(np.asarray(space.fixed[index] | newly_fixed))
        if is_given.any():
            _require_in_range(space.start.layout, index, wanted, masks[index])
        starts.append(np.where(taken, spec.constraint.usable(wanted), wanted))
    space = replace(space, start=space.start.with_values(as_floats(starts)), fixed=tuple(masks))
    touched = [not np.isnan(values).all() for values in given]
    return replace(space, start=_able_to_move(space, touched))


def _require_in_range(layout: Layout, index: int, values: np.ndarray, fixed: np.ndarray) -> None:
    constraint = layout.specs[index].constraint
    constraint.require_fixable(fixed)
    outside = constraint.violations(values, fixed)
    if outside.any():
        labels = " and ".join(layout.labels(index)[:2])
        raise InputError(
            f"The value {values[outside][0]:g} for {labels} lies outside the range or bounds. "
            f"It must satisfy {constraint.description}. Change the value, or the bounds."
        )


def _able_to_move(space: Space, touched: Sequence[bool]) -> FlatParams:
    """The start, with the free values of the `touched` parameters well inside their ranges."""
    raw = [
        point.clip(-FARTHEST_START, FARTHEST_START) if spec.constraint.saturates else point
        for spec, point in zip(space.specs, space.host_raw(space.start.values), strict=True)
    ]
    triples = zip(touched, space.host_params(raw).values, space.start.values, strict=True)
    return space.start.with_values([moved if is_touched else old for is_touched, moved, old in triples])


def with_derived(model: Parametric, params: FlatParams) -> FlatParams:
    values = dict(zip(params.layout.names, params.values, strict=True))
    return params.with_values(as_floats(list((values | dict(optional(model).derived(values))).values())))


def _shape(layout: Layout, index: int, sizes: Mapping[str, int]) -> tuple[int, ...]:
    spec = layout.specs[index]
    return (*([sizes[spec.table]] if spec.table else []), *np.shape(spec.value))


class _RowFinder:
    def __init__(self, coding: Coding) -> None:
        self.coding = coding
        self.cells = {
            name: {tuple(key): row for row, key in enumerate(cells.tolist())}
            for name, cells in coding.nested_ids.items()
        }
        self.parents = {name: parent_skills(coding, name)[0][:, 0] for name in coding.nested_ids}

    def rows(self, table: str, ids: Mapping[str, str], label: str) -> slice | int | np.ndarray | None:
        """None if the ids are not in the model."""
        if not ids or not table:
            return slice(None)
        axes, parts = self.coding.axes, parts_of(table)
        if all(part in ids or part == PREVIOUS_ITEM for part in parts):
            key = tuple(axes[part].code(ids[part]) if part in ids else len(axes[part]) for part in parts)
            return self.cells[table].get(key) if is_nested(table) else (key[0] if key[0] >= 0 else None)
        if is_nested(table) and set(ids) == {SKILL}:
            skill = axes[SKILL].code(ids[SKILL])
            own = len(self.cells[table]) + skill
            return None if skill < 0 else np.append(np.flatnonzero(self.parents[table] == skill), own)
        raise InputError(
            f"This model has one {label} for each {' and '.join(parts)}, "
            f"but a row gives it by {' and '.join(ids)}."
        )
