"""The space that a fit searches: where it starts, and which values it holds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.core.combinators.base import implements
from jaxkt.core.combinators.per_skill import chain_of
from jaxkt.core.driver.lookup import Events, skill_matrix
from jaxkt.core.params.declaration import SKILL
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.errors import InputError
from jaxkt.fitting.given_values import Given, placed, with_values
from jaxkt.fitting.setup.options import FitOptions


class Start(NamedTuple):
    """`given` has a mask for each parameter, of the values that `fit`'s `start` set."""

    space: Space
    given: tuple[np.ndarray, ...]
    notes: list[str]


def find_start(
    coding: Coding, events: Sequence[Events], answers: Mapping[str, np.ndarray], options: FitOptions
) -> Start:
    """`answers` counts those to each row of each table."""
    space = coding.space()
    given = tuple(np.zeros_like(mask) for mask in space.fixed)
    if options.start:
        values, _ = placed(options.start, coding)
        space = _starting_at(space, values, answers)
        given = tuple(~np.isnan(array) for array in values)
    if implements(coding.model, "counted") and chain_of(coding.model) is None:
        space = _with_counted(space, coding, events[0])
    declared_anchors = [Given(*anchor) for anchor in optional(coding.model).anchors(coding.trained_bank)]
    notes = []
    for anchors in (declared_anchors, options.anchors):
        if not anchors:
            continue
        values, unknown = placed(anchors, coding)
        if unknown == len(anchors):
            example = dict(anchors[0].ids)
            raise InputError(f"None of the ids with fixed values, such as {example}, is in the data.")
        if unknown:
            notes.append(f"{unknown:,} of the ids with fixed values are not in the data.")
        space = _holding(space, values)
    return Start(space, given, notes)


def _starting_at(space: Space, values: Sequence[np.ndarray], answers: Mapping[str, np.ndarray]) -> Space:
    """The rows without answers are held, so that they keep what the earlier fit had learned."""
    unanswered: list[np.ndarray | bool] = []
    for spec in space.specs:
        if spec.table:
            value_axes = tuple(range(1, 1 + np.ndim(spec.value)))
            unanswered.append(np.expand_dims(answers[spec.table] == 0, value_axes))
        else:
            unanswered.append(False)
    return with_values(space, values, unanswered)


def _with_counted(space: Space, coding: Coding, events: Events) -> Space:
    """Holds the parameters that the model counts from the answers."""
    skills = skill_matrix(coding.lookup, events, coding.sizes[SKILL])
    counted = optional(coding.model).counted(skills, events.first)
    named_starts = zip(coding.layout.names, space.start.values, strict=True)
    return _holding(space, [counted.get(name, np.full_like(start, np.nan)) for name, start in named_starts])


def _holding(space: Space, values: Sequence[np.ndarray]) -> Space:
    """`values` has an array for each parameter, with NaN where nothing changes."""
    return with_values(space, values, [True] * len(values))
