"""What every kind of model offers, whether or not it is a filter."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.api.storage.model_folder import write_model
from jaxkt.api.streams import added, by_parts, one_array, one_table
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

    def named(
        self, table: "pl.DataFrame", data: Answers | None = None, column: str = "skill"
    ) -> "pl.DataFrame":
        """`table`, with the names of its skills, as far as the model or `data` has any."""
        return with_skill_names(table, {**self.skill_text, **(data.bank.skill_text if data else {})}, column)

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
        return one_array(data, ((pair[0], rule.predict(self, *pair)) for pair in beside(data, history)))

    @by_parts("source_row")
    def trace(self, data: Any, history: Any = None) -> "pl.DataFrame":
        """One row an answer, in source order, with its ids, `p_correct`, and that one's 90% interval."""
        p = Protocol.of(self.model.default_protocol).predict(self, data, history)
        return answer_table(data, {"p_correct": p, "lower": p * np.nan, "upper": p * np.nan})

    def mastery(self, *_: Any, **__: Any) -> Any:
        raise InputError(
            f"{type(self.model.definition).__name__} keeps no state of a student, so it only predicts. "
            "For mastery, live use, uncertainty or simulation, choose a filter such as kalman."
        )

    start = cohort = restore = uncertainty = simulate = predictive_check = mastery
    trajectories = practice_needed = next_items = simulate_tests = mastery
    abilities = reliability = item_fit = item_information = test_information = mastery

    def parameters(self, by: str | None = None) -> "pl.DataFrame":
        raise InputError(f"{type(self.model.definition).__name__} has no table of parameters.")

    def open(self, data: Any, history: Any = None) -> tuple[Answers, Answers | None]:
        data = self.model.open(data)
        self.warn_of_unseen(data)
        return data, None if history is None else self.model.open(history)

    def read(self, data: Any, history: Any = None) -> tuple[Responses, Responses | None]:
        data, history = self.model.read(data), None if history is None else self.model.read(history)
        self.warn_of_unseen(data)
        if history is not None:
            require_shared_students(history, data)
        return data, history


def prediction_table(
    fitted: FittedModel, data: Answers, history: Answers | None, rule: Protocol
) -> tuple[Any, dict[str, Any]]:
    """The answers with their `p_correct`, and the `audit` of those that were asked."""
    counts: dict[str, Any] = {}
    rule = rule.over(data)

    def table(part: Responses, earlier: Responses | None) -> Any:
        p, asked = rule.predict(fitted, part, earlier), part.take(rule.asked(part))
        left_out = {"students_left_out": part.n_students - asked.n_students}
        counts.update(added(counts, fitted.audit(asked) | left_out))
        return fitted.named(answer_table(part, {"p_correct": p}), part)

    return one_table(data, ((pair[0], table(*pair)) for pair in beside(data, history)), "source_row"), counts
