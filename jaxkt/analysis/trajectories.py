"""Mastery of only the skills that students practised, which are few of all there are."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import polars as pl

from jaxkt.analysis.mastery import Histories, Mastery, assembled
from jaxkt.batching.lanes import runs
from jaxkt.batching.runs import lanes_that_fit
from jaxkt.batching.skill_items import SkillItems, skill_items
from jaxkt.batching.threads import map_batches
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.tables.write import id_series
from jaxkt.errors import InputError

if TYPE_CHECKING:
    from jaxkt.api.fitted_filter import FittedFilter

PAIRS_AT_ONCE = 256


def trajectory_table(
    fitted: "FittedFilter", data: Responses, history: Responses | None, how: Mastery
) -> pl.DataFrame:
    run = Histories.of(fitted, data, history)
    chosen, row, skill = _practised(run, how)
    own = (np.cumsum(run.is_data) - 1)[row]
    leading = [
        id_series("student", data.students, data.student[own]),
        pl.Series("step", data.step[own]),
        pl.Series("source_row", data.source_row[own], pl.Int64),
        pl.Series("correct", data.correct[own]),
    ]
    return pl.DataFrame(leading + _columns(run, chosen, row, skill, how))


def final_table(fitted: "FittedFilter", data: Responses, how: Mastery) -> pl.DataFrame:
    """After each student's last answer, with their `answers` on the skill and how many were `right`."""
    run = Histories.of(fitted, data, None)
    chosen, row, skill = _practised(run, how)
    last = np.repeat(data.starts + data.lengths - 1, data.lengths)[row]
    _, first, pair = np.unique(last * len(chosen.skills) + skill, return_index=True, return_inverse=True)
    counts = {"answers": np.bincount(pair), "right": np.bincount(pair, data.correct[row]).astype(np.int64)}
    student = id_series("student", data.students, data.student[last[first]])
    return pl.DataFrame([student, *_columns(run, chosen, last[first], skill[first], how)]).with_columns(
        **counts
    )


def _practised(run: Histories, how: Mastery) -> tuple[SkillItems, np.ndarray, np.ndarray]:
    """For each answer and each of its skills, the answer's row and the skill's place among those chosen."""
    chosen = skill_items(run.fitted.bound, run.coding, how.skills, how.most_items)
    listed = np.full(len(run.coding.bank.skills) + 1, -1)
    listed[chosen.skills] = np.arange(len(chosen.skills))
    skill = listed[run.coding.bank.combination_skills][run.events.combination]
    skill[~run.is_data | (run.events.correct == BLANK)] = -1
    if not (skill >= 0).any():
        raise InputError("No answer with an outcome is on these skills, so there is nothing to show.")
    return chosen, np.nonzero(skill >= 0)[0], skill[skill >= 0]


def _columns(
    run: Histories, chosen: SkillItems, row: np.ndarray, skill: np.ndarray, how: Mastery
) -> list[pl.Series]:
    """Each `skill` just after its `row`. The rows are sorted."""
    fitted, items, count = run.fitted, chosen.rows()[0], np.bincount(row, minlength=len(run.is_data))
    size = lanes_that_fit(
        fitted.filter, fitted.device_params, run.coding.device_lookup, run.events, PAIRS_AT_ONCE, 8
    )
    first = np.cumsum(count) - count

    def pieces() -> Iterator[Any]:
        for rows, *lanes in run.states(count > 0, how):
            own = np.where(rows >= 0, count[rows], 0)
            pairs, lane, lanes = (
                runs(first[rows], own),
                np.repeat(np.arange(len(rows)), own),
                jax.device_get(lanes),
            )
            for start in range(0, len(pairs), size):
                yield pairs[start : start + size], _taken(lanes, lane[start : start + size])

    def asked(batch: Any) -> Any:
        pairs, lanes = _taken(batch, np.arange(size).clip(max=len(batch[0]) - 1))
        questions = (part[items[skill[pairs]]] for part in (chosen.items, chosen.combinations))
        return pairs, chosen.by_row(skill[pairs], run.ask(how.emit, pairs >= 0, *lanes, *questions))

    return how.columns(
        run.coding, chosen.skills[skill], assembled(map_batches(asked, _evened(pieces(), size)), len(row))
    )


def _taken(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _evened(pieces: Iterator[Any], size: int) -> Iterator[Any]:
    """Pieces of at most `size` rows, joined into full batches and a last one."""
    waiting = []
    for piece in pieces:
        waiting.append(piece)
        if sum(len(own[0]) for own in waiting) > size:
            whole = jax.tree.map(lambda *leaves: np.concatenate(leaves), *waiting)
            yield _taken(whole, slice(size))
            waiting = [_taken(whole, slice(size, None))]
    yield jax.tree.map(lambda *leaves: np.concatenate(leaves), *waiting)
