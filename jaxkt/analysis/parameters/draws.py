"""A posterior's draws under the user's own ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from jaxkt.analysis.parameters.estimates import Estimates
from jaxkt.analysis.parameters.tables import listed_values, long_table
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.nested import row_ids
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.tables.results import number_series
from jaxkt.errors import InputError
from jaxkt.posteriors.draws import Drawn, mixing


def summary_table(estimates: Estimates, draws: Sequence[FlatParams], chains: int | None) -> pl.DataFrame:
    """The long table of parameters, with the mean, sd and 95% interval of the `draws`.

    Args:
        chains: the number of Markov chains that the draws came from, one after the other; or None.
    """
    # Values derived from the parameters, such as a difficulty, are derived anew from each draw.
    values = np.stack([listed_values(estimates.at(params)) for params in draws])
    lower, upper = np.quantile(values, [0.025, 0.975], axis=0)
    columns = {"se": values.std(axis=0, dtype=np.float64), "lower": lower, "upper": upper}
    if chains is not None:
        r_hat, effective_draws = mixing(values.reshape(chains, -1, values.shape[1]))
        columns |= {"r_hat": r_hat, "effective_draws": effective_draws}
    varies = np.ptp(values, axis=0) > 0
    return long_table(estimates.at(estimates.params)).with_columns(
        pl.Series("value", values.mean(axis=0, dtype=np.float64)),
        *(number_series(name, np.where(varies, column, np.nan)) for name, column in columns.items()),
    )


def to_arviz(coding: Coding, drawn: Drawn) -> Any:
    """ArviZ's form of the draws, with one variable for each label."""
    try:
        import arviz
    except ImportError as error:
        raise InputError("ArviZ is not installed. Run: pip install arviz") from error

    specs = dict(zip(coding.layout.names, coding.layout.specs, strict=True))
    variables: dict[str, np.ndarray] = {}
    dimensions: dict[str, list[str]] = {}
    coordinates = {}
    for name, values in drawn.values.items():
        spec = specs[name]
        axes = []
        if spec.table:
            axis, ids = _coordinate(coding, spec.table)
            axes.append(axis)
            coordinates[axis] = ids
            values = values[:, :, : len(ids)]
        by_label = {label: values[..., entry] for entry, label in enumerate(spec.labels)} or {name: values}
        variables |= by_label
        dimensions |= dict.fromkeys(by_label, axes)

    groups: dict[str, Any] = {"posterior": variables}
    if drawn.statistics:
        groups["sample_stats"] = dict(drawn.statistics)
    if arviz.__version__.startswith("0."):  # the latest for Python 3.11
        return arviz.from_dict(**groups, coords=coordinates, dims=dimensions)
    return arviz.from_dict(groups, coords=coordinates, dims=dimensions)


def _coordinate(coding: Coding, table: str) -> tuple[str, list[str]]:
    """A name for the axis of a table of parameters, and the ids of those of its rows that are drawn."""
    rows = len(coding.nested_ids.get(table, ())) or coding.table_sizes[table] - 1
    texts = {}
    for kind, codes in row_ids(coding, table).items():
        if (codes[:rows] >= 0).any():
            # A code of -1 finds the empty text at the end.
            texts[kind] = np.append(coding.axes[kind].texts, "")[codes[:rows]]
    return "_".join(texts), [" / ".join(ids) for ids in zip(*texts.values(), strict=True)]
