"""The synthetic arithmetic students of Berthon and van der Schaar (2025)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxkt.data.building import from_arrays
from jaxkt.data.responses import Responses
from jaxkt.errors import InputError
from jaxkt.settings import require_choice, require_count, require_seed
from jaxkt.simulation.arithmetic import rules
from jaxkt.simulation.arithmetic.bayes import ArithmeticBayes
from jaxkt.simulation.arithmetic.rules import OPERATIONS, Misconception
from jaxkt.simulation.result import Simulation

MOST_ANSWERS = 50_000_000
_STUDENTS_TO_TELL_RULES_APART = 200


@dataclass(frozen=True)
class Arithmetic:
    """Students who master some of the four operations and hold up to seven misconceptions. None learns.

    Attributes:
        answers: of each student, drawn with replacement from the `items` question ids.
        rule: `in-order` applies a student's misconceptions in turn, so that one can undo another.
            Under `any`, an answer is wrong if any one of them alone would make it so.
    """

    students: int = 2000
    answers: int = 210
    items: int = 5000
    rule: str = "in-order"

    def __post_init__(self) -> None:
        require_count(self, 1, "students", "answers", "items")
        require_choice(self, "rule", rules.RULES)
        if max(self.students * self.answers, self.items) > MOST_ANSWERS:
            raise InputError(f"That would be more than {MOST_ANSWERS:,} answers or items. Simulate fewer.")

    def simulate(self, seed: int = 0) -> Simulation:
        require_seed(seed)
        rng = np.random.default_rng(seed)
        questions = rules.questions()
        bank = rng.choice(len(questions.key), self.items, p=questions.chances)
        mastered = rng.random((self.students, len(OPERATIONS))) < rules.MASTERY
        held = [_draw_misconceptions(rng) for _ in range(self.students)]
        item = rng.integers(self.items, size=(self.students, self.answers), dtype=np.int32)
        question = bank[item]
        operation = questions.operation[question]
        students = zip(mastered, held, question, strict=True)
        p_correct = np.concatenate(
            [
                rules.true_chances(known, misconceptions, self.rule)[asked]
                for known, misconceptions, asked in students
            ]
        )
        texts = list(questions.codes)
        data = from_arrays(
            student=np.repeat(np.arange(self.students), self.answers),
            item=item.ravel(),
            skill=np.array(OPERATIONS, object)[operation.ravel()],
            correct=rng.random(len(p_correct)) < p_correct,
            item_text={code: texts[bank[code]] for code in np.unique(item).tolist()},
        )
        states = {
            "student": np.arange(self.students),
            **dict(zip(OPERATIONS, mastered.T.astype(np.int8), strict=True)),
            "misconception_count": np.array([len(misconceptions) for misconceptions in held]),
            "misconceptions": np.array(
                [" ".join(map(str, misconceptions)) or "none" for misconceptions in held]
            ),
            "description": np.array(list(map(describe, mastered, held))),
        }
        return Simulation(data, p_correct, states)

    @staticmethod
    def ceiling(data: Responses) -> ArithmeticBayes | None:
        """The Bayes predictor, if `data` is this simulator's. Its questions and answers alone tell that."""
        sample = data.take(np.arange(data.lengths[:_STUDENTS_TO_TELL_RULES_APART].sum()))
        likelihoods = {bayes: bayes.log_likelihood(sample) for bayes in map(ArithmeticBayes, rules.RULES)}
        best = max(likelihoods, key=likelihoods.__getitem__)
        return best if np.isfinite(likelihoods[best]) else None


def describe(mastered: Sequence[bool], misconceptions: Sequence[Misconception]) -> str:
    """A true state in words. `mastered` follows `OPERATIONS`."""
    known, unknown = (
        ", ".join(name for name, held in zip(OPERATIONS, mastered, strict=True) if held == wanted) or "none"
        for wanted in (True, False)
    )
    sentences = " ".join(dict.fromkeys(misconception.sentence for misconception in misconceptions))
    return (
        f"Right unless a misconception applies: {known}. Always wrong: {unknown}. "
        f"Misconceptions: {sentences or 'none.'}"
    )


def _draw_misconceptions(rng: np.random.Generator) -> list[Misconception]:
    count = rng.choice(len(rules.COUNT_CHANCES), p=rules.COUNT_CHANCES)
    kinds = [rules.SLOTS[slot] for slot in rng.permutation(len(rules.SLOTS))[:count]]
    return [
        Misconception(kind, int(operand) if kind in rules.WITH_OPERAND else None)
        for kind, operand in zip(kinds, rng.choice(rules.TROUBLESOME_OPERANDS, count), strict=True)
    ]
