"""The language bottleneck of Berthon and van der Schaar (2025)."""

# ruff: noqa: RUF009  (`unsaved` returns a dataclass field)
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from jaxkt import InputError
from jaxkt.extension import (
    FittedModel,
    Responses,
    Saved,
    build,
    converted_settings,
    export_inner,
    is_saved_model,
    read_manifest,
    require_choice,
    require_count,
)
from llm_bottleneck.backends.interface import Backend
from llm_bottleneck.encoders.belief import BeliefEncoder, fitted_belief, restore_belief
from llm_bottleneck.encoders.given import GivenSummaries, read_by_student, read_texts, with_absent_students
from llm_bottleneck.encoders.language_model import BestOf, Encoder, LanguageEncoder, Summary
from llm_bottleneck.language.cases import History, PredictionCase
from llm_bottleneck.language.markup import plain_text
from llm_bottleneck.language.prompts import Question
from llm_bottleneck.model import FittedLanguageModel, LanguageModel, in_groups
from llm_bottleneck.run import LanguageRun
from llm_bottleneck.settings import is_saved, texts_of, unsaved

_ENCODER_SETTINGS = ("encoder", "instruction", "examples", "chunk", "history_notes")


@dataclass(frozen=True, kw_only=True)
class LanguageBottleneck(LanguageModel):
    """An encoder summarises a student's answers in words, and a decoder predicts from those words alone.

    Attributes:
        model: also the folder of a trained bottleneck, which supplies each setting left at its default.
        encoder, decoder: in place of `model`, for that half.
        local: the half, "encoder" or "decoder", that runs on this machine although there is an `endpoint`.
        budget: the most tokens in a summary.
        instruction, examples: for the encoder, a further demand, and summaries to imitate.
        chunk: read this many answers at a time, revising the summary after each.
        candidates: write this many summaries, and keep the one that best explains the answers seen.
        belief: a filter, by name or fitted, whose belief is put into words in place of the encoder's.
        summaries: by student, in place of the encoder's: true states, or summaries edited by hand.
        summary_notes: a teacher's note for some students, added to their summaries.

    For the other settings, see `LanguageModelSettings`.
    """

    encoder: str | Backend | None = None
    decoder: str | Backend | None = None
    local: str | None = None
    budget: int = 128
    instruction: str = ""
    examples: str | Sequence[str] = ()
    chunk: int | None = None
    candidates: int = 1
    belief: Any = unsaved(None)
    summaries: Any = unsaved(None)
    summary_notes: Any = unsaved(None)

    def __post_init__(self) -> None:
        if is_saved_model(self.model):
            self._take_settings_of(Path(str(self.model)).expanduser())
        require_count(self, 1, "budget", "candidates")
        if self.chunk is not None:
            require_count(self, 1, "chunk")
        require_choice(self, "local", (None, "encoder", "decoder"))
        examples = texts_of(self.examples, "examples must be a summary, or a list of summaries.")
        object.__setattr__(self, "examples", examples)
        self._refuse_idle_settings()
        super().__post_init__()

    def _refuse_idle_settings(self) -> None:
        sources = [name for name in ("belief", "summaries") if getattr(self, name) is not None]
        idle = sources[1:] + [name for name in _ENCODER_SETTINGS if _is_set(getattr(self, name))]
        if self.candidates > 1:
            idle.append("candidates")
        if sources and idle:
            raise InputError(f"{sources[0]} replaces the encoder, so {idle[0]} would do nothing. Drop one.")

    def _take_settings_of(self, trained: Path) -> None:
        """An adapter works only with the prompts, and the other half, that it was trained with."""
        document = read_manifest(trained)
        if document.get("model") != "lbm":
            raise InputError(
                f"{trained} is a saved model, but not an lbm. Give a bottleneck or a language model."
            )
        replaced = _ENCODER_SETTINGS if self.belief is not None or self.summaries is not None else ()
        if document["details"].get("belief") and not replaced:
            raise InputError(f"{trained} words a fitted belief. Open it with jaxkt.load, or set belief.")
        if document["details"].get("served") and self.endpoint is None:
            raise InputError(
                f"{trained} was fitted at an endpoint, and a saved file never names one. Set endpoint."
            )
        saved = converted_settings(type(self), document["settings"])
        for setting in filter(is_saved, fields(self)):
            unset = setting.name == "model" or getattr(self, setting.name) == setting.default
            if unset and setting.name in saved and setting.name not in replaced:
                object.__setattr__(self, setting.name, saved[setting.name])

    @property
    def model_fields(self) -> tuple[str, ...]:
        return ("model", "encoder", "decoder")

    @property
    def needed_columns(self) -> tuple[str, ...]:
        if self.belief is None:
            return ()
        fitted = isinstance(self.belief, FittedModel)
        return (self.belief.model if fitted else build(self.belief)).needed_columns

    @property
    def shows_skills(self) -> bool:
        """A belief is about skills, so the decoder must be told those of its question."""
        return self.constructs or self.belief is not None

    @cached_property
    def backends(self) -> dict[str, Backend]:
        return {
            role: self._backend(getattr(self, role) or self.model, served=role != self.local)
            for role in ("encoder", "decoder")
        }

    def prepared(self, train: Responses | None, valid: Responses | None, seed: int) -> "FittedBottleneck":
        belief = None if self.belief is None else fitted_belief(self.belief, train, valid, seed)
        return FittedBottleneck(self, seed, belief=belief)

    def restored(self, saved: Saved) -> "FittedBottleneck":
        details = saved.details.get("belief")
        if details is None:
            return self.prepared(None, None, 0)
        belief = restore_belief(Saved(details, saved.arrays), self.belief)
        return replace(self, belief=belief).prepared(None, None, 0)

    def summarize(self, data: Any, seen: int | None = None, **options: Any) -> pl.DataFrame:
        """See `FittedBottleneck.summarize`. It needs no fit."""
        return self.unfitted.summarize(data, seen, **options)

    def decode(self, summary: str, questions: Sequence[Any]) -> np.ndarray:
        """See `FittedBottleneck.decode`. Without a fit, the probabilities are not calibrated."""
        return self.unfitted.decode(summary, questions)

    @property
    def usage(self) -> Counter[str]:
        """The requests and tokens of the latest `summarize` or `decode`."""
        return self.unfitted.usage

    @cached_property
    def unfitted(self) -> "FittedBottleneck":
        return self.prepared(None, None, 0)


