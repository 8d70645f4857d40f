"""Writes that either finish or leave the destination as it was."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxkt.errors import InputError


@contextmanager
def atomic_path(destination: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write a file or folder at; on success it is renamed to `destination`."""
    target = Path(destination).expanduser().resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name}")
    try:
        with writing(destination):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
            scratch.replace(target)
    finally:
        remove(scratch)


@contextmanager
def writing(destination: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a failure to write into an error that names the place and the cause."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {destination}: {error.strerror or error}. Choose another path, or make room."
        ) from error


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()
