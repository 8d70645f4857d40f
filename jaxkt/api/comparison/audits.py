"""`fairness`, `dif` and `calibration`."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from jaxkt.api.model import FittedModel
from jaxkt.data.readers.predictions import read_predictions
from jaxkt.data.readers.read import read
from jaxkt.data.responses import Responses
from jaxkt.data.tables.write import id_series
from jaxkt.data.vocabulary import id_text
from jaxkt.errors import InputError
from jaxkt.evaluation.fairness import group_rows
from jaxkt.evaluation.groups import Groups
from jaxkt.evaluation.item_bias import bias_columns, matching_scores
from jaxkt.evaluation.metrics import CALIBRATION_BINS, Bootstrap
from jaxkt.evaluation.protocols import Protocol
from jaxkt.evaluation.scores import require_probabilities, scored_rows
from jaxkt.settings import require_seed

FEWEST_PERMUTATIONS = 19  # with fewer, no p-value could reach 0.05
MOST_PERMUTATIONS = 100_000
MOST_BINS = 100


def fairness(
    model: Any,
    test: Any,
    by: str,
    *,
    reference: Any = None,
    unknown: Any = (),
    permutations: int = 999,
    seed: int = 0,
    **rule: Any,
) -> pl.DataFrame:
    """One row a group: the metrics of `evaluate`, and its ABROCA and MADD from the reference group.

    Reshuffling the students gives each gap a p-value, and `by_chance`, which 95% of the reshuffles stay
    below. A group that is too small, or has one outcome only, has a `note` in place of figures.

    Args:
        model: a fitted model, or predictions of `test` as `compare` takes them.
        by: a student group of the data.
        reference: by default, the largest group.
        unknown: values that stand for no group, besides blanks and words such as "unknown". Those students
            are left out, and counted in `unknown_students`.
        rule: `history`, `protocol`, `seen` and `targets`, as in `evaluate`.
    """
    require_seed(seed)
    _require_between("permutations", permutations, FEWEST_PERMUTATIONS, MOST_PERMUTATIONS)
    data, p = scored(model, test, **rule)
    return fairness_table(data, p, Groups.of(data, by, reference, unknown), permutations, seed)


def fairness_table(
    data: Responses, p: np.ndarray, groups: Groups, permutations: int = 999, seed: int = 0
) -> pl.DataFrame:
    rows = group_rows(data, p, groups, permutations, seed)
    table = pl.DataFrame(rows, infer_schema_length=None, schema_overrides={"note": pl.String})
    # The columns take their order from a group that has them all.
    return table.select(*max(rows, key=len))


def calibration(
    model: Any,
    test: Any,
    by: str | None = None,
    *,
    bins: int = CALIBRATION_BINS,
    unknown: Any = (),
    seed: int = 0,
    **rule: Any,
) -> pl.DataFrame:
    """A reliability curve: in equal bins of P(correct), `mean_p` and the `share_right` with its 95% interval.

    With `by`, there is one for each group that is large enough. For the arguments, see `fairness`.
    """
    require_seed(seed)
    _require_between("bins", bins, 1, MOST_BINS)
    data, p = scored(model, test, **rule)
    if by is None:
        return calibration_table(data, p, bins, seed)
    groups = Groups.of(data, by, None, unknown)
    groups.require_comparable(data.correct)
    tables = []
    for place, name in enumerate(groups.names):
        in_group = groups.of_answer == place
        fault = groups.fault(place, data.correct)
        if fault:
            curve = pl.DataFrame({"answers": [int(in_group.sum())]})
        else:
            curve = calibration_table(data.take(in_group), p[in_group], bins, seed)
        tables.append(curve.select(pl.lit(name).alias("group"), pl.all(), note=pl.lit(fault, pl.String)))
    return pl.concat(tables, how="diagonal").with_columns(unknown_students=groups.unknown_students)


def calibration_table(
    data: Responses, p: np.ndarray, bins: int = CALIBRATION_BINS, seed: int = 0
) -> pl.DataFrame:
    return pl.DataFrame(Bootstrap(data.student, data.correct, seed).reliability(p, bins), nan_to_null=True)


def dif(data: Any, by: str, *, reference: Any = None, unknown: Any = (), match: Any = None) -> pl.DataFrame:
    """Differential item functioning: items that go differently for equally able students of two groups.

    One row for each item and each group but the reference, by the Mantel-Haenszel test on first attempts.
    `flagged` is `p_value` below 0.05, and `q_value` allows for testing many items. `delta` is negative
    where the item is harder for the group, and `size` is its ETS class: A negligible, B moderate, C large.

    Args:
        match: a score for each student, as a mapping or as the table of `abilities`. By default, their mean
            lead over the items' usual outcomes, which on a single test is the total score.

    For the other arguments, see `fairness`.
    """
    data = read(data, stream=False)
    data = data.take(scored_rows(data, Protocol()))
    if not data.bank.has_items:
        raise InputError("The data names no items, so none can be tested. Name the item column.")
    data = data.take(data.first_attempts)
    scores = matching_scores(data) if match is None else _given_scores(data, match)
    tables = [
        pl.DataFrame(
            columns | {"item": id_series("item", data.bank.items, columns["item"])},
            nan_to_null=True,
            schema_overrides={"flagged": pl.Boolean, "size": pl.String, "note": pl.String},
        )
        for columns in bias_columns(data, scores, Groups.of(data, by, reference, unknown))
    ]
    return pl.concat(tables)


def scored(
    model: Any,
    test: Any,
    history: Any = None,
    protocol: str | None = None,
    seen: int | None = None,
    targets: int | None = None,
) -> tuple[Responses, np.ndarray]:
    """The answers that count, and their predictions."""
    if isinstance(model, FittedModel):
        test, history = model.read(test, history)
        protocol = protocol or model.model.default_protocol
    test = read(test, stream=False)
    rule = Protocol.of(protocol or "next", seen, targets)
    rows = scored_rows(test, rule)
    if hasattr(model, "probabilities"):
        p = rule.predict(model, test, history)
    else:
        p = read_predictions(model, test, rows)
    require_probabilities("The model", test, p, rows)
    return test.take(rows), p[rows]


def _given_scores(data: Responses, match: Any) -> np.ndarray:
    if isinstance(match, pl.DataFrame) and "ability" in match.columns and match["student"].is_unique().all():
        match = dict(match.select("student", "ability").rows())
    if not isinstance(match, Mapping):
        raise InputError(
            "match gives one score for each student: a mapping, or the abilities of an irt model."
        )
    given = {id_text(student): score for student, score in match.items()}
    names = data.students.texts
    scores = []
    for code in data.student[data.starts].tolist():
        score = given.get(names[code])
        if not isinstance(score, numbers.Real) or not math.isfinite(score):
            raise InputError(f"match has no number for the student {names[code]!r}. Give everyone a score.")
        scores.append(float(score))
    return np.repeat(scores, data.lengths)


def _require_between(name: str, value: Any, least: int, most: int) -> None:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
