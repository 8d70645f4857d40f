"""Reading what an endpoint sent back."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from llm_bottleneck.backends.interface import Reply, Verdict
from llm_bottleneck.language.text import longest_start, thinking_end

_YES_OR_NO = re.compile(r"[\W_]*(?:answer[\W_]*)?(yes|no)(?![^\W_])", re.IGNORECASE)
_LEAST_CHANCE = 1e-13


@dataclass(frozen=True)
class Completion:
    """The first choice of a chat completion. `tokens` are its log-probabilities, if any."""

    text: str
    cut: bool
    tokens: Sequence[Mapping[str, Any]]
    prompt_tokens: int
    reply_tokens: int
    hidden_tokens: int

    def reply(self, limit: int) -> Reply:
        """Servers keep to the limit; a reply that had room to think, or ignores it, is cut in proportion."""
        text = self.text[thinking_end(self.text) :].strip()
        tokens_a_character = (self.reply_tokens - self.hidden_tokens) / max(len(self.text), 1)
        kept = longest_start(
            text, lambda part: max(round(len(part) * tokens_a_character), len(part.split())) <= limit
        )
        return Reply(kept, self.cut or kept != text, self.prompt_tokens, self.reply_tokens)

    def verdict(self) -> Verdict:
        counted = partial(Verdict, prompt_tokens=self.prompt_tokens, reply_tokens=self.reply_tokens)
        log_odds = _log_odds(self.tokens)
        if log_odds is not None:
            return counted(log_odds)
        if word := _YES_OR_NO.match(self.text, thinking_end(self.text)):
            return counted(1.0 if word[1].lower() == "yes" else -1.0, hard=True)
        return counted(None, empty=not self.text.strip())


def _log_odds(tokens: Sequence[Mapping[str, Any]]) -> float | None:
    """Read where the reply says Yes or No, or else where it starts. Spellings of a word are pooled."""
    text = "".join(token["token"] for token in tokens)
    start = thinking_end(text)
    word = _YES_OR_NO.match(text, start)
    place = word.start(1) if word else len(text) - len(text[start:].lstrip())
    ends = accumulate(len(token["token"]) for token in tokens)
    chosen = next((token for token, end in zip(tokens, ends, strict=True) if end > place), None)
    if chosen is None or not chosen.get("top_logprobs"):
        return None
    listed = [(other["token"], _chance(other)) for other in chosen["top_logprobs"]]
    yes, no = (
        sum(chance for token, chance in listed if token.strip(' \n*"_▁Ġ').lower() == wanted)
        for wanted in ("yes", "no")
    )
    if not yes and not no:
        return None
    # A word that is not listed is at most as likely as the last one that is, and as all that is left over.
    chances = [chance for _, chance in listed]
    unlisted = max(min(*chances, 1 - sum(chances)), _LEAST_CHANCE)
    return math.log(yes or unlisted) - math.log(no or unlisted)


def _chance(token: Mapping[str, Any]) -> float:
    return 0.0 if token["logprob"] is None else math.exp(min(token["logprob"], 0))
