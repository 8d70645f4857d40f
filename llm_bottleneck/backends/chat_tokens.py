"""Chats as the token ids of one tokenizer."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jaxkt import InputError
from llm_bottleneck.backends.interface import Chat, messages

TEMPLATE_OPTIONS = {"enable_thinking": False}
_SPELLINGS = [(space + yes, space + no) for yes, no in (("Yes", "No"), ("yes", "no")) for space in ("", " ")]


class ChatTokens:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        controls = [
            re.escape(token.content)
            for token in added
            if len(token.content) > 1 and (token.special or token.content[0] in "<[")
        ]
        self._control = re.compile("|".join(controls) or "(?!)")

    def encode(self, chats: Sequence[Chat]) -> list[list[int]]:
        """Up to the start of the model's reply. Control tokens come from the template, never from a turn."""
        templated = bool(self.tokenizer.chat_template)
        texts = [self._rendered(tuple(map(self._defused, chat)), templated) for chat in chats]
        return self.tokenizer(texts, add_special_tokens=not templated, verbose=False)["input_ids"]

    def unencoded(self, chat: Chat) -> str | list[dict[str, str]]:
        """What `encode` would tokenize, for a trainer that does that itself: messages, or else text."""
        defused = tuple(map(self._defused, chat))
        return messages(defused) if self.tokenizer.chat_template else self._rendered(defused, False)

    def plain(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    @cached_property
    def yes_no(self) -> list[list[int]]:
        """The tokens of Yes and those of No, in each spelling in which both words are one token."""
        pairs = set()
        for spelling in _SPELLINGS:
            yes, no = map(self.plain, spelling)
            if len(yes) == len(no) == 1 and self.tokenizer.unk_token_id not in yes + no:
                pairs.add((*yes, *no))
        if not pairs:
            raise InputError(
                f"The tokenizer of {self.tokenizer.name_or_path} splits Yes or No into several tokens, so "
                "their probabilities cannot be read in one step. Choose another model to decode with."
            )
        return [sorted(set(tokens)) for tokens in zip(*pairs, strict=True)]

    def _defused(self, text: str) -> str:
        return self._control.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    def _rendered(self, chat: Chat, templated: bool) -> str:
        if not templated:
            return "\n\n".join(chat) + "\nAnswer:"
        return self.tokenizer.apply_chat_template(
            messages(chat), tokenize=False, add_generation_prompt=True, **TEMPLATE_OPTIONS
        )
