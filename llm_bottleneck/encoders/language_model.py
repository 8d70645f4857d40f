"""From a student's answers to a summary in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from jaxkt import InputError
from llm_bottleneck.backends.interface import Backend, Reply, Request
from llm_bottleneck.decoder import Decoder, Predictions
from llm_bottleneck.language.cases import History
from llm_bottleneck.language.prompts import Answer, Prompts
from llm_bottleneck.language.text import quoted, without_unfinished_sentence
from llm_bottleneck.run import LanguageRun

WORDS_A_TOKEN = 0.75
_CANDIDATE_TEMPERATURE = 0.8


class Summary(NamedTuple):
    """`answers` is how many of the student's went into `text`, if that is known."""

    text: str
    answers: int | None = None


class Encoder(Protocol):
    def summarize(self, run: LanguageRun, histories: Sequence[History]) -> list[str]:
        """One summary a history; empty where nothing is known."""
        ...


@dataclass(frozen=True)
class LanguageEncoder:
    """A language model that reads a history, whole or `chunk` answers at a time.

    Attributes:
        notes, earlier: by student, a teacher's note, and a summary to revise.
        draw: 0 for the likeliest words, and any other number for a sample of its own.
    """

    backend: Backend
    prompts: Prompts
    budget: int = 128
    cot: bool = False
    chunk: int | None = None
    instruction: str = ""
    examples: Sequence[str] = ()
    notes: Mapping[str, str] = field(default_factory=dict)
    earlier: Mapping[str, str] = field(default_factory=dict)
    draw: int = 0

    def prompt(self, answers: Sequence[Answer], note: str = "", summary: str = "") -> str:
        """To summarise `answers`, or to revise `summary` by them."""
        examples = [self.prompts.fill("example", example=quoted(example)) for example in self.examples]
        return self.prompts.fill(
            "reviser" if summary else "encoder",
            history=self.prompts.show_history(answers, note),
            summary=quoted(summary),
            words=max(int(WORDS_A_TOKEN * self.budget), 1),
            steering="".join(f"\n{line}" for line in [self.instruction, *examples] if line),
            reply=self.prompts.reply_rule("summary_reply", self.cot),
        )

    def summarize(self, run: LanguageRun, histories: Sequence[History]) -> list[str]:
        summaries = [self.earlier.get(history.student, "") for history in histories]
        longest = max([1, *(len(history.answers) for history in histories)])
        chunk = self.chunk or longest
        for start in range(0, longest, chunk):
            prompts = {}
            for index, history in enumerate(histories):
                answers = history.answers[start : start + chunk]
                note = self.notes.get(history.student, "")
                if answers or (note and not start):
                    prompts[index] = self.prompt(answers, note, summaries[index])
            for index, text in zip(prompts, self._written(run, list(prompts.values())), strict=True):
                summaries[index] = text or summaries[index]
        return summaries

    def _written(self, run: LanguageRun, prompts: Sequence[str]) -> list[str]:
        temperature = _CANDIDATE_TEMPERATURE if self.draw else 0.0
        # The prime keeps the draws of one seed apart from those of the next.
        seed = (run.seed * 1009 + self.draw) % 2**31 if self.draw else 0
        requests = [Request((prompt,), self.budget, temperature, seed) for prompt in prompts]
        if self.cot:
            requests = run.after_reasoning(self.backend, requests, self.prompts.fill("summary_reply"))
        replies = run.write(self.backend, requests)
        run.counts.update(
            summaries=len(replies),
            summaries_cut=sum(reply.cut and not reply.empty for reply in replies),
            empty_summaries=sum(reply.empty for reply in replies),
        )
        if replies and run.counts["empty_summaries"] == run.counts["summaries"]:
            raise InputError(
                "The encoder's replies hold no summary. If it reasons before it replies, give it room with "
                "thinking_tokens; otherwise raise budget, or choose another model."
            )
        return list(map(summary_in, replies))


def summary_in(reply: Reply) -> str:
    return without_unfinished_sentence(reply.text) if reply.cut else reply.text


@dataclass(frozen=True)
class BestOf:
    """Of several encoders' summaries, the one from which the decoder best recovers the answers seen."""

    encoders: Sequence[Encoder]
    decoder: Decoder

    def summarize(self, run: LanguageRun, histories: Sequence[History]) -> list[str]:
        candidates = [encoder.summarize(run, histories) for encoder in self.encoders]
        log_losses = [reconstruction_loss(run, self.decoder, texts, histories) for texts in candidates]
        empty = np.array(candidates, object) == ""
        best = np.where(empty, np.inf, log_losses).argmin(axis=0)
        return [candidates[winner][index] for index, winner in enumerate(best)]


def reconstruction_loss(
    run: LanguageRun, decoder: Decoder, summaries: Sequence[str], histories: Sequence[History]
) -> np.ndarray:
    """For each summary, the decoder's total log-loss on the answers of its history."""
    asked = [[answer.question for answer in history.answers] for history in histories]
    losses = []
    for history, log_odds in zip(histories, decoder.decode(run, summaries, asked), strict=True):
        correct = np.array([answer.correct for answer in history.answers], bool)
        losses.append(Predictions(log_odds, correct).log_losses.sum())
    return np.array(losses)
