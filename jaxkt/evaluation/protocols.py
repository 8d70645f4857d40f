"""Which answers are predicted, and from what."""

import typing
from dataclasses import dataclass, field, replace

import numpy as np

from jaxkt.data.history import join
from jaxkt.data.responses import BLANK, Answers, Responses
from jaxkt.data.sort import run_starts
from jaxkt.errors import InputError

NAMES = ("next", "next-step", "holdout")
SEEN = 50
TARGETS = 4


class Predictor(typing.Protocol):
    """All that evaluation knows of a model."""

    def probabilities(self, history: Responses | None, targets: Responses) -> np.ndarray:
        """P(correct) for each row of `targets`, in the table's own order.

        Each is predicted from that student's `history` and earlier targets. A blank outcome tells nothing.
        """
        ...


@dataclass(frozen=True)
class Protocol:
    """A rule of evaluation.

    Attributes:
        name: `next` predicts each answer from all earlier ones, and `next-step` from earlier steps only.
            `holdout` shows each student's first `seen` answers, and asks for the next `targets` without
            their outcomes. Students with fewer answers are left out.
        in_parts: it is applied to parts of the data, which may each lack students with enough answers.
    """

    name: str = "next"
    seen: int = SEEN
    targets: int = TARGETS
    in_parts: bool = field(default=False, repr=False)

    @classmethod
    def of(cls, name: str, seen: int | None = None, targets: int | None = None) -> "Protocol":
        if name not in NAMES:
            raise InputError(f"There is no protocol {name!r}. Choose from {', '.join(NAMES)}.")
        if name != "holdout" and (seen, targets) != (None, None):
            raise InputError("seen and targets belong to the holdout protocol. Choose it, or leave them out.")
        protocol = cls(name, SEEN if seen is None else seen, TARGETS if targets is None else targets)
        if protocol.seen < 0 or protocol.targets < 1:
            raise InputError("seen must be at least 0, and targets at least 1.")
        return protocol

    def over(self, data: Answers) -> "Protocol":
        """This rule, for each of the parts of `data`."""
        if self.name == "holdout" and len(data):
            self._require_enough(max(data.each(lambda part: int(_answered_by_student(part).max()))))
        return replace(self, in_parts=True)

    def _require_enough(self, longest: int) -> None:
        needed = self.seen + self.targets
        if longest < needed:
            raise InputError(
                f"The holdout protocol needs students with {needed} answers (seen plus targets), "
                f"but the longest history has {longest}. Lower seen or targets."
            )

    def asked(self, data: Responses) -> np.ndarray:
        """A mask of the rows that get a prediction."""
        return self._holdout(data)[1] if self.name == "holdout" else np.ones(len(data), bool)

    def predict(self, predictor: Predictor, data: Responses, history: Responses | None = None) -> np.ndarray:
        """P(correct) for each row of `data`, in the table's own order; NaN where it is not a target."""
        if not len(data):
            return np.empty(0)
        if self.name == "holdout":
            return self._predict_holdout(predictor, data, history)
        if self.name == "next-step":
            return _predict_by_step(predictor, data, history)
        return np.asarray(predictor.probabilities(history, data), np.float64)

    def _holdout(self, data: Responses) -> tuple[np.ndarray, np.ndarray]:
        answered = data.correct != BLANK
        before = np.cumsum(answered) - answered
        position = before - np.repeat(before[data.starts], data.lengths)
        total = _answered_by_student(data)
        needed = self.seen + self.targets
        if not self.in_parts:
            self._require_enough(total.max())
        usable = answered & np.repeat(total >= needed, data.lengths) & (position < needed)
        return usable & (position < self.seen), usable & (position >= self.seen)

    def _predict_holdout(
        self, predictor: Predictor, data: Responses, history: Responses | None
    ) -> np.ndarray:
        seen, asked = self._holdout(data)
        if not asked.any():
            return np.full(len(data), np.nan)
        both, is_data = join(history, data)
        shown = ~is_data
        hidden = np.zeros(len(both), bool)
        shown[is_data] = seen
        hidden[is_data] = asked
        p = np.full(len(data), np.nan)
        p[asked] = predictor.probabilities(both.take(shown), both.take(hidden).without_outcomes())
        return p


def _answered_by_student(data: Responses) -> np.ndarray:
    return np.add.reduceat(data.correct != BLANK, data.starts, dtype=np.int64)


def _predict_by_step(predictor: Predictor, data: Responses, history: Responses | None) -> np.ndarray:
    """Each step is asked in full with its outcomes blank, and only then shown."""
    opens = run_starts([data.student, data.step])
    if history is not None and history.students is data.students:
        both, is_data = join(history, data)
        begun = ~is_data[:-1] & is_data[1:] & (np.diff(both.step) == 0) & (np.diff(both.student) == 0)
        if begun.any():
            return _predict_by_step(predictor, both, None)[is_data]
    if opens.all():
        return np.asarray(predictor.probabilities(history, data), np.float64)
    order = np.argsort(np.tile(np.cumsum(opens), 2), kind="stable")
    doubled = data.take(order % len(data))
    asked = order < len(data)
    doubled = replace(doubled, correct=np.where(asked, np.int8(BLANK), doubled.correct))
    return np.asarray(predictor.probabilities(history, doubled), np.float64)[asked]
