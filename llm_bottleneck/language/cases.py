"""From a table of answers to what is known of a student, and what is asked about them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from jaxkt import InputError
from jaxkt.extension import BLANK, NO_SKILL, Responses
from llm_bottleneck.language.markup import plain_text
from llm_bottleneck.language.prompts import Answer, Question
from llm_bottleneck.language.text import reworded


@dataclass(frozen=True)
class History:
    """A student's answers up to some moment, which are the `rows` of `data`."""

    student: str
    answers: Sequence[Answer]
    data: Responses
    rows: np.ndarray


@dataclass(frozen=True)
class PredictionCase:
    """Questions that are all asked from one history. They are the `rows` of its data."""

    history: History
    questions: Sequence[Question]
    rows: np.ndarray


def require_text(data: Responses) -> None:
    bank = data.bank
    items = [bank.items.texts[code] for code in np.unique(data.item).tolist()]
    if lacking := [item for item in items if not bank.item_text.get(item, "").strip()]:
        raise InputError(
            f"Language models read the questions, but {len(lacking):,} of {len(items):,} items have no text, "
            f"such as {lacking[0]!r}. Add an item_text column, or give a table with item_text= (--item-text)."
        )


class Transcript:
    """A table of answers in words."""

    def __init__(
        self,
        data: Responses,
        constructs: bool,
        html: bool,
        shorten: Mapping[str, str] | None = None,
        grouped: bool = False,
    ) -> None:
        require_text(data)
        self.data = data
        bank = data.bank
        names = [bank.skill_text.get(skill, skill) for skill in bank.skills.texts]

        @cache
        def wrong_answer(item: int, combination: int) -> Answer:
            text = bank.item_text[bank.items.texts[item]]
            skills = [names[code] for code in bank.combination_skills[combination] if code >= 0]
            named = ", ".join(name for name in skills if name != NO_SKILL)
            question = Question((html and plain_text(text)) or text, named if constructs else "")
            group = (named or "questions") if grouped else ""
            return Answer(question, False, reworded(shorten, question.text) if shorten else "", group)

        self._if_wrong = list(map(wrong_answer, data.item.tolist(), data.combination.tolist()))
        self.questions = [answer.question for answer in self._if_wrong]

    def histories(self, seen: int | None = None) -> Iterator[History]:
        """Each student's first `seen` answers, or all of them."""
        for student, _, known, answers in self._students():
            yield History(student, answers[:seen], self.data, known[:seen])

    def cases(self, asked: np.ndarray) -> Iterator[PredictionCase]:
        """The rows of the mask `asked`, each under the answers that come before it and no others."""
        for student, rows, known, answers in self._students():
            wanted = rows[asked[rows]]
            counts, starts = np.unique(np.searchsorted(known, wanted), return_index=True)
            for count, (start, end) in zip(counts, pairwise([*starts, len(wanted)]), strict=True):
                history = History(student, answers[:count], self.data, known[:count])
                yield PredictionCase(
                    history, [self.questions[row] for row in wanted[start:end]], wanted[start:end]
                )

    def _students(self) -> Iterator[tuple[str, np.ndarray, np.ndarray, list[Answer]]]:
        data = self.data
        for start, length in zip(data.starts, data.lengths, strict=True):
            rows = np.arange(start, start + length)
            known = rows[data.correct[rows] != BLANK]
            answers = [self._if_wrong[row]._replace(correct=bool(data.correct[row])) for row in known]
            yield data.students.texts[data.student[start]], rows, known, answers
