"""A posterior's draws under the user's own ids."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.analysis.parameters import tables as parameters
from jaxkt.batching.nested import row_ids
from jaxkt.data.tables.results import number_series
from jaxkt.errors import InputError
from jaxkt.posteriors.draws import mixing

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.posterior import Posterior


def summary(posterior: "Posterior", by: str | None) -> "pl.DataFrame":
    import polars as pl

    # Values derived from the parameters, such as a difficulty, are derived anew from each draw.
    draws = np.stack(
        [parameters.listed_values(posterior.at(index)) for index in range(posterior.filter.draws)]
    )
    moves = np.ptp(draws, axis=0) > 0
    spread = [draws.std(axis=0, dtype=np.float64), *np.quantile(draws, [0.025, 0.975], axis=0)]
    columns = dict(zip(("se", "lower", "upper"), spread, strict=True))
    if posterior.drawn.statistics:
        by_chain = draws.reshape(posterior.diagnostics["chains"], -1, draws.shape[1])
        columns |= dict(zip(("r_hat", "effective_draws"), mixing(by_chain), strict=True))
    table = parameters.long_table(replace(posterior.point, errors={})).with_columns(
        pl.Series("value", draws.mean(axis=0, dtype=np.float64)),
        *(number_series(name, np.where(moves, values, np.nan)) for name, values in columns.items()),
    )
    return table if by is None else parameters.wide_table(posterior, table, by)


def to_arviz(posterior: "Posterior") -> Any:
    try:
        import arviz
    except ImportError as error:
        raise InputError("ArviZ is not installed. Run: pip install arviz") from error

    coding, layout = posterior.coding, posterior.flat_params.layout
    values, dimensions, coordinates = {}, {}, {}
    for name, own in posterior.drawn.values.items():
        spec = layout.specs[layout.names.index(name)]
        if spec.table:
            ids = row_ids(coding, spec.table)
            count = len(coding.nested_ids.get(spec.table, ())) or own.shape[2] - 1
            kinds = [kind for kind, codes in ids.items() if (codes[:count] >= 0).any()]
            texts = [np.append(coding.axes[kind].texts, "")[ids[kind][:count]] for kind in kinds]
            coordinates[axis := "_".join(kinds)] = [" / ".join(parts) for parts in zip(*texts, strict=True)]
            own = own[:, :, :count]
        for label, part in (
            zip(spec.labels, np.moveaxis(own, -1, 0), strict=True) if spec.labels else [(name, own)]
        ):
            values[label], dimensions[label] = part, [axis] if spec.table else []
    groups: dict[str, Any] = {"posterior": values, "sample_stats": dict(posterior.drawn.statistics)}
    groups = {group: content for group, content in groups.items() if content}
    if arviz.__version__.startswith("0."):  # the latest for Python 3.11
        return arviz.from_dict(**groups, coords=coordinates, dims=dimensions)
    return arviz.from_dict(groups, coords=coordinates, dims=dimensions)