@dataclass(frozen=True, eq=False)
class FittedBottleneck(FittedLanguageModel):
    """A bottleneck at work. `belief` is the fitted filter that stands in for the encoder, if any."""

    model: LanguageBottleneck
    belief: FittedModel | None = None

    def summarize(
        self, data: Any, seen: int | None = None, *, earlier: Any = None, dry: bool = False
    ) -> pl.DataFrame:
        """One row a student: `student`, `summary`, and the number of `answers` that it was written from.

        Args:
            seen: read only each student's first answers, so that the rest can be predicted.
            earlier: summaries to revise by `data`, as a mapping or a table such as this one. Those of
                students with no new answers follow the others, unchanged.
            dry: send nothing, and only count in `usage` what it would take.
        """
        if seen is not None and seen < 1:
            raise InputError(f"seen must be at least 1, not {seen}.")
        data = self.model.read(data)
        before = read_by_student(earlier, "summaries")
        if before and before.keys().isdisjoint(data.students.texts):
            raise InputError("None of the earlier summaries is of a student in the data. Use the same ids.")
        encoder = self._encoder_after({student: summary.text for student, summary in before.items()})
        texts = []
        counts = []
        with self.running(dry) as run:
            for histories in in_groups(self.transcript(run, data).histories(seen)):
                texts += self._summaries(run, encoder, histories)
                counts += [
                    len(history.answers) + (before.get(history.student, Summary("")).answers or 0)
                    for history in histories
                ]
        students = pl.Series("student", data.students.ids[data.present].tolist())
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
        saved = super().export()
        if self.belief is None:
            return saved
        details, arrays = export_inner(self.belief)
        return Saved(saved.details | {"belief": details}, arrays)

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


def _is_set(value: Any) -> bool:
    return value is not None and (not isinstance(value, str | tuple) or bool(value))
