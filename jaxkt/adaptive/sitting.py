"""One live student in an adaptive test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from jaxkt.adaptive.item_pool import ItemPool
from jaxkt.adaptive.rules import AdaptiveTest
from jaxkt.adaptive.selection import BANK_EXHAUSTED, GOING_ON, REASONS, Decision, Examinees, decide
from jaxkt.data.tables.results import number_series
from jaxkt.errors import InputError
from jaxkt.live.student import LiveStudent
from jaxkt.settings import require_seed

if TYPE_CHECKING:
    import polars as pl

TEST_STEP = "\ttest"  # a label that no step of the user's is likely to have


@dataclass(frozen=True, eq=False)
class LiveTest:
    """What lies behind a `Sitting`. `asked` has the ids of this test's items so far."""

    student: LiveStudent
    rules: AdaptiveTest
    pool: ItemPool
    seed: int
    asked: tuple[Any, ...] = ()

    @classmethod
    def begin(cls, student: LiveStudent, seed: int | None, given: Mapping[str, Any]) -> Self:
        rules = AdaptiveTest.of(given)
        if rules.exposure:
            raise InputError("exposure is a share of a cohort, as in next_items. For one student, use top.")
        if rules.top > 1 and seed is None:
            raise InputError("top chooses at random, so give each student a seed of their own.")
        require_seed(seed or 0)
        return cls(student, rules, ItemPool.of(student.coding, rules), seed or 0)

    def after(self, item: Any, student: LiveStudent) -> Self:
        """The test once that `item` has been put to the student, who is then as given."""
        return replace(self, student=student, asked=(*self.asked, item))

    @property
    def step_argument(self) -> dict[str, str]:
        """What the student's `update` needs, if the test's answers are to make one step."""
        return {"step": TEST_STEP} if self.rules.together else {}

    @property
    def stopped(self) -> str | None:
        return REASONS[self._decision.reason]

    @property
    def estimate(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._decision.figures.items()}

    def next_item(self) -> Any:
        if self._decision.reason == BANK_EXHAUSTED:
            raise InputError("No item is left to ask: each has been answered or excluded. End the test.")
        if self.stopped:
            raise InputError(f"The test is over: {self.stopped}. Check `stopped` before asking for an item.")
        return self.student.coding.bank.items.ids.item(self.pool.codes[self._decision.choice])

    def scores(self) -> "pl.DataFrame":
        import polars as pl

        from jaxkt.data.tables.write import id_series

        codes = self.pool.codes
        columns = {
            "p_correct": self._decision.p,
            "score": self._decision.score,
            "unasked": self._examinee.unasked[0],
        }
        numbers = [number_series(name, values[: len(codes)]) for name, values in columns.items()]
        return pl.DataFrame([id_series("item", self.student.coding.bank.items, codes), *numbers])

    @cached_property
    def _examinee(self) -> Examinees:
        """The student as the only lane."""
        student = self.student
        in_test = np.array([student.coding.bank.items.code(item) for item in self.asked], int)
        ever = np.append(student.answered_items, in_test)
        carry, last = jax.tree.map(lambda leaf: np.asarray(leaf)[None], (student.carry, student.last.event))
        return Examinees(
            carry=carry,
            last=last,
            unasked=self.pool.unasked(1, np.zeros_like(ever), ever),
            area_counts=self.pool.area_counts(1, np.zeros_like(in_test), in_test),
            length=np.array([len(in_test)], np.int32),
            reason=np.array([GOING_ON], np.int32),
        )

    @cached_property
    def _decision(self) -> Decision:
        bound = self.student.model.bound
        answers = int(self._examinee.carry.position[0])
        uniforms = np.random.default_rng([self.seed, answers]).random(1, np.float32)
        lookup = self.student.coding.device_lookup
        decision, _ = decide(
            bound.model,
            self.rules,
            bound.device_params,
            lookup,
            self.pool.arrays,
            self._examinee,
            None,
            uniforms,
        )
        return jax.tree.map(lambda leaf: np.asarray(leaf)[0], decision)
