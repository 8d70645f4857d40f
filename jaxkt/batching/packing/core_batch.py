"""Flat events as the `Batch` that the core's functions take."""

import math
from typing import Any

import jax
import numpy as np

from jaxkt.batching.devices import Devices
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.columns import previous_items
from jaxkt.batching.packing.lanes import WIDE_ENOUGH, gather, laid_out, lane_places, runs
from jaxkt.core.driver.lookup import Events
from jaxkt.core.functions.batch import Batch, Declared
from jaxkt.core.params.declaration import PREVIOUS_ITEM
from jaxkt.core.precision import float_dtype
from jaxkt.data.responses import BLANK

WINDOW = 32  # steps


def batch_of(coding: Coding, events: Events, order: np.ndarray, declared: Declared) -> Batch:
    """`events` are sorted by student, and `order` lists them as the batch is to hold them."""
    place = np.empty(len(order), np.int32)
    place[order] = np.arange(len(order))
    student = np.cumsum(events.first, dtype=np.int32) - 1

    rows = _lanes(events.first)
    lanes = np.where(rows >= 0, place[rows], -1)
    cell = np.empty_like(place)
    cell[lanes[lanes >= 0]] = np.flatnonzero(lanes >= 0)

    earlier = None
    if PREVIOUS_ITEM in events.classes:
        earlier = previous_items(student, events._replace(item=place, correct=0 * events.correct), -1)[order]

    questions = gather(events, order)
    arrays: dict[str, Any] = {
        "correct": np.where(questions.correct == BLANK, np.nan, questions.correct).astype(float_dtype()),
        "controls": questions.controls,
        "student": student[order],
        "questions": questions._replace(
            correct=None, controls=None, time=questions.time.astype(float_dtype())
        ),
        "earlier_in_skill": earlier,
        "lanes": lanes,
        "cell": cell,
        "first_answer": place[events.first],
        "item_combination": coding.trained_bank.item_combination,
        "lookup": coding.lookup,
    }
    return Batch(**jax.device_put(arrays), n_students=int(student[-1]) + 1, declared=declared)


def _lanes(first: np.ndarray) -> np.ndarray:
    """`[windows, steps, lanes]` rows of the flat events, with histories end to end; -1 is padding."""
    starts = np.flatnonzero(first)
    lengths = np.diff(starts, append=len(first))
    longest_first = np.argsort(-lengths, kind="stable")
    starts, lengths = starts[longest_first], lengths[longest_first]

    # Lanes hold a whole number of the longest history, so that equal histories leave no gaps.
    wanted = len(first) // (WIDE_ENOUGH * Devices.local().width)
    steps = int(lengths[0]) * max(wanted // int(lengths[0]), 1)
    lane, offset = lane_places(lengths, steps)
    windows = math.ceil(steps / WINDOW)
    steps = windows * math.ceil(steps / windows)
    rows = laid_out(runs(starts, lengths), runs(lane * steps + offset, lengths), steps, int(lane.max()) + 1)
    return rows.reshape(windows, -1, rows.shape[1])
