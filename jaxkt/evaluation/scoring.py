"""Scores for one or several models' predictions of the same answers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxkt.data.responses import BLANK, Responses
from jaxkt.errors import InputError
from jaxkt.evaluation.metrics import Bootstrap, with_interval
from jaxkt.evaluation.protocols import Protocol

COMPARED = ("auc", "log_loss")


class Evaluation(dict[str, Any]):
    """Metrics with their 95% intervals (`auc`, `auc_lower`, `auc_upper`, ...) and counts of what was scored.

    It is a flat dictionary whose entries can also be read as attributes.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def scored_rows(data: Responses, protocol: Protocol) -> np.ndarray:
    """A mask of the answers that count."""
    answered = data.correct != BLANK
    if not answered.any():
        raise InputError("There is nothing to score: no answer has an outcome. Use predict for such data.")
    return answered & protocol.asked(data)


def score(
    data: Responses, predictions: Mapping[str, np.ndarray], protocol: Protocol, seed: int = 0
) -> dict[str, Evaluation]:
    """Score each model's predictions, given in the order of `data`, on one set of resamples of the students.

    With several models, each also gets its paired differences from the one with the lowest log-loss.
    """
    rows = scored_rows(data, protocol)
    bootstrap = Bootstrap(data.student[rows], data.correct[rows], seed)
    metrics = {}
    for name, p in predictions.items():
        unusable = rows & ~((p >= 0) & (p <= 1))
        if unusable.any():
            raise InputError(
                f"{name} predicted {p[unusable][0]} for source row {data.source_row[unusable][0]}, which is "
                "no probability. Check the model's equations."
            )
        metrics[name] = bootstrap.metrics(p[rows])
    best = min(metrics, key=lambda name: metrics[name]["log_loss"][0])
    counts = {
        "protocol": protocol.name,
        "answers": int(rows.sum()),
        "students": bootstrap.students,
        "students_left_out": data.n_students - bootstrap.students,
        "blank_answers": int((data.correct == BLANK).sum()),
    }
    evaluations = {}
    for name, values in metrics.items():
        evaluation = evaluations[name] = Evaluation()
        for metric, resampled in values.items():
            evaluation.update(with_interval(metric, resampled))
        for metric in COMPARED if len(metrics) > 1 else ():
            evaluation.update(with_interval(f"{metric}_gap", values[metric] - metrics[best][metric]))
        evaluation.update(counts)
    return evaluations
