"""A batch of answers for a live cohort, from columns or from a table that was read."""

from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.data.responses import Responses, times_of
from jaxkt.errors import InputError
from jaxkt.live.answers import GivenAnswers, given_answers
from jaxkt.live.arguments import TIME_OPTIONS
from jaxkt.live.inputs import Column, IdCodes, as_list, numbers, outcomes, python_values
from jaxkt.live.model import LiveModel
from jaxkt.live.questions import coded_question


class CohortBatch(NamedTuple):
    """Attributes:
    coding: one that covers the batch's items and skills.
    students: their ids, as given.
    items: codes in the bank, or `UNSEEN`.
    order: numbers that order a student's answers where times do not.
    from_table: a table may be given again by mistake, which is looked for even if it has no times.
    order_ids: the numbers in that table's order or id column, by which the mistake may be known.
    """

    coding: Coding
    students: Column
    items: np.ndarray
    answers: GivenAnswers
    order: np.ndarray | None = None
    from_table: bool = False
    order_ids: np.ndarray | None = None


def batch_of_responses(model: LiveModel, data: Responses) -> CohortBatch:
    events, coding = model.coding.encode(data)
    answers = GivenAnswers(
        item=events.item,
        combination=events.combination,
        correct=events.correct,
        time=times_of(data),
        label=None,
        steps_ahead=events.step + 1,
        controls=dict(zip(model.controls, events.controls.T, strict=True)),
        classes={name: events.classes[name].astype(np.int32) for name in model.classes},
    )
    items = coding.bank.items.codes(data.bank.items)[data.item]
    students = data.students.ids[data.student]
    return CohortBatch(coding, students, items, answers, from_table=True, order_ids=order_ids(data))


def order_ids(data: Responses) -> np.ndarray | None:
    """None for a table with steps, as a step may go on from the batch before, under the same number."""
    return None if has_role(data, "step") else data.order


def has_role(data: Responses, role: str) -> bool:
    """Whether `read` found a column for that role."""
    found = data.report.roles.values() if data.report else ()
    return any(role in roles.split(", ") for roles in found)


class ColumnReader:
    """Makes batches of columns that are named by role. It remembers the questions that it has coded."""

    def __init__(self) -> None:
        self._places = IdCodes()
        # For each place: the item's code in the bank, its row, and its combination.
        self._questions = np.zeros((0, 3), np.int32)

    def read(self, model: LiveModel, given: Mapping[str, Any]) -> CohortBatch:
        skills_stand_in = not model.coding.bank.has_items and given.get("skills") is not None
        for name in ("student", "skills" if skills_stand_in else "item", "correct"):
            if given.get(name) is None:
                raise InputError(f"The batch has no {name!r}. Give student, item and correct.")
        columns = _of_equal_length(given)
        items = columns["item"] if "item" in columns else columns["skills"]
        correct = outcomes(columns["correct"])
        if "time" in columns:
            columns["time"] = numbers("time", columns["time"])
        order = numbers("order", columns["order"]) if "order" in columns else None
        coding, questions = self._coded(model.coding, items, columns.get("skills"))
        codes, rows, combinations = questions.T
        answers = given_answers(model, columns, rows, combinations, correct)
        return CohortBatch(coding, columns["student"], codes, answers, order)

    def _coded(self, coding: Coding, items: Column, skills: Column | None) -> tuple[Coding, np.ndarray]:
        """A coding that covers the questions, and each one's row as in `_questions`."""
        old_combinations = len(coding.bank.combinations)
        new_questions: list[tuple[int, np.int32, np.int32]] = []
        lasting = {}

        def resolve(key: Any) -> int:
            nonlocal coding
            item, item_skills = (key, None) if skills is None else key
            coding, code, row, combination = coded_question(coding, item, item_skills)
            place = len(self._questions) + len(new_questions)
            new_questions.append((code, row, combination))
            # A new combination has its code only in a coding that the caller may not keep.
            if combination < old_combinations:
                lasting[key] = place
            return place

        keys = items
        if skills is not None:
            hashable = [tuple(cell) if isinstance(cell, list) else cell for cell in python_values(skills)]
            keys = list(zip(python_values(items), hashable, strict=True))
        places = self._places.look_up(keys, resolve)
        questions = self._questions
        if new_questions:
            questions = np.concatenate([questions, np.array(new_questions, np.int32)])
        if lasting:
            self._questions = questions
            self._places.known |= lasting
        return coding, questions.take(places, axis=0)


def _of_equal_length(given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as columns. A single value holds for all of the answers."""
    columns: dict[str, Column] = {}
    singles = {}
    for name, values in given.items():
        if values is None or name in TIME_OPTIONS:
            continue
        if isinstance(values, Sized) and not isinstance(values, str):
            columns[name] = np.asarray(values) if hasattr(values, "__array__") else as_list(values)
        elif len(listed := as_list(values)) == 1:
            singles[name] = listed
        else:
            columns[name] = listed
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        sizes = ", ".join(f"{name} has {len(column):,}" for name, column in columns.items())
        raise InputError(f"Each column needs one entry an answer, but {sizes}.")
    count = lengths.pop() if lengths else 1
    return columns | {name: single * count for name, single in singles.items()}
