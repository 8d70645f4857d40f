"""Scores for one or several models' predictions of the same answers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxkt.data.responses import BLANK, Responses
from jaxkt.errors import InputError
from jaxkt.evaluation.metrics import METRICS, Bootstrap, with_interval
from jaxkt.evaluation.protocols import Protocol

COMPARED = ("auc", "log_loss", "accuracy")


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


def require_probabilities(name: str, data: Responses, p: np.ndarray, rows: np.ndarray) -> None:
    unusable = rows & ~((p >= 0) & (p <= 1))
    if unusable.any():
        raise InputError(
            f"{name} predicted {p[unusable][0]} for source row {data.source_row[unusable][0]}, which is "
            "no probability. Check how it was computed."
        )


def score(
    data: Responses,
    predictions: Mapping[str, np.ndarray],
    protocol: Protocol,
    seed: int = 0,
    ceiling: np.ndarray | None = None,
) -> dict[str, Evaluation]:
    """Score each model's predictions, given in the order of `data`, on one set of resamples of the students.

    With several models, each also gets its paired differences from the one with the lowest log-loss.
    A model that gives only 0 and 1 has `hard_answers`, and no metric but accuracy. Given
    `[seeds, answers]` predictions, each metric is the mean over the seeds.

    Args:
        ceiling: the best possible predictions, where they are known. Their scores go beside each model's.
    """
    rows = scored_rows(data, protocol)
    bootstrap = Bootstrap(data.student[rows], data.correct[rows], seed)
    metrics, hard, spreads = {}, {}, {}
    for name, given in predictions.items():
        by_seed = []
        for p in np.atleast_2d(given):
            require_probabilities(name, data, p, rows)
            by_seed.append(bootstrap.metrics(p[rows]))
        metrics[name] = {key: np.mean([each[key] for each in by_seed], axis=0) for key in METRICS}
        hard[name] = bool(np.isin(given[..., rows], (0, 1)).all())
        if len(by_seed) > 1:
            sd = float(np.std([each["auc"][0] for each in by_seed], ddof=1))
            spreads[name] = {"auc_seed_sd": None if hard[name] or np.isnan(sd) else sd}
    # Among hard answers, the lowest log-loss is the highest accuracy.
    best = min(metrics, key=lambda name: (hard[name], metrics[name]["log_loss"][0]))
    for name in filter(hard.get, metrics):
        metrics[name] |= {key: values * np.nan for key, values in metrics[name].items() if key != "accuracy"}
    share_right = float(data.correct[rows].mean())
    references: dict[str, float | None] = {"majority_rate": max(share_right, 1 - share_right)}
    if ceiling is not None:
        bounds = bootstrap.metrics(ceiling[rows])
        references |= {f"ceiling_{key}": with_interval(key, bounds[key])[key] for key in METRICS}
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
        evaluation.update(spreads.get(name, {}) | references | counts, hard_answers=hard[name])
    return evaluations
