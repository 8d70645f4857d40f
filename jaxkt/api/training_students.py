"""Enough about a model's training students to notice one in test data, without saving their ids."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from jaxkt.data.answers import Answers
from jaxkt.data.responses import Responses


@dataclass(frozen=True)
class TrainingStudents:
    """Hashed when first needed, as that can take longer than the fit."""

    make_hashes: Callable[[], np.ndarray]

    @classmethod
    def of(cls, data: Answers) -> "TrainingStudents":
        return cls(partial(_hashes, data.students.ids[data.present]))

    @cached_property
    def hashes(self) -> np.ndarray:
        return np.sort(self.make_hashes())

    def count_in(self, data: Responses) -> int:
        theirs = self.of(data).hashes
        return int((self.hashes.searchsorted(theirs, "right") - self.hashes.searchsorted(theirs)).sum())


def _hashes(ids: np.ndarray) -> np.ndarray:
    digests = (hashlib.blake2b(str(name).encode(), digest_size=8).digest() for name in ids.tolist())
    return np.frombuffer(b"".join(digests), "<i8")
