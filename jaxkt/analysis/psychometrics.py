"""Information, item fit and reliability."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import chdtrc, expit

from jaxkt.batching.bound import BoundModel
from jaxkt.batching.runs import probabilities
from jaxkt.core.lookup import Events
from jaxkt.core.params.declaration import ITEM
from jaxkt.core.parts import optional
from jaxkt.data.responses import Responses
from jaxkt.data.tables.results import number_series
from jaxkt.errors import InputError
from jaxkt.fitting.em.marginal import Matrix, population_of
from jaxkt.fitting.information.jacobians import emission, with_jacobian
from jaxkt.live.inputs import as_list

if TYPE_CHECKING:
    import polars as pl

ABILITIES = np.linspace(-4, 4, 33)
NUDGE = 0.01
MOST_GROUPS, ANSWERS_A_GROUP, LEAST_VARIANCE = 10, 40, 3.0
WEIGHTS_AT_ONCE = 1 << 22


def information_table(
    bound: BoundModel, abilities: Sequence[float] | None, items: Sequence[Any] | None, by_item: bool
) -> "pl.DataFrame":
    import polars as pl

    from jaxkt.data.tables.write import id_series

    coding, trained = bound.coding, bound.coding.axes[ITEM]
    if not optional(bound.model).has_one_ability:
        raise InputError(
            "Information is defined along one scale of ability, which this model lacks. Use irt."
        )
    rows = (
        np.arange(len(trained))
        if items is None
        else np.array([trained.code(item) for item in as_list(items)], int)
    )
    if items is not None and (rows < 0).any():
        raise InputError(f"The model has no parameters for the item {as_list(items)[rows.argmin()]!r}.")
    at = ABILITIES if abilities is None else np.array(as_list(abilities), float)
    points = np.concatenate([at - NUDGE, at, at + NUDGE])[:, None].astype(np.float32)
    questions = coding.asking(rows, coding.trained_bank.item_combination[rows])
    below, logits, above = np.split(_logits(bound, coding, questions, points).astype(np.float64), 3, axis=1)
    p = expit(logits)
    information = p * (1 - p) * ((above - below) / (2 * NUDGE)) ** 2
    if not by_item:
        total = information.sum(axis=0)
        return pl.DataFrame(
            {"ability": at, "expected_score": p.sum(axis=0), "information": total, "se": total**-0.5}
        )
    columns = {"ability": np.tile(at, len(rows)), "p_correct": p.ravel(), "information": information.ravel()}
    return pl.DataFrame({"item": id_series("item", trained, np.repeat(rows, len(at))), **columns})


def item_fit_table(bound: BoundModel, data: Responses, was_fitted_here: bool) -> "pl.DataFrame":
    """`data` has no blank outcomes.

    If the model `was_fitted_here`, on these students, its items' values use up degrees of freedom.
    """
    import polars as pl

    from jaxkt.data.tables.write import id_series

    if not len(data):
        raise InputError("Item fit needs answers with outcomes.")
    p = _given_the_rest(bound, data) if optional(bound.model).is_static else _given_the_past(bound, data)
    items, item, answers = np.unique(data.item, return_inverse=True, return_counts=True)
    residual, variance = data.correct - p, p * (1 - p)

    # Each item's answers are cut into groups by prediction, and each group's total is held against it.
    # Equal predictions share a rank: a cut among them would follow the file, perhaps sorted by outcome.
    level = 2 * item + p.round(3)
    rank = np.searchsorted(np.sort(level), level) - (np.cumsum(answers) - answers)[item]
    groups = np.clip(answers // ANSWERS_A_GROUP, 1, MOST_GROUPS)
    cell = item * MOST_GROUPS + rank * groups[item] // answers[item]
    gaps, spreads = (
        np.bincount(cell, values, len(items) * MOST_GROUPS).reshape(len(items), -1)
        for values in (residual, variance)
    )
    usable = spreads >= LEAST_VARIANCE
    statistic = np.where(usable, gaps**2 / np.maximum(spreads, LEAST_VARIANCE), 0).sum(axis=1)
    df = usable.sum(axis=1) - bound.values_an_item * was_fitted_here
    columns = {
        "answers": answers,
        "infit": np.bincount(item, residual**2) / np.bincount(item, variance),
        "outfit": np.bincount(item, residual**2 / variance) / answers,
        "chi_square": np.where(df > 0, statistic, np.nan),
        "df": np.maximum(df, 0),
        "p_value": np.where(df > 0, chdtrc(np.maximum(df, 1), statistic), np.nan),
    }
    return pl.DataFrame(
        [id_series("item", data.bank.items, items), *(number_series(*column) for column in columns.items())]
    )


def reliability(abilities: "pl.DataFrame") -> Any:
    import polars as pl

    abilities = abilities.lazy().collect()
    if abilities["student"].n_unique() < 2:
        raise InputError("Reliability compares students, so it needs at least two.")
    spread = pl.col("ability").var(ddof=0)
    share = spread / (spread + (pl.col("sd") ** 2).mean())
    if "dimension" not in abilities.columns:
        return abilities.select(share).item()
    return dict(abilities.group_by("dimension", maintain_order=True).agg(share).rows())


def _logits(bound: BoundModel, coding: Any, questions: Events, points: np.ndarray) -> np.ndarray:
    return np.asarray(
        with_jacobian(bound.model, emission, (), bound.params, coding.lookup, questions, points)[0]
    )


def _given_the_rest(bound: BoundModel, data: Responses) -> np.ndarray:
    """Each answer's chance given all of the student's other answers."""
    events, coding = bound.coding.encode(data)
    points, log_prior = population_of(bound.model, bound.params, coarse=False)
    matrix = Matrix.of(coding, [events], len(points))
    column = matrix.columns(events)
    logits = _logits(bound, coding, matrix.questions, points)
    chance, student, p = expit(logits).clip(1e-7, 1 - 1e-7), np.cumsum(events.first) - 1, np.empty(len(data))
    for sheet, weights, _ in matrix.posteriors(logits, log_prior):
        span = np.arange(sheet.rows.start, sheet.rows.stop)
        for rows in np.array_split(span, len(span) * len(points) // WEIGHTS_AT_ONCE + 1):
            right = chance[column[rows]]
            rest = weights.T[student[rows] - student[span[0]]] / np.where(
                data.correct[rows, None], right, 1 - right
            )
            p[rows] = (rest * right).sum(axis=1) / rest.sum(axis=1)
    return p


def _given_the_past(bound: BoundModel, data: Responses) -> np.ndarray:
    """Each answer's chance given the student's earlier answers."""
    events, coding = bound.coding.encode(data)
    return probabilities(bound.model, bound.device_params, coding.device_lookup, events, data).astype(float)
