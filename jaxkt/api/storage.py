"""Saved models: a folder with versioned JSON and Orbax arrays. Loading runs no code from it."""

import hashlib
import json
import logging
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxkt.api.model import FittedModel, Saved
from jaxkt.api.registry import build, class_path, find, registered, registered_name, settings_of
from jaxkt.atomic import atomic_path
from jaxkt.errors import InputError

MODEL_FORMAT, VERSION = "jaxkt model", 1
MANIFEST = "model.json"
_ARRAY_FOLDER = re.compile(r"arrays-[0-9a-f]{12}")


def digest(content: Any, arrays: Mapping[str, np.ndarray] | None = None) -> str:
    """SHA-256 of JSON values and of arrays."""
    total = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, array in sorted((arrays or {}).items()):
        total.update(f"{name} {array.dtype.str} {array.shape}".encode())
        total.update(np.ascontiguousarray(array).tobytes())
    return total.hexdigest()


def write_document(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    """Write JSON that states its format, version and checksum."""
    document = {"format": kind, "version": VERSION, "checksum": digest(content), **content}
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(document), encoding="utf-8")


def read_document(path: Path, kind: str) -> dict[str, Any]:
    try:
        document = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Give the path of a saved {kind}.") from error
    except (ValueError, RecursionError) as error:
        raise damaged(path, "it is not valid JSON") from error
    if not isinstance(document, dict) or document.pop("format", None) != kind:
        raise InputError(f"{path} is not a saved {kind}. Give the path of one.")
    if (version := document.pop("version", None)) != VERSION:
        raise InputError(
            f"{path} has format version {version}, but this jaxkt reads {VERSION}. Upgrade jaxkt."
        )
    if document.pop("checksum", None) != digest(document):
        raise damaged(path, "its checksum does not match")
    return document


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Restore it from a copy, or make it again.")


def require_model_folder(folder: str | os.PathLike[str]) -> None:
    """Refuse a destination whose contents a save would not own."""
    path = Path(folder).expanduser()
    if path.is_file() or (path.is_dir() and any(path.iterdir()) and not _holds_model(path)):
        raise InputError(f"{folder} exists and is not a saved model. Choose a new or empty folder.")


def _holds_model(folder: Path) -> bool:
    return any(_ARRAY_FOLDER.fullmatch(entry.name) for entry in folder.iterdir())


def save(fitted: FittedModel, folder: str | os.PathLike[str]) -> None:
    require_model_folder(folder)
    saved, path = fitted.export(), Path(folder).expanduser().resolve()
    if path.is_dir():
        _write(fitted, saved, path)
    else:
        with atomic_path(path) as scratch:
            scratch.mkdir()
            _write(fitted, saved, scratch)


def _write(fitted: FittedModel, saved: Saved, folder: Path) -> None:
    """The arrays go under a new name, so that replacing the manifest switches models in one step."""
    import orbax.checkpoint as ocp

    name = f"arrays-{uuid.uuid4().hex[:12]}"
    # Orbax stores no empty array, and reads dots in a name as nesting.
    stored = {str(index): array for index, array in enumerate(saved.arrays.values()) if array.size}
    content = {
        "model": registered_name(fitted.model),
        "class": class_path(fitted.model),
        "settings": settings_of(fitted.model),
        "details": saved.details,
    }
    try:
        with (
            atomic_path(folder / name) as scratch,
            _orbax_failures_as(OSError),
            ocp.StandardCheckpointer() as writer,
        ):
            writer.save(scratch, stored or {"none": np.zeros(1)})
        files = (path.relative_to(folder / name) for path in (folder / name).rglob("*") if path.is_file())
        index = {
            "folder": name,
            "files": {file.as_posix(): _file_digest(folder / name / file) for file in files},
            "contents": [[key, array.dtype.name, list(array.shape)] for key, array in saved.arrays.items()],
        }
        write_document(folder / MANIFEST, MODEL_FORMAT, {"arrays": index, **content})
    except InputError:
        shutil.rmtree(folder / name, ignore_errors=True)
        raise
    for entry in folder.iterdir():
        if entry.name != name and _ARRAY_FOLDER.fullmatch(entry.name):
            shutil.rmtree(entry, ignore_errors=True)


def load(folder: str | os.PathLike[str], model: Any = None) -> FittedModel:
    """Open a saved model.

    Args:
        model: for a filter of your own, its class or an instance; a saved file never names code to import.
    """
    path = Path(folder).expanduser()
    document = read_document(path / MANIFEST, MODEL_FORMAT)
    try:
        name, settings, kind = document["model"], document["settings"], document["class"]
        if model is None and name not in registered():
            raise InputError(
                f"{folder} holds a {kind}, which is neither built in nor installed. If you trust that code, "
                f"name it yourself: model=... in Python, or --model {kind}."
            )
        built = _rebuilt(name if model is None else model, settings)
        # A user's class may have moved, as from a script to a module, so only its name must match.
        if model is not None and class_path(built).partition(":")[2] != kind.partition(":")[2]:
            raise InputError(f"{folder} holds a {kind}, not a {class_path(built)}. Name that model.")
        return built.restore(Saved(document["details"], _read_arrays(path, document["arrays"])))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(path, f"{MANIFEST} lacks what the model needs ({error!r})") from error


def _rebuilt(choice: Any, settings: Mapping[str, Any]) -> Any:
    found = find(choice) if isinstance(choice, str) else choice
    if isinstance(found, type):
        return build_saved(found, settings)
    built = build(found)
    if settings_of(built) != settings:
        raise InputError(
            f"The model was saved with the settings {settings}, not {settings_of(built)}. Pass those."
        )
    return built


def build_saved(kind: type, settings: Mapping[str, Any]) -> Any:
    """A model from the settings in a file, which may not hold those that are never saved."""
    built = build(kind, settings)
    if unsaved := sorted(settings.keys() - settings_of(built).keys()):
        raise InputError(f"A saved model may not set {', '.join(unsaved)}. Fit and save it again.")
    return built


def _read_arrays(folder: Path, index: Mapping[str, Any]) -> dict[str, np.ndarray]:
    import orbax.checkpoint as ocp

    if not _ARRAY_FOLDER.fullmatch(index["folder"]):
        raise damaged(folder, "it names no folder of arrays")
    root = (folder / index["folder"]).resolve()
    present = {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}
    for file, checksum in index["files"].items():
        if file not in present or _file_digest(present[file]) != checksum:
            raise damaged(folder, f"the file {index['folder']}/{file} is missing or has changed")
    with _orbax_failures_as(lambda _: damaged(folder, "its arrays cannot be read")):
        stored = ocp.StandardCheckpointer().restore(root)
    return {
        name: np.asarray(stored[str(place)]) if all(shape) else np.empty(shape, kind)
        for place, (name, kind, shape) in enumerate(index["contents"])
    }


def _file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def _orbax_failures_as(replacement: Any) -> Iterator[None]:
    """Orbax raises many kinds of error, and logs them with tracebacks too."""
    loggers = [logging.getLogger(name) for name in ("absl", "asyncio")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    except Exception as error:
        raise replacement(str(error).splitlines()[0][:200] if str(error) else repr(error)) from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
