"""BKT's settings, and the parameters that follow from them."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxkt.core.params.constraints import Constraint, Interval, Positive, SumBelow
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM, Param
from jaxkt.data.vocabulary import id_text
from jaxkt.errors import InputError
from jaxkt.settings import require_count, require_positive

ITEM_PAIR = "item_pair"
TYPICAL = {"prior": 0.5, "learn": 0.1, "forget": 0.02, "guess": 0.25, "slip": 0.12}
TYPICAL_DECAY = 0.01  # a day
# On the log-odds scale. It leaves a skill with data alone, and keeps a thin one near typical values.
SKILL_SD = 2.0
NARROWEST_RANGE = 1e-3  # that bounds must leave to a parameter


@dataclass(frozen=True)
class BKTSettings:
    """See `BKT`."""

    forgets: bool = False
    decays: bool = False
    guess_slip_by: str | None = None
    learn_by: str | None = None
    prior_by: str | None = None
    conjunctive: bool = False
    fixed: Mapping[str, Any] = field(default_factory=dict, hash=False)
    bounds: Mapping[str, Any] = field(default_factory=dict, hash=False)
    monotone: bool = True
    shrink: bool = True
    class_sd: float = 0.8
    restarts: int = 0
    threshold: float = 0.95

    def __post_init__(self) -> None:
        require_positive(self, "class_sd", "threshold")
        require_count(self, 0, "restarts")
        if self.threshold >= 1:
            raise InputError(f"BKT's threshold is a chance below 1, not {self.threshold}.")
        if ITEM_PAIR in (self.guess_slip_by, self.prior_by):
            raise InputError("Only BKT's learn_by can be item_pair. Use item, or a column.")
        if "skill" in (self.guess_slip_by, self.learn_by, self.prior_by):
            raise InputError("BKT's parameters are by skill already. Leave that setting out.")
        chances = ["prior", "learn", "guess", "slip"]
        if self.forgets:
            chances.append("forget")
        _require_names("fixed", self.fixed, [*chances, "decay"] if self.decays else chances)
        _require_names("bounds", self.bounds, chances)
        object.__setattr__(self, "fixed", {name: _fixed(name, given) for name, given in self.fixed.items()})
        object.__setattr__(self, "bounds", {name: _range(name, given) for name, given in self.bounds.items()})
        least = [self.bounds.get(name, (0, 1))[0] for name in ("guess", "slip")]
        if self.monotone and sum(least) > 1 - NARROWEST_RANGE:
            raise InputError(
                f"BKT's lower bounds on guess and slip, {least}, leave no room for their sum below 1."
            )

    def chain_classes(self) -> tuple[str, ...]:
        """The classes by which parameters vary within a skill."""
        named = [name for name in (self.prior_by, self.learn_by, self.guess_slip_by) if name and name != ITEM]
        return tuple(dict.fromkeys(PREVIOUS_ITEM if name == ITEM_PAIR else name for name in named))

    def chain_params(self) -> dict[str, Param]:
        """The parameters of one skill."""
        ranges = {name: Interval(*self.bounds.get(name, (0, 1))) for name in TYPICAL}
        start = _starting_values(ranges)
        # Two chances never reach a sum of 2, so that limit leaves them free.
        together = SumBelow(ranges["guess"], ranges["slip"], limit=1.0 if self.monotone else 2.0)
        errors = self._param((start["guess"], start["slip"]), together, self.guess_slip_by, ("guess", "slip"))
        params = {
            "prior": self._param(start["prior"], ranges["prior"], self.prior_by),
            "learn": self._param(start["learn"], ranges["learn"], self.learn_by),
            **errors.entries("errors"),
        }
        if self.forgets:
            params["forget"] = self._param(start["forget"], ranges["forget"], self.learn_by)
        if self.decays:
            params["decay"] = self._param(TYPICAL_DECAY, Positive(), by=None)
        return params

    def _param(
        self,
        start: float | tuple[float, ...],
        constraint: Constraint,
        by: str | None,
        labels: tuple[str, ...] = (),
    ) -> Param:
        return Param(
            start,
            constraint,
            prior_sd=SKILL_SD if self.shrink else None,
            nested_sd=self.class_sd if self.shrink else None,
            axis=(PREVIOUS_ITEM, ITEM) if by == ITEM_PAIR else by,
            labels=labels,
        )


def _starting_values(ranges: Mapping[str, Interval]) -> dict[str, float]:
    """The typical values. One that its range rules out moves to a quarter of the way up that range."""
    start = {}
    for name, within in ranges.items():
        is_allowed = within.low < TYPICAL[name] < within.high
        start[name] = TYPICAL[name] if is_allowed else within.low + (within.high - within.low) / 4
    if start["guess"] + start["slip"] >= 1:
        # Guess and slip each take at most a third of the room that their lower bounds leave below 1.
        room = 1 - ranges["guess"].low - ranges["slip"].low
        for name in ("guess", "slip"):
            start[name] = min(start[name], ranges[name].low + room / 3)
    return start


def _require_names(setting: str, given: object, allowed: list[str]) -> None:
    if not isinstance(given, Mapping) or not given.keys() <= set(allowed):
        raise InputError(f"BKT's {setting} maps some of {', '.join(allowed)} to values, unlike {given!r}.")


def _fixed(name: str, given: object) -> float | dict[str, Any]:
    if isinstance(given, Mapping):
        return {id_text(skill): _fixed(name, value) for skill, value in given.items()}
    highest = math.inf if name == "decay" else 1
    if not isinstance(given, numbers.Real) or not 0 <= float(given) <= highest:
        raise InputError(f"BKT's fixed {name} must lie between 0 and 1, not {given!r}.")
    return float(given)


def _range(name: str, given: object) -> tuple[float, float]:
    ends = tuple(given) if isinstance(given, list | tuple) else ()
    if len(ends) == 2 and all(isinstance(end, numbers.Real) for end in ends):
        low, high = map(float, ends)
        if low >= 0 and low < high - NARROWEST_RANGE and high <= 1:
            return low, high
    raise InputError(
        f"BKT's bounds on {name} must be a lower and a higher chance, as (0, 0.3), not {given!r}."
    )
