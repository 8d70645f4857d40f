"""What the bottleneck and the Direct baseline do alike: calibrating, predicting and saving."""

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import islice
from types import SimpleNamespace
from typing import Any, Self, TypeVar

import numpy as np

from jaxkt import InputError
from jaxkt.extension import BLANK, FittedModel, Protocol, Responses, Saved, join
from llm_bottleneck.backends.interface import Backend
from llm_bottleneck.calibration import Calibration, calibration_sample, fit_calibration
from llm_bottleneck.decoder import Decoder
from llm_bottleneck.encoders.given import read_texts
from llm_bottleneck.language.cases import PredictionCase, Transcript, require_text
from llm_bottleneck.run import LanguageRun
from llm_bottleneck.settings import LanguageModelSettings, cost_of

Item = TypeVar("Item")

_HISTORIES_AT_ONCE = 256  # enough to fill batches, and few enough that their prompts fit in memory
ABOUT_STUDENTS = ("history_notes", "summary_notes", "summaries")
ENDPOINT_VARIABLE = "LLM_BOTTLENECK_ENDPOINT"


class LanguageModel(LanguageModelSettings):
    """A `Model` that predicts by asking a language model."""

    @abstractmethod
    def prepared(self, train: Responses | None, valid: Responses | None, seed: int) -> "FittedLanguageModel":
        """The model before calibration."""

    def fit(self, train: Responses, valid: Responses | None, seed: int) -> "FittedLanguageModel":
        """No weights change. This learns the base rate, and any calibration or belief."""
        with self.running(seed) as run:
            return self.prepared(train, valid, seed).fitted_on(run, train)

    def restore(self, saved: Saved) -> "FittedLanguageModel":
        model = self
        if saved.details["served"] and self.endpoint is None:
            if not os.environ.get(ENDPOINT_VARIABLE):
                raise InputError(
                    "This model was fitted at an endpoint, and a saved file never names one. "
                    f"Put its address in the environment variable {ENDPOINT_VARIABLE}."
                )
            model = replace(self, endpoint=os.environ[ENDPOINT_VARIABLE])
        return model.restored(saved).with_details(saved.details)

    def restored(self, saved: Saved) -> "FittedLanguageModel":
        return self.prepared(None, None, 0)

    def estimate(
        self,
        data: Any,
        train: Any = None,
        *,
        protocol: str | None = None,
        seen: int | None = None,
        targets: int | None = None,
        seed: int = 0,
    ) -> dict[str, int]:
        """The requests and tokens that fitting on `train` and predicting `data` would take. Nothing is sent.

        What is in the cache is left out, and every reply is taken to be as long as it may be.
        """
        rule = Protocol.of(protocol or self.default_protocol, seen, targets)
        train = None if train is None else self.read(train)
        with self.running(seed, dry=True) as run:
            fitted = self.prepared(train, None, seed)
            fitted = fitted if train is None else fitted.fitted_on(run, train)
            rule.predict(fitted.within(run), self.read(data))
        return cost_of(run.counts)


