"""One model fitted on some students and asked about others, with the result kept on disk if wanted."""

import dataclasses
import inspect
import json
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxkt
from jaxkt.api.bank_storage import bank_to_json
from jaxkt.api.model import Model
from jaxkt.api.registry import class_path, display_name, settings_of
from jaxkt.api.storage import digest
from jaxkt.api.training import fit
from jaxkt.atomic import atomic_path
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.vocabulary import Categories
from jaxkt.evaluation.protocols import Protocol
from jaxkt.evaluation.scoring import require_probabilities


class Run(NamedTuple):
    p: np.ndarray
    fit_seconds: float
    converged: bool
    counts: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Split:
    """Students to fit on and to score. Runs are kept in `folder`, under a hash of all that they depend on."""

    train: Responses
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
                return Run(kept["p"], *json.loads(kept["facts"].item()))
        start = time.perf_counter()
        fitted = fit(model, self.train, seed=seed, progress=self.progress)
        seconds = time.perf_counter() - start
        p = self.rule.predict(fitted, self.test, self.history)
        require_probabilities(display_name(model), self.test, p, self.scored)
        converged = fitted.summary is None or bool(fitted.summary.converged)
        run = Run(p, seconds, converged, fitted.audit(self.test.take(self.scored)))
        if path is not None:
            with atomic_path(path) as scratch:
                np.savez(scratch, p=p, facts=json.dumps(run[1:]))
        return run

    def _path(self, model: Model, seed: int) -> Path | None:
        definition = model.definition
        fields = dataclasses.fields(definition) if dataclasses.is_dataclass(definition) else ()
        # Settings that are never saved cannot be told apart, so a model that has any is always run.
        if self.folder is None or not all(field.metadata.get("saved", True) for field in fields):
            return None
        parts = [definition, *(getattr(definition, field.name) for field in fields)]
        code = [_source(type(part)) for part in parts if part is definition or dataclasses.is_dataclass(part)]
        job = [jaxkt.__version__, class_path(model), code, settings_of(model), repr(self.rule), int(seed)]
        return self.folder / f"{digest([job, self._contents])[:32]}.npz"

    @cached_property
    def _contents(self) -> list[str | None]:
        return [None if data is None else _digest_of(data) for data in (self.train, self.test, self.history)]


def _source(kind: type) -> list[Any]:
    """So that editing a model's file runs it again. In a notebook, the methods' compiled code stands in."""
    try:
        return [inspect.getsource(inspect.getmodule(kind) or kind)]
    except (OSError, TypeError):
        methods = (value.__code__ for value in vars(kind).values() if inspect.isfunction(value))
        return [[code.co_code.hex(), repr(code.co_consts), code.co_names] for code in methods]


def _digest_of(data: Responses) -> str:
    arrays = {
        name: getattr(data, name) for name in ("student", "item", "combination", "correct", "step", "time")
    }
    labels = {}
    for name, column in [*data.columns.items(), *data.groups.items()]:
        key = f"{len(arrays)} {name}"
        arrays[key] = column.codes if isinstance(column, Categories) else column
        labels[key] = column.vocabulary.texts if isinstance(column, Categories) else None
    if features := data.bank.item_features:
        arrays["features"], labels["features"] = features.values, [*features.items.texts, *features.names]
    texts = [data.students.texts, bank_to_json(data.bank), dict(data.bank.item_text), labels]
    return digest(texts, {name: array for name, array in arrays.items() if array is not None})
