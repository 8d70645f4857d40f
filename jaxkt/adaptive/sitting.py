"""One live student in an adaptive test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.adaptive.item_pool import ItemPool
from jaxkt.adaptive.rules import AdaptiveTest
from jaxkt.adaptive.selection import REASONS, Decision, Takers, decide
from jaxkt.data.tables.results import number_series
from jaxkt.errors import InputError
from jaxkt.settings import require_seed

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.live.student import Student

TEST_STEP = "\ttest"


@dataclass(frozen=True, eq=False)
class Sitting:
    """It never changes: `update` returns the next one. `asked` has the ids of this test's items so far."""

    student: "Student"
    rules: AdaptiveTest
    items: ItemPool
    seed: int
    asked: tuple[Any, ...] = ()

    @classmethod
    def begin(cls, student: "Student", seed: int | None, given: Mapping[str, Any]) -> "Sitting":
        rules = AdaptiveTest.of(given)
        if rules.exposure:
            raise InputError("exposure is a share of a cohort, as in next_items. For one student, use top.")
        if rules.top > 1 and seed is None:
            raise InputError("top chooses at random, so give each student a seed of their own.")
        require_seed(seed or 0)
        return cls(student, rules, ItemPool.of(student.coding, rules), seed or 0)

    def __repr__(self) -> str:
        return f"<Sitting after {len(self.asked)} items>"

    @property
    def stopped(self) -> str | None:
        """Why the test is over, or None while it goes on."""
        return REASONS[self._decision.reason]

    @property
    def estimate(self) -> dict[str, float]:
        """The `expected_score` on the bank, any ability, and the figures that the rules stop on."""
        return {name: float(value) for name, value in self._decision.figures.items()}

    def next_item(self) -> Any:
        if self.stopped == REASONS[-1]:
            raise InputError("No item is left to ask: each has been answered or excluded. End the test.")
        if self.stopped:
            raise InputError(f"The test is over: {self.stopped}. Check `stopped` before asking for an item.")
        return self.student.coding.bank.items.ids.item(self.items.codes[self._decision.choice])

    def scores(self) -> "pl.DataFrame":
        """Each item's `p_correct`, its `score` by the criterion, and whether it is `unasked`."""
        import polars as pl

        from jaxkt.data.tables.write import id_series

        decision, codes = self._decision, self.items.codes
        columns = {"p_correct": decision.p, "score": decision.score, "unasked": self._takers.unasked[0]}
        numbers = (number_series(name, values[: len(codes)]) for name, values in columns.items())
        return pl.DataFrame([id_series("item", self.student.coding.bank.items, codes), *numbers])

    def update(self, item: Any, correct: Any, **more: Any) -> "Sitting":
        """See `Student.update`. An item that is skipped, with the outcome None, is not offered again."""
        step = {"step": TEST_STEP} if self.rules.together else {}
        return replace(
            self, student=self.student.update(item, correct, **step | more), asked=(*self.asked, item)
        )

    @cached_property
    def _takers(self) -> Takers:
        student, known = self.student, len(self.items.places) - 1
        asked = np.array([student.coding.bank.items.code(item) for item in self.asked], int)
        earlier = np.append(np.array(student.answered_items(), int), asked).clip(max=known)
        carry, last = jax.tree.map(lambda leaf: np.asarray(leaf)[None], (student.carry, student.last))
        counts = self.items.counts(1, 0 * asked, asked.clip(max=known))
        unasked = self.items.unasked(1, 0 * earlier, earlier)
        return Takers(carry, last, unasked, counts, np.array([len(asked)], np.int32), np.zeros(1, np.int32))

    @cached_property
    def _decision(self) -> Decision:
        fitted, lookup = self.student.fitted, self.student.coding.device_lookup
        uniforms = np.random.default_rng([self.seed, self.student.answers]).random(1, np.float32)
        decision, _ = decide(
            fitted.filter,
            self.rules,
            fitted.device_params,
            lookup,
            self.items.pool,
            self._takers,
            0,
            uniforms,
        )
        return jax.tree.map(lambda leaf: np.asarray(leaf)[0], decision)
