"""The rules by which a live answer follows its student's last, for a student and a cohort alike.

Each function takes one answer as single values, or a batch of answers as arrays with a leading axis.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.columns import split_time
from jaxkt.core.driver.lookup import Events
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM
from jaxkt.data.vocabulary import id_text
from jaxkt.errors import InputError
from jaxkt.live.inputs import NO_LABEL, IdCodes, is_column, numbers, step_labels
from jaxkt.live.model import LiveModel

NO_PREVIOUS_ITEM = -1
STEP_NUMBERS = 1 << 30  # A filter only asks whether two steps differ, so their numbers may wrap around.
TIME_TOLERANCE = 1e-3  # seconds by which an answer may lie before the last, as units of time get rounded


class GivenAnswers(NamedTuple):
    """Answers as a call gave them. What it left out is None, or is missing from its mapping.

    Attributes:
        item: the row of the parameters.
        time: in seconds.
        label: of the answer's step, or `NO_LABEL`.
        steps_ahead: how far the step's number lies beyond the student's last, unless it goes on with that.
    """

    item: Any
    combination: Any
    correct: Any
    time: Any
    label: Any
    steps_ahead: Any
    controls: Mapping[str, Any]
    classes: Mapping[str, Any]


class LastAnswer(NamedTuple):
    """What is kept of a student's last answer that had an outcome.

    Attributes:
        label: of its step, or `NO_LABEL`.
        time: in seconds, of the last answer that had one, whether or not the model uses times.
    """

    event: Events
    label: Any
    time: Any


def given_answers(
    model: LiveModel, given: Mapping[str, Any], item: Any, combination: Any, correct: Any
) -> GivenAnswers:
    """Answers to questions that are coded already, with the rest of the arguments `given` by role."""
    label = None
    steps_ahead = np.arange(1, len(item) + 1, dtype=np.int32) if item.ndim else 1
    if given.get("step") is not None:
        label, steps_ahead = step_labels(given["step"])
    controls = {}
    for name in model.controls:
        if given.get(name) is not None:
            controls[name] = numbers(name, given[name])
    classes = class_rows(model, given) if model.classes else {}
    return GivenAnswers(item, combination, correct, given.get("time"), label, steps_ahead, controls, classes)


def class_rows(model: LiveModel, given: Mapping[str, Any]) -> dict[str, Any]:
    """The parameter rows of those of the model's classes that are `given`."""
    return {
        name: _rows(model.coding, name, given[name]) for name in model.classes if given.get(name) is not None
    }


def _rows(coding: Coding, name: str, values: Any) -> Any:
    row_of: Any = partial(coding.row, name)
    return IdCodes().look_up(values, row_of).astype(np.int32) if is_column(values) else row_of(values)


def require_inputs(model: LiveModel, given: Mapping[str, Any]) -> None:
    """An answer that is to be absorbed must bring its own controls, and its time if the model insists."""
    for name in (*model.controls, "time") if model.needs_time else model.controls:
        if given.get(name) is None:
            raise InputError(f"This model needs {name}= with each answer.")


def require_in_order(
    model: LiveModel, time: Any, last_time: Any, absorbing: bool, students: Any = None
) -> None:
    """Refuse an answer from before its student's last. A question may be, if the model ignores times."""
    if time is None or not (absorbing or model.timed):
        return
    early = time < last_time - TIME_TOLERANCE
    if students is None and early:
        raise InputError("That time lies before the previous answer's. Give each answer once, in order.")
    if students is not None and early.any():
        raise InputError(
            f"An answer of the student {id_text(students[early.argmax()])!r} lies before their "
            "previous one, so the batch is refused. Give each answer once, and each student's in order."
        )


def completed(
    model: LiveModel, answers: GivenAnswers, last: LastAnswer, previous_item: Any = NO_PREVIOUS_ITEM
) -> Events:
    """The answers as events, with all that was left out taken from the student's `last`.

    Args:
        previous_item: the row of the student's last item of the same combination.
    """
    before = last.event

    steps_ahead = answers.steps_ahead
    if answers.label is not None:
        same_step = (answers.label == last.label) & (answers.label != NO_LABEL)
        steps_ahead = np.where(same_step, 0, steps_ahead).astype(np.int32)
    step = (before.step + steps_ahead) % STEP_NUMBERS

    time = before.time
    if answers.time is not None and model.timed:
        time = split_time(np.asarray(answers.time), np.size(answers.time))

    controls = before.controls
    if answers.controls:
        controls = controls.copy()
        for name, values in answers.controls.items():
            controls[..., model.controls.index(name)] = values

    classes = {**before.classes, **answers.classes}
    if model.uses_previous_item:
        unseen = model.coding.sizes[ITEM]
        rows = np.where(previous_item == NO_PREVIOUS_ITEM, unseen, previous_item)
        classes[PREVIOUS_ITEM] = rows.astype(np.int32)

    return Events(
        before.first, answers.item, answers.combination, step, answers.correct, time, controls, classes
    )
