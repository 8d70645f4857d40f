"""Whether answers simulated from a model look like the real ones."""

import numbers
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from jaxkt.data.responses import BLANK, Responses
from jaxkt.errors import InputError
from jaxkt.settings import require_seed

if TYPE_CHECKING:
    from jaxkt.api.fitted_filter import FittedFilter

Statistic = Callable[[Responses], float]


def _spread(data: Responses, codes: np.ndarray) -> float:
    """The sd over the answers of their student's, or item's, share of right answers."""
    return float((np.bincount(codes, data.correct)[codes] / np.bincount(codes)[codes]).std())


def _by_skill(data: Responses) -> tuple[np.ndarray, np.ndarray]:
    """Outcomes by student, skill and order, and whether each begins such a run."""
    order = np.lexsort([data.combination, data.student])
    opens = (np.diff(data.student[order], prepend=-1) != 0) | (
        np.diff(data.combination[order], prepend=-1) != 0
    )
    return data.correct[order], opens


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _after(data: Responses, outcome: int) -> float:
    correct, opens = _by_skill(data)
    return _mean(correct[~opens & (np.roll(correct, 1) == outcome)])


def _first_tries(data: Responses) -> float:
    correct, opens = _by_skill(data)
    return _mean(correct[opens])


STATISTICS: dict[str, Statistic] = {
    "share right": lambda data: _mean(data.correct),
    "spread of students": lambda data: _spread(data, data.student),
    "spread of items": lambda data: _spread(data, data.item),
    "right on a skill's first answer": _first_tries,
    "right after a right answer": lambda data: _after(data, 1),
    "right after a wrong answer": lambda data: _after(data, 0),
}


def check_table(
    fitted: "FittedFilter",
    data: Responses,
    statistics: Mapping[str, Statistic] | None,
    replicates: int,
    seed: int,
) -> pl.DataFrame:
    require_seed(seed)
    if not isinstance(replicates, numbers.Integral) or replicates < 20:
        raise InputError(f"replicates must be a whole number of at least 20, not {replicates!r}.")
    data, chosen = data.take(data.correct != BLANK), statistics or STATISTICS
    if not len(data):
        raise InputError("A check needs answers with outcomes.")

    def measured(answers: Responses) -> list[float]:
        return [float(statistic(answers)) for statistic in chosen.values()]

    seeds = np.random.default_rng(seed).integers(2**32, size=replicates).tolist()
    observed, simulated = (
        np.array(measured(data)),
        np.array([measured(fitted.simulate(data, seed=own)) for own in seeds]),
    )
    tail = np.minimum((simulated <= observed).sum(axis=0), (simulated >= observed).sum(axis=0))
    lower, middle, upper = np.quantile(simulated, [0.025, 0.5, 0.975], axis=0)
    p = np.where(np.isnan(observed + middle), np.nan, np.minimum(2 * (tail + 1) / (replicates + 1), 1))
    columns = {"observed": observed, "expected": middle, "lower": lower, "upper": upper, "p_value": p}
    return pl.DataFrame({"statistic": list(chosen), **columns}, nan_to_null=True)
