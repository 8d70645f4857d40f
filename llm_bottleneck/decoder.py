"""From a summary to P(correct). Only text comes in, so no history can be reached from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from llm_bottleneck.backends.interface import Backend, Request, Verdict
from llm_bottleneck.language.prompts import Prompts, Question
from llm_bottleneck.language.text import quoted
from llm_bottleneck.run import LanguageRun

_SUREST = 30.0  # larger log-odds would round to the probability 1, which marks a hard answer
_WORST_LOG_LOSS = 10.0  # what a wrong hard answer or an unreadable one costs


class Predictions(NamedTuple):
    """A decoder's log-odds on some questions, and how the student did on them."""

    log_odds: np.ndarray
    correct: np.ndarray

    @property
    def hits(self) -> np.ndarray:
        """Whether each prediction came true. An unreadable one did not."""
        return np.where(self.correct, self.log_odds >= 0, self.log_odds < 0)

    @property
    def log_losses(self) -> np.ndarray:
        """Each answer's log-loss, bounded."""
        against = np.where(self.correct, -self.log_odds, self.log_odds)
        return np.logaddexp(0, np.fmin(against, _WORST_LOG_LOSS))


@dataclass(frozen=True)
class Decoder:
    """Asks whether students will answer questions correctly.

    Results are log-odds: infinite for a hard answer, and NaN where the reply was neither Yes nor No.
    """

    backend: Backend
    prompts: Prompts
    cot: bool = False

    def prompt(self, summary: str, question: Question) -> str:
        known = summary if summary.strip() else self.prompts.fill("no_summary")
        return self.asking("decoder", question, summary=quoted(known))

    def asking(self, template: str, question: Question, **known: str) -> str:
        reply = self.prompts.reply_rule("yes_no_reply", self.cot)
        return self.prompts.fill(
            template, question=self.prompts.show_question(question), reply=reply, **known
        )

    def decode(
        self, run: LanguageRun, summaries: Sequence[str], questions: Sequence[Sequence[Question]]
    ) -> list[np.ndarray]:
        """For each summary, the log-odds of each of its questions."""
        pairs = zip(summaries, questions, strict=True)
        return self.ask(run, [[self.prompt(summary, one) for one in asked] for summary, asked in pairs])

    def ask(self, run: LanguageRun, groups: Sequence[Sequence[str]]) -> list[np.ndarray]:
        requests = [Request((prompt,), 0) for prompts in groups for prompt in prompts]
        if self.cot:
            requests = run.after_reasoning(self.backend, requests, self.prompts.fill("yes_no_reply"))
        verdicts = run.answer(self.backend, [request.chat for request in requests])
        log_odds = np.array(list(map(_log_odds, verdicts)), np.float64)
        return [log_odds[start:end] for start, end in pairwise(np.cumsum([0, *map(len, groups)]))]


def _log_odds(verdict: Verdict) -> float:
    if verdict.log_odds is None:
        return np.nan
    return (
        np.copysign(np.inf, verdict.log_odds)
        if verdict.hard
        else np.clip(verdict.log_odds, -_SUREST, _SUREST)
    )
