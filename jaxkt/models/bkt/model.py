"""Bayesian knowledge tracing and its variants."""

from dataclasses import dataclass
from types import MappingProxyType

from jaxkt.core.combinators.base import Delegate
from jaxkt.core.combinators.per_skill import per_skill
from jaxkt.core.interface import Filter
from jaxkt.models.bkt.conjunctive import Conjunctive
from jaxkt.models.bkt.equations import MasteryChain
from jaxkt.models.bkt.settings import BKTSettings


@dataclass(frozen=True)
class BKT(BKTSettings, Delegate):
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

    search_space = MappingProxyType({"forgets": (False, True)})

    def choose(self) -> Filter:
        chain = MasteryChain(self)
        return Conjunctive(chain) if self.conjunctive else per_skill(chain)
