"""What every kind of model offers, whether or not it is a filter."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.api.storage.model_folder import write_model
from jaxkt.api.streams import by_parts, one_array, one_table, sum_of_counts
from jaxkt.data.leaks import require_shared_students
from jaxkt.data.responses import Answers, Responses
from jaxkt.data.stream.parts import beside
from jaxkt.data.tables.results import answer_table, warn_of_fewer_answers
from jaxkt.data.tables.skill_names import with_skill_names
from jaxkt.documents import Saved
from jaxkt.errors import InputError
from jaxkt.evaluation.protocols import Protocol

if TYPE_CHECKING:
    import polars as pl

# What only a fitted filter has, and what only a model with declared parameters has.
NEED_A_STATE = (
    "abilities",
    "cohort",
    "item_fit",
    "item_information",
    "mastery",
    "next_items",
    "practice_needed",
    "predictive_check",
    "reliability",
    "restore",
    "simulate",
    "simulate_tests",
    "start",
    "test_information",
    "trajectories",
    "uncertainty",
)
NEED_PARAMETERS = ("param_ids", "parameters", "params", "with_params")


class UnsupportedError(InputError, AttributeError):
    """This kind of model lacks the method. As it is an `AttributeError`, `hasattr` is false."""


@dataclass(frozen=True)
class FitSummary:
    """How a fit went, with its doubts as `notes` and the training answers' `log_likelihood`.

    `prior_sds` has the width of each prior that the fit estimated, and `device` says where it ran.
    `miskeyed` has, for each item that abler students get wrong more often, the slope that it would take.
    """

    method: str
    passes: int
    converged: bool
    answers: int
    students: int
    notes: list[str] = field(default_factory=list)
    log_likelihood: float | None = None
    prior_sds: dict[str, float] = field(default_factory=dict)
    device: str = ""
    miskeyed: dict[str, float] = field(default_factory=dict)


class Model(ABC):
    """Settings that can be fitted. A `Filter` becomes one by itself; other kinds of model subclass this.

    Subclass it as a frozen dataclass of settings.
    """

    default_protocol = "next"
    streams = False  # if so, `fit` takes a `Stream` to train on

    @property
    def definition(self) -> Any:
        """The object that the user built, whose class and fields are saved as the model's settings."""
        return self

    @property
    def needed_columns(self) -> tuple[str, ...]:
        """Columns to keep when a file is read for this model."""
        return ()

    @abstractmethod
    def fit(self, train: Responses, valid: Responses | None, seed: int) -> "FittedModel": ...

    def restore(self, saved: Saved) -> "FittedModel":
        """The inverse of `FittedModel.export`."""
        raise InputError(f"{type(self).__name__} cannot be loaded from disk.")

    def open(self, source: Any, stream: bool | None = None) -> Any:
        """`source` as `Responses` or a `Stream`, read with default options if it is a path or a table."""
        if isinstance(source, Answers):
            return source
        from jaxkt.data.readers.read import read

        return read(source, columns=list(self.needed_columns), stream=stream)

    def read(self, source: Any) -> Responses:
        """The same, in memory."""
        return self.open(source, stream=False).load()


