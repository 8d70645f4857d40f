"""Doubts about fitted values: the flags of the table of parameters, and the notes of a fit."""

from collections.abc import Mapping

import numpy as np

from jaxkt.analysis.parameters.columns import declared_columns
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.nested import row_ids
from jaxkt.core.params.declaration import ITEM, SHARED, SKILL
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional

FEWEST_ANSWERS = 20
TOO_FEW_ANSWERS = f"fewer than {FEWEST_ANSWERS} answers"
MOST_IDS_IN_A_NOTE = 5


def flags(
    coding: Coding, params: FlatParams, counts: Mapping[str, np.ndarray], table: str
) -> dict[str, np.ndarray]:
    """For each reason, a mask over the listed rows of a table that has an axis."""
    wrong, right = counts[table][:-1].T
    answers = wrong + right
    of_skill = _rows_with_only(SKILL, row_ids(coding, table))
    values = {label: column.values for label, column in declared_columns(params, {}, table).items()}
    return optional(coding.model).flags(values) | {
        TOO_FEW_ANSWERS: of_skill & (answers > 0) & (answers < FEWEST_ANSWERS),
        "only right answers": (right > 0) & (wrong == 0),
        "only wrong answers": (wrong > 0) & (right == 0),
    }


def flag_notes(coding: Coding, params: FlatParams, counts: Mapping[str, np.ndarray]) -> list[str]:
    """The flagged skills and items by name. With few answers, only that is worth a note."""
    flagged: dict[tuple[str, str], list[int]] = {}
    for table in params.layout.tables:
        if table == SHARED:
            continue
        ids = row_ids(coding, table)
        enough = counts[table][:-1].sum(axis=1) >= FEWEST_ANSWERS
        for reason, mask in flags(coding, params, counts, table).items():
            noted = mask if reason == TOO_FEW_ANSWERS else mask & enough
            for kind in {SKILL, ITEM} & ids.keys():
                codes = ids[kind][noted & _rows_with_only(kind, ids)]
                flagged.setdefault((reason, kind), []).extend(codes.tolist())

    notes = []
    for (reason, kind), listed in sorted(flagged.items()):
        distinct = list(dict.fromkeys(listed))
        if not distinct:
            continue
        names = [repr(str(name)) for name in coding.axes[kind].ids[distinct[:MOST_IDS_IN_A_NOTE]]]
        more = f" and {len(distinct) - len(names):,} more" if len(distinct) > len(names) else ""
        notes.append(f"Flagged for {reason}: {kind} {', '.join(names)}{more}.")
    return notes


def miskeyed_notes(slopes: Mapping[str, float]) -> list[str]:
    if not slopes:
        return []
    items = ", ".join(f"{item!r} (free slope {slope:.2f})" for item, slope in slopes.items())
    return [
        f"Probably miskeyed, as abler students get it wrong more often: item {items}. "
        "Check the key. Until then, that difficulty means nothing."
    ]


def _rows_with_only(kind: str, ids: Mapping[str, np.ndarray]) -> np.ndarray:
    """A mask of the rows that have an id of this kind, and of no other."""
    return np.all([(codes >= 0) == (other == kind) for other, codes in ids.items()], axis=0)
