"""Predictions that another tool made, matched to the answers that they are for."""

import numpy as np
import polars as pl

from jaxkt.data.readers import names
from jaxkt.data.readers.options import ReadOptions
from jaxkt.data.readers.side_tables.tables import open_side_table
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.sort import first_equal, occurrence
from jaxkt.errors import InputError

CHANCES = (
    "p_correct",
    "prediction",
    "predicted",
    "probability",
    "correct_predictions",
    "y_pred",
    "pred",
    "p",
)


def read_predictions(source: object, data: Responses, needed: np.ndarray) -> np.ndarray:
    """P(correct) for each row of `data`, from a path, a table, or an array in source order.

    A table is matched by its `source_row`, or else has one row an answer, in source order.
    """
    if isinstance(source, np.ndarray | list | tuple) or getattr(source, "ndim", None) == 1:
        source = pl.DataFrame({CHANCES[0]: np.asarray(source, float).ravel()})
    table = open_side_table(source, ReadOptions(), "the table of predictions")
    chance = table.find(*CHANCES)
    key = table.find("source_row")
    if chance is None:
        raise InputError(f"{table.name} has no column of predictions. Call it {CHANCES[0]}.")
    student, item, outcome = (table.find(*usual) for usual in (names.STUDENT, names.ITEM, ["correct"]))
    cells = Cells(table, filter(None, [student, item]), dict.fromkeys(filter(None, [chance, key, outcome])))

    rows = np.empty(len(data), int)
    if key is not None:
        rows[data.source_order] = _matching(cells.numbers(key), data.source_row[data.source_order])
    elif cells.height == len(data):
        rows[data.source_order] = np.arange(len(data))
    else:
        raise InputError(
            f"{table.name} has {cells.height:,} rows, but {len(data):,} answers were read. "
            "Give it one row an answer, or a source_row column: the answer's row in its file, "
            "counted from 0 after the header."
        )
    p = np.append(cells.numbers(chance), np.nan)[rows]
    missing = needed & np.isnan(p)
    if missing.any():
        raise InputError(
            f"{table.name} has no prediction for {missing.sum():,} of the {needed.sum():,} answers scored, "
            f"such as source row {data.source_row[missing][0]}. "
            "All models are scored on the same answers, so add those."
        )

    differences = {}
    for column, ids, codes in (student, data.students, data.student), (item, data.bank.items, data.item):
        if column is not None and (column == student or data.bank.has_items):
            given = cells.labels(column)
            found = np.append(ids.codes(given.vocabulary), -1)[given.codes[rows]]
            # Another tool may have renumbered the ids, so only a column that uses ours is held to them.
            differences[column] = (found != codes) & (found[needed] >= 0).all()
    if outcome is not None and cells.is_numeric(outcome):
        differences[outcome] = (cells.numbers(outcome)[rows] != data.correct) & (data.correct != BLANK)
    for column, differs in differences.items():
        differs = differs & needed
        if differs.any():
            problem = (
                "this differs from the answer that the row is matched to. Check the order, or source_row."
            )
            raise table.error(int(rows[differs].min()), column, problem)
    return p


def _matching(given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place in `given` of each wanted source row, or -1. Answers that share one are matched in turn."""
    given = np.nan_to_num(given, nan=-1)
    rows = np.concatenate([given, wanted])
    turns = np.concatenate([occurrence([given]), occurrence([wanted])])
    places = first_equal([rows, turns])[len(given) :]
    return np.where(places < len(given), places, -1)
