"""Whether answers simulated from a model look like the real ones."""

import numbers
from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from jaxkt.data.responses import BLANK, Responses
from jaxkt.errors import InputError
from jaxkt.settings import require_seed

Statistic = Callable[[Responses], float]
FEWEST_REPLICATES = 20


def _spread(data: Responses, codes: np.ndarray) -> float:
    """The sd over the answers of their student's, or item's, share of right answers."""
    right = np.bincount(codes, data.correct)[codes]
    return float((right / np.bincount(codes)[codes]).std())


def _by_skill(data: Responses) -> tuple[np.ndarray, np.ndarray]:
    """The outcomes sorted by student, skill and order, and a mask of each student's first on a skill."""
    order = np.lexsort([data.combination, data.student])
    new_student = np.diff(data.student[order], prepend=-1) != 0
    new_skill = np.diff(data.combination[order], prepend=-1) != 0
    return data.correct[order], new_student | new_skill


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _after(data: Responses, outcome: int) -> float:
    correct, is_first = _by_skill(data)
    return _mean(correct[~is_first & (np.roll(correct, 1) == outcome)])


def _first_tries(data: Responses) -> float:
    correct, is_first = _by_skill(data)
    return _mean(correct[is_first])


STATISTICS: dict[str, Statistic] = {
    "share right": lambda data: _mean(data.correct),
    "spread of students": lambda data: _spread(data, data.student),
    "spread of items": lambda data: _spread(data, data.item),
    "right on a skill's first answer": _first_tries,
    "right after a right answer": lambda data: _after(data, 1),
    "right after a wrong answer": lambda data: _after(data, 0),
}


def check_table(
    simulate: Callable[[Responses, int], Responses],
    data: Responses,
    statistics: Mapping[str, Statistic] | None,
    replicates: int,
    seed: int,
) -> pl.DataFrame:
    """Each statistic of `data` beside those of its replicates, with a two-sided p-value.

    Args:
        simulate: from questions and a seed, the model's answers to them.
    """
    require_seed(seed)
    if not isinstance(replicates, numbers.Integral) or replicates < FEWEST_REPLICATES:
        raise InputError(
            f"replicates must be a whole number of at least {FEWEST_REPLICATES}, not {replicates!r}."
        )
    data = data.take(data.correct != BLANK)
    if not len(data):
        raise InputError("A check needs answers with outcomes.")
    chosen = statistics or STATISTICS

    def measure(answers: Responses) -> list[float]:
        return [float(statistic(answers)) for statistic in chosen.values()]

    observed = np.array(measure(data))
    seeds = np.random.default_rng(seed).integers(2**32, size=replicates).tolist()
    simulated = np.array([measure(simulate(data, replicate_seed)) for replicate_seed in seeds])
    lower, median, upper = np.quantile(simulated, [0.025, 0.5, 0.975], axis=0)
    tail = np.minimum((simulated <= observed).sum(axis=0), (simulated >= observed).sum(axis=0))
    p_value = np.minimum(2 * (tail + 1) / (replicates + 1), 1)
    p_value[np.isnan(observed) | np.isnan(median)] = np.nan
    columns = {"observed": observed, "expected": median, "lower": lower, "upper": upper, "p_value": p_value}
    return pl.DataFrame({"statistic": list(chosen), **columns}, nan_to_null=True)
