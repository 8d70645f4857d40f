"""Public data sets by name: downloaded once, checked against their checksums, and kept in a cache.

The cache is the folder that `JAXKT_DATASETS` names, or else the user's cache folder. `JAXKT_MIRROR` replaces
the address from which files are fetched.
"""

import os
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxkt.errors import InputError

if TYPE_CHECKING:
    from jaxkt.data.responses import Responses

_SITE = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Dataset:
    """One public data set.

    Attributes:
        folder: the repository, commit and folder that hold its files.
        parts: the file of each part of the published split.
        checksums: the SHA-256 of every file, side tables included.
        format: the layout, where the files do not tell it.
    """

    name: str
    description: str
    credit: str
    terms: str
    folder: str
    parts: Mapping[str, str]
    checksums: Mapping[str, str]
    format: str | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.description}\n  Credit: {self.credit}\n  Terms: {self.terms}"


_ENTRIES = tomllib.loads((resources.files("jaxkt.data") / "datasets.toml").read_text("utf-8"))
CATALOGUE = {name: Dataset(name, **entry) for name, entry in _ENTRIES.items()}


def names() -> list[str]:
    return list(CATALOGUE)


def info(name: str) -> Dataset:
    """What a data set holds, who collected it, and on what terms it may be used."""
    if name not in CATALOGUE:
        raise InputError(f"There is no data set {name!r}. Choose from {', '.join(CATALOGUE)}.")
    return CATALOGUE[name]


def fetch(name: str, cache: str | os.PathLike[str] | None = None) -> dict[str, Path]:
    """The file of each part. Missing or damaged files are downloaded; credit and terms go to stderr."""
    import pooch

    dataset = info(name)
    print(dataset, file=sys.stderr)
    cache = cache or os.environ.get("JAXKT_DATASETS") or pooch.os_cache("jaxkt") / "datasets"
    folder = Path(cache).expanduser() / name
    address = f"{(os.environ.get('JAXKT_MIRROR') or _SITE).rstrip('/')}/{dataset.folder}/"
    store = pooch.create(folder, address, registry=dict(dataset.checksums))
    for file in dataset.checksums:
        try:
            store.fetch(file, downloader=pooch.HTTPDownloader(chunk_size=2**16, timeout=_TIMEOUT_SECONDS))
        except OSError as error:
            raise InputError(
                f"Cannot fetch {address}{file} ({error}). "
                f"Check the connection, or put the file in {folder} yourself."
            ) from error
        except ValueError as error:
            raise InputError(
                f"{address}{file} does not match its checksum, and was not kept. "
                "Try again, or use another mirror."
            ) from error
    return {part: folder / file for part, file in dataset.parts.items()}


def load(name: str, cache: str | os.PathLike[str] | None = None, **options: Any) -> "dict[str, Responses]":
    """The published parts, under `train`, `valid` and `test` as far as they exist. `options` go to `read`."""
    from jaxkt.data.readers.read import read

    options = {"format": info(name).format, **options}
    return {part: read(path, **options) for part, path in fetch(name, cache).items()}
