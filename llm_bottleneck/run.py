"""One piece of work with language models: its cache, its seed and its counts."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from jaxkt import FitWarning
from llm_bottleneck.backends.cache import Cache, key_of
from llm_bottleneck.backends.interface import Backend, Chat, Reply, Request, Verdict
from llm_bottleneck.language.text import longest_start

Result = TypeVar("Result", Reply, Verdict)

REASONING_TOKENS = 1024
_DOUBTS = {
    "empty_summaries": "{:,} replies held no summary. The decoder was told only what was known without them.",
    "blank_summaries": "{:,} of the summaries given are blank. The decoder was told that nothing is known.",
    "unreadable_answers": "{:,} replies were neither Yes nor No. In scores they get the training base rate.",
    "hard_answers": "{:,} replies came without log-probabilities, so there are only hard answers: 0 or 1.",
    "questions_without_skills": "{:,} questions name no skills, though this model shows them to its decoder. "
    "Give each as (text, skills), or add a skill column to the table of questions.",
}


class ReplyWarning(FitWarning):
    """Some replies, summaries or questions fell short, and a stated rule was applied."""


@dataclass
class LanguageRun:
    """Every call to a back end passes through here, so that none is paid for twice or goes uncounted.

    Attributes:
        dry: call no model. Count what would be sent, as if every reply were as long as it may be.
    """

    cache: Cache
    seed: int = 0
    dry: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    _estimated: dict[str, dict[str, Any]] = field(default_factory=dict)

    def write(self, backend: Backend, requests: Sequence[Request]) -> list[Reply]:
        def estimate(request: Request) -> Reply:
            # Distinct, so that the prompts built on these replies are not taken for repeats.
            filler = key_of(request)[:8] + " the" * request.tokens
            text = longest_start(filler, lambda part: backend.count_tokens(part) <= request.tokens)
            return Reply(text, False, backend.count_prompt(request.chat), request.tokens)

        return self._results(Reply, backend, requests, backend.write, estimate)

    def answer(self, backend: Backend, chats: Sequence[Chat]) -> list[Verdict]:
        def estimate(chat: Chat) -> Verdict:
            return Verdict(0.0, False, backend.count_prompt(chat), 1)

        return self._results(Verdict, backend, chats, backend.answer, estimate)

    def after_reasoning(self, backend: Backend, requests: Sequence[Request], rule: str) -> list[Request]:
        """Let the model think, then give it `rule`. Thoughts have a turn to themselves, so none is parsed."""
        thoughts = self.write(backend, [request._replace(tokens=REASONING_TOKENS) for request in requests])
        self.counts["reasonings_cut"] += sum(thought.cut for thought in thoughts)
        return [
            request._replace(chat=(*request.chat, thought.text or "...", rule))
            for request, thought in zip(requests, thoughts, strict=True)
        ]

    def count_blank(self, summaries: Sequence[str]) -> None:
        self.counts["blank_summaries"] += sum(not summary.strip() for summary in summaries)

    def warn(self) -> None:
        for name, doubt in _DOUBTS.items():
            if self.counts[name]:
                warnings.warn(doubt.format(self.counts[name]), ReplyWarning, stacklevel=3)

    def _results(
        self,
        kind: type[Result],
        backend: Backend,
        inputs: Sequence[Any],
        call: Callable[[Sequence[Any]], Iterator[tuple[int, Result]]],
        estimate: Callable[[Any], Result],
    ) -> list[Result]:
        from tqdm import tqdm

        identity = backend.identity
        keys = [key_of([identity, kind.__name__, given]) for given in inputs]
        stored = self.cache.get(keys) | {key: self._estimated[key] for key in keys if key in self._estimated}
        results = {key: kind(**values) for key, values in stored.items()}
        missing = {key: given for key, given in zip(keys, inputs, strict=True) if key not in results}
        self.counts["cached_requests"] += len(keys) - len(missing)
        if missing:
            wanted = list(missing)
            pending = list(missing.values())
            arriving = enumerate(map(estimate, pending)) if self.dry else call(pending)
            for index, result in tqdm(arriving, total=len(wanted), delay=2, leave=False, disable=None):
                results[wanted[index]] = result
                self._keep(wanted[index], result)
        return [results[key] for key in keys]

    def _keep(self, key: str, result: Reply | Verdict) -> None:
        self.counts.update(requests=1, prompt_tokens=result.prompt_tokens, reply_tokens=result.reply_tokens)
        if self.dry:
            self._estimated[key] = vars(result)
        elif not result.empty:  # an empty reply may be a passing fault, so it is asked for again next time
            self.cache.put(key, vars(result))
