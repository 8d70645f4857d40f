"""Writing replies in batches of like length."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList, PreTrainedTokenizerBase

from llm_bottleneck.backends.cache import key_of
from llm_bottleneck.backends.interface import Request

MOST_ROWS = 32
MOST_TOKENS = 16_384
_MOST_PADDING = 0.25
_TOP_K = 50


def batches(lengths: Sequence[int], limits: Sequence[int]) -> Iterator[list[int]]:
    """Indices of prompts with one limit on their replies, and so alike in length that little is padding."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: (limits[index], -lengths[index])):
        if batch:
            width = lengths[batch[0]] + limits[batch[0]]
            full = len(batch) == MOST_ROWS or (len(batch) + 1) * width > MOST_TOKENS
            padding = lengths[batch[0]] - lengths[index]
            if full or limits[index] != limits[batch[0]] or padding > _MOST_PADDING * width:
                yield batch
                batch = []
        batch.append(index)
    if batch:
        yield batch


def ending_tokens(model: Any, tokenizer: PreTrainedTokenizerBase) -> list[int]:
    declared = model.generation_config.eos_token_id
    ends = [*(declared if isinstance(declared, list) else [declared]), tokenizer.eos_token_id]
    return [token for token in ends if token is not None]


def generate(
    model: Any, tokenizer: PreTrainedTokenizerBase, prompts: Sequence[list[int]], requests: Sequence[Request]
) -> list[tuple[list[int], bool]]:
    """The tokens of each reply, and whether the limit ended it."""
    ends = ending_tokens(model, tokenizer)
    pad = ends[0] if ends else 0
    width = max(map(len, prompts))
    tokens = torch.tensor([[pad] * (width - len(prompt)) + prompt for prompt in prompts])
    real = torch.arange(width) >= torch.tensor([[width - len(prompt)] for prompt in prompts])
    settings = GenerationConfig(
        max_new_tokens=requests[0].tokens,
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,  # it would count the padding, and so tie a reply to its batch
        eos_token_id=ends or None,
        pad_token_id=pad,
    )
    written = model.generate(
        input_ids=tokens.to(model.device),
        attention_mask=real.long().to(model.device),
        generation_config=settings,
        logits_processor=LogitsProcessorList([_Sampler(requests)]),
    )
    replies = []
    for row in written[:, width:].tolist():
        end = next((place for place, token in enumerate(row) if token in ends), None)
        replies.append((row[:end], end is None))
    return replies


class _Sampler(LogitsProcessor):
    """Gumbel noise makes the largest score a sample. Each row has its own, so its batch does not matter."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.rows = [
            (row, request.temperature, torch.Generator().manual_seed(int(key_of(request)[:15], 16)))
            for row, request in enumerate(requests)
            if request.temperature > 0
        ]

    def __call__(self, input_ids: torch.LongTensor, scores: torch.FloatTensor) -> torch.FloatTensor:
        for row, temperature, generator in self.rows:
            best, tokens = scores[row].topk(min(_TOP_K, scores.shape[1]))
            noise = -torch.empty(len(best)).exponential_(generator=generator).log()
            scores[row] = -torch.inf
            scores[row, tokens] = best / temperature + noise.to(best.device)
        return scores
