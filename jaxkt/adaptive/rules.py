"""The rules of an adaptive test."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxkt.errors import InputError
from jaxkt.settings import require_choice, require_count, require_known, require_positive, require_share

CRITERIA = ("information", "fisher", "success")
MOST_ITEMS = 1000
LARGEST_SHARE = 1e9


@dataclass(frozen=True, kw_only=True)
class AdaptiveTest:
    """No item is asked twice. Of equally good ones, the first in the model's bank is chosen.

    Attributes:
        criterion: the expected `"information"` about the student, the `"fisher"` information at the present
            estimate, or the chance nearest to `success`. By default the first; without a belief, a chance of
            a half.
        among, exclude: the items of the bank, by default those answered in training, and some to leave out.
        content: each skill's share of the test, or `"even"`. Skills that are not named get no item.
        top: choose at random among so many of the best items, so that students get different ones.
        exposure: the largest share of a cohort that may be given any one item.
        length, least: the most items and the fewest.
        precision: stop once the belief's sd of P(correct), as a root mean square over the bank, is this low.
        ability_sd: stop once every ability's sd is this low.
        mastered_at: stop once the expected score on the bank is above this or below it, with `confidence`.
        together: the answers make one step, so that the model lets nothing fade between them.
    """

    criterion: str | None = None
    success: float | None = None
    # Compiled code gets these three as arrays, so tests that differ only in them share a program.
    among: Any = field(default=None, compare=False)
    exclude: Any = field(default=(), compare=False)
    content: Any = field(default=None, compare=False)
    top: int = 1
    exposure: float | None = None
    length: int | None = None
    least: int = 0
    precision: float | None = None
    ability_sd: float | None = None
    mastered_at: float | None = None
    confidence: float = 0.95
    together: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "AdaptiveTest":
        require_known(given, cls, "A test", "rule")
        return cls(**{name: value for name, value in given.items() if value is not None})

    @property
    def needs_belief(self) -> bool:
        stops_on_belief = self.precision or self.mastered_at or self.ability_sd
        return bool(stops_on_belief) or self.criterion not in (None, "success")

    def __post_init__(self) -> None:
        def given(*names: str) -> list[str]:
            return [name for name in names if getattr(self, name) is not None]

        for name in given("criterion"):
            require_choice(self, name, CRITERIA)
        require_count(self, 1, "top", *given("length"))
        require_count(self, 0, "least")
        require_share(self, "confidence", *given("success", "mastered_at", "precision", "exposure"))
        require_positive(self, *given("ability_sd"))
        if self.confidence <= 0.5:
            raise InputError(f"confidence must be above a half, such as 0.95, not {self.confidence}.")
        if self.success is not None and self.criterion not in (None, "success"):
            raise InputError(f"A rate of success is a criterion of its own. Drop it, or {self.criterion}.")
        if not self.least <= (self.length or MOST_ITEMS) <= MOST_ITEMS:
            raise InputError(f"A test's length must lie between its least, {self.least}, and {MOST_ITEMS:,}.")
        if self.content not in (None, "even") and not _are_shares(self.content):
            raise InputError(f'content is "even", or a share above 0 for each skill, not {self.content!r}.')


def _are_shares(content: Any) -> bool:
    if not isinstance(content, Mapping) or not content:
        return False
    return all(
        isinstance(share, numbers.Real) and 0 < float(share) < LARGEST_SHARE for share in content.values()
    )
