"""A local model under a LoRA adapter that is being trained."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxkt import InputError
from jaxkt.extension import atomic_path
from llm_bottleneck.backends.chat_tokens import ChatTokens
from llm_bottleneck.backends.local import LocalModel
from llm_bottleneck.training.settings import Training

if TYPE_CHECKING:
    import torch

BARE_TEMPLATE = "{{ messages | map(attribute='content') | join('\\n\\n') }}"


@dataclass(frozen=True, kw_only=True)
class TrainableModel(LocalModel):
    """It replies with its weights of the moment, so validation runs the very code that later uses it.

    Its identity stays the same as it learns: never cache its replies across steps.
    """

    settings: Training

    @property
    def identity(self) -> object:
        return ["in training", super().identity]

    @cached_property
    def tokens(self) -> ChatTokens:
        tokenizer = self._files.tokenizer()
        if not self.settings.chat and self._files.base is None:
            opening = "{{ bos_token }}" if tokenizer.bos_token_id in tokenizer.encode("") else ""
            tokenizer.chat_template = opening + BARE_TEMPLATE
        return ChatTokens(tokenizer)

    @cached_property
    def network(self) -> Any:
        return self.adapted.get_base_model()

    @cached_property
    def adapted(self) -> Any:
        """The PEFT model, with weights of its own. An existing adapter is trained further, as it is."""
        from peft import LoraConfig, get_peft_model
        from transformers import set_seed

        files = self._files
        settings = self.settings
        base = (files.base or files).model(self._device, self._dtype)
        if files.base is not None:
            return files.adapted(base, trainable=True)
        frozen = "|".join(map(str, range(settings.frozen_layers)))
        lora = LoraConfig(
            task_type="CAUSAL_LM",
            r=settings.rank,
            lora_alpha=settings.alpha,  # type: ignore[arg-type]
            lora_dropout=settings.dropout,
            target_modules=list(settings.modules) or "all-linear",
            exclude_modules=rf"\D*\.({frozen})\..*" if frozen else None,
        )
        set_seed(settings.seed)
        try:
            return get_peft_model(base, lora)
        except ValueError as error:
            raise InputError(
                f"Cannot put an adapter on {self.name}: {str(error).splitlines()[0][:200]} "
                "Check modules and frozen_layers."
            ) from error

    @property
    def placement(self) -> dict[str, bool]:
        """The trainer's arguments for this device and precision."""
        on_cpu = self._device.type == "cpu"
        half = {"bf16": "bfloat16", "fp16": "float16"}
        return {"use_cpu": on_cpu} | {flag: not on_cpu and self._dtype == kind for flag, kind in half.items()}

    def muon(self) -> "torch.optim.Optimizer":
        """The Muon optimiser. Its steps are scaled as AdamW's are, so one learning rate serves both."""
        import torch

        weights = [weight for weight in self.adapted.parameters() if weight.requires_grad]
        rate = self.settings.learning_rate
        return torch.optim.Muon(weights, rate, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw")

    def save(self, folder: Path) -> None:
        with atomic_path(folder) as scratch:
            # TRL keeps the starting point beside it, as a second adapter.
            self.adapted.save_pretrained(scratch, selected_adapters=["default"], save_embedding_layers=False)
            self.tokens.tokenizer.save_pretrained(scratch)
            (scratch / "README.md").unlink(missing_ok=True)