@dataclass(frozen=True, eq=False)
class FittedLanguageModel(FittedModel):
    """A language model with what it learned from the training students.

    Attributes:
    base_rate: the training students' share of right answers, which stands in for an unreadable reply.
    usage: the requests, tokens and doubtful replies of the latest call.
    """

    model: LanguageModel
    seed: int = 0
    base_rate: float = np.nan
    calibration: Calibration = field(default_factory=Calibration)
    fit_usage: Mapping[str, int] = field(default_factory=dict, repr=False)
    usage: Counter[str] = field(default_factory=Counter, repr=False)

    @abstractmethod
    def log_odds(self, run: LanguageRun, cases: Sequence[PredictionCase]) -> list[np.ndarray]:
        """For each case, as `Decoder` gives them."""

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.model.backends["decoder"], self.model.wording, self.model.cot)

    @cached_property
    def history_notes(self) -> dict[str, str]:
        return read_texts(self.model.history_notes, "notes")

    @property
    def noted_students(self) -> set[str]:
        return set(self.history_notes)

    def probabilities(self, history: Responses | None, targets: Responses) -> np.ndarray:
        with self.running() as run:
            return self._probabilities(run, history, targets)

    def within(self, run: LanguageRun) -> SimpleNamespace:
        """This model as a `Predictor` whose work is part of `run`."""
        return SimpleNamespace(probabilities=partial(self._probabilities, run))

    @property
    def fit_counts(self) -> Mapping[str, int]:
        return self.fit_usage

    def audit(self, data: Responses) -> dict[str, Any]:
        return {**cost_of(self.usage), **+self.usage, **self.fit_usage}

    def fitted_on(self, run: LanguageRun, train: Responses) -> Self:
        require_text(train)
        outcomes = train.correct[train.correct != BLANK]
        if not len(outcomes):
            raise InputError("The training data has no answer with an outcome. Check its column of outcomes.")
        fitted = replace(self, base_rate=float(outcomes.mean()))
        if not self.model.calibrate:
            return fitted
        data, asked = calibration_sample(train, self.model.calibrate, self.model.calibration_seen, self.seed)
        shown = replace(data, correct=np.where(asked, np.int8(BLANK), data.correct))
        calibration = fit_calibration(self._log_odds_of(run, shown, asked), data.correct[asked])
        spent = {f"calibration_{name}": count for name, count in cost_of(run.counts).items()}
        return replace(fitted, calibration=calibration, fit_usage=spent)

    def export(self) -> Saved:
        for setting in fields(self.model):
            value = getattr(self.model, setting.name)
            if isinstance(value, Backend):
                raise InputError(f"Cannot save {setting.name} as an object. Give its name instead.")
            if setting.name in ABOUT_STUDENTS and value is not None:
                raise InputError(
                    f"Cannot save a model with {setting.name}, which are about particular students. "
                    "Save it without, or score it with compare."
                )
        details = {"seed": self.seed, "base_rate": self.base_rate, "calibration": list(self.calibration)}
        return Saved({**details, "served": self.model.endpoint is not None}, {})

    def with_details(self, details: Mapping[str, Any]) -> Self:
        calibration = Calibration(*details["calibration"])
        return replace(self, seed=details["seed"], base_rate=details["base_rate"], calibration=calibration)

    @contextmanager
    def running(self, dry: bool = False) -> Iterator[LanguageRun]:
        self.usage.clear()
        with self.model.running(self.seed, dry) as run:
            run.counts = self.usage
            yield run

    def transcript(self, run: LanguageRun, data: Responses) -> Transcript:
        self.count_notes(run, data)
        return self.model.transcript(data)

    def count_notes(self, run: LanguageRun, data: Responses) -> None:
        if noted := self.noted_students:
            if noted.isdisjoint(data.students.texts):
                raise InputError(
                    "None of the notes is about a student in the data. Use the same ids in both."
                )
            present = (data.students.texts[code] for code in data.student[data.starts])
            run.counts["students_with_notes"] += len(noted.intersection(present))

    def chances(self, run: LanguageRun, log_odds: np.ndarray, unreadable_as: float) -> np.ndarray:
        """If any reply came without log-probabilities, all become hard: a mixture has no honest AUC."""
        unreadable = np.isnan(log_odds)
        run.counts["unreadable_answers"] += int(unreadable.sum())
        if unreadable.any() and (unreadable.all() or np.isnan(unreadable_as)):
            raise InputError(
                f"{unreadable.sum():,} of the decoder's {len(log_odds):,} replies were neither Yes nor No. "
                "If it reasons before it replies, allow it thinking_tokens; or choose another model."
            )
        if np.isinf(log_odds).any():
            return np.where(unreadable, unreadable_as >= 0.5, log_odds >= 0).astype(np.float64)
        return np.where(unreadable, unreadable_as, self.calibration(log_odds))

    def _probabilities(self, run: LanguageRun, history: Responses | None, targets: Responses) -> np.ndarray:
        both, is_target = join(history, targets)
        return self.chances(run, self._log_odds_of(run, both, is_target), self.base_rate)

    def _log_odds_of(self, run: LanguageRun, data: Responses, asked: np.ndarray) -> np.ndarray:
        log_odds = np.empty(len(data))
        for cases in in_groups(self.transcript(run, data).cases(asked)):
            for case, values in zip(cases, self.log_odds(run, cases), strict=True):
                log_odds[case.rows] = values
        return log_odds[asked]


def in_groups(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while group := list(islice(remaining, _HISTORIES_AT_ONCE)):
        yield group
