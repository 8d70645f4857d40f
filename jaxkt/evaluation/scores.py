"""Scores for one or several models' predictions of the same answers."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxkt.data.responses import BLANK, Answers, Responses
from jaxkt.errors import InputError
from jaxkt.evaluation.metrics import METRICS, Bootstrap, Resamples, Tally, with_interval
from jaxkt.evaluation.protocols import Protocol

COMPARED = ("auc", "log_loss", "accuracy")
NOTHING_TO_SCORE = "There is nothing to score: no answer has an outcome. Use predict for such data."


class Evaluation(dict[str, Any]):
    """Metrics with their 95% intervals (`auc`, `auc_lower`, `auc_upper`, ...) and counts of what was scored.

    It is a flat dictionary whose entries can also be read as attributes.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Predicted(NamedTuple):
    """Some students' answers, and by model the predictions of them: `[answers]`, or `[seeds, answers]`.

    `ceiling` has the best possible predictions, where they are known.
    """

    data: Responses
    predictions: Mapping[str, np.ndarray]
    ceiling: np.ndarray | None = None


def scored_rows(data: Responses, protocol: Protocol) -> np.ndarray:
    """A mask of the answers that count."""
    answered = data.correct != BLANK
    if not answered.any() and not protocol.in_parts:
        raise InputError(NOTHING_TO_SCORE)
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
    """`score_parts`, for a table in memory."""
    return score_parts(data, [Predicted(data, predictions, ceiling)], protocol, seed)


def score_parts(
    data: Answers, parts: Iterable[Predicted], protocol: Protocol, seed: int = 0
) -> dict[str, Evaluation]:
    """Score each model's predictions of the `parts` of `data`, on one set of resamples of the students.

    With several models, each also gets its paired differences from the one with the lowest log-loss.
    A model that gives only 0 and 1 has `hard_answers`, and no metric but accuracy. With several seeds, each
    metric is the mean over them. Any ceiling's scores go beside each model's.
    """
    protocol = protocol.over(data)
    whole = isinstance(data, Responses)
    by_part = data.each(lambda part: part.take(scored_rows(part, protocol)).present)
    students = np.sort(np.concatenate(list(by_part)))
    if not len(students):
        raise InputError(NOTHING_TO_SCORE)
    resamples = Resamples.of(students, seed)
    tallies: dict[str, list[Tally]] = {}
    hard: dict[str, bool] = {}
    ceiling: Tally | None = Tally(whole)
    outcomes = np.zeros(2, int)
    blank = 0
    for part, predictions, best_possible in parts:
        rows = scored_rows(part, protocol)
        blank += int((part.correct == BLANK).sum())
        if not rows.any():
            continue
        bootstrap = Bootstrap(part.student[rows], part.correct[rows], resamples)
        outcomes += np.bincount(bootstrap.correct, minlength=2)
        for name, given in predictions.items():
            by_seed = np.atleast_2d(given)
            if name not in tallies:
                tallies[name] = [Tally(whole) for _ in by_seed]
                hard[name] = True
            for tally, p in zip(tallies[name], by_seed, strict=True):
                require_probabilities(name, part, p, rows)
                tally.add(bootstrap, p[rows])
            hard[name] = hard[name] and bool(np.isin(given[..., rows], (0, 1)).all())
        if ceiling is None or best_possible is None:
            ceiling = None
        else:
            ceiling.add(bootstrap, best_possible[rows])
    shared: dict[str, Any] = {"majority_rate": float(outcomes.max() / outcomes.sum())}
    if ceiling is not None:
        shared |= {
            f"ceiling_{key}": with_interval(key, values)[key] for key, values in ceiling.metrics().items()
        }
    shared |= {
        "protocol": protocol.name,
        "answers": int(outcomes.sum()),
        "students": len(students),
        "students_left_out": data.n_students - len(students),
        "blank_answers": blank,
    }
    return _evaluations(tallies, hard, shared)


def _evaluations(
    tallies: Mapping[str, list[Tally]], hard: Mapping[str, bool], shared: Mapping[str, Any]
) -> dict[str, Evaluation]:
    metrics = {}
    doubts: dict[str, dict[str, float | None]] = {name: {} for name in tallies}
    for name, of_seeds in tallies.items():
        by_seed = [tally.metrics() for tally in of_seeds]
        metrics[name] = {key: np.mean([each[key] for each in by_seed], axis=0) for key in METRICS}
        if len(by_seed) > 1:
            sd = float(np.std([each["auc"][0] for each in by_seed], ddof=1))
            doubts[name]["auc_seed_sd"] = None if hard[name] or np.isnan(sd) else sd
        error = of_seeds[0].auc_error
        if error is not None:
            doubts[name]["auc_error"] = error
    # Among hard answers, the lowest log-loss is the highest accuracy.
    best = min(metrics, key=lambda name: (hard[name], metrics[name]["log_loss"][0]))
    for name in filter(hard.get, metrics):
        metrics[name] |= {key: values * np.nan for key, values in metrics[name].items() if key != "accuracy"}
    evaluations = {}
    for name, values in metrics.items():
        evaluation = evaluations[name] = Evaluation()
        for metric, resampled in values.items():
            evaluation.update(with_interval(metric, resampled))
        for metric in COMPARED if len(metrics) > 1 else ():
            evaluation.update(with_interval(f"{metric}_gap", values[metric] - metrics[best][metric]))
        evaluation.update({**doubts[name], **shared}, hard_answers=hard[name])
    return evaluations
