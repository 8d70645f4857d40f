"""A batch of answers for a live cohort, from columns or from a table that was read, as events."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.core.lookup import Events
from jaxkt.core.params.declaration import PREVIOUS_ITEM
from jaxkt.data.assembly.codes import encode
from jaxkt.data.building import outcome_codes
from jaxkt.data.responses import Responses, times_of
from jaxkt.errors import InputError
from jaxkt.live.inputs import as_list, outcome, question

SMALL_NUMBERS = 1 << 24


class Batch(NamedTuple):
    """In `events`, controls that were not given are NaN, and such classes are missing. Times are apart.

    Attributes:
        items: codes in the bank, or -1.
        labels: of each answer's step, or None; the steps of `events` are equal where these are.
        order: numbers that order a student's answers where times do not, or None.
        is_log: it came from a table, which may be given again by mistake even if it has no times.
        numbers: that table's `order_ids`, by which such a mistake may be known.
    """

    coding: Coding
    students: Any
    items: np.ndarray
    events: Events
    times: np.ndarray | None
    labels: np.ndarray | None
    order: np.ndarray | None = None
    is_log: bool = False
    numbers: np.ndarray | None = None


def of_responses(coding: Coding, data: Responses) -> Batch:
    events, coding = coding.encode(data)
    items = coding.bank.items.codes(data.bank.items)[data.item]
    students = data.students.ids[data.student]
    return Batch(coding, students, items, events, times_of(data), None, is_log=True, numbers=order_ids(data))


def order_ids(data: Responses) -> np.ndarray | None:
    """None for a table with steps, as a step may go on from the batch before, under the same number."""
    roles = data.report.roles.values() if data.report else ()
    return None if any("step" in own.split(", ") for own in roles) else data.order


class Codes:
    """Ids as they are given, with their codes. Arrays of small integers are looked up without Python."""

    def __init__(self) -> None:
        self.known: dict[Any, int] = {}
        self._of_numbers = np.zeros(0, np.int64)

    def of(self, ids: Any, resolve: Callable[[Any], int]) -> np.ndarray:
        """The `known` codes, or else what `resolve` gives, once for each id."""
        numbers = isinstance(ids, np.ndarray) and ids.dtype.kind in "iu" and len(ids)
        if not numbers or ids.min() < 0 or ids.max() >= SMALL_NUMBERS:
            return self._of_list(_listed(ids), resolve)
        if (lacking := int(ids.max()) + 1 - len(self._of_numbers)) > 0:
            more = np.full(max(lacking, len(self._of_numbers)), -1)
            self._of_numbers = np.concatenate([self._of_numbers, more])
        codes = self._of_numbers.take(ids)
        if len(missing := np.flatnonzero(codes < 0)):
            codes[missing] = self._of_list(ids[missing].tolist(), resolve)
            self._of_numbers[ids[missing]] = self._of_list(ids[missing].tolist(), lambda _: -1)
        return codes

    def _of_list(self, ids: list[Any], resolve: Callable[[Any], int]) -> np.ndarray:
        try:
            codes = np.fromiter(map(self.known.get, ids, itertools.repeat(-1)), np.int64, len(ids))
        except TypeError as error:
            raise InputError(f"An id is a number or text ({error}). Join several skills by '~~'.") from error
        if len(missing := np.flatnonzero(codes < 0).tolist()):
            unknown = [ids[row] for row in missing]
            found = {own: resolve(own) for own in dict.fromkeys(unknown)}
            codes[missing] = list(map(found.__getitem__, unknown))
        return codes


class ColumnReader:
    """Reads columns that are named `by_role`. It remembers the items that it has met."""

    def __init__(self) -> None:
        self._places = Codes()
        self._questions = np.zeros((0, 3), np.int32)

    def read(self, coding: Coding, given: Mapping[str, Any]) -> Batch:
        model, columns = coding.model, _evened(given)
        count = len(columns["student"])
        steps, labels = np.arange(count, dtype=np.int32), None
        if "step" in columns:
            coded = encode(columns["step"])
            steps = np.where(coded.codes < 0, len(coded.vocabulary) + steps, coded.codes)
            labels = np.array([*coded.vocabulary.texts, None], object)[coded.codes]
        controls = np.full((count, len(model.controls)), np.nan, np.float32)
        for index, name in enumerate(model.controls):
            if name in columns:
                controls[:, index] = _numbers(name, columns[name])
        classes = {
            name: Codes().of(columns[name], partial(coding.row, name))  # type: ignore[arg-type]
            for name in model.classes
            if name in columns and name != PREVIOUS_ITEM
        }
        times, order = (
            _numbers(name, columns[name]) if name in columns else None for name in ("time", "order")
        )
        correct = _outcomes(columns["correct"])
        coding, (row, combination, item) = self._asked(coding, columns["item"], columns.get("skills"))
        events = Events(np.zeros(count, bool), row, combination, steps, correct, None, controls, classes)
        return Batch(coding, columns["student"], item, events, times, labels, order)

    def _asked(self, first: Coding, items: Any, skills: Any) -> tuple[Coding, np.ndarray]:
        coding, new, lasting = first, [], {}

        def resolve(key: Any) -> int:
            nonlocal coding
            item, named = (key, None) if skills is None else key
            coding, row, combination = question(coding, item, named)
            new.append((row, combination, coding.bank.items.code(item)))
            # A new set of skills has its code only in a coding that the caller may not keep.
            if combination < len(first.bank.combinations):
                lasting[key] = len(self._questions) + len(new) - 1
            return len(self._questions) + len(new) - 1

        if skills is not None:
            sets = (tuple(own) if isinstance(own, list) else own for own in _listed(skills))
            items = list(zip(_listed(items), sets, strict=True))
        places, questions = self._places.of(items, resolve), self._questions
        if new:
            questions = np.concatenate([questions, np.array(new, np.int32)])
        if lasting:
            self._questions = questions
            self._places.known |= lasting
        return coding, questions.take(places, axis=0).T


def _evened(given: Mapping[str, Any]) -> dict[str, Any]:
    """A single value holds for all of the answers."""
    columns = {
        name: values if hasattr(values, "__len__") and not isinstance(values, str) else as_list(values)
        for name, values in given.items()
        if values is not None
    }
    lengths = {
        name: len(values) for name, values in columns.items() if len(values) != 1 or values is given[name]
    }
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"Each column needs one entry an answer, but {sizes}.")
    count = next(iter(lengths.values()), 1)
    return {name: _plain(values) if name in lengths else values * count for name, values in columns.items()}


def _plain(column: Any) -> Any:
    """A list or a NumPy array, from those or from a column of a table."""
    return np.asarray(column) if hasattr(column, "__array__") else column


def _listed(values: Any) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def _numbers(name: str, values: Any) -> np.ndarray:
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
        raise InputError(f"{name} must be a number for each answer. Fill it in, for instance with 0.")
    return numbers.astype(np.float64)


def _outcomes(values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind in "UO":
        return np.array([outcome(value) for value in _listed(values)], np.int8)
    return outcome_codes(array)
