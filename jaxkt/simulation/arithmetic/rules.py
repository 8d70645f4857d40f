"""The arithmetic questions, and how a misconception changes an answer."""

import itertools
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

OPERATIONS = ("addition", "subtraction", "multiplication", "division")
ADD, SUBTRACT, MULTIPLY, DIVIDE = range(4)
OPERANDS = (range(16), range(16), range(1, 11), range(1, 11))
_WORDINGS = (
    "What is {} + {}?",
    "What is {} - {}?",
    "What is {} * {}?",
    "What is {} / {}, rounded to the nearest integer?",
)

MASTERY = 0.75
# A student's misconceptions are drawn from these slots, without replacement and in random order.
SLOTS = ("no-carry", "round-down", "times", "times", "number", "big-operand", "negatives")
WITH_OPERAND = ("times", "number")
TROUBLESOME_OPERANDS = (6, 7, 8, 9)
COUNT_CHANCES = (0.1, 0.072, 0.144, 0.216, 0.216, 0.144, 0.072, 0.036)  # of 0 to 7 misconceptions
RULES = ("in-order", "any")

_FAR_OFF = 1_000_000
# At most three misconceptions miss by one, up or down. These are all the ways that they can fall.
_SIGNS = np.array(list(itertools.product((-1, 1), repeat=3)), np.int32).T[:, :, None]
_SENTENCES = {
    "no-carry": "Forgets to carry in addition.",
    "round-down": "Always rounds down in division.",
    "times": "Fails to multiply by {}.",
    "number": "Fails whenever an operand is {}.",
    "big-operand": "Fails whenever an operand is above 10.",
    "negatives": "Fails whenever the result is negative.",
}


class Misconception(NamedTuple):
    kind: str
    operand: int | None = None

    def __str__(self) -> str:
        return self.kind if self.operand is None else f"{self.kind}-{self.operand}"

    @property
    def sentence(self) -> str:
        return _SENTENCES[self.kind].format(self.operand)


MISCONCEPTIONS = tuple(
    Misconception(kind, operand)
    for kind in dict.fromkeys(SLOTS)
    for operand in (TROUBLESOME_OPERANDS if kind in WITH_OPERAND else [None])
)


def misconceptions_named(names: str) -> list[Misconception]:
    """From a cell of the table of true states. A name that is not known raises KeyError."""
    known = {str(misconception): misconception for misconception in MISCONCEPTIONS}
    return [known[name] for name in names.split() if name != "none"]


class Questions(NamedTuple):
    """Every distinct question. `chances` are those of being drawn; `codes` gives the place of a text."""

    operation: np.ndarray
    left: np.ndarray
    right: np.ndarray
    key: np.ndarray
    chances: np.ndarray
    codes: dict[str, int]


@cache
def questions() -> Questions:
    chances: dict[tuple[int, ...], float] = {}
    for operation, operands in enumerate(OPERANDS):
        for pair in itertools.product(operands, repeat=2):
            question = (operation, *(sorted(pair, reverse=True) if operation == DIVIDE else pair))
            chances[question] = chances.get(question, 0) + 1 / (len(OPERATIONS) * len(operands) ** 2)
    kind, a, b = np.array(list(chances), np.int32).T
    quotient = np.rint(a / np.maximum(b, 1)).astype(np.int32)  # ties go to the even number
    codes = {_WORDINGS[operation].format(*pair): code for code, (operation, *pair) in enumerate(chances)}
    key = np.choose(kind, [a + b, a - b, a * b, quotient])
    return Questions(kind, a, b, key, np.array(list(chances.values())), codes)


def true_chances(mastered: Sequence[bool], misconceptions: Sequence[Misconception], rule: str) -> np.ndarray:
    """A student's P(correct) on each of `questions()`. `mastered` follows `OPERATIONS`."""
    return np.asarray(mastered)[questions().operation] * chances_if_mastered(misconceptions, rule)


def chances_if_mastered(misconceptions: Sequence[Misconception], rule: str) -> np.ndarray:
    """P(correct) on each of `questions()`, for a student who has mastered its operation."""
    if rule == "any":
        alone = [chances_if_mastered([misconception], "in-order") for misconception in misconceptions]
        return np.prod([np.ones(len(questions().key)), *alone], axis=0)
    operation, a, b, key, *_ = questions()
    answer = key[None]
    signs = iter(_SIGNS)
    for kind, operand in misconceptions:
        if kind == "no-carry":
            columnwise = (a // 10 + b // 10) * 10 + (a + b) % 10
            answer = np.where((operation == ADD) & (key >= 10), columnwise, answer)
        elif kind == "round-down":
            answer = np.where(operation == DIVIDE, a // np.maximum(b, 1), answer)
        elif kind == "big-operand":
            answer = answer + _FAR_OFF * (np.maximum(a, b) > 10)
        elif kind == "negatives":
            answer = answer + _FAR_OFF * ((key < 0) & (answer < 0))
        else:
            applies = ((a == operand) | (b == operand)) & ((kind == "number") | (operation == MULTIPLY))
            answer = answer + next(signs) * applies
    return (answer == key).mean(axis=0)
