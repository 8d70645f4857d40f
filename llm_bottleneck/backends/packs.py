"""Many prompts in one pass: what they share is read once, and each still sees only its own tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

# Attending to about this many tokens costs as much as the rest of the work on one token.
_ATTENTION_BREAK_EVEN = 2000
_MOST_TOKENS_BESIDE_ONE_PROMPT = 2048
_LONGEST_PACKED_PROMPT = 16_384  # the mask grows with the square
_WINDOWED = "sliding_attention"


@dataclass
class Pack:
    """A prefix tree of prompts, laid out flat.

    Attributes:
        members: the index of each prompt.
        paths: for each, the places in `tokens` of its own.
        added: for each, how many of them no earlier one has.
    """

    tokens: list[int] = field(default_factory=list)
    members: list[int] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)
    added: list[int] = field(default_factory=list)

    def shared_with(self, prompt: Sequence[int]) -> int:
        """How many tokens `prompt` has in common with the start of the last one."""
        last = [self.tokens[place] for place in self.paths[-1]] if self.paths else []
        differing = (place for place, (a, b) in enumerate(zip(last, prompt, strict=False)) if a != b)
        return next(differing, min(len(last), len(prompt)))

    def add(self, index: int, prompt: Sequence[int]) -> None:
        shared = self.shared_with(prompt)
        start = len(self.tokens)
        self.tokens += prompt[shared:]
        self.paths.append([*(self.paths[-1][:shared] if shared else ()), *range(start, len(self.tokens))])
        self.members.append(index)
        self.added.append(len(prompt) - shared)


def packs(prompts: Sequence[Sequence[int]], together: bool = True) -> Iterator[Pack]:
    """Sorting puts prompts that start alike side by side. A pack ends where starting again is cheaper."""
    pack = Pack()
    for index in sorted(range(len(prompts)), key=lambda index: tuple(prompts[index])):
        prompt = prompts[index]
        size = len(pack.tokens)
        shared = pack.shared_with(prompt)
        worthwhile = shared >= (len(prompt) - shared) * size / _ATTENTION_BREAK_EVEN
        fits = size - shared <= _MOST_TOKENS_BESIDE_ONE_PROMPT and len(prompt) <= _LONGEST_PACKED_PROMPT
        if size and not (together and worthwhile and fits):
            yield pack
            pack = Pack()
        pack.add(index, prompt)
    if pack.members:
        yield pack


def can_pack(model: Any) -> bool:
    """A mask separates prompts only if tokens meet in attention alone, and not in a recurrent layer."""
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    plain = kinds <= {"full_attention", _WINDOWED} and not getattr(model, "_is_stateful", False)
    return plain and model.is_backend_compatible() and config._attn_implementation in ("sdpa", "eager")


def last_logits(model: Any, pack: Pack, wrapper: torch.nn.Module | None = None) -> torch.Tensor:
    """`[prompts, vocabulary]` logits of the token after each prompt. Gradients flow, if they are on.

    Args:
        wrapper: called in place of `model`, as training on several devices requires.
    """
    return (wrapper or model)(**_inputs(model, pack)).logits[0, -len(pack.members) :]


def _inputs(model: Any, pack: Pack) -> dict[str, Any]:
    tokens = torch.tensor([pack.tokens], device=model.device)
    if len(pack.members) == 1:
        return {"input_ids": tokens, "use_cache": False, "logits_to_keep": 1}
    size = len(pack.tokens)
    position = torch.zeros(size, dtype=torch.long)
    visible = torch.zeros(size, size, dtype=torch.bool)
    for places, added in zip(pack.paths, pack.added, strict=True):
        path = torch.tensor(places)
        position[path] = torch.arange(len(path))
        visible[path[len(path) - added :, None], path] = True
    position = position.to(model.device)
    visible = visible.tril().to(model.device)
    return {
        "input_ids": tokens,
        "position_ids": position[None],
        "attention_mask": _masks(model, visible, position),
        "use_cache": False,
        "logits_to_keep": torch.tensor([path[-1] for path in pack.paths], device=model.device),
    }


def _masks(
    model: Any, visible: torch.Tensor, position: torch.Tensor
) -> torch.Tensor | dict[str, torch.Tensor]:
    """A mask that we supply replaces the model's own, so it has to keep any sliding window too."""

    def additive(mask: torch.Tensor) -> torch.Tensor:
        zeros = torch.zeros(mask.shape, dtype=model.dtype, device=mask.device)
        return zeros.masked_fill_(~mask, torch.finfo(model.dtype).min)[None, None]

    config = model.config.get_text_config()
    window = getattr(config, "sliding_window", None)
    kinds = getattr(config, "layer_types", None)
    if not window or window > position.max() or (kinds and _WINDOWED not in kinds):
        return additive(visible)
    windowed = additive(visible & (position[None] > position[:, None] - window))
    return {"full_attention": additive(visible), _WINDOWED: windowed} if kinds else windowed
