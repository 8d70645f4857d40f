"""A `transformers` model on this machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from jaxkt import InputError
from jaxkt.extension import require_choice
from llm_bottleneck.backends.cache import key_of
from llm_bottleneck.backends.chat_tokens import ChatTokens
from llm_bottleneck.backends.files import ModelFiles
from llm_bottleneck.backends.interface import Backend, Chat, Reply, Request, Verdict, too_long
from llm_bottleneck.extra import require_extra
from llm_bottleneck.language.text import longest_start, thinking_end

if TYPE_CHECKING:
    import torch

DTYPES = ("auto", "float32", "bfloat16", "float16")
_in_memory: WeakValueDictionary[str, Any] = WeakValueDictionary()  # models in use share their weights


@dataclass(frozen=True)
class LocalModel(Backend):
    """The hub name or folder of a causal language model, or of a PEFT adapter. It is loaded on first use."""

    name: str
    device: str = "auto"
    dtype: str = "auto"

    def __post_init__(self) -> None:
        require_extra("torch", "transformers", "peft")
        require_choice(self, "dtype", DTYPES)

    @property
    def identity(self) -> object:
        return [self._files.fingerprint, self._dtype]

    @cached_property
    def tokens(self) -> ChatTokens:
        return ChatTokens(self._files.tokenizer())

    @cached_property
    def network(self) -> Any:
        key = key_of([self.identity, str(self._device)])
        network = _in_memory.get(key)
        if network is None:
            network = _in_memory[key] = self._files.model(self._device, self._dtype)
        return network

    def count_tokens(self, text: str) -> int:
        return len(self.tokens.plain(text))

    def count_prompt(self, chat: Chat) -> int:
        return len(self.tokens.encode([chat])[0])

    def write(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        from llm_bottleneck.backends.generation import batches, generate

        limits = [request.tokens for request in requests]
        prompts = self.encoded([request.chat for request in requests], limits)
        for batch in batches(list(map(len, prompts)), limits):
            batch_prompts = [prompts[index] for index in batch]
            batch_requests = [requests[index] for index in batch]
            written = generate(self.network, self.tokens.tokenizer, batch_prompts, batch_requests)
            for index, (tokens, cut) in zip(batch, written, strict=True):
                yield index, Reply(self.text_of(tokens, limits[index]), cut, len(prompts[index]), len(tokens))

    def answer(self, chats: Sequence[Chat]) -> Iterator[tuple[int, Verdict]]:
        import torch

        from llm_bottleneck.backends.packs import can_pack, last_logits, packs

        yes, no = self.tokens.yes_no
        for pack in packs(self.encoded(chats, [0] * len(chats)), can_pack(self.network)):
            with torch.inference_mode():
                logits = last_logits(self.network, pack).float()
                log_odds = logits[:, yes].logsumexp(1) - logits[:, no].logsumexp(1)
            if not log_odds.isfinite().all():
                raise InputError(f"{self.name} overflows in {self._dtype}. Set dtype to bfloat16 or float32.")
            for index, value, read in zip(pack.members, log_odds.tolist(), pack.added, strict=True):
                yield index, Verdict(value, prompt_tokens=read)

    def encoded(self, chats: Sequence[Chat], reply_limits: Sequence[int]) -> list[list[int]]:
        prompts = self.tokens.encode(chats)
        needed = max(len(prompt) + limit for prompt, limit in zip(prompts, reply_limits, strict=True))
        context = getattr(self._files.config, "max_position_embeddings", None)
        if context and needed > context:
            raise too_long(f"with its reply it takes {needed:,} tokens, and {self.name} has {context:,}")
        return prompts

    def text_of(self, tokens: list[int], limit: int) -> str:
        """The reply in `tokens`, without any reasoning and within `limit`."""
        text = self.tokens.tokenizer.decode(tokens, skip_special_tokens=True)
        # Read again, a text can take more tokens than it was written in.
        reply = text[thinking_end(text) :].rstrip("\ufffd").strip()
        return longest_start(reply, lambda part: self.count_tokens(part) <= limit)

    @cached_property
    def _files(self) -> ModelFiles:
        return ModelFiles(self.name)

    @cached_property
    def _dtype(self) -> str:
        return self._files.suitable_dtype(self._device) if self.dtype == "auto" else self.dtype

    @cached_property
    def _device(self) -> "torch.device":
        import torch

        if self.device == "auto":
            return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        try:
            return torch.empty(0, device=self.device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).splitlines()[0][:200]
            raise InputError(f"Cannot use the device {self.device!r}: {cause}. Try cpu or auto.") from error
