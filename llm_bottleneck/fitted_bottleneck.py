"""A bottleneck at work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.api.model import FittedModel
from jaxkt.documents import Saved
from jaxkt.errors import InputError
from llm_bottleneck.encoders.belief import BeliefEncoder, export_belief
from llm_bottleneck.encoders.given import GivenSummaries, read_by_student, read_texts, with_absent_students
from llm_bottleneck.encoders.language_model import BestOf, Encoder, LanguageEncoder, Summary
from llm_bottleneck.language.cases import History, PredictionCase
from llm_bottleneck.language.markup import plain_text
from llm_bottleneck.language.prompts import Question
from llm_bottleneck.model import FittedLanguageModel, in_groups
from llm_bottleneck.run import LanguageRun

if TYPE_CHECKING:
    import polars as pl

    from llm_bottleneck.bottleneck import LanguageBottleneck


@dataclass(frozen=True, eq=False)
class FittedBottleneck(FittedLanguageModel):
    model: "LanguageBottleneck"
    belief: FittedModel | None = None

    def summarize(
        self, data: Any, seen: int | None = None, *, earlier: Any = None, dry: bool = False
    ) -> "pl.DataFrame":
        """One row a student: `student`, `summary`, and the number of `answers` that it was written from.

        Args:
            seen: read only each student's first answers, so that the rest can be predicted.
            earlier: summaries to revise by `data`, as a mapping or a table such as this one. Those of
                students with no new answers follow the others, unchanged.
            dry: send nothing, and only count in `usage` what it would take.
        """
        import polars as pl

        from jaxkt.data.tables.write import id_series

        if seen is not None and seen < 1:
            raise InputError(f"seen must be at least 1, not {seen}.")
        data, before = self.model.read(data), read_by_student(earlier, "summaries")
        if before and before.keys().isdisjoint(data.students.texts):
            raise InputError("None of the earlier summaries is of a student in the data. Use the same ids.")
        encoder = self._encoder_after({student: summary.text for student, summary in before.items()})
        texts, counts = [], []
        with self.running(dry) as run:
            for histories in in_groups(self.transcript(run, data).histories(seen)):
                texts += self._summaries(run, encoder, histories)
                counts += [
                    len(history.answers) + (before.get(history.student, Summary("")).answers or 0)
                    for history in histories
                ]
        students = id_series("student", data.students, data.student[data.starts])
        table = pl.DataFrame([students, pl.Series("summary", texts, pl.String), pl.Series("answers", counts)])
        return with_absent_students(table, before)

    def decode(self, summary: str, questions: Sequence[Any]) -> np.ndarray:
        """P(correct) on each question, from `summary` alone. A question is its text, or (text, skills)."""
        return self.decode_all([summary], questions)[0]

    def decode_all(self, summaries: Sequence[str], questions: Sequence[Any], dry: bool = False) -> np.ndarray:
        """`[summaries, questions]` probabilities. For `dry`, see `summarize`."""
        asked = list(map(self._question, [questions] if isinstance(questions, str) else questions))
        if not all(isinstance(summary, str) for summary in summaries):
            raise InputError("A summary is one text, such as a cell of summarize's summary column.")
        with self.running(dry) as run:
            run.count_blank(list(summaries))
            if self.model.shows_skills:
                run.counts["questions_without_skills"] += sum(not question.skills for question in asked)
            rows = [
                row
                for group in in_groups(summaries)
                for row in self.decoder.decode(run, group, [asked] * len(group))
            ]
            log_odds = np.concatenate([np.empty(0), *rows])
            run.counts["hard_answers"] += int(np.isinf(log_odds).sum())
            chances = self.chances(run, log_odds, self.base_rate)
        return chances.reshape(len(summaries), len(asked))

    def log_odds(self, run: LanguageRun, cases: Sequence[PredictionCase]) -> list[np.ndarray]:
        summaries = self.summaries_of(run, [case.history for case in cases])
        return self.decoder.decode(run, summaries, [case.questions for case in cases])

    def export(self) -> Saved:
        own = super().export()
        if self.belief is None:
            return own
        details, arrays = export_belief(self.belief)
        return Saved(own.details | {"belief": details}, arrays)

    @cached_property
    def encoder(self) -> Encoder:
        return self._encoder_after({})

    @cached_property
    def language_encoder(self) -> LanguageEncoder:
        model = self.model
        return LanguageEncoder(
            model.backends["encoder"],
            model.wording,
            budget=model.budget,
            cot=model.cot,
            chunk=model.chunk,
            instruction=model.instruction,
            examples=model.examples,
            notes=self.history_notes,
        )

    @cached_property
    def summary_notes(self) -> dict[str, str]:
        return read_texts(self.model.summary_notes, "notes")

    @property
    def noted_students(self) -> set[str]:
        return {*self.history_notes, *self.summary_notes}

    def summaries_of(self, run: LanguageRun, histories: Sequence[History]) -> list[str]:
        """As the decoder gets them, with any notes."""
        return [text for group in in_groups(histories) for text in self._summaries(run, self.encoder, group)]

    def with_note(self, summary: str, history: History) -> str:
        note = self.summary_notes.get(history.student)
        return f"{summary} {self.model.wording.fill('note', note=note)}".strip() if note else summary

    def _encoder_after(self, earlier: Mapping[str, str]) -> Encoder:
        model = self.model
        if earlier and (self.belief is not None or model.summaries is not None):
            raise InputError("Only a language model revises earlier summaries. Drop belief and summaries.")
        if model.summaries is not None:
            return GivenSummaries(read_by_student(model.summaries, "summaries"))
        if self.belief is not None:
            return BeliefEncoder(self.belief, model.budget, self.decoder.backend.count_tokens)
        encoder = replace(self.language_encoder, earlier=earlier)
        if model.candidates == 1:
            return encoder
        return BestOf([replace(encoder, draw=draw) for draw in range(model.candidates)], self.decoder)

    def _summaries(self, run: LanguageRun, encoder: Encoder, histories: Sequence[History]) -> list[str]:
        return list(map(self.with_note, encoder.summarize(run, histories), histories))

    def _question(self, given: Any) -> Question:
        parts = (given,) if isinstance(given, str) else given
        well_formed = isinstance(parts, Sequence) and len(parts) in (1, 2)
        if not well_formed or not all(isinstance(part, str) for part in parts) or not parts[0].strip():
            raise InputError(
                f"A question is its text, or its text and the names of its skills; not {given!r}."
            )
        return Question((self.model.html and plain_text(parts[0])) or parts[0], *parts[1:])