class FittedModel(ABC):
    """A `Predictor`, with the conveniences built on it.

    Data may be `Responses`, a `Stream`, a path or a table. For a stream, tables are Polars lazy frames.
    """

    model: Model
    summary: FitSummary | None = None

    @abstractmethod
    def probabilities(self, history: Responses | None, targets: Responses) -> np.ndarray:
        """See `Predictor`."""

    def audit(self, data: Responses) -> dict[str, Any]:
        """Counts that a reader of this model's scores on `data` should know."""
        return {}

    def warn_of_unseen(self, data: Answers) -> None:
        """Say so if the model knows too few of the ids in `data`."""
        return

    @property
    def skill_text(self) -> Mapping[str, str]:
        """The names of the skills that it was fitted on."""
        return {}

    def with_skill_names(self, table: "pl.DataFrame", data: Answers | None = None) -> "pl.DataFrame":
        """`table`, with the names of its skills, as far as the model or `data` has any."""
        return with_skill_names(table, {**self.skill_text, **(data.bank.skill_text if data else {})})

    @property
    def fit_counts(self) -> Mapping[str, int]:
        """What the fit spent that the user may pay for, such as tokens."""
        return {}

    def export(self) -> Saved:
        raise InputError(f"{type(self.model).__name__} cannot be saved.")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model to `folder`, replacing any saved model there. It is never left half written."""
        write_model(folder, self.model, self.export())

    def predict(
        self,
        data: Any,
        history: Any = None,
        *,
        protocol: str | None = None,
        seen: int | None = None,
        targets: int | None = None,
    ) -> np.ndarray:
        """P(correct) before each answer, in source order; NaN for answers that the protocol does not ask.

        Rows that were merged or dropped have no entry, which a `DataWarning` points out.

        Args:
            history: earlier answers of these students.
            protocol, seen, targets: see `Protocol`.
        """
        data, history = self.open(data, history)
        rule = Protocol.of(protocol or self.model.default_protocol, seen, targets).over(data)
        warn_of_fewer_answers(data)
        parts = ((part, rule.predict(self, part, earlier)) for part, earlier in beside(data, history))
        return one_array(data, parts)

    @by_parts("source_row")
    def trace(self, data: Any, history: Any = None) -> "pl.DataFrame":
        """One row an answer, in source order, with its ids, `p_correct`, and that one's 90% interval."""
        return answer_table(data, self._trace_columns(data, history))

    def _trace_columns(self, data: Responses, history: Responses | None) -> dict[str, np.ndarray]:
        p_correct = Protocol.of(self.model.default_protocol).predict(self, data, history)
        missing = np.full(len(data), np.nan)
        return {"p_correct": p_correct, "lower": missing, "upper": missing}

    def open(self, data: Any, history: Any = None) -> tuple[Answers, Answers | None]:
        """Both as `Responses` or as streams, with the columns that the model needs."""
        data = self.model.open(data)
        self.warn_of_unseen(data)
        return data, None if history is None else self.model.open(history)

    def read(self, data: Any, history: Any = None) -> tuple[Responses, Responses | None]:
        """The same, in memory."""
        data = self.model.read(data)
        self.warn_of_unseen(data)
        if history is None:
            return data, None
        history = self.model.read(history)
        require_shared_students(history, data)
        return data, history

    # A type checker that saw this method would accept any attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Says why this kind of model lacks what others have."""
            if name in NEED_A_STATE:
                raise UnsupportedError(
                    f"{type(self.model.definition).__name__} keeps no state of a student, so it only "
                    "predicts. For mastery, live use, uncertainty or simulation, choose a filter such as "
                    "kalman."
                )
            # Python also comes here when a property raises an AttributeError, which must not be hidden.
            if name in NEED_PARAMETERS and not hasattr(type(self), name):
                raise UnsupportedError(f"{type(self.model.definition).__name__} has no table of parameters.")
            return object.__getattribute__(self, name)


def prediction_table(
    fitted: FittedModel, data: Answers, history: Answers | None, rule: Protocol
) -> tuple[Any, dict[str, Any]]:
    """The answers with their `p_correct`, and the `audit` of those that were asked."""
    counts: dict[str, Any] = {}
    rule = rule.over(data)

    def tables() -> Iterator[tuple[Responses, "pl.DataFrame"]]:
        for part, earlier in beside(data, history):
            table = answer_table(part, {"p_correct": rule.predict(fitted, part, earlier)})
            asked = part.take(rule.asked(part))
            left_out = {"students_left_out": part.n_students - asked.n_students}
            counts.update(sum_of_counts(counts, fitted.audit(asked) | left_out))
            yield part, fitted.with_skill_names(table, part)

    return one_table(data, tables(), "source_row"), counts
