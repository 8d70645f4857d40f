"""The exact Bayes predictor of the arithmetic students."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxkt.data.history import join
from jaxkt.data.responses import BLANK, Responses
from jaxkt.errors import InputError
from jaxkt.settings import require_choice
from jaxkt.simulation.arithmetic import rules

# Order counts only where the first of a pair overwrites an earlier error by the second.
_OVERWRITES = (("no-carry", "number"), ("no-carry", "big-operand"), ("round-down", "number"))


class ArithmeticBelief(NamedTuple):
    """P(correct) before each of a student's answers; and after the last, the chance of having mastered each
    of `OPERATIONS`, and of holding each of `MISCONCEPTIONS`.
    """

    predictions: list[float]
    mastered: np.ndarray
    held: np.ndarray


@dataclass(frozen=True)
class ArithmeticBayes:
    """A `Predictor` that sums over every state of the simulator. On average no model can beat it."""

    rule: str = "in-order"

    def __post_init__(self) -> None:
        require_choice(self, "rule", rules.RULES)

    def probabilities(self, history: Responses | None, targets: Responses) -> np.ndarray:
        both, is_target = join(history, targets)
        p = self._filtered(both)
        if p is None:
            raise self._foreign()
        return p[is_target]

    def log_likelihood(self, data: Responses) -> float:
        """Of the answers; minus infinity if the simulator cannot have given them."""
        p = self._filtered(data)
        if p is None:
            return -math.inf
        return float(np.log(np.where(data.correct == 1, p, 1 - p)[data.correct != BLANK]).sum())

    def posteriors(self, data: Responses) -> list[ArithmeticBelief]:
        """The belief about each student, after all of their answers."""
        posteriors = self._posteriors(data)
        if posteriors is None:
            raise self._foreign()
        return posteriors

    def _foreign(self) -> InputError:
        return InputError(
            f"The arithmetic simulator cannot give these questions and answers under rule={self.rule}. "
            "Use its own data, with the question text."
        )

    def _filtered(self, data: Responses) -> np.ndarray | None:
        posteriors = self._posteriors(data)
        if posteriors is None:
            return None
        return np.clip([p for posterior in posteriors for p in posterior.predictions], 0, 1)

    def _posteriors(self, data: Responses) -> list[ArithmeticBelief] | None:
        known = rules.questions().codes
        bank = data.bank
        if not bank.item_text:
            return None
        codes = [known.get(bank.item_text.get(item, ""), -1) for item in bank.items.texts]
        question = np.array(codes)[data.item]
        if (question < 0).any():
            return None
        posteriors = []
        for start, end in zip(data.starts, data.starts + data.lengths, strict=True):
            last = _filter_student(question[start:end], data.correct[start:end], self.rule)
            if last is None:
                return None
            posteriors.append(last)
        return posteriors


def _filter_student(question: np.ndarray, correct: np.ndarray, rule: str) -> ArithmeticBelief | None:
    """Given the misconceptions, operations are independent, so each profile carries four masteries."""
    weight, if_mastered, holds = _profiles(rule)
    alive = np.arange(len(weight))
    mastered = np.full((len(rules.OPERATIONS), len(weight)), rules.MASTERY)
    operations = rules.questions().operation[question].tolist()
    predictions = []
    for asked, operation, outcome in zip(question.tolist(), operations, correct.tolist(), strict=True):
        chance = mastered[operation] * if_mastered[asked][alive]
        predictions.append(weight @ chance)
        if outcome == BLANK:
            continue
        likelihood = chance if outcome else 1 - chance
        if not likelihood.all():
            kept = likelihood > 0
            if not kept.any():
                return None
            alive = alive[kept]
            weight = weight[kept]
            mastered = mastered[:, kept]
            chance = chance[kept]
            likelihood = likelihood[kept]
        mastered[operation] = 1 if outcome else (mastered[operation] - chance) / likelihood
        weight = weight * (likelihood / (weight @ likelihood))
    return ArithmeticBelief(predictions, mastered @ weight, weight @ holds[alive])


@cache
def _profiles(rule: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The prior of each way of behaving, `[questions, profiles]` chances of a right answer given mastery,
    and `[profiles, misconceptions]` chances that each lies behind it.
    """
    orders: dict[object, tuple[str, ...]] = {}
    order_weights: dict[object, float] = defaultdict(float)
    for count, chance in enumerate(rules.COUNT_CHANCES):
        for kinds in itertools.permutations(rules.SLOTS, count):
            overwritten = [a in kinds and b in kinds[: kinds.index(a)] for a, b in _OVERWRITES]
            alike = (*sorted(kinds), *overwritten)
            orders.setdefault(alike, kinds)
            order_weights[alike] += chance / math.perm(len(rules.SLOTS), count)
    weights: dict[bytes, float] = defaultdict(float)
    holding: dict[bytes, np.ndarray] = defaultdict(lambda: np.zeros(len(rules.MISCONCEPTIONS)))
    for order, kinds in orders.items():
        choices = [rules.TROUBLESOME_OPERANDS if kind in rules.WITH_OPERAND else [None] for kind in kinds]
        for operands in itertools.product(*choices):
            held = list(map(rules.Misconception, kinds, operands))
            profile = rules.chances_if_mastered(held, rule).tobytes()
            weight = order_weights[order] / math.prod(map(len, choices))
            weights[profile] += weight
            holding[profile][list(map(rules.MISCONCEPTIONS.index, held))] += weight
    prior = np.array(list(weights.values()))
    if_mastered = np.stack([np.frombuffer(row) for row in weights], axis=1)
    return prior, if_mastered, np.array(list(holding.values())) / prior[:, None]
