"""The language bottleneck of Berthon and van der Schaar (2025)."""

# ruff: noqa: RUF009  (`unsaved` returns a dataclass field)
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt import documents
from jaxkt.api import registry
from jaxkt.api.model import FittedModel
from jaxkt.api.storage import models as storage
from jaxkt.data.responses import Responses
from jaxkt.documents import Saved
from jaxkt.errors import InputError
from jaxkt.settings import require_choice, require_count
from llm_bottleneck.backends.interface import Backend
from llm_bottleneck.encoders.belief import fitted_belief, restore_belief
from llm_bottleneck.settings import LanguageModelSettings, is_saved, is_saved_model, texts_of, unsaved

if TYPE_CHECKING:
    import polars as pl

    from llm_bottleneck.fitted_bottleneck import FittedBottleneck

_ENCODER_SETTINGS = ("encoder", "instruction", "examples", "chunk", "history_notes")


@dataclass(frozen=True, kw_only=True)
class LanguageBottleneck(LanguageModelSettings):
    """An encoder summarises a student's answers in words, and a decoder predicts from those words alone.

    Attributes:
        model: also the folder of a trained bottleneck, which supplies each setting left at its default.
        encoder, decoder: in place of `model`, for that half.
        local: the half, "encoder" or "decoder", that runs on this machine although there is an `endpoint`.
        budget: the most tokens in a summary.
        instruction, examples: for the encoder, a further demand, and summaries to imitate.
        chunk: read this many answers at a time, revising the summary after each.
        candidates: write this many summaries, and keep the one that best explains the answers seen.
        belief: a filter, by name or fitted, whose belief is put into words in place of the encoder's.
        summaries: by student, in place of the encoder's: true states, or summaries edited by hand.
        summary_notes: a teacher's note for some students, added to their summaries.

    For the other settings, see `LanguageModelSettings`.
    """

    encoder: str | Backend | None = None
    decoder: str | Backend | None = None
    local: str | None = None
    budget: int = 128
    instruction: str = ""
    examples: str | Sequence[str] = ()
    chunk: int | None = None
    candidates: int = 1
    belief: Any = unsaved(None)
    summaries: Any = unsaved(None)
    summary_notes: Any = unsaved(None)

    def __post_init__(self) -> None:
        if is_saved_model(self.model):
            self._take_settings_of(Path(str(self.model)).expanduser())
        require_count(self, 1, "budget", "candidates", *(() if self.chunk is None else ["chunk"]))
        require_choice(self, "local", (None, "encoder", "decoder"))
        examples = texts_of(self.examples, "examples must be a summary, or a list of summaries.")
        object.__setattr__(self, "examples", examples)
        sources = [name for name in ("belief", "summaries") if getattr(self, name) is not None]
        idle = [name for name in _ENCODER_SETTINGS if _is_set(getattr(self, name))]
        if sources and (clashing := [*sources[1:], *idle, *["candidates"] * (self.candidates > 1)]):
            raise InputError(
                f"{sources[0]} replaces the encoder, so {clashing[0]} would do nothing. Drop one."
            )
        super().__post_init__()

    def _take_settings_of(self, trained: Path) -> None:
        """An adapter works only with the prompts, and the other half, that it was trained with."""
        document = documents.read_document(trained / storage.MODEL.manifest, storage.MODEL.name)
        if document.get("model") != "lbm":
            raise InputError(
                f"{trained} is a saved model, but not an lbm. Give a bottleneck or a language model."
            )
        replaced = _ENCODER_SETTINGS if self.belief is not None or self.summaries is not None else ()
        if document["details"].get("belief") and not replaced:
            raise InputError(f"{trained} words a fitted belief. Open it with jaxkt.load, or set belief.")
        if document["details"].get("served") and self.endpoint is None:
            raise InputError(
                f"{trained} was fitted at an endpoint, and a saved file never names one. Set endpoint."
            )
        saved = registry.converted_settings(type(self), document["settings"])
        for setting in filter(is_saved, fields(self)):
            unset = setting.name == "model" or getattr(self, setting.name) == setting.default
            if unset and setting.name in saved and setting.name not in replaced:
                object.__setattr__(self, setting.name, saved[setting.name])

    @property
    def model_fields(self) -> tuple[str, ...]:
        return ("model", "encoder", "decoder")

    @property
    def needed_columns(self) -> tuple[str, ...]:
        if self.belief is None:
            return ()
        fitted = isinstance(self.belief, FittedModel)
        return (self.belief.model if fitted else registry.build(self.belief)).needed_columns

    @property
    def shows_skills(self) -> bool:
        """A belief is about skills, so the decoder must be told those of its question."""
        return self.constructs or self.belief is not None

    @cached_property
    def backends(self) -> dict[str, Backend]:
        return {
            role: self._backend(getattr(self, role) or self.model, served=role != self.local)
            for role in ("encoder", "decoder")
        }

    def prepared(self, train: Responses | None, valid: Responses | None, seed: int) -> "FittedBottleneck":
        from llm_bottleneck.fitted_bottleneck import FittedBottleneck

        belief = None if self.belief is None else fitted_belief(self.belief, train, valid, seed)
        return FittedBottleneck(self, seed, belief=belief)

    def restored(self, saved: Saved) -> "FittedBottleneck":
        if (details := saved.details.get("belief")) is None:
            return self.prepared(None, None, 0)
        belief = restore_belief(Saved(details, saved.arrays), self.belief)
        return replace(self, belief=belief).prepared(None, None, 0)

    def summarize(self, data: Any, seen: int | None = None, **options: Any) -> "pl.DataFrame":
        """See `FittedBottleneck.summarize`. It needs no fit."""
        return self.unfitted.summarize(data, seen, **options)

    def decode(self, summary: str, questions: Sequence[Any]) -> np.ndarray:
        """See `FittedBottleneck.decode`. Without a fit, the probabilities are not calibrated."""
        return self.unfitted.decode(summary, questions)

    @property
    def usage(self) -> Counter[str]:
        """The requests and tokens of the latest `summarize` or `decode`."""
        return self.unfitted.usage

    @cached_property
    def unfitted(self) -> "FittedBottleneck":
        return self.prepared(None, None, 0)


def _is_set(value: Any) -> bool:
    return value is not None and (not isinstance(value, str | tuple) or bool(value))
