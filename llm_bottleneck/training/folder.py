"""The folder of a training run. Once finished, it is both an adapter and a saved bottleneck."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxkt import InputError
from jaxkt.extension import MANIFEST, FittedModel, atomic_path, read_document, write_document
from llm_bottleneck.backends.files import ADAPTER_WEIGHTS

_RECORD = "training.json"
_RECORD_FORMAT = "jaxkt training run"
_LOG = "log.jsonl"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.checkpoints = self.path / "checkpoints"
        occupied = self.path.is_file() or (self.path.is_dir() and any(self.path.iterdir()))
        if occupied and not (self.path / _RECORD).is_file():
            raise InputError(f"{path} exists and is not a training run. Choose a new or empty folder.")

    def claim(self, job: Mapping[str, Any]) -> None:
        """Record what is trained here, or check that the run which has a checkpoint here is of the same."""
        record = self.path / _RECORD
        job = json.loads(json.dumps(job))
        if not record.exists():
            with atomic_path(self.path) as scratch:
                write_document(scratch / _RECORD, _RECORD_FORMAT, job)
        elif not self.finished and self.last_checkpoint()[0] is None:
            write_document(record, _RECORD_FORMAT, job)
        earlier = read_document(record, _RECORD_FORMAT)
        if changed := [name for name in job if earlier.get(name) != job[name]]:
            raise InputError(
                f"{self.path} holds a run that differs in its {', '.join(changed)}. Repeat that run's "
                "command to resume it, or choose another folder."
            )

    @property
    def finished(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def adapter_at(self, step: int) -> Path:
        return self.path / "steps" / str(step)

    def last_checkpoint(self) -> tuple[Path | None, dict[str, Any]]:
        """The latest whole one, and the trainer's state there, which it writes last."""
        for folder in sorted(self.checkpoints.glob("checkpoint-*"), key=_step_order, reverse=True):
            with suppress(OSError, ValueError):
                state = json.loads((folder / "trainer_state.json").read_bytes())
                # Without its safetensors, the trainer would look for pickled weights.
                if (folder / ADAPTER_WEIGHTS).is_file():
                    return folder, state
        return None, {}

    def read_log(self) -> list[dict[str, Any]]:
        return list(map(json.loads, (self.path / _LOG).read_text(encoding="utf-8").splitlines()))

    def write_log(self, rows: Sequence[Mapping[str, Any]]) -> None:
        with atomic_path(self.path / _LOG) as scratch:
            scratch.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")

    def finish(self, step: int, bottleneck: FittedModel) -> None:
        """The manifest comes last, so a folder that has one is whole."""
        for file in self.adapter_at(step).iterdir():
            with atomic_path(self.path / file.name) as scratch:
                (shutil.copytree if file.is_dir() else shutil.copyfile)(file, scratch)
        staged = self.checkpoints / "model"
        shutil.rmtree(staged, ignore_errors=True)
        bottleneck.save(staged)
        for entry in sorted(staged.iterdir(), key=lambda entry: entry.name == MANIFEST):
            entry.replace(self.path / entry.name)
        shutil.rmtree(self.checkpoints)


def _step_order(folder: Path) -> tuple[int, str]:
    return len(folder.name), folder.name
