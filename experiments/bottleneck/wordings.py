"""Many ways to say an arithmetic student's true state, some of which training never sees.

A language model wrote these sentences.
"""

import random
from collections.abc import Sequence
from typing import Any

from jaxkt.simulation.arithmetic import describe
from jaxkt.simulation.arithmetic_rules import OPERATIONS
from jaxkt.simulation.arithmetic_words import checklist
from llm_bottleneck.judging.states import ArithmeticState, read_arithmetic_states

Phrases = dict[str, Sequence[str]]

GERUNDS = ("adding", "subtracting", "multiplying", "dividing")
TRAINING: Phrases = {
    "mastered": [
        "Good at {}.",
        "Has mastered {}.",
        "The student is strong in {}.",
        "Has no trouble with {}.",
        "They can do {}.",
        "Gets {} right.",
        "Understands {} well.",
        "When it comes to {}, they are reliable.",
        "Strengths: {}.",
        "Rarely makes mistakes in {}.",
        "Confident with {}.",
    ],
    "unmastered": [
        "Bad at {}.",
        "Has not mastered {}.",
        "The student is weak in {}.",
        "Has trouble with {}.",
        "They cannot do {}.",
        "Gets {} wrong.",
        "Does not understand {}.",
        "When it comes to {}, they are lost.",
        "Weaknesses: {}.",
        "Never succeeds at {}.",
        "Struggles with {}.",
    ],
    "no-carry": [
        "Forgets to carry.",
        "Does not carry the one when adding.",
        "Sums that need carrying go wrong.",
        "They drop the carry.",
        "Cannot regroup into the tens column.",
    ],
    "round-down": [
        "Always rounds down.",
        "Never rounds a quotient up.",
        "Division results are truncated instead of rounded.",
        "They ignore the remainder and round down.",
        "Rounding up is a problem.",
    ],
    "times": [
        "Cannot multiply by {}.",
        "Does not know the {} times table.",
        "Products with {} go wrong.",
        "They make mistakes when multiplying by {}.",
        "Multiplication by {} is a problem.",
    ],
    "number": [
        "Any question with the number {} goes wrong.",
        "Is confused by the number {}.",
        "They make mistakes whenever {} appears.",
        "Cannot work with {} in any operation.",
        "The number {} is always a problem.",
    ],
    "big-operand": [
        "Cannot handle numbers above 10.",
        "Operands larger than ten go wrong.",
        "They make mistakes with numbers over 10.",
        "Is confused by numbers greater than ten.",
        "Big numbers, 11 or more, are a problem.",
    ],
    "negatives": [
        "Cannot handle negative numbers.",
        "Results below zero go wrong.",
        "They make mistakes when the answer is negative.",
        "Is confused by taking a larger number from a smaller one.",
        "Negative results are a problem.",
    ],
}
HELD_OUT: Phrases = {
    "mastered": ["This pupil does well on {}.", "Shows a solid grasp of {}.", "I am happy with their {}."],
    "unmastered": ["This pupil does poorly on {}.", "Shows no grasp of {}.", "They have yet to learn {}."],
    "no-carry": ["Leaves out the carried digit in column sums.", "Any carry gets lost along the way."],
    "round-down": [
        "Quotients get rounded downwards, never up.",
        "Takes the lower whole number when rounding.",
    ],
    "times": ["Slips up on times {}.", "Their {} times table is shaky."],
    "number": ["Trips over anything that involves {}.", "Seeing a {} in a question throws them off."],
    "big-operand": ["Slips up once a number exceeds 10.", "Anything bigger than ten throws them off."],
    "negatives": ["Trips over answers less than zero.", "A negative difference throws them off."],
}


def prose(state: ArithmeticState, phrases: Phrases, rng: random.Random) -> str:
    """The operations, together or one at a time, and then the misconceptions."""
    names, together, sentences = rng.choice([OPERATIONS, OPERATIONS, GERUNDS]), rng.random() < 0.7, []
    for kind, wanted in ("mastered", True), ("unmastered", False):
        chosen = [name for name, known in zip(names, state.mastered, strict=True) if known == wanted]
        rng.shuffle(chosen)
        for group in [chosen] if together and chosen else [[name] for name in chosen]:
            listed = " and ".join(filter(None, [", ".join(group[:-1]), group[-1]]))
            sentences.append(rng.choice(phrases[kind]).format(listed))
    rng.shuffle(sentences)
    faults = [
        rng.choice(phrases[kind]).format(operand) for kind, operand in dict.fromkeys(state.misconceptions)
    ]
    return " ".join(sentences + faults)


def for_training(states: Any, seed: int) -> dict[str, str]:
    """By student: the simulator's own description, the teacher's checklist, or prose."""
    rng = random.Random(seed)
    styles = [
        lambda state: describe(*state),
        lambda state: checklist(*state),
        lambda state: prose(state, TRAINING, rng),
    ]
    return {
        student: rng.choices(styles, [3, 3, 4])[0](state)
        for student, state in read_arithmetic_states(states).items()
    }


def never_seen(states: Any, seed: int) -> dict[str, str]:
    rng = random.Random(seed)
    return {student: prose(state, HELD_OUT, rng) for student, state in read_arithmetic_states(states).items()}
