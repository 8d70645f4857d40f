"""Many students put to one test, a wave of lanes at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import polars as pl
from scipy.sparse import csr_array

from jaxkt.adaptive.item_pool import ItemPool
from jaxkt.adaptive.rules import AdaptiveTest
from jaxkt.adaptive.selection import BANK_EXHAUSTED, GOING_ON, REASONS, Examinees
from jaxkt.batching.bound import BoundModel
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.packing.lanes import gather
from jaxkt.batching.runs import lanes_that_fit, states_after, students_at_once
from jaxkt.batching.threads import map_batches
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.empty_carry import blank_lanes
from jaxkt.core.driver.lookup import Events
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.tables.results import number_series
from jaxkt.data.tables.write import id_series
from jaxkt.data.vocabulary import Vocabulary

Columns = Mapping[str, np.ndarray]
ROUNDING = 1e-9  # so that a share such as 0.1 of 30 students is not rounded up to 4


class Wave(NamedTuple):
    """Attributes:
    student: each lane's, or -1.
    inputs: the last argument of the program that the wave is run by.
    """

    student: np.ndarray
    examinees: Examinees
    inputs: Any = None


@dataclass(frozen=True)
class Examination:
    """Attributes:
    earlier: all answers so far, of some of the `students` and of no others.
    in_test: a mask of those answers that belong to the test.
    """

    bound: BoundModel
    rules: AdaptiveTest
    students: Vocabulary
    earlier: Responses | None
    in_test: np.ndarray | None = None

    @cached_property
    def coding(self) -> Coding:
        if self.earlier is None:
            return self.bound.coding
        coding, _, _ = self.bound.coding.covering(self.earlier.bank)
        return coding

    @cached_property
    def pool(self) -> ItemPool:
        return ItemPool.of(self.coding, self.rules)

    def sums(self, data: Responses, values: np.ndarray) -> csr_array:
        """`[students, items of the bank]` sums of the answers' `values`. An empty last row serves padding."""
        student = self.students.codes(data.students)[data.student]
        item = self.coding.bank.items.codes(data.bank.items)[data.item]
        counted = (student >= 0) & (item >= 0) & (values != 0)
        return csr_array((values[counted], (student[counted], item[counted])), self._shape)

    def waves(self) -> Iterator[Wave]:
        """First the students who have answers, and then the new ones."""
        model = self.bound.model
        params = self.bound.device_params
        lookup = self.coding.device_lookup
        is_new = np.ones(len(self.students), bool)
        if self.earlier is not None:
            events = self.coding.encode(self.earlier).events
            student = self.students.codes(self.earlier.students)[self.earlier.student]
            is_new[student] = False
            is_last = np.append(events.first[1:], True)
            for rows, carry in states_after(model, params, lookup, events, is_last):
                yield self._wave(np.where(rows >= 0, student[rows], -1), carry, gather(events, rows))

        new = np.flatnonzero(is_new)
        if len(new):
            blank = self.coding.asking(np.zeros(1), np.zeros(1))
            lanes = lanes_that_fit(model, params, lookup, blank, students_at_once(len(new)))
            carry = blank_lanes(model, params, lookup, gather(blank, np.zeros((1, lanes), int)))
            last = gather(blank, np.zeros(lanes, int))
            for student in np.append(new, np.full(-len(new) % lanes, -1)).reshape(-1, lanes):
                yield self._wave(student, carry, last)

    def run(self, program: Callable[..., Any], waves: Iterable[Wave]) -> Iterator[tuple[np.ndarray, Any]]:
        """Each wave's students, with what `decide` or `administer` gives for them."""
        bound = self.bound
        lookup = self.coding.device_lookup
        pool = jax.device_put(self.pool.arrays)

        def run_wave(wave: Wave, room: np.ndarray | None) -> Any:
            return program(
                bound.model, self.rules, bound.device_params, lookup, pool, wave.examinees, room, wave.inputs
            )

        if not self.rules.exposure:
            yield from map_batches(lambda wave: (wave.student, run_wave(wave, None)[0]), waves)
            return

        # Each item's room grows wave by wave, or the first students would use up the best items.
        times_given = np.zeros(len(pool.items), np.int32)
        times_given[: len(self.pool.codes)] = (self._test_counts > 0).sum(axis=0)[self.pool.codes]
        students = 0
        for wave in waves:
            students += int((wave.student >= 0).sum())
            limit = math.ceil(self.rules.exposure * students - ROUNDING)
            result, room = jax.device_get(run_wave(wave, limit - times_given))
            times_given = limit - room
            yield wave.student, result

    def table(self, parts: list[Columns]) -> pl.DataFrame:
        """The waves' columns as one table, by student, with ids and words in place of codes."""
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        series = [self._series(name, values) for name, values in columns.items()]
        return pl.DataFrame(series)[np.argsort(columns["student"], kind="stable")]

    def _series(self, name: str, values: np.ndarray) -> pl.Series:
        if name == "student":
            return id_series(name, self.students, values)
        if name == "item":
            return id_series(name, self.coding.bank.items, np.where(values < 0, -1, self.pool.codes[values]))
        if name == "correct":
            return pl.Series(name, values).replace(BLANK, None)
        if name == "stopped":
            return pl.Series(name, REASONS, pl.String).gather(values)
        return number_series(name, values)

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.students) + 1, len(self.coding.bank.items)

    @cached_property
    def _all_counts(self) -> csr_array:
        if self.earlier is None:
            return csr_array(self._shape, dtype=int)
        return self.sums(self.earlier, np.ones(len(self.earlier), int))

    @cached_property
    def _test_counts(self) -> csr_array:
        if self.earlier is None or self.in_test is None:
            return csr_array(self._shape, dtype=int)
        return self.sums(self.earlier, self.in_test.astype(int))

    def _wave(self, student: np.ndarray, carry: Carry, last: Events) -> Wave:
        in_test = self._test_counts[student]
        examinees = Examinees(
            carry=carry,
            last=last,
            unasked=self.pool.unasked(len(student), *self._all_counts[student].nonzero()),
            area_counts=self.pool.area_counts(len(student), *in_test.nonzero()),
            length=in_test.sum(axis=1).astype(np.int32),
            # A lane of padding has stopped from the start, so that it uses up no item's room.
            reason=np.where(student >= 0, GOING_ON, BANK_EXHAUSTED).astype(np.int32),
        )
        return Wave(student, examinees)
