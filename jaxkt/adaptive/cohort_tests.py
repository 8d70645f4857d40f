"""Adaptive tests for many students at once: everyone's next item, and whole simulated tests."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import polars as pl
from scipy.sparse import csr_array

from jaxkt.adaptive.item_pool import ItemPool, item_codes
from jaxkt.adaptive.rules import AdaptiveTest
from jaxkt.adaptive.selection import REASONS, Takers, administer, decide
from jaxkt.batching.coding import Coding
from jaxkt.batching.lanes import gather
from jaxkt.batching.runs import lanes_that_fit, states_after, students_at_once
from jaxkt.batching.threads import map_batches
from jaxkt.core.driver import blank_lanes
from jaxkt.data.history import join
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.tables.results import number_series
from jaxkt.data.tables.write import id_series
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError
from jaxkt.settings import require_seed
from jaxkt.simulation.sizes import require_few_enough

if TYPE_CHECKING:
    from jaxkt.api.fitted_filter import FittedFilter

USUAL_LENGTH = 30


@dataclass(frozen=True)
class _Cohort:
    """Attributes:
    earlier: all answers so far, of some of the `students` and of no others.
    in_test: a mask of those that belong to the test.
    """

    fitted: "FittedFilter"
    rules: AdaptiveTest
    students: Vocabulary
    earlier: Responses | None
    in_test: np.ndarray | None = None

    @cached_property
    def coding(self) -> Coding:
        return (
            self.fitted.coding if self.earlier is None else self.fitted.coding.covering(self.earlier.bank)[0]
        )

    @cached_property
    def items(self) -> ItemPool:
        return ItemPool.of(self.coding, self.rules)

    def table_of(self, data: Responses, values: np.ndarray) -> Any:
        """Sparse `[students, the bank's items]` sums of the answers' `values`."""
        student, item = (
            self.students.codes(data.students)[data.student],
            self.coding.bank.items.codes(data.bank.items)[data.item],
        )
        known = (student >= 0) & (item >= 0)
        shape = len(self.students) + 1, len(self.coding.bank.items)
        return csr_array((values[known], (student[known], item[known])), shape)

    def waves(self) -> Iterator[tuple[np.ndarray, Takers]]:
        """Each lane's student, or -1, and the lanes."""
        model, params, lookup = self.fitted.filter, self.fitted.device_params, self.coding.device_lookup
        new = np.ones(len(self.students), bool)
        if (data := self.earlier) is not None:
            events, student = (
                self.coding.encode(data).events,
                self.students.codes(data.students)[data.student],
            )
            new[student] = False
            for rows, carry in states_after(model, params, lookup, events, np.append(events.first[1:], True)):
                yield self._wave(np.where(rows >= 0, student[rows], -1), carry, gather(events, rows))
        if new.any():
            blank = self.coding.asking(*np.zeros((2, 1)))
            lanes = lanes_that_fit(model, params, lookup, blank, students_at_once(int(new.sum())))
            carry = blank_lanes(model, params, lookup, gather(blank, np.zeros((1, lanes), int)))
            for who in np.append(np.flatnonzero(new), np.full(-new.sum() % lanes, -1)).reshape(-1, lanes):
                yield self._wave(who, carry, gather(blank, np.zeros(lanes, int)))

    @cached_property
    def _answers(self) -> tuple[Any, Any]:
        """Counts of the answers so far: all of them, and those of the test."""
        if self.earlier is None:
            return (csr_array((len(self.students) + 1, len(self.coding.bank.items)), dtype=int),) * 2
        everything = np.ones(len(self.earlier), int)
        in_test = self.table_of(self.earlier, everything * (False if self.in_test is None else self.in_test))
        in_test.eliminate_zeros()
        return self.table_of(self.earlier, everything), in_test

    def _wave(self, who: np.ndarray, carry: Any, last: Any) -> tuple[np.ndarray, Takers]:
        ever, in_test = (counts[who] for counts in self._answers)
        unasked, counts = (
            self.items.unasked(len(who), *ever.nonzero()),
            self.items.counts(len(who), *in_test.nonzero()),
        )
        length, over = in_test.sum(axis=1).astype(np.int32), (who < 0).astype(np.int32)
        return who, Takers(carry, last, unasked, counts, length, over)

    def run(self, program: Callable[..., Any], inputs: Callable[[np.ndarray, Takers], Any]) -> Iterator[Any]:
        """Each wave's students, with what `program` gives for the `inputs` made from them."""
        fitted, rules = self.fitted, self.rules
        constants = (
            fitted.filter,
            rules,
            fitted.device_params,
            self.coding.device_lookup,
            jax.device_put(self.items.pool),
        )
        waves = ((who, *inputs(who, takers)) for who, takers in self.waves())
        if not rules.exposure:
            yield from map_batches(
                lambda wave: (wave[0], program(*constants, wave[1], 0, *wave[2:])[0]), waves
            )
            return
        # Room grows wave by wave, or the first students would use up the best items.
        room, admitted, limit = np.zeros(len(self.items.pool.items), np.int32), 0, 0
        for who, takers, *more in waves:
            admitted += int((who >= 0).sum())
            earlier, limit = limit, math.ceil(rules.exposure * admitted - 1e-9)
            room = np.array(room) + np.int32(limit - earlier)
            if not earlier:
                room[: len(self.items.codes)] -= (
                    (self._answers[1] > 0).sum(axis=0)[self.items.codes].astype(np.int32)
                )
            result, room = program(*constants, takers, room, *more)
            yield who, jax.device_get(result)

    def frame(self, columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
        """By student, with the codes of students, items and reasons turned into names."""
        items, texts = self.coding.bank.items, pl.Series("stopped", REASONS, pl.String)
        named: dict[str, Callable[[np.ndarray], pl.Series]] = {
            "student": lambda codes: id_series("student", self.students, codes),
            "item": lambda places: id_series(
                "item", items, np.where(places < 0, -1, self.items.codes[places])
            ),
            "correct": lambda outcomes: pl.Series("correct", outcomes).replace(BLANK, None),
            "stopped": texts.gather,
        }
        series = [
            named[name](own) if name in named else number_series(name, own) for name, own in columns.items()
        ]
        return pl.DataFrame(series)[np.argsort(columns["student"], kind="stable")]


def next_items(
    fitted: "FittedFilter",
    data: Responses | None,
    history: Responses | None,
    seed: int,
    given: Mapping[str, Any],
) -> pl.DataFrame:
    require_seed(seed)
    rules, rng = AdaptiveTest.of(given), np.random.default_rng(seed)
    earlier, in_test = (history, None) if data is None else join(history, data, everyone=True)
    students = (
        Vocabulary.of(["new"]) if earlier is None else earlier.students.take(earlier.student[earlier.starts])
    )
    cohort, parts = _Cohort(fitted, rules, students, earlier, in_test), []
    for who, decision in cohort.run(decide, lambda who, takers: (takers, rng.random(len(who), np.float32))):
        lane, choice = np.arange(len(who)), decision.choice
        chosen = {
            name: np.where(choice < 0, np.nan, values[lane, choice])
            for name, values in {"p_correct": decision.p, "score": decision.score}.items()
        }
        columns = {"student": who, "item": choice, **chosen, **decision.figures, "stopped": decision.reason}
        parts.append({name: values[who >= 0] for name, values in columns.items()})
    return cohort.frame(_joined(parts))


def simulate_tests(
    fitted: "FittedFilter",
    students: Any,
    truth: Any,
    history: Responses | None,
    seed: int,
    given: Mapping[str, Any],
) -> pl.DataFrame:
    require_seed(seed)
    rules, rng = AdaptiveTest.of(given), np.random.default_rng(seed)
    turns = 1 + (rules.length or max(USUAL_LENGTH, rules.least))
    real = None if truth is None or isinstance(truth, np.ndarray) else fitted.model.read(truth)
    ids = _students(students, real if real is not None else history, truth, history)
    require_few_enough(len(ids) * turns)
    if history is not None:
        history = history.take(ids.codes(history.students)[history.student] >= 0)
        if not len(history):
            raise InputError("No student of the history takes the test. Use the same ids, or leave it out.")
    cohort = _Cohort(fitted, replace(rules, length=turns - 1), ids, history)
    chances_of = (
        None
        if truth is None
        else _true_chances(cohort, truth)
        if real is None
        else _real_answers(cohort, real)
    )

    def inputs(who: np.ndarray, takers: Takers) -> tuple[Any, ...]:
        uniforms = rng.random((turns, 2, len(who)), np.float32)
        if chances_of is None:
            return takers, uniforms, None
        chances = np.full(takers.unasked.shape, np.nan, np.float32)
        chances[:, : len(cohort.items.codes)] = chances_of(who)
        return takers._replace(unasked=takers.unasked & ~np.isnan(chances)), uniforms, chances

    parts = []
    for who, record in cohort.run(administer, inputs):
        # A row shows an answer, and the belief and decision that came after it.
        item, correct, reason = record.pop("choice"), record.pop("correct"), record.pop("reason")
        item, correct = (np.concatenate([np.full_like(own[:1], -1), own[:-1]]) for own in (item, correct))
        count = np.arange(turns)[:, None] + 0 * who
        if not isinstance(truth, np.ndarray):
            del record["rmse"]
        columns = {
            "student": who + 0 * count,
            "answers": count,
            "item": item,
            "correct": correct,
            **record,
            "stopped": reason,
        }
        kept = ((count == 0) | (correct != BLANK)) & (who >= 0)
        parts.append({name: values[kept] for name, values in columns.items()})
    return cohort.frame(_joined(parts))


def _joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _students(students: Any, source: Responses | None, truth: Any, history: Responses | None) -> Vocabulary:
    if students is None and isinstance(truth, np.ndarray):
        if history is not None:
            raise InputError(
                "Give students, the id of each row of truth, so that each gets their own history."
            )
        students = len(truth)
    if students is None and source is not None:
        return source.students.take(source.student[source.starts])
    if students is None or isinstance(students, numbers.Integral):
        students = range(1000 if students is None else int(students))
    ids = Vocabulary.of(students.tolist() if isinstance(students, np.ndarray) else students)
    if not len(ids) or len(set(ids.texts)) < len(ids):
        raise InputError("students must be a number above 0, or ids that all differ.")
    return ids


def _true_chances(cohort: _Cohort, truth: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    among = cohort.rules.among
    if among is None or truth.shape != (len(cohort.students), len(codes := item_codes(cohort.coding, among))):
        raise InputError(
            "An array as truth needs a row for each student, and a column for each item of among."
        )
    if ((truth < 0) | (truth > 1)).any():
        raise InputError(
            "truth holds chances from 0 to 1, or NaN for an item that a student cannot be asked."
        )
    column = np.zeros(len(cohort.coding.bank.items), int)
    column[codes] = np.arange(len(codes))
    return lambda who: truth[who][:, column[cohort.items.codes]]


def _real_answers(cohort: _Cohort, real: Responses) -> Callable[[np.ndarray], np.ndarray]:
    """Each student's first answer to each item."""
    real = real.take(real.correct != BLANK)
    real = real.take(real.first_attempts)
    table = cohort.table_of(real, real.correct + 1)[:, cohort.items.codes]
    return lambda who: np.array([np.nan, 0, 1])[table[who].toarray()]
