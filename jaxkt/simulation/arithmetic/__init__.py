"""The arithmetic students, and what it takes to judge a description of one against the truth."""

from jaxkt.simulation.arithmetic.checklists import posterior_checklists
from jaxkt.simulation.arithmetic.rules import (
    OPERATIONS,
    RULES,
    Misconception,
    misconceptions_named,
    questions,
    true_chances,
)
from jaxkt.simulation.arithmetic.students import Arithmetic, describe

__all__ = [
    "OPERATIONS",
    "RULES",
    "Arithmetic",
    "Misconception",
    "describe",
    "misconceptions_named",
    "posterior_checklists",
    "questions",
    "true_chances",
]
