"""What a fitted model says of a `Stream`: it works part by part, and the results are put in order."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jaxkt.data.responses import Answers, Responses
from jaxkt.data.stream.parts import Stream, beside


def by_parts(order: str) -> Callable[[Any], Any]:
    """Lets a method that makes a table from `data` and a `history` take streams. See `one_table`."""

    def decorate(method: Any) -> Any:
        @functools.wraps(method)
        def run(fitted: Any, data: Any, history: Any = None, **options: Any) -> Any:
            data, history = fitted.open(data, history)
            tables = (
                (part, fitted.with_skill_names(method(fitted, part, earlier, **options), part))
                for part, earlier in beside(data, history)
            )
            return one_table(data, tables, order)

        return run

    return decorate


def one_table(data: Answers, tables: Iterable[tuple[Responses, Any]], order: str) -> Any:
    """From each part and its table. A stream's is lazy, and sorted by `"source_row"` or by `"student"`."""
    if not isinstance(data, Stream):
        ((_, table),) = tables
        return table
    import polars as pl

    from jaxkt.data.stream.lazy_tables import PLACE, in_order
    from jaxkt.data.tables.write import id_series

    def place(part: Responses) -> pl.Expr:
        if order == "source_row":
            return pl.col(order)
        return pl.col(order).replace_strict(id_series(order, part.students, part.present), part.present)

    places = _source_rows(data) if order == "source_row" else len(data.students)
    placed = (table.with_columns(place(part).alias(PLACE)) for part, table in tables)
    return in_order(placed, places, len(data.stored))


def one_array(data: Answers, values: Iterable[tuple[Responses, np.ndarray]]) -> np.ndarray:
    """From each part and a number for each of its rows, to those in source order."""
    if len(data.part_sizes) == 1:
        ((part, of_part),) = values
        return of_part[part.source_order]
    whole = np.empty(_source_rows(data))
    answered = np.zeros(len(whole), bool)
    for part, of_part in values:
        whole[part.source_row] = of_part
        answered[part.source_row] = True
    return whole if answered.all() else whole[answered]


def sum_of_counts(totals: Mapping[str, Any], counts: Mapping[str, Any]) -> dict[str, Any]:
    """Name by name. A count that is None, for unknown, stays so."""
    summed = dict(totals)
    for name, count in counts.items():
        summed[name] = None if count is None else totals.get(name, 0) + count
    return summed


def _source_rows(data: Answers) -> int:
    return 1 + max(data.each(lambda part: int(part.source_row.max())))
