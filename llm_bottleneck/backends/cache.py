"""Replies on disk. Prompts, models and endpoints are stored only as a hash."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from jaxkt import InputError

FOLDER_VARIABLE = "LLM_BOTTLENECK_CACHE"
_FILE = "replies-1.sqlite"  # the number changes whenever replies are read differently
_SECONDS_TO_WAIT_FOR_OTHER_RUNS = 60


def key_of(values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class Cache:
    """Each reply is committed as it arrives. With no `folder`, replies last as long as this object."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    @classmethod
    def of(cls, setting: Any) -> "Cache":
        """From a folder, `"default"`, or None or `"off"` for none."""
        if setting in ("default", True):
            setting = os.environ.get(FOLDER_VARIABLE) or user_cache_path("jaxkt") / "replies"
        off = not setting or str(setting).lower() in ("off", "false", "none")
        return cls(None if off else Path(setting).expanduser())

    def get(self, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        with self._database() as database:
            query = "SELECT key, value FROM replies WHERE key IN (SELECT value FROM json_each(?))"
            return {key: json.loads(value) for key, value in database.execute(query, [json.dumps(keys)])}

    def put(self, key: str, value: dict[str, Any]) -> None:
        with self._database() as database:
            database.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", [key, json.dumps(value)])

    def close(self) -> None:
        if connection := vars(self).pop("_connection", None):
            connection.close()

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / _FILE).touch(0o600)  # summaries describe students
        path = ":memory:" if self.folder is None else self.folder / _FILE
        connection = sqlite3.connect(path, _SECONDS_TO_WAIT_FOR_OTHER_RUNS)
        connection.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, value TEXT)")
        return connection

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connection as transaction:
                yield transaction
        except (OSError, sqlite3.Error, json.JSONDecodeError) as error:
            raise InputError(
                f"Cannot use the cache {Path(self.folder or '', _FILE)}: {error}. "
                "Delete that file, or set cache to another folder or to off."
            ) from error
