"""A static model's answers as a matrix of students by questions, cut into sheets of one shape."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from jaxkt.batching.devices import Devices
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.jit import compiled, compiled_for_size
from jaxkt.batching.packing.lanes import round_up
from jaxkt.core.driver.lookup import Events
from jaxkt.core.inference.marginal import Curves, DenseSheet, Sheet, SparseSheet, posterior_weights
from jaxkt.core.precision import float_dtype

T = TypeVar("T")

DENSE_ABOVE = 0.06  # the share of filled cells from which dense products are quicker
# How many numbers a sheet's intermediate arrays may hold. On a CPU, they then stay in the cache.
VALUES_A_SHEET = 1 << 20
LEAST_LIKELIHOOD = 1e-7  # of an answer that is divided out of a posterior
FEWEST_ROWS = 32  # small sheets all get this many, so that they share compiled code


class AnswerRun(NamedTuple):
    """The answers of consecutive students. `bounds` has where each one's begin, and then where they end."""

    question: np.ndarray
    correct: np.ndarray
    bounds: np.ndarray

    @property
    def student(self) -> np.ndarray:
        """For each answer, its student's place in the run."""
        return np.repeat(np.arange(len(self.bounds) - 1, dtype=np.int32), np.diff(self.bounds))

    def without_answer(self, rows: np.ndarray, posteriors: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """For each answer at `rows`, its student's posterior given only their other answers."""
        sign = (2 * self.correct[rows, None] - 1).astype(logits.dtype)
        likelihood = expit(sign * logits[self.question[rows]]).clip(min=LEAST_LIKELIHOOD)
        weights = posteriors[self.student[rows]] / likelihood
        return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class AnswerMatrix:
    """Answers by student and question. A question is an item with a combination of skills.

    Attributes:
        parts: flat events without blanks. Each part has whole students.
        questions: first the trained items, each with its usual skills, and then any other pairs.
        usual: each item's usual combination, and -1 for the items that training never met.
        unusual: the sorted keys of those other pairs.
        sizes: `[parts, 3]`: each part's students, its answers, and the most answers of one student.
    """

    parts: Sequence[Events]
    questions: Events
    usual: np.ndarray
    unusual: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, coding: Coding, parts: Sequence[Events]) -> Self:
        trained = coding.trained_bank.item_combination
        usual = np.append(trained, np.int32(-1))
        unusual = np.zeros(0, np.int64)
        sizes = []
        for events in parts:
            unusual = np.union1d(unusual, _unusual_pairs(usual, events)[1])
            lengths = np.diff(_student_bounds(events))
            sizes.append([len(lengths), lengths.sum(), lengths.max()])
        other_items, other_combinations = np.divmod(unusual, 1 << 32)
        items = np.append(np.arange(len(trained)), other_items)
        questions = coding.asking(items, np.append(trained, other_combinations))
        return cls(parts, questions, usual, unusual, np.array(sizes))

    @property
    def students(self) -> int:
        return int(self.sizes[:, 0].sum())

    @property
    def width(self) -> int:
        """The number of questions."""
        return len(self.questions.item)

    @property
    def is_dense(self) -> bool:
        return bool(self.sizes[:, 1].sum() > DENSE_ABOVE * self.students * self.width)

    def sheets(self, points: int) -> Iterator[Sheet]:
        """The sheets, in the form that is quicker for sums over so many latent points."""
        return (sheet for _, sheet in self._runs_and_sheets(points, self.is_dense))

    def dense_sheets(self, values_a_student: int) -> Iterator[Sheet]:
        return (sheet for _, sheet in self._runs_and_sheets(values_a_student, dense=True))

    def sparse_sheets(self, values_an_entry: int) -> Iterator[Sheet]:
        return (sheet for _, sheet in self._runs_and_sheets(values_an_entry, dense=False))

    def posteriors(self, curves: Curves) -> Iterator[tuple[AnswerRun, np.ndarray]]:
        """All answers in their order, run by run, with their students' `[students, points]` posteriors."""
        for run, sheet in self._runs_and_sheets(len(curves.log_prior), self.is_dense):
            yield run, np.asarray(_posterior_weights(curves, sheet))

    def _runs_and_sheets(self, columns: int, dense: bool) -> Iterator[tuple[AnswerRun, Sheet]]:
        """The work on a sheet takes `columns` numbers for each row if it is dense, or else for each entry."""
        students, answers, longest = self.sizes.max(axis=0).tolist()
        budget = VALUES_A_SHEET * Devices.local().width
        if dense:
            height = _even_share(students, max(budget // (columns + self.width), FEWEST_ROWS))
            for run in self._runs(height, answers):
                yield run, _dense_sheet(run, height, self.width)
            return
        # Each sheet gives counts for all questions, so it needs enough entries to be worth that.
        entries = _even_share(answers, max(budget // columns, 2 * self.width))
        entries = max(entries, round_up(min(longest, self.width)))
        height = round_up(min(2 * students * entries // answers, students, entries), FEWEST_ROWS)
        for run in self._runs(height, entries):
            yield run, _sparse_sheet(run, height, self.width, entries)

    def _runs(self, most_students: int, most_answers: int) -> Iterator[AnswerRun]:
        """A student with more than `most_answers` is a run alone."""
        for events in self.parts:
            question = self._questions_of(events)
            bounds = _student_bounds(events)
            first = 0
            while first < len(bounds) - 1:
                fitting = int(bounds.searchsorted(bounds[first] + most_answers, side="right")) - 1
                last = min(max(fitting, first + 1), first + most_students)
                rows = slice(bounds[first], bounds[last])
                yield AnswerRun(question[rows], events.correct[rows], bounds[first : last + 1] - rows.start)
                first = last

    def _questions_of(self, events: Events) -> np.ndarray:
        if not len(self.unusual):
            return events.item
        rows, keys = _unusual_pairs(self.usual, events)
        question = events.item.copy()
        question[rows] = len(self.usual) - 1 + self.unusual.searchsorted(keys)
        return question


def on_devices(sheets: Iterable[Sheet]) -> Iterator[Sheet]:
    """The sheets, dealt out in turn to this process's devices."""
    members = Devices.local().members
    places = itertools.cycle(members if len(members) > 1 else [None])
    return map(jax.device_put, sheets, places)


def map_sheets(function: Callable[[Sheet], T], sheets: Iterable[Sheet]) -> Iterator[T]:
    """A compiled function of each sheet, in order. The results are gathered on the first device."""
    members = Devices.local().members
    if len(members) == 1:
        return map(function, sheets)
    return (jax.device_put(function(sheet), members[0]) for sheet in on_devices(sheets))


def sum_sheets(function: Callable[[Sheet], T], sheets: Iterable[Sheet]) -> T:
    """The sum over the sheets of a compiled function, which gives a pytree of arrays."""
    return reduce(added, map_sheets(function, sheets))


@compiled_for_size(lambda total, _: max(leaf.size for leaf in jax.tree.leaves(total)))
def added(total: T, part: T) -> T:
    return jax.tree.map(jnp.add, total, part)


_posterior_weights = compiled(static=0)(posterior_weights)


def _student_bounds(events: Events) -> np.ndarray:
    return np.append(np.flatnonzero(events.first), len(events.first))


def _unusual_pairs(usual: np.ndarray, events: Events) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose item has other skills than usual, and a key of each one's item and combination."""
    rows = np.flatnonzero(usual.take(events.item, mode="clip") != events.combination)
    return rows, events.item[rows].astype(np.int64) << 32 | events.combination[rows]


def _even_share(total: int, most: int) -> int:
    """A rounded size, of which a few hold `total` with little padding. It is about `most` at most."""
    shares = -(-total // most)
    return round_up(-(-total // shares), FEWEST_ROWS)


def _dense_sheet(run: AnswerRun, height: int, width: int) -> DenseSheet:
    students = len(run.bounds) - 1
    present = _padded(np.ones(students), height)
    is_complete = (np.diff(run.bounds) == width).all()
    if is_complete and (run.question.reshape(students, width) == np.arange(width, dtype=np.int32)).all():
        return DenseSheet(_padded(run.correct.reshape(students, width), height), present[:, None], present)
    right, asked = (_padded(counts.toarray(), height) for counts in _counts(run, width))
    return DenseSheet(right, present[:, None] if (asked[:students] == 1).all() else asked, present)


def _sparse_sheet(run: AnswerRun, height: int, width: int, entries: int) -> SparseSheet:
    right, asked = _counts(run, width)
    right.sum_duplicates()
    asked.sum_duplicates()
    student, question = asked.tocoo().coords
    padding = (0, entries - len(student))
    return SparseSheet(
        student=np.pad(student.astype(np.int32), padding, mode="edge"),
        question=np.pad(question.astype(np.int32), padding),
        right=_padded(right.data, entries),
        asked=_padded(asked.data, entries),
        present=_padded(np.ones(asked.shape[0]), height),
    )


def _counts(run: AnswerRun, width: int) -> tuple[csr_array, csr_array]:
    """The right answers and all answers. Both have an entry for each answer."""
    shape = (len(run.bounds) - 1, width)
    correct = run.correct.astype(float_dtype())
    right = csr_array((correct, run.question, run.bounds), shape, copy=True)
    asked = csr_array((np.ones_like(correct), run.question, run.bounds), shape, copy=True)
    return right, asked


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    """As floats, followed by rows of zeros."""
    padded = np.zeros((length, *values.shape[1:]), float_dtype())
    padded[: len(values)] = values
    return padded
