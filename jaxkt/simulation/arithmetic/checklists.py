"""An arithmetic student as a checklist in words: from their true state, or from the exact posterior."""

from collections.abc import Collection, Sequence

from jaxkt.data.responses import Responses
from jaxkt.errors import InputError
from jaxkt.simulation.arithmetic.rules import (
    ADD,
    DIVIDE,
    MISCONCEPTIONS,
    MULTIPLY,
    OPERATIONS,
    SUBTRACT,
    TROUBLESOME_OPERANDS,
    Misconception,
)
from jaxkt.simulation.arithmetic.students import Arithmetic

# Each topic, with the operations in which it can show. Those that decide the most answers come first.
_TOPICS = {
    "big-operand": ("Using numbers above 10", (ADD, SUBTRACT)),
    "negatives": ("Going below zero", (SUBTRACT,)),
    "no-carry": ("Carrying", (ADD,)),
    "round-down": ("Rounding up", (DIVIDE,)),
}


def checklist(mastered: Sequence[bool], misconceptions: Collection[Misconception]) -> str:
    """One sentence a topic, in a fixed order, leaving out those that cannot show.

    The topic comes before its verdict, so that a model that writes it has one thing at a time to look up.
    """
    verdicts = {name.capitalize(): known for name, known in zip(OPERATIONS, mastered, strict=True)}
    for kind, (topic, operations) in _TOPICS.items():
        if any(mastered[operation] for operation in operations):
            verdicts[topic] = Misconception(kind) not in misconceptions
    sentences = [f"{topic} {'works' if works else 'fails'}." for topic, works in verdicts.items()]
    for operand in TROUBLESOME_OPERANDS if any(mastered) else ():
        in_products = mastered[MULTIPLY] and Misconception("times", operand) in misconceptions
        always = Misconception("number", operand) in misconceptions
        verdict = "always fails" if always else "fails in multiplication" if in_products else "works"
        sentences.append(f"Using {operand} {verdict}.")
    return " ".join(sentences)


def posterior_checklists(data: Responses) -> dict[str, str]:
    """By student, all that is more likely than not after their answers in `data`."""
    bayes = Arithmetic.ceiling(data)
    if bayes is None:
        raise InputError("The exact posterior is known only for the arithmetic simulator's own students.")
    students = (data.students.texts[code] for code in data.student[data.starts])
    return {
        student: checklist(
            (posterior.mastered > 0.5).tolist(),
            [one for one, chance in zip(MISCONCEPTIONS, posterior.held, strict=True) if chance > 0.5],
        )
        for student, posterior in zip(students, bayes.posteriors(data), strict=True)
    }
