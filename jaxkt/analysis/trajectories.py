"""Mastery of only the skills that students practised, which are few of all there are."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
import polars as pl

from jaxkt.analysis.mastery import MasterySettings, mastery_columns
from jaxkt.analysis.states import EncodedAnswers, LaneStates, NamedArrays, assemble, probe_lanes
from jaxkt.batching.bound import BoundModel
from jaxkt.batching.packing.lanes import runs
from jaxkt.batching.runs import lanes_that_fit
from jaxkt.batching.skill_items import SkillItems, skill_items
from jaxkt.batching.threads import map_batches
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.tables.write import id_series
from jaxkt.errors import InputError

PAIRS_AT_ONCE = 256
BATCHES_IN_MEMORY = 8  # those that wait for a thread, and those that are being put together


class _Pairs(NamedTuple):
    """Pairs of an event and a skill, sorted by event. A skill is given by its place among the chosen ones."""

    event: np.ndarray
    skill: np.ndarray


def trajectory_table(
    bound: BoundModel, data: Responses, history: Responses | None, settings: MasterySettings
) -> pl.DataFrame:
    """After each answer, the mastery of each of its skills."""
    answers = EncodedAnswers.of(bound, data, history)
    chosen = skill_items(bound, answers.coding, settings.skills, settings.most_items)
    pairs = _practised(answers, chosen)
    rows = (np.cumsum(answers.is_data) - 1)[pairs.event]
    leading = [
        id_series("student", data.students, data.student[rows]),
        pl.Series("step", data.step[rows]),
        pl.Series("source_row", data.source_row[rows], pl.Int64),
        pl.Series("correct", data.correct[rows]),
    ]
    return pl.DataFrame(leading + _mastery_of_pairs(answers, chosen, pairs, settings))


def final_table(bound: BoundModel, data: Responses, settings: MasterySettings) -> pl.DataFrame:
    """After each student's last answer, with their `answers` on the skill and how many were `right`."""
    answers = EncodedAnswers.of(bound, data)
    chosen = skill_items(bound, answers.coding, settings.skills, settings.most_items)
    pairs = _practised(answers, chosen)
    last_event = np.repeat(data.starts + data.lengths - 1, data.lengths)[pairs.event]
    keys = last_event * len(chosen.skills) + pairs.skill
    _, first, row_of_pair = np.unique(keys, return_index=True, return_inverse=True)
    final = _Pairs(last_event[first], pairs.skill[first])
    columns = [
        id_series("student", data.students, data.student[final.event]),
        *_mastery_of_pairs(answers, chosen, final, settings),
        pl.Series("answers", np.bincount(row_of_pair)),
        pl.Series("right", np.bincount(row_of_pair, data.correct[pairs.event]).astype(np.int64)),
    ]
    return pl.DataFrame(columns)


def _practised(answers: EncodedAnswers, chosen: SkillItems) -> _Pairs:
    """Each answer that has an outcome, with each of its skills that is among the `chosen`."""
    bank = answers.coding.bank
    # The extra last entry is for the -1 that pads a combination's skills.
    place_of_skill = np.full(len(bank.skills) + 1, -1)
    place_of_skill[chosen.skills] = np.arange(len(chosen.skills))
    skill = place_of_skill[bank.combination_skills][answers.events.combination]
    skill[~answers.is_data | (answers.events.correct == BLANK)] = -1
    if not (skill >= 0).any():
        raise InputError("No answer with an outcome is on these skills, so there is nothing to show.")
    return _Pairs(np.nonzero(skill >= 0)[0], skill[skill >= 0])


def _mastery_of_pairs(
    answers: EncodedAnswers, chosen: SkillItems, pairs: _Pairs, settings: MasterySettings
) -> list[pl.Series]:
    """The mastery of each pair's skill, just after its event."""
    bound, coding = answers.bound, answers.coding
    size = lanes_that_fit(
        bound.model,
        bound.device_params,
        coding.device_lookup,
        answers.events,
        PAIRS_AT_ONCE,
        BATCHES_IN_MEMORY,
    )
    items_of_skill, _ = chosen.rows()

    def mastery_of_batch(batch: LaneStates) -> tuple[np.ndarray, NamedArrays]:
        # A short batch repeats its last lane, so that all batches share one compiled program.
        batch = _take(batch, np.arange(size).clip(max=len(batch.positions) - 1))
        skills = pairs.skill[batch.positions]
        asked = items_of_skill[skills]
        positions, emitted = probe_lanes(
            bound, coding, settings.emit, batch, chosen.items[asked], chosen.combinations[asked]
        )
        return positions, chosen.by_row(skills, emitted)

    batches = _full_batches(_lane_for_each_pair(answers, pairs, settings.smoothed, size), size)
    means = assemble(map_batches(mastery_of_batch, batches), len(pairs.event))
    return mastery_columns(coding, chosen.skills[pairs.skill], means, settings.mastered_at)


def _lane_for_each_pair(
    answers: EncodedAnswers, pairs: _Pairs, smoothed: bool, size: int
) -> Iterator[LaneStates]:
    """Each event's state, repeated for each of its pairs, in batches of at most `size` lanes."""
    counts = np.bincount(pairs.event, minlength=len(answers.is_data))
    wanted = counts > 0
    counts = counts[wanted]
    first_pair = np.cumsum(counts) - counts
    for states in answers.states(wanted, smoothed=smoothed):
        states = jax.device_get(states)
        repeats = np.where(states.positions >= 0, counts[states.positions], 0)
        positions = runs(first_pair[states.positions], repeats)
        lanes = np.repeat(np.arange(len(repeats)), repeats)
        for start in range(0, len(lanes), size):
            part = slice(start, start + size)
            yield _take(states, lanes[part])._replace(positions=positions[part])


def _full_batches(batches: Iterable[LaneStates], size: int) -> Iterator[LaneStates]:
    """Batches of at most `size` lanes, joined into full ones and a last one."""
    waiting = []
    for batch in batches:
        waiting.append(batch)
        if sum(len(part.positions) for part in waiting) > size:
            joined = _concatenate(waiting)
            yield _take(joined, slice(size))
            waiting = [_take(joined, slice(size, None))]
    yield _concatenate(waiting)


def _take(states: LaneStates, lanes: np.ndarray | slice) -> LaneStates:
    return jax.tree.map(lambda leaf: leaf[lanes], states)


def _concatenate(batches: list[LaneStates]) -> LaneStates:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)
