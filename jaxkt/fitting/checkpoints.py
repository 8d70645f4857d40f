"""Checkpoints: the state of each fitter, kept on disk so that an interrupted fit can go on.

A fit is a fixed sequence of stages, such as its restarts. Each stage is one loop of this form:

    state = context.checkpoints.resume(fresh_state)
    while not state.finished:
        state = step(state)
        context.checkpoints.save(state, final=state.finished)

When the fit is run again, a stage that had finished gets its final state back, and so skips its loop.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from jaxkt.batching.devices import Devices, fetched
from jaxkt.documents import FolderFormat, damaged
from jaxkt.errors import FitWarning, InputError
from jaxkt.settings import require_at_least

CHECKPOINT = FolderFormat("checkpoint", "progress")
Tree = TypeVar("Tree")


@dataclass(frozen=True)
class Checkpoints:
    """Where a fit keeps its progress, and the seconds between writes.

    Attributes:
        optional: the user did not ask for them. Another fit's are replaced, and failing to write is no error.
    """

    folder: Path
    every: float = 60.0
    optional: bool = False

    def __post_init__(self) -> None:
        require_at_least(self, 0, "every")
        object.__setattr__(self, "folder", Path(self.folder).expanduser())


class Checkpointer:
    """Saves and restores the stages of one fit. Without `settings` it does nothing.

    A state is a pytree of arrays and Python numbers. Its structure must stay the same throughout its stage,
    but the shapes of its arrays may change. In a fit on several processes, all must make the same calls.

    Args:
        fingerprint: gives a hash of all that the fit depends on. It reads all the data, so it is called
            only when needed.
    """

    def __init__(
        self, settings: Checkpoints | None, fingerprint: Callable[[], str], devices: Devices
    ) -> None:
        self._settings = settings
        self._compute_fingerprint = fingerprint
        self._devices = devices
        self._stages: list[list[np.ndarray]] = []  # the leaves of each stage's latest state
        self._stage = -1
        self._revision = ""  # the checksum of the checkpoint that was read
        self._writes = devices.processes == 1 or jax.process_index() == 0
        self._written_at = time.monotonic()
        if devices.processes > 1:
            remedy = "Give each one all of the data, and the same model and seed."
            devices.require_same(self._fingerprint, remedy)
        if settings is not None:
            with self._giving_up_if_optional(settings):
                self._read(settings)
            devices.require_same(
                self._revision.rjust(64), "Give them one checkpoint folder that all can read."
            )

    @property
    def resumed(self) -> bool:
        """Whether an earlier run of this fit had left a checkpoint."""
        return bool(self._revision)

    def resume(self, fresh: Tree) -> Tree:
        """Open the next stage. Gives its saved state, in NumPy arrays, or `fresh` if there is none."""
        self._stage += 1
        if self._settings is None:
            return fresh
        if self._stage == len(self._stages):
            self._stages.append([])
        saved = self._stages[self._stage]
        if not saved:
            return fresh
        leaves, structure = jax.tree.flatten(fresh)
        if len(saved) != len(leaves):
            raise damaged(self._settings.folder, "it does not hold the state that this fitter keeps")
        return jax.tree.unflatten(structure, map(_restored, saved, leaves))

    def save(self, state: Any, final: bool = False) -> None:
        """Write the open stage's state if a checkpoint is due. A `final` one is kept for later writes."""
        if self._settings is None:
            return
        due = self._devices.agreed(time.monotonic() - self._written_at >= self._settings.every)
        if due or final:
            # These are copies, as the fitter may go on to change or donate its arrays.
            self._stages[self._stage] = [np.array(leaf) for leaf in jax.tree.leaves(fetched(state))]
        if due:
            if self._writes:
                with self._giving_up_if_optional(self._settings):
                    self._write(self._settings.folder)
            self._written_at = time.monotonic()

    @cached_property
    def _fingerprint(self) -> str:
        return self._compute_fingerprint()

    def _write(self, folder: Path) -> None:
        arrays = {
            f"{stage}/{place}": leaf
            for stage, leaves in enumerate(self._stages)
            for place, leaf in enumerate(leaves)
        }
        content = {"job": self._fingerprint, "stages": [len(leaves) for leaves in self._stages]}
        CHECKPOINT.write(folder, content, arrays)

    def _read(self, settings: Checkpoints) -> None:
        folder = settings.folder
        CHECKPOINT.require_room(folder)
        if not (folder / CHECKPOINT.manifest).exists():
            return
        revisions: dict[Path, str] = {}
        document, arrays = CHECKPOINT.read(folder, revisions)
        if document.get("job") != self._fingerprint or "stages" not in document:
            if settings.optional:
                return
            raise InputError(
                f"{folder} holds the progress of another fit: the data, model, settings, fitter, optimizer, "
                "seed or version differ. Repeat that fit exactly, or choose another folder."
            )
        try:
            self._stages = [
                [arrays[f"{stage}/{place}"] for place in range(count)]
                for stage, count in enumerate(document["stages"])
            ]
        except (KeyError, TypeError) as error:
            raise damaged(folder, "its stages do not fit its arrays") from error
        (self._revision,) = revisions.values()

    @contextmanager
    def _giving_up_if_optional(self, settings: Checkpoints) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not settings.optional:
                raise
            warnings.warn(f"The fit goes on without checkpoints. {error}", FitWarning, stacklevel=2)
            self._writes = False


def _restored(stored: np.ndarray, like: Any) -> Any:
    return stored.item() if isinstance(like, int | float) else stored.copy()
