"""Bayesian knowledge tracing and its variants, as settings."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from jaxkt.core.combinators.base import Delegate
from jaxkt.core.combinators.per_skill import per_skill
from jaxkt.core.interface import Filter
from jaxkt.data.vocabulary import id_text
from jaxkt.errors import InputError
from jaxkt.models.bkt.equations import ITEM_PAIR, Conjunctive, MasteryChain
from jaxkt.settings import require_count, require_positive


@dataclass(frozen=True)
class BKT(Delegate):
    """A two-state hidden Markov model for each skill (Corbett and Anderson 1995). All settings combine.

        p = mastered * (1 - slip) + (1 - mastered) * guess
        after conditioning on the answer: mastered <- mastered * (1 - forget) + (1 - mastered) * learn

    Args:
        forgets: fit a chance of forgetting after each answer.
        decays: fit forgetting by elapsed time, `mastered <- mastered * exp(-decay * days)`.
        guess_slip_by: `"item"` or a column, for a guess and a slip for each of its classes within a skill.
        learn_by: likewise for learn and forget; `"item_pair"` is the item and the skill's previous one.
        prior_by: a student group or a column, for a prior for each of its classes within a skill.
        conjunctive: an item needs each of its skills. By default their combination counts as one skill.
        fixed: values to hold, such as `{"learn": 0.1}`, or for some skills `{"learn": {"fractions": 0.1}}`.
        bounds: ranges that hold during the fit, such as `{"guess": (0, 0.3)}`.
        monotone: keep guess + slip below 1, so that a right answer never counts against mastery.
        shrink: draw thin skills towards typical values, and thin classes towards their skill's.
        class_sd: the prior sd of a class around its skill, in log-odds.
        restarts: further fits from random starts; each skill keeps its best.
        threshold: the chance of mastery from which `mastery` reports `reached_threshold`.
    """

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

    search_space = MappingProxyType({"forgets": (False, True)})

    def __post_init__(self) -> None:
        require_positive(self, "class_sd", "threshold")
        require_count(self, 0, "restarts")
        if self.threshold >= 1:
            raise InputError(f"BKT's threshold is a chance below 1, not {self.threshold}.")
        if ITEM_PAIR in (self.guess_slip_by, self.prior_by):
            raise InputError("Only BKT's learn_by can be item_pair. Use item, or a column.")
        if "skill" in (self.guess_slip_by, self.learn_by, self.prior_by):
            raise InputError("BKT's parameters are by skill already. Leave that setting out.")
        names = ["prior", "learn", "guess", "slip", *["forget"] * self.forgets]
        for setting, allowed in (("fixed", names + ["decay"] * self.decays), ("bounds", names)):
            given = getattr(self, setting)
            if not isinstance(given, Mapping) or not given.keys() <= set(allowed):
                raise InputError(
                    f"BKT's {setting} maps some of {', '.join(allowed)} to values, unlike {given!r}."
                )
        object.__setattr__(self, "fixed", {name: _fixed(name, given) for name, given in self.fixed.items()})
        object.__setattr__(self, "bounds", {name: _range(name, given) for name, given in self.bounds.items()})
        least = [self.bounds.get(name, (0,))[0] for name in ("guess", "slip")]
        if self.monotone and sum(least) > 0.999:
            raise InputError(
                f"BKT's lower bounds on guess and slip, {least}, leave no room for their sum below 1."
            )

    def choose(self) -> Filter:
        return Conjunctive(MasteryChain(self)) if self.conjunctive else per_skill(MasteryChain(self))


def _fixed(name: str, given: Any) -> Any:
    if isinstance(given, Mapping):
        return {id_text(skill): _fixed(name, value) for skill, value in given.items()}
    if not isinstance(given, numbers.Real) or not 0 <= float(given) <= (
        float("inf") if name == "decay" else 1
    ):
        raise InputError(f"BKT's fixed {name} must lie between 0 and 1, not {given!r}.")
    return float(given)


def _range(name: str, given: Any) -> tuple[float, float]:
    pair = tuple(given) if isinstance(given, list | tuple) else ()
    if (
        len(pair) != 2
        or not all(isinstance(end, numbers.Real) for end in pair)
        or not 0 <= pair[0] < pair[1] - 1e-3 < 1 - 9e-4
    ):
        raise InputError(
            f"BKT's bounds on {name} must be a lower and a higher chance, as (0, 0.3), not {given!r}."
        )
    return float(pair[0]), float(pair[1])
