"""Parameter values given under the user's own ids: starting points, anchors and imported banks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxkt.batching.host_space import declared_start, host_params, host_raw
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.nested import parent_skills
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.constraints import SLACK
from jaxkt.core.params.declaration import PREVIOUS_ITEM, SKILL, is_nested, parts_of
from jaxkt.core.params.layout import FlatParams, Layout
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.precision import as_floats
from jaxkt.errors import InputError

FARTHEST_START = 7.0  # in log-odds; beyond it the gradient is too small to bring a value back
LISTED_IN_AN_ERROR = 12


class Given(NamedTuple):
    """Values by their label, for the ids by their kind. They hold for all ids of the kinds not named."""

    ids: Mapping[str, str]
    values: Mapping[str, float]


def placed(entries: Iterable[Given], coding: Coding) -> tuple[list[np.ndarray], int]:
    """Each parameter's given values, NaN elsewhere, and the number of entries whose ids are unknown."""
    layout = coding.layout
    places = {}
    for index in range(len(layout.specs)):
        for column, label in enumerate(layout.labels(index)):
            places[label] = index, column
    tables = [np.full((coding.table_sizes[spec.table], np.size(spec.value)), np.nan) for spec in layout.specs]
    finder = _RowFinder(coding)
    unknown = 0
    # Entries with fewer ids come first, so that an item's value overrides its skill's.
    for ids, values in sorted(entries, key=lambda entry: len(entry.ids)):
        has_unknown_ids = False
        for label, value in optional(coding.model).declared_values(values).items():
            if label not in places:
                raise _no_such_parameter(label, places)
            index, column = places[label]
            table = layout.specs[index].table
            if ids and not table and abs(tables[index][0, column] - value) > SLACK:
                raise InputError(f"This model has one {label} for all, but the table gives several.")
            rows = finder.rows(table, ids, label)
            if rows is None:
                has_unknown_ids = True
            else:
                tables[index][rows, column] = value
        unknown += has_unknown_ids
    shapes = [start.shape for start in declared_start(layout, coding.table_sizes).values]
    return [table.reshape(shape) for table, shape in zip(tables, shapes, strict=True)], unknown


def _no_such_parameter(label: str, labels: Iterable[str]) -> InputError:
    known = [name for name in labels if not name.startswith("_")][:LISTED_IN_AN_ERROR]
    return InputError(
        f"The model has no parameter {label!r}. Rename it as in the model's own table of "
        f"parameters, which has {', '.join(known)}."
    )


def with_values(space: Space, given: Sequence[np.ndarray], fix: Sequence[np.ndarray | bool]) -> Space:
    """`space`, starting at the `given` values, which are NaN where none is given.

    They stay where `fix` is true. What was fixed still is, and changes only to a value that is fixed too.
    """
    touched = [not np.isnan(values).all() for values in given]
    if not any(touched):
        return space
    starts = []
    masks = []
    for index, spec in enumerate(space.specs):
        is_given = ~np.isnan(given[index])
        newly_fixed = is_given & fix[index]
        taken = newly_fixed | (is_given & ~space.fixed[index])
        wanted = np.where(taken, given[index], space.start.values[index])
        masks.append(np.asarray(space.fixed[index] | newly_fixed))
        if touched[index]:
            _require_in_range(space.start.layout, index, wanted, masks[index])
        starts.append(np.where(taken, spec.constraint.usable(wanted), wanted))
    space = replace(space, start=space.start.with_values(as_floats(starts)), fixed=tuple(masks))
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
        for spec, point in zip(space.specs, host_raw(space, space.start.values), strict=True)
    ]
    triples = zip(touched, host_params(space, raw).values, space.start.values, strict=True)
    return space.start.with_values([moved if is_touched else old for is_touched, moved, old in triples])


def with_derived(model: Parametric, params: FlatParams) -> FlatParams:
    """`params`, with the values that the model works out from its other ones."""
    values = dict(zip(params.layout.names, params.values, strict=True))
    values.update(optional(model).derived(values))
    return params.with_values(as_floats(values.values()))


class _RowFinder:
    """Finds the rows of a parameter's table that some ids stand for."""

    def __init__(self, coding: Coding) -> None:
        self.axes = coding.axes
        self.nested_rows = {
            table: {tuple(codes): row for row, codes in enumerate(ids.tolist())}
            for table, ids in coding.nested_ids.items()
        }
        self.first_skills = {table: parent_skills(coding, table)[0][:, 0] for table in coding.nested_ids}

    def rows(self, table: str, ids: Mapping[str, str], label: str) -> slice | int | np.ndarray | None:
        """None if the ids are not in the model."""
        if not ids or not table:
            return slice(None)
        kinds = parts_of(table)
        if all(kind in ids or kind == PREVIOUS_ITEM for kind in kinds):
            return self._one_row(table, ids)
        if is_nested(table) and set(ids) == {SKILL}:
            return self._rows_of_skill(table, ids[SKILL])
        raise InputError(
            f"This model has one {label} for each {' and '.join(kinds)}, "
            f"but a row gives it by {' and '.join(ids)}."
        )

    def _one_row(self, table: str, ids: Mapping[str, str]) -> int | None:
        # Having no previous item is a class of its own, which comes after the items.
        codes = tuple(
            self.axes[kind].code(ids[kind]) if kind in ids else len(self.axes[kind])
            for kind in parts_of(table)
        )
        if is_nested(table):
            return self.nested_rows[table].get(codes)
        return codes[0] if codes[0] >= 0 else None

    def _rows_of_skill(self, table: str, skill_id: str) -> np.ndarray | None:
        """The skill's row in a nested table, and the rows of the ids that shrink to it."""
        skill = self.axes[SKILL].code(skill_id)
        if skill < 0:
            return None
        skill_row = len(self.nested_rows[table]) + skill
        return np.append(np.flatnonzero(self.first_skills[table] == skill), skill_row)
