"""What encoders and decoders ask of a language model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxkt import InputError

Chat = tuple[str, ...]  # the user's turns and the model's alternately, from the user's first to their last

_BYTES_A_TOKEN = 3.0  # prose takes about 4; digits and signs fewer
_TOKENS_A_TURN = 8


class Request(NamedTuple):
    """Ask for a reply of at most `tokens`. `seed` counts only above temperature 0."""

    chat: Chat
    tokens: int
    temperature: float = 0.0
    seed: int = 0


@dataclass(frozen=True)
class Reply:
    """`text` is within the request's limit, and `cut` says whether that limit ended it."""

    text: str
    cut: bool = False
    prompt_tokens: int = 0
    reply_tokens: int = 0

    @property
    def empty(self) -> bool:
        return not self.text


@dataclass(frozen=True)
class Verdict:
    """The log-odds of Yes against No, or None for neither. If `hard`, only their sign is known."""

    log_odds: float | None
    hard: bool = False
    prompt_tokens: int = 0
    reply_tokens: int = 0
    empty: bool = False


class Backend(ABC):
    """A language model. Results are yielded as they arrive, each with the index of its input."""

    @property
    @abstractmethod
    def identity(self) -> object:
        """JSON values that differ between any two back ends that might reply differently."""

    @abstractmethod
    def write(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]: ...

    @abstractmethod
    def answer(self, chats: Sequence[Chat]) -> Iterator[tuple[int, Verdict]]:
        """Each chat ends in a question of Yes or No, and is answered without sight of the others."""

    def count_tokens(self, text: str) -> int:
        """An estimate, unless the tokenizer is at hand."""
        return math.ceil(len(text.encode()) / _BYTES_A_TOKEN)

    def count_prompt(self, chat: Chat) -> int:
        return sum(self.count_tokens(turn) + _TOKENS_A_TURN for turn in chat)


def messages(chat: Chat) -> list[dict[str, str]]:
    return [{"role": "assistant" if turn % 2 else "user", "content": text} for turn, text in enumerate(chat)]


def too_long(cause: str) -> InputError:
    return InputError(
        f"A prompt is longer than the model's context: {cause}. Show fewer answers (seen), let lbm read a "
        "history in pieces (chunk), or choose a model with a longer context."
    )
