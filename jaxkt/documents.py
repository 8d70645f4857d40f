"""Versioned JSON and Orbax arrays, written whole or not at all. Reading runs no code from them."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxkt.atomic import atomic_path, remove, writing
from jaxkt.errors import InputError

if TYPE_CHECKING:
    import orbax.checkpoint as ocp

VERSION = 2
ABANDONED_AFTER = 3600  # seconds, from which an unfinished save is taken for one that was killed
ORBAX_BYTES_A_FOLDER = 2**16  # These two are ample room for what Orbax writes beside the values.
ORBAX_BYTES_AN_ARRAY = 2**11
Revisions = dict[Path, str]
"""The checksum of each document that a live state was restored from, or last saved to."""


class Saved(NamedTuple):
    """What a fitted model keeps on disk: JSON values, and arrays by name."""

    details: dict[str, Any]
    arrays: dict[str, np.ndarray]


def digest(content: object, arrays: Mapping[str, np.ndarray] | None = None) -> str:
    """SHA-256 of JSON values and of arrays."""
    total = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, array in sorted((arrays or {}).items()):
        total.update(f"{name} {array.dtype.str} {array.shape}".encode())
        total.update(np.ascontiguousarray(array).tobytes())
    return total.hexdigest()


def write_document(
    path: Path, kind: str, content: Mapping[str, Any], revisions: Revisions | None = None
) -> None:
    """Write JSON that states its format, version and checksum. It replaces only a document of its kind."""
    document = {"format": kind, "version": VERSION, "checksum": digest(content), **content}
    with _unchanged_since(path, revisions or {}), atomic_path(path) as scratch:
        start = _start_of(path)
        if start and json.dumps(kind) not in start:
            raise InputError(
                f"{path} exists and is not a saved {kind}, so it is left alone. Choose another file."
            )
        scratch.write_text(json.dumps(document), encoding="utf-8")
    if revisions is not None:
        revisions[path.resolve()] = document["checksum"]


def _start_of(path: Path) -> str:
    """The first characters of a file, which in a document hold its format and checksum."""
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8", errors="replace") as stream:
        return stream.read(200)


@contextmanager
def _unchanged_since(path: Path, revisions: Revisions) -> Iterator[None]:
    """Keep other processes from saving meanwhile, and refuse to replace what one of them has saved."""
    path = path.resolve()
    if path not in revisions or not path.exists():
        yield
        return
    from filelock import FileLock

    with writing(path), FileLock(path.with_name(".jaxkt.lock")):
        if revisions[path] not in _start_of(path):
            raise InputError(
                f"{path} has been saved by someone else since this state was restored or saved, and their "
                "answers would be lost. Restore it and give your answers again, or save to another place."
            )
        yield


def read_document(path: Path, kind: str, revisions: Revisions | None = None) -> dict[str, Any]:
    """The content that `write_document` wrote. Another kind, a newer version and damage are refused."""
    try:
        document = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Give the path of a saved {kind}.") from error
    except (ValueError, RecursionError) as error:
        raise damaged(path, "it is not valid JSON") from error
    if not isinstance(document, dict) or document.pop("format", None) != kind:
        raise InputError(f"{path} is not a saved {kind}. Give the path of one.")
    version = document.pop("version", None)
    if version not in range(1, VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, but this jaxkt reads up to {VERSION}. Upgrade jaxkt."
        )
    checksum = document.pop("checksum", None)
    if checksum != digest(document):
        raise damaged(path, "its checksum does not match")
    if revisions is not None:
        revisions[path.resolve()] = checksum
    return document


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Restore it from a copy, or make it again.")


class FolderFormat(NamedTuple):
    """A folder with the document `KIND.json`, which names a folder of arrays that begins with `prefix`."""

    kind: str
    prefix: str

    @property
    def name(self) -> str:
        return f"jaxkt {self.kind}"

    @property
    def manifest(self) -> str:
        return f"{self.kind}.json"

    def require_room(self, folder: str | os.PathLike[str]) -> None:
        """Refuse a destination that holds other things than a save of this kind."""
        path = Path(folder).expanduser()
        if path.is_file() or (path.is_dir() and any(path.iterdir()) and not self._saved_entries(path)):
            raise InputError(f"{folder} exists and is not a saved {self.kind}. Choose a new or empty folder.")

    def write(
        self,
        folder: str | os.PathLike[str],
        content: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        revisions: Revisions | None = None,
    ) -> None:
        self.require_room(folder)
        path = Path(folder).expanduser().resolve()
        new = not path.exists()
        try:
            self._switch(path, content, arrays, revisions)
        except InputError:
            if new:
                with suppress(OSError):
                    path.rmdir()
            raise

    def read(
        self, folder: str | os.PathLike[str], revisions: Revisions | None = None
    ) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        path = Path(folder).expanduser()
        while True:
            document = read_document(path / self.manifest, self.name, revisions)
            try:
                return document, self._read_arrays(path, document["arrays"])
            except (KeyError, TypeError, ValueError, AttributeError, OSError) as error:
                # Another process may just have saved over it.
                if read_document(path / self.manifest, self.name) != document:
                    continue
                if isinstance(error, InputError):
                    raise
                raise damaged(path, f"its arrays cannot be read ({error!r})") from error

    def discard(self, folder: Path) -> None:
        """Remove what was saved there, and the folder if that was all."""
        with suppress(OSError):
            if entries := self._saved_entries(folder):
                for entry in (folder / self.manifest, *entries):
                    remove(entry)
                folder.rmdir()

    def _switch(
        self,
        folder: Path,
        content: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        revisions: Revisions | None,
    ) -> None:
        """The arrays go under a new name, so that replacing the manifest switches to them in one step."""
        fresh = folder / f"{self.prefix}-{uuid.uuid4().hex[:12]}"
        try:
            with atomic_path(fresh) as scratch:
                # Orbax would write a JAX array in another form.
                _write_arrays(scratch, [np.asarray(array) for array in arrays.values()])
            index = {
                "folder": fresh.name,
                "files": {name: _file_digest(file) for name, file in _files(fresh).items()},
                "contents": [[key, array.dtype.name, list(array.shape)] for key, array in arrays.items()],
            }
            replaced = self._current(folder)
            write_document(folder / self.manifest, self.name, {"arrays": index, **content}, revisions)
        except InputError:
            shutil.rmtree(fresh, ignore_errors=True)
            raise
        # Any other entry may belong to a save that is still under way.
        for entry in self._saved_entries(folder):
            with suppress(OSError):
                old = time.time() - entry.stat().st_mtime > ABANDONED_AFTER
                if entry.name == replaced or (old and entry.name != self._current(folder)):
                    remove(entry)

    def _current(self, folder: Path) -> str | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return json.loads((folder / self.manifest).read_bytes())["arrays"]["folder"]
        return None

    def _saved_entries(self, folder: Path) -> list[Path]:
        """Folders of arrays, and what unfinished writes have left."""
        pattern = rf"(\.\w{{12}}\.)?{self.prefix}-[0-9a-f]{{12}}(\.orbax.*)?|\.\w{{12}}\.{self.manifest}"
        return [entry for entry in folder.iterdir() if re.fullmatch(pattern, entry.name)]

    def _read_arrays(self, folder: Path, index: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if not re.fullmatch(rf"{self.prefix}-[0-9a-f]{{12}}", index["folder"]):
            raise damaged(folder, "it names no folder of arrays")
        root = (folder / index["folder"]).resolve()
        present = _files(root)
        for file, checksum in index["files"].items():
            if file not in present or _file_digest(present[file]) != checksum:
                raise damaged(folder, f"the file {index['folder']}/{file} is missing or has changed")
        with _orbax() as handler:
            stored = handler.restore(root)
        return {
            name: np.asarray(stored[str(place)]) if all(shape) else np.empty(shape, kind)
            for place, (name, kind, shape) in enumerate(index["contents"])
        }


def _write_arrays(folder: Path, arrays: Sequence[np.ndarray]) -> None:
    import orbax.checkpoint as ocp

    folder.mkdir()
    _require_space(folder, arrays)
    # Orbax stores no empty array, and reads dots in a name as nesting, so arrays are stored by their place.
    stored = {str(place): array for place, array in enumerate(arrays) if array.size}
    with _orbax() as handler:
        handler.save(folder, args=ocp.args.StandardSave(stored or {"none": np.zeros(1)}))
        handler.finalize(folder)


def _require_space(folder: Path, arrays: Sequence[np.ndarray]) -> None:
    """Raise `OSError` unless the disk takes these arrays now, as tried with a file that has no name.

    Orbax writes from many threads, each of which prints a traceback when it meets a full disk or a quota.
    """
    with tempfile.TemporaryFile(dir=folder) as trial:
        trial.write(bytes(ORBAX_BYTES_A_FOLDER + ORBAX_BYTES_AN_ARRAY * len(arrays)))
        for array in arrays:
            trial.write(array.tobytes())


def _files(root: Path) -> dict[str, Path]:
    return {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}


def _file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def _orbax() -> Iterator["ocp.StandardCheckpointHandler"]:
    """Orbax's reader and writer of arrays. Its many kinds of error become `OSError`.

    Orbax's `Checkpointer` would add only atomicity, which the manifest gives already, and a marker file that
    holds this machine's path.
    """
    import jax
    import orbax.checkpoint as ocp

    # Each process saves by itself, and waits for no other.
    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    try:
        with closing(ocp.StandardCheckpointHandler(multiprocessing_options=alone)) as handler:
            yield handler
    except Exception as error:
        code = re.search(r"os_error_code='?(\d+)|Errno (\d+)", str(error))
        cause = os.strerror(int(code[1] or code[2])) if code else (str(error) or repr(error)).splitlines()[0]
        raise OSError(cause[:200]) from error
