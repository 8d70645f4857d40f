"""The columns of a table of answers that a model asks for: times, controls and classes."""

import numpy as np
from numpy.typing import ArrayLike

from jaxkt.core.driver.lookup import Events
from jaxkt.core.precision import float_dtype
from jaxkt.data.responses import BLANK, Answers, Responses
from jaxkt.data.sort import stable_order
from jaxkt.data.vocabulary import Categories, Vocabulary
from jaxkt.errors import InputError


def split_time(seconds: np.ndarray | None, count: int) -> np.ndarray:
    """Seconds as pairs of float32s that add up to them; without times, as no columns at all."""
    if seconds is None:
        return np.zeros((count, 0), np.float32)
    coarse = seconds.astype(np.float32)
    return np.stack([coarse, (seconds - coarse).astype(np.float32)], axis=-1)


def class_ids(train: Answers, name: str) -> Vocabulary:
    """The values of a class column that occur in `train`."""
    first = train.parts[0]
    known = class_column(first, name).vocabulary
    if name in first.groups or isinstance(first.columns[name], Categories):
        return known.take(train.used(lambda part: class_column(part, name).codes, len(known)))
    # Each part codes a numeric column by its own values.
    by_part = train.each(lambda part: np.unique(np.asarray(part.columns[name])))
    values = np.unique(np.concatenate(list(by_part)))
    return Vocabulary.of(values[~np.isnan(values)])


def previous_items(student: np.ndarray, events: Events, none: ArrayLike) -> np.ndarray:
    """For each answer, the student's last absorbed item of the same combination, or else its `none`."""
    order = stable_order([student, events.combination])
    place = np.arange(len(order))
    opens_run = np.diff(student[order], prepend=-1) != 0
    opens_run |= np.diff(events.combination[order], prepend=-1) != 0
    run_start = np.maximum.accumulate(np.where(opens_run, place, 0))
    last_absorbed = np.maximum.accumulate(np.where(events.correct[order] != BLANK, place, -1))
    earlier = np.roll(last_absorbed, 1)
    found = ~opens_run & (earlier >= run_start)
    previous = np.empty_like(events.item)
    previous[order] = np.where(found, events.item[order[earlier]], np.broadcast_to(none, place.shape)[order])
    return previous


def _missing_column(name: str) -> InputError:
    return InputError(
        f"The model needs the column {name!r}, which the data lacks. Read the data with columns=[{name!r}]."
    )


def class_column(data: Responses, name: str) -> Categories:
    if name in data.groups:
        return data.groups[name][data.student]
    if name not in data.columns:
        raise _missing_column(name)
    column = data.columns[name]
    if isinstance(column, Categories):
        return column
    values, codes = np.unique(column, return_inverse=True)
    return Categories(np.where(np.isnan(column), -1, codes), Vocabulary.of(values))


def control_columns(data: Responses, names: tuple[str, ...]) -> np.ndarray:
    controls = np.empty((len(data), len(names)), float_dtype())
    for index, name in enumerate(names):
        if name not in data.columns:
            raise _missing_column(name)
        column = data.columns[name]
        if isinstance(column, Categories):
            raise InputError(f"The control column {name!r} holds text. Give it as numbers.")
        unusable = np.flatnonzero(~np.isfinite(column))
        if len(unusable):
            raise InputError(
                f"The control column {name!r} has no number in source row {data.source_row[unusable[0]]}. "
                "Fill it in, for instance with 0."
            )
        controls[:, index] = column
    return controls
