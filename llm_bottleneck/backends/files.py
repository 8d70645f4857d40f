"""Finding and loading a `transformers` model. No code and no pickle from its files is ever run."""

import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxkt import InputError

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
_MODEL_FILES = (".json", ".safetensors", ".model", ".txt", ".jinja")
_LARGEST_HASHED = 64 << 20
_MOST_FLOAT32_PARAMETERS = 2e9


@dataclass(frozen=True)
class ModelFiles:
    """A hub name or a folder, holding a whole model or a PEFT adapter of one."""

    name: str

    @cached_property
    def base(self) -> "ModelFiles | None":
        """The model under an adapter."""
        path = self._file(ADAPTER_CONFIG)
        if path is None:
            return None
        with self._loading():
            base = ModelFiles(json.loads(path.read_bytes())["base_model_name_or_path"])
            if base._file(ADAPTER_CONFIG) is not None:
                raise ValueError(f"its base, {base.name}, is an adapter too")
        return base

    @cached_property
    def fingerprint(self) -> list[Any]:
        """Changes when the model does: the hub's commit, or what the folder holds."""
        contents: object
        if Path(self.name).is_dir():
            files = sorted(path for path in Path(self.name).iterdir() if path.suffix in _MODEL_FILES)
            contents = {path.name: _stamp(path) for path in files}
        elif (config := self._file(ADAPTER_CONFIG) or self._file("config.json")) is not None:
            contents = [self.name, config.parent.name]
        else:
            raise self._unusable("it has no config.json")
        return [contents, self.base.fingerprint if self.base else None]

    @cached_property
    def config(self) -> "PreTrainedConfig":
        from transformers import AutoConfig

        if self.base is not None:
            return self.base.config
        with self._loading():
            return AutoConfig.from_pretrained(self.name, trust_remote_code=False).get_text_config()

    def tokenizer(self) -> "PreTrainedTokenizerBase":
        from transformers import AutoTokenizer

        if self.base is not None and self._file("tokenizer_config.json") is None:
            return self.base.tokenizer()
        with self._loading():
            return AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)

    def suitable_dtype(self, device: "torch.device") -> str:
        """Half precision moves probabilities by a few hundredths, so a CPU uses it only to fit a model in."""
        import torch

        if device.type == "cuda":
            return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
        layers, width = (getattr(self.config, name, 0) for name in ("num_hidden_layers", "hidden_size"))
        parameters = 12 * layers * width**2  # the usual count for a transformer's layers
        return "bfloat16" if parameters > _MOST_FLOAT32_PARAMETERS else "float32"

    def model(self, device: "torch.device", dtype: str) -> Any:
        from transformers import AutoModelForCausalLM

        if self.base is not None:
            adapted = self.adapted(self.base.model(device, dtype)).eval()
            with self._loading():
                # Merging is faster, but in half precision it rounds a small update away.
                return adapted.merge_and_unload() if dtype == "float32" else adapted.get_base_model()
        with self._loading():
            # Left unnamed, the attention could be a downloaded kernel of the config's choosing.
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                self.name,
                dtype=dtype,
                attn_implementation=None,
                trust_remote_code=False,
                use_safetensors=True,
                output_loading_info=True,
            )
            model, report = loaded
            if missing := sorted(report["missing_keys"]):
                raise ValueError(f"it has no weights for {missing[0]}")
            return model.to(device).eval()

    def adapted(self, base: Any, trainable: bool = False) -> Any:
        """`base` under this adapter."""
        import torch
        from peft import PeftModel

        if self._file(ADAPTER_WEIGHTS) is None:
            raise self._unusable(f"it has no {ADAPTER_WEIGHTS}")
        # PEFT draws weights before it reads them, which would shift the samples of a training run.
        with self._loading(), torch.random.fork_rng(devices=[]):
            return PeftModel.from_pretrained(base, self.name, is_trainable=trainable)

    def _file(self, name: str) -> Path | None:
        from transformers.utils import cached_file

        is_path = Path(self.name).is_absolute() or self.name.startswith((".", "~"))
        if is_path and not Path(self.name).is_dir():
            raise self._unusable("there is no such folder")
        with self._loading():
            found = cached_file(self.name, name, _raise_exceptions_for_missing_entries=False)
        return None if found is None else Path(found)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """The libraries raise many kinds of error for a wrong name or a damaged file."""
        from transformers.utils import logging

        had_bars = logging.is_progress_bar_enabled()
        if not sys.stderr.isatty():
            logging.disable_progress_bar()
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise self._unusable((str(error).strip() or repr(error)).splitlines()[0][:300]) from error
        finally:
            if had_bars:
                logging.enable_progress_bar()

    def _unusable(self, cause: str) -> InputError:
        return InputError(
            f"Cannot load the language model {self.name!r}: {cause.rstrip('.')}. Set model to the hub name "
            "or folder of a causal model with safetensors weights, or name the endpoint that serves it."
        )


def _stamp(path: Path) -> object:
    status = path.stat()
    if status.st_size > _LARGEST_HASHED:
        return [status.st_size, status.st_mtime_ns]
    return hashlib.sha256(path.read_bytes()).hexdigest()
