"""A static model's answers as matrices, and the likelihood with the latent state summed out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jaxkt.batching.coding import Coding
from jaxkt.core.interface import Filter
from jaxkt.core.lookup import Events
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional

DENSE_ABOVE = 0.08  # the share of filled cells from which dense products are quicker
WEIGHTS_A_SHEET = 1 << 16, 1 << 21  # dense sheets fit the cache; sparse ones repay their wide results


class Sheet(NamedTuple):
    """`[students, questions]` counts of right answers and of all. `asked` is None where all are ones."""

    right: Any
    asked: Any
    rows: slice


@dataclass(frozen=True, eq=False)
class Matrix:
    """Answers by student and question. A question is an item with a combination of skills.

    Attributes:
        questions: first the trained items, each with its usual skills, and then any other pairs.
        usual: each item's usual combination.
        odd: the sorted keys of those other pairs.
    """

    questions: Events
    usual: np.ndarray
    odd: np.ndarray
    sheets: Sequence[Sheet] = ()
    students: int = 0

    @classmethod
    def of(cls, coding: Coding, parts: Sequence[Events], points: int, keep: Any = list) -> "Matrix":
        """`keep` makes a sequence of the sheets."""
        usual, students = np.append(coding.trained_bank.item_combination, np.int32(-1)), 0
        odd = np.zeros(0, np.int64)
        for events in parts:
            odd, students = np.union1d(odd, _odd_pairs(usual, events)[1]), students + int(events.first.sum())
        items, combinations = (
            np.append(np.arange(len(usual) - 1), odd >> 32),
            np.append(usual[:-1], odd % 2**32),
        )
        empty = cls(coding.asking(items, combinations), usual, odd, students=students)
        return replace(
            empty, sheets=keep(sheet for events in parts for sheet in empty._sheets(events, points))
        )

    def columns(self, events: Events) -> np.ndarray:
        """Each answer's question."""
        rows, keys = _odd_pairs(self.usual, events)
        if not len(rows):
            return events.item
        column = events.item.copy()
        column[rows] = len(self.usual) - 1 + self.odd.searchsorted(keys)
        return column

    def _sheets(self, events: Events, points: int) -> Iterator[Sheet]:
        column, width = self.columns(events), len(self.questions.item)
        edges = np.append(np.flatnonzero(events.first), len(column))
        dense = len(column) > DENSE_ABOVE * (len(edges) - 1) * width
        height = max(WEIGHTS_A_SHEET[not dense] // points, 256)
        for first in range(0, len(edges) - 1, height):
            yield _sheet(events.correct, column, edges[first : first + height + 1], width, dense)

    def posteriors(
        self, logits: np.ndarray, log_prior: np.ndarray
    ) -> Iterator[tuple[Sheet, np.ndarray, float]]:
        """Each sheet, its `[points, students]` posterior weights, and its log-likelihood."""
        log_wrong = -np.logaddexp(0, logits)
        log_prior = log_prior - np.logaddexp.reduce(log_prior)
        all_wrong = log_wrong.sum(axis=0)
        for sheet in self.sheets:
            joint = logits.T @ sheet.right.T
            if sheet.asked is not None:
                joint += log_wrong.T @ sheet.asked.T
            joint += (log_prior + all_wrong if sheet.asked is None else log_prior)[:, None]
            peak = joint.max(axis=0)
            joint -= peak
            # Denormal weights would slow the products that follow.
            weights = np.exp(np.maximum(joint, -50, out=joint), out=joint)
            total = weights.sum(axis=0)
            weights *= 1 / total
            yield sheet, weights, float(peak.sum(dtype=np.float64) + np.log(total).sum(dtype=np.float64))

    def expected_counts(self, logits: np.ndarray, log_prior: np.ndarray) -> tuple[Any, Any, Any, float]:
        """`[questions, points]` right answers and answers, students at each point, and the log-likelihood."""
        right, asked = np.zeros((2, *logits.shape))
        students, log_likelihood = np.zeros(len(log_prior)), 0.0
        for sheet, weights, part in self.posteriors(logits, log_prior):
            here = weights.sum(axis=1)
            right += (weights @ sheet.right).T
            asked += here if sheet.asked is None else (weights @ sheet.asked).T
            students += here
            log_likelihood += part
        return right, asked, students, log_likelihood


def _odd_pairs(usual: np.ndarray, events: Events) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose item has other skills than usual, and a key of each one's item and combination."""
    rows = np.flatnonzero(usual.take(events.item) != events.combination)
    return rows, events.item[rows].astype(np.int64) << 32 | events.combination[rows]


def _sheet(correct: np.ndarray, column: np.ndarray, bounds: np.ndarray, width: int, dense: bool) -> Sheet:
    rows, height = slice(bounds[0], bounds[-1]), len(bounds) - 1
    outcomes, columns = correct[rows].astype(np.float32), column[rows]
    if (np.diff(bounds) == width).all() and (
        columns.reshape(height, width) == np.arange(width, dtype=np.int32)
    ).all():
        return Sheet(outcomes.reshape(height, width), None, rows)
    right, asked = (
        csr_array((values, columns, (bounds - bounds[0]).astype(np.int32)), (height, width))
        for values in (outcomes, np.ones_like(outcomes))
    )
    if not dense:
        return Sheet(right, asked, rows)
    asked = asked.toarray()
    return Sheet(right.toarray(), None if (asked == 1).all() else asked, rows)


def population_of(model: Filter, params: FlatParams, coarse: bool) -> tuple[np.ndarray, np.ndarray]:
    """It depends on shared parameters alone."""
    points, log_prior = optional(model).population(params.tree(), coarse)
    return np.asarray(points), np.asarray(log_prior, np.float32)


def dense(part: Any) -> Any:
    """Part of a sheet, which may be stored sparsely or be None."""
    return part.toarray() if hasattr(part, "toarray") else part
