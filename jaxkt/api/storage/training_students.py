"""Enough about a model's training students to notice one in test data, without giving their ids away.

Ids are easy to guess, so a hash alone would hide nothing, even with a salt. Saved hashes therefore also
depend on a secret that stays with the user.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from jaxkt.data.responses import Answers, Responses

SECRET_VARIABLE = "JAXKT_SECRET"


@dataclass(frozen=True)
class TrainingStudents:
    """Hashed when first needed, as that can take longer than the fit.

    Attributes:
        seal: for hashes that were saved, their `salt`, and a `check` by which the right secret is known.
    """

    make_hashes: Callable[[], np.ndarray]
    seal: dict[str, str] | None = None

    @classmethod
    def of(cls, data: Answers) -> "TrainingStudents":
        return cls(partial(_id_hashes, data.students.ids[data.present]))

    @cached_property
    def hashes(self) -> np.ndarray:
        return np.sort(self.make_hashes())

    def sealed(self) -> "TrainingStudents":
        """The same students, in the form in which they may be saved."""
        if self.seal is not None or not len(self.hashes):
            return self
        salt = secrets.token_hex(16)
        key = _key(_secret() or _new_secret(), salt)
        return TrainingStudents(partial(_keyed, self.hashes, key), {"salt": salt, "check": _check(key)})

    def count_in(self, data: Responses) -> int | None:
        """How many are in `data`; None if they were saved under another secret than this user's."""
        theirs = self.of(data).hashes
        if self.seal is not None:
            key = _key(_secret() or "", self.seal["salt"])
            if _check(key) != self.seal["check"]:
                return None
            theirs = _keyed(theirs, key)
        matches = self.hashes.searchsorted(theirs, "right") - self.hashes.searchsorted(theirs, "left")
        return int(matches.sum())


def _id_hashes(ids: np.ndarray) -> np.ndarray:
    return _hashes(str(name).encode() for name in ids.tolist())


def _keyed(hashes: np.ndarray, key: bytes) -> np.ndarray:
    return _hashes((b"%d" % number for number in hashes.tolist()), key)


def _hashes(values: Iterable[bytes], key: bytes = b"") -> np.ndarray:
    digests = (hashlib.blake2b(value, digest_size=8, key=key).digest() for value in values)
    return np.frombuffer(b"".join(digests), "<i8")


def _key(secret: str, salt: str) -> bytes:
    return hashlib.sha256(f"{salt} {secret}".encode()).digest()


def _check(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:16]


def _secret_path() -> Path:
    from platformdirs import user_config_path

    return user_config_path("jaxkt") / "secret"


def _secret() -> str | None:
    if given := os.environ.get(SECRET_VARIABLE):
        return given
    with suppress(OSError):
        return _secret_path().read_text().strip()
    return None


def _new_secret() -> str:
    """Where it cannot be kept, the hashes are still safe, and only the count of students is lost."""
    path, secret = _secret_path(), secrets.token_hex(32)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "x", opener=partial(os.open, mode=0o600)) as file:
            file.write(secret)
    return _secret() or secret
