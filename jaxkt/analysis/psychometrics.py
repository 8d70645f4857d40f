"""Information, item fit and reliability."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import chdtrc, expit

from jaxkt.batching.bound import BoundModel
from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.answer_matrix import AnswerMatrix
from jaxkt.batching.runs import probabilities
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.inference.marginal import Curves, question_logits, response_curves
from jaxkt.core.interface import Filter
from jaxkt.core.params.declaration import ITEM
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional
from jaxkt.core.precision import float_dtype
from jaxkt.data.responses import Responses
from jaxkt.data.tables.results import number_series
from jaxkt.errors import InputError
from jaxkt.live.inputs import as_list

if TYPE_CHECKING:
    import polars as pl

ABILITIES = np.linspace(-4, 4, 33)
MOST_GROUPS = 10
ANSWERS_A_GROUP = 40
LEAST_VARIANCE = 3.0  # of a group's number of right answers, for it to be nearly normal
WEIGHTS_AT_ONCE = 1 << 22


def information_table(
    bound: BoundModel, abilities: Sequence[float] | None, items: Sequence[Any] | None, by_item: bool
) -> "pl.DataFrame":
    import polars as pl

    from jaxkt.data.tables.write import id_series

    if not optional(bound.model).has_one_ability:
        raise InputError(
            "Information is defined along one scale of ability, which this model lacks. Use irt."
        )
    coding = bound.coding
    trained = coding.axes[ITEM]
    rows = np.arange(len(trained))
    if items is not None:
        rows = np.array([trained.code(item) for item in as_list(items)], int)
        if (rows < 0).any():
            raise InputError(f"The model has no parameters for the item {as_list(items)[rows.argmin()]!r}.")
    at = ABILITIES if abilities is None else np.array(as_list(abilities), float)
    questions = coding.asking(rows, coding.trained_bank.item_combination[rows])
    found = _logits_and_slopes(bound.model, bound.params, coding.lookup, questions, at.astype(float_dtype()))
    logits, slopes = np.asarray(found, np.float64)
    p = expit(logits)
    information = p * (1 - p) * slopes**2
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
    residual = data.correct - p
    variance = p * (1 - p)

    # Each group's total is held against its predictions.
    group = item * MOST_GROUPS + _prediction_groups(item, answers, p)
    gaps = np.bincount(group, residual, len(items) * MOST_GROUPS).reshape(len(items), MOST_GROUPS)
    variances = np.bincount(group, variance, len(items) * MOST_GROUPS).reshape(len(items), MOST_GROUPS)
    usable = variances >= LEAST_VARIANCE
    statistic = np.where(usable, gaps**2 / np.maximum(variances, LEAST_VARIANCE), 0).sum(axis=1)
    df = usable.sum(axis=1) - (bound.values_an_item if was_fitted_here else 0)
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


def reliability(abilities: "pl.DataFrame") -> float | dict[str, float]:
    import polars as pl

    abilities = abilities.lazy().collect()
    if abilities["student"].n_unique() < 2:
        raise InputError("Reliability compares students, so it needs at least two.")
    spread = pl.col("ability").var(ddof=0)
    share = spread / (spread + (pl.col("sd") ** 2).mean())
    if "dimension" not in abilities.columns:
        return abilities.select(share).item()
    return dict(abilities.group_by("dimension", maintain_order=True).agg(share).rows())


@compiled()
def _logits_and_slopes(
    model: Filter, params: FlatParams, lookup: Lookup, questions: Events, abilities: Array
) -> tuple[Array, Array]:
    """The `[questions, abilities]` logits, and their derivatives by the ability."""

    def logits(abilities: Array) -> Array:
        return question_logits(model, params, lookup, questions, abilities[:, None])

    # A logit depends on one of the abilities, so moving them all gives each its own derivative.
    return jax.jvp(logits, (abilities,), (jnp.ones_like(abilities),))


def _prediction_groups(item: np.ndarray, answers: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Each answer's group among those of its `item`, from low predictions to high ones."""
    # Equal predictions share a rank. A cut among them would follow the file, which may be sorted by outcome.
    key = 2 * item + p.round(3)
    earlier_items = np.cumsum(answers) - answers
    rank = np.searchsorted(np.sort(key), key) - earlier_items[item]
    groups = np.clip(answers // ANSWERS_A_GROUP, 1, MOST_GROUPS)
    return rank * groups[item] // answers[item]


@compiled()
def _fine_curves(model: Filter, params: FlatParams, lookup: Lookup, questions: Events) -> Curves:
    return response_curves(model, params, lookup, questions, coarse=False)[1]


def _given_the_rest(bound: BoundModel, data: Responses) -> np.ndarray:
    """Each answer's chance given all of the student's other answers."""
    events, coding = bound.coding.encode(data)
    matrix = AnswerMatrix.of(coding, [events])
    curves = _fine_curves(bound.model, bound.params, coding.lookup, matrix.questions)
    logits = np.asarray(curves.logits)
    chances = []
    for run, posteriors in matrix.posteriors(curves):
        pieces = len(run.question) * logits.shape[1] // WEIGHTS_AT_ONCE + 1
        for rows in np.array_split(np.arange(len(run.question)), pieces):
            weights = run.without_answer(rows, posteriors, logits)
            chances.append((weights * expit(logits[run.question[rows]])).sum(axis=1))
    return np.concatenate(chances).astype(np.float64).clip(1e-7, 1 - 1e-7)


def _given_the_past(bound: BoundModel, data: Responses) -> np.ndarray:
    """Each answer's chance given the student's earlier answers."""
    events, coding = bound.coding.encode(data)
    return probabilities(bound.model, bound.device_params, coding.device_lookup, events, data).astype(float)
