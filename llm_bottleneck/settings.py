"""The settings that the bottleneck and the Direct baseline share."""

# ruff: noqa: RUF009  (`unsaved` returns a dataclass field)
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import KW_ONLY, Field, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxkt import InputError
from jaxkt.extension import Model, Protocol, Responses, require_count, require_seed
from llm_bottleneck.backends.cache import Cache
from llm_bottleneck.backends.endpoint import Endpoint
from llm_bottleneck.backends.interface import Backend
from llm_bottleneck.backends.local import LocalModel
from llm_bottleneck.language.cases import Transcript
from llm_bottleneck.language.prompts import Prompts
from llm_bottleneck.run import LanguageRun

# Openly licensed, with a context for thousands of answers, and small enough for one modest GPU.
DEFAULT_MODEL = "Qwen/Qwen3-4B-Instruct-2507"


def unsaved(default: Any) -> Any:
    """A setting that belongs to one machine or one run, and so to no saved model."""
    return field(default=default, repr=False, metadata={"saved": False})


@dataclass(frozen=True)
class LanguageModelSettings(Model):
    """Which language models to use, and how to put the answers into words for them.

    Attributes:
    model: a hub name or folder, the name of a model at `endpoint`, or a `Backend`.
    cot: reason before each reply.
    constructs: show the names of each question's skills.
    html: turn question text that is HTML into plain text.
    shorten: replacements for phrases of the questions in a history, to save tokens.
    grouped: list a history's questions by outcome and skill, and not in the order answered.
    prompts: `Prompts`, or a mapping or TOML file of those to replace.
    history_notes: a teacher's note for some students, as a mapping or a table, shown after their answers.
    calibrate: how many training students to calibrate on, each showing `calibration_seen` answers.
    cache: a folder for replies, or "off".
    device, dtype: see `LocalModel`.
    endpoint: the address of an OpenAI-compatible server. For the settings after it, see `Endpoint`.
    """

    model: str | Backend = DEFAULT_MODEL
    _: KW_ONLY
    cot: bool = False
    constructs: bool = False
    html: bool = True
    shorten: dict[str, str] | None = None
    grouped: bool = False
    prompts: Any = None
    history_notes: Any = unsaved(None)
    calibrate: int = 0
    calibration_seen: int = Protocol.seen
    cache: Any = unsaved("default")
    device: str = unsaved(LocalModel.device)
    dtype: str = LocalModel.dtype
    endpoint: str | None = unsaved(None)
    key_variable: str | None = unsaved(Endpoint.key_variable)
    concurrency: int = unsaved(Endpoint.concurrency)
    retries: int = unsaved(Endpoint.retries)
    timeout: float = unsaved(Endpoint.timeout)
    thinking_tokens: int = Endpoint.thinking_tokens
    request: dict[str, Any] | None = None

    default_protocol = "holdout"

    def __post_init__(self) -> None:
        require_count(self, 0, "calibrate", "calibration_seen")
        if self.shorten and not _maps_phrases(self.shorten):
            raise InputError('shorten maps phrases to what replaces them, as {"What is": ""}.')
        # A saved model holds the wording itself, not the path of a file.
        object.__setattr__(self, "prompts", Prompts.of(self.prompts or {}).changes() or None)
        for name in self.model_fields:
            object.__setattr__(self, name, _located(getattr(self, name), name))
        self.backends  # noqa: B018  (so that a missing library or a wrong address is refused at once)

    @property
    def model_fields(self) -> tuple[str, ...]:
        return ("model",)

    @cached_property
    def backends(self) -> dict[str, Backend]:
        """The back end of each role: the decoder, and any encoder."""
        return {"decoder": self._backend(self.model, served=True)}

    @cached_property
    def wording(self) -> Prompts:
        return Prompts.of(self.prompts or {})

    @property
    def shows_skills(self) -> bool:
        return self.constructs

    def transcript(self, data: Responses) -> Transcript:
        return Transcript(data, self.shows_skills, self.html, self.shorten, self.grouped)

    @contextmanager
    def running(self, seed: int, dry: bool = False) -> Iterator[LanguageRun]:
        require_seed(seed)
        with closing(Cache.of(self.cache)) as cache:
            run = LanguageRun(cache, int(seed), dry)
            yield run
        run.warn()

    def _backend(self, choice: str | Backend, served: bool) -> Backend:
        if isinstance(choice, Backend):
            return choice
        if self.endpoint is None or not served:
            return LocalModel(choice, self.device, self.dtype)
        shared = [one.name for one in fields(Endpoint) if one.init and one.name not in ("name", "url")]
        return Endpoint(choice, self.endpoint, **{name: getattr(self, name) for name in shared})


def cost_of(counts: Counter[str]) -> dict[str, int]:
    return {name: counts[name] for name in ("requests", "cached_requests", "prompt_tokens", "reply_tokens")}


def texts_of(given: object, complaint: str) -> tuple[str, ...]:
    """One text, several, or several as a JSON list, which is how a command line gives them."""
    if isinstance(given, str):
        with suppress(ValueError):
            listed = json.loads(given)
            if isinstance(listed, list):
                return texts_of(listed, complaint)
        return (given,) if given else ()
    if not isinstance(given, Sequence) or not all(isinstance(text, str) for text in given):
        raise InputError(complaint)
    return tuple(given)


def is_saved(setting: Field[Any]) -> bool:
    return setting.metadata.get("saved", True)


def _maps_phrases(shorten: object) -> bool:
    if not isinstance(shorten, dict):
        return False
    return all(old and isinstance(old, str) and isinstance(new, str) for old, new in shorten.items())


def _located(choice: object, setting: str) -> Any:
    """A folder by its whole path, so that a saved model finds it from anywhere."""
    if choice is None or isinstance(choice, Backend):
        return choice
    if not isinstance(choice, str | os.PathLike) or not str(choice).strip():
        raise InputError(f"{setting} must be a model's name, a folder or a Backend, not {choice!r}.")
    folder = Path(choice).expanduser()
    return str(folder.resolve()) if os.path.isdir(folder) else str(choice)  # noqa: PTH112  (never raises)
