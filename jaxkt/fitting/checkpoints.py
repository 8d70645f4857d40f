"""Checkpoints. A fit that is run again takes up what its journal holds, and goes on from there.

Minibatch training notes its whole state. A full-batch fitter notes what each pass over the data gave: the
same passes lead its optimiser to the same state again, and cost nothing the second time.
"""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxkt.batching.devices import Devices, fetched
from jaxkt.documents import FolderFormat, damaged
from jaxkt.errors import FitWarning, InputError
from jaxkt.settings import require_at_least

CHECKPOINT = FolderFormat("checkpoint", "progress")
MOST_BYTES = 500_000_000  # of passes; later ones are computed again
Entry = list[np.ndarray]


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


class Journal:
    def __init__(self, place: Checkpoints | None, job: Callable[[], str], devices: Devices) -> None:
        """`job` gives a hash of all that the fit depends on. It reads all the data, so is seldom called."""
        self._place, self._hash_job, self._devices = place, job, devices
        self._entries: list[Entry] = []
        self._next, self._written, self.resumed = 0, time.monotonic(), False
        if devices.processes > 1:
            devices.require_same(self._job, "Give each one all of the data, and the same model and seed.")
        if place is not None:
            self._unless_optional(self._read)
            # A minibatch entry begins with its number of updates.
            position = len(self._entries), float(self._entries[-1][0]) if self._entries else 0
            devices.require_same(f"{position!s:>60}", "Give them one checkpoint folder that all can read.")

    @cached_property
    def _job(self) -> str:
        return self._hash_job()

    def passed(self, point: np.ndarray, compute: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        """What a pass over the data gives at `point`."""
        if self._place is None:
            return compute()
        mark, at = np.abs(point).sum(dtype=np.float64), self._next
        self._next += 1
        # On other hardware the optimiser may have taken another path.
        if at < len(self._entries) and np.isclose(self._entries[at][0], mark, rtol=1e-6):
            return [array.copy() for array in self._entries[at][1:]]
        del self._entries[at:]
        results = compute()
        if at == len(self._entries) and sum(a.nbytes for entry in self._entries for a in entry) < MOST_BYTES:
            self._entries.append([np.array(value) for value in (mark, *results)])
            if self._due():
                self._unless_optional(self._write)
        return results

    def begin(self, fresh: Any) -> Any:
        """The noted state of the next run of minibatches, or else `fresh`, whose first leaf is a number."""
        self._next += 1
        if self._next > len(self._entries):
            return fresh
        return jax.tree.unflatten(jax.tree.structure(fresh), self._entries[self._next - 1])

    def note(self, state: Any, final: bool) -> None:
        """Keep the state of that run if it is `final`, or if a checkpoint is due."""
        if self._place is not None and ((due := self._devices.agreed(self._due())) or final):
            self._entries[self._next - 1 :] = [[np.array(leaf) for leaf in jax.tree.leaves(fetched(state))]]
            if due:
                self._unless_optional(self._write)

    def _due(self) -> bool:
        return self._place is not None and time.monotonic() - self._written >= self._place.every

    def _write(self, place: Checkpoints) -> None:
        if jax.process_index() == 0 or self._devices.processes == 1:
            # Orbax takes milliseconds for each array, and a journal can hold thousands.
            forms = [[[array.dtype.name, array.shape] for array in entry] for entry in self._entries]
            packed = b"".join(array.tobytes() for entry in self._entries for array in entry)
            content = {"job": self._job, "entries": forms}
            CHECKPOINT.write(place.folder, content, {"entries": np.frombuffer(packed, np.uint8)})
        self._written = time.monotonic()

    def _read(self, place: Checkpoints) -> None:
        CHECKPOINT.require_room(place.folder)
        if not (place.folder / CHECKPOINT.manifest).exists():
            return
        document, arrays = CHECKPOINT.read(place.folder)
        if document.get("job") != self._job:
            if place.optional:
                return
            raise InputError(
                f"{place.folder} holds the progress of another fit: the data, model, settings, seed or "
                "version differ. Repeat that fit exactly, or choose another folder."
            )
        offset = 0
        try:
            for forms in document["entries"]:
                self._entries.append([])
                for kind, shape in forms:
                    array = np.frombuffer(arrays["entries"], kind, int(np.prod(shape)), offset)
                    self._entries[-1].append(array.reshape(shape).copy())
                    offset += array.nbytes
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(place.folder, "its entries do not fit its arrays") from error
        self.resumed = True

    def _unless_optional(self, action: Callable[[Checkpoints], None]) -> None:
        assert self._place is not None
        try:
            action(self._place)
        except InputError as error:
            if not self._place.optional:
                raise
            warnings.warn(f"The fit goes on without checkpoints. {error}", FitWarning, stacklevel=2)
            self._place, self._entries = None, []
