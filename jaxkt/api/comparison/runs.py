"""One model fitted on some students and asked about others, with the result kept on disk if wanted."""

import dataclasses
import json
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxkt.api.fit import fit
from jaxkt.api.model import Model
from jaxkt.api.registry import display_name
from jaxkt.api.storage.fingerprints import data_fingerprint, model_fingerprint
from jaxkt.atomic import atomic_path
from jaxkt.data.responses import BLANK, Answers, Responses
from jaxkt.documents import digest
from jaxkt.evaluation.protocols import Protocol
from jaxkt.evaluation.scores import require_probabilities


class Run(NamedTuple):
    """The predictions `p` of one fit, and the `counts` of its audit."""

    p: np.ndarray
    fit_seconds: float
    converged: bool
    counts: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Split:
    """Students to fit on and to score. Runs are kept in `folder`, under a hash of all that they depend on."""

    train: Answers
    test: Responses
    history: Responses | None
    rule: Protocol
    folder: Path | None
    progress: bool

    @cached_property
    def scored(self) -> np.ndarray:
        return (self.test.correct != BLANK) & self.rule.asked(self.test)

    def run(self, model: Model, seed: int) -> Run:
        path = self._path(model, seed)
        if path is not None:
            # A missing or damaged result is simply made again.
            with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as kept:
                seconds, converged, counts = json.loads(kept["facts"].item())
                return Run(kept["p"], seconds, converged, counts)
        start = time.perf_counter()
        fitted = fit(model, self.train, seed=seed, progress=self.progress)
        seconds = time.perf_counter() - start
        fitted.warn_of_unseen(self.test)
        p = self.rule.predict(fitted, self.test, self.history)
        require_probabilities(display_name(model), self.test, p, self.scored)
        converged = fitted.summary is None or bool(fitted.summary.converged)
        run = Run(p, seconds, converged, fitted.audit(self.test.take(self.scored)))
        if path is not None:
            with atomic_path(path) as scratch:
                np.savez(scratch, p=p, facts=json.dumps([run.fit_seconds, run.converged, run.counts]))
        return run

    def _path(self, model: Model, seed: int) -> Path | None:
        definition = model.definition
        fields = dataclasses.fields(definition) if dataclasses.is_dataclass(definition) else ()
        # Settings that are never saved cannot be told apart, so a model that has any is always run.
        if self.folder is None or not all(field.metadata.get("saved", True) for field in fields):
            return None
        job = [*model_fingerprint(model), repr(self.rule), int(seed)]
        return self.folder / f"{digest([job, self._data_fingerprints])[:32]}.npz"

    @cached_property
    def _data_fingerprints(self) -> list[str | None]:
        return [data_fingerprint(data) for data in (self.train, self.test, self.history)]
