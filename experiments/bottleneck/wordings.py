"""Many ways to say an arithmetic student's true state, some of which training never sees.

A language model wrote these sentences.
"""

import random
from collections.abc import Sequence
from typing import Any

from jaxkt.simulation.arithmetic.checklists import checklist
from jaxkt.simulation.arithmetic.rules import OPERATIONS
from jaxkt.simulation.arithmetic.students import describe
from llm_bottleneck.judges.states import ArithmeticState, read_arithmetic_states

Phrases = dict[str, Sequence[str]]

GERUNDS = ("adding", "subtracting", "multiplying", "dividing")
WELL = """
Good at {}. | Has mastered {}. | The student is strong in {}. | Has no trouble with {}. | They can do {}. |
Gets {} right. | Understands {} well. | When it comes to {}, they are reliable. | Strengths: {}. | Knows {}.
| Rarely makes mistakes in {}. | Confident with {}. | Excellent work on {}. | No concerns about {}. | Excels
at {}. | I see real fluency in {}. | This child has learnt {}. | We are pleased by their progress in {}. |
Secure in {}. | Performs nicely at {}. | Has a firm command of {}. | Never fails at {}. | Finds {} easy. |
Their {} looks fine. | Shows skill in {}. | The learner is at ease with {}. | Scores highly on {}. | I am
impressed by their {}.
"""
BADLY = """
Bad at {}. | Has not mastered {}. | The student is weak in {}. | Has trouble with {}. | They cannot do {}. |
Gets {} wrong. | Does not understand {}. | When it comes to {}, they are lost. | Weaknesses: {}. | Fails at
{}. | Never succeeds at {}. | Struggles with {}. | Poor work on {}. | Concerns about {}. | Still needs to be
taught {}. | I see no fluency in {}. | This child has not learnt {}. | We are worried by their {}. |
Insecure in {}. | Performs badly at {}. | Has no command of {}. | Finds {} too hard. | Stumbles on {}. | Is
confused by {}. | Shows little skill in {}. | The learner makes errors in {}. | Scores low on {}. | Has
still to master {}.
"""
# For each kind of misconception: what it is about, to go with any of the phrases above, and whole sentences.
TOPICS = {
    "no-carry": "carrying | sums that need a carry | regrouping into the tens column | carrying the one",
    "round-down": "rounding up | rounding a quotient | quotients that round up"
    " | rounding to the nearest number",
    "times": "multiplying by {} | the {} times table | products with {} | multiplication by {}"
    " | multiples of {}",
    "number": "the number {} | any question with {} in it | all problems containing a {} | using {} anywhere",
    "big-operand": "numbers above 10 | operands larger than ten | numbers over ten | big numbers, 11 or more"
    " | anything beyond 10",
    "negatives": "negative numbers | results below zero | negative answers | going under zero"
    " | taking a larger number from a smaller one",
}
SENTENCES = {
    "no-carry": "Forgets to carry. | Does not carry the one when adding. | They drop the carry.",
    "round-down": "Always rounds down. | Never rounds a quotient up. | They ignore the remainder."
    " | Division results are truncated instead of rounded.",
    "times": "Cannot multiply by {}. | Products with {} go wrong. | The {} times table is a problem.",
    "number": "They make mistakes whenever {} appears. | A {} in the problem confuses them."
    " | The number {} is always a problem.",
    "big-operand": "Operands larger than ten go wrong. | Once a number passes 10, they are lost.",
    "negatives": "Results below zero go wrong. | They make mistakes when the answer is negative.",
}


def _listed(phrases: str) -> list[str]:
    return [" ".join(phrase.split()) for phrase in phrases.split("|")]


TRAINING: Phrases = {"mastered": _listed(WELL), "unmastered": _listed(BADLY)} | {
    kind: [frame.format(topic) for frame in _listed(BADLY) for topic in _listed(TOPICS[kind])]
    + 15 * _listed(SENTENCES[kind])
    for kind in TOPICS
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
        student: rng.choices(styles, [3, 2, 5])[0](state)
        for student, state in read_arithmetic_states(states).items()
    }


def never_seen(states: Any, seed: int) -> dict[str, str]:
    rng = random.Random(seed)
    return {student: prose(state, HELD_OUT, rng) for student, state in read_arithmetic_states(states).items()}
