"""One answer, one row: joining the rows that repeat an answer once for each of its skills.

Left apart, the second row would be predicted from the first, which holds the same outcome.
"""

import numpy as np

from jaxkt.data.assembly.rows import SkillSets, SourceRows, sort_keys
from jaxkt.data.readers.options import option
from jaxkt.data.report import PER_SKILL
from jaxkt.data.sort import first_equal, is_sorted, occurrence, run_starts, stable_order

DUPLICATE = "the same attempt id, stored again"
# Without items or attempt ids, this many tied rows must all agree before chance is ruled out.
ENOUGH_TIES = 20
LEAST_AGREEMENT = 0.95
FEWEST_DISAGREEMENTS = 3  # Fewer disagreeing rows may be retries.


def merge_repeats(rows: SourceRows) -> None:
    """Join repeated rows into their first, which gets all their skills. The rows must be in order."""
    if rows.attempt is not None:
        _merge_attempts(rows, rows.attempt)
    if rows.skills is not None and len(rows.skills.sets) > 1:
        found = (
            _skill_repeats(rows, rows.skills) if rows.item is not None else _tied_skills(rows, rows.skills)
        )
        if found is not None:
            _join(rows, *found)


def _merge_attempts(rows: SourceRows, attempt: np.ndarray) -> None:
    """Rows with one attempt id are one answer, unless so many disagree that the ids mean something else."""
    keys = [rows.student.codes, attempt]
    if is_sorted(keys) and run_starts(keys).all():
        return
    first = first_equal(keys)
    shared = first != np.arange(len(rows))
    repeats = np.flatnonzero(shared)
    if not len(repeats):
        return
    facts = sort_keys(rows.correct, rows.item, rows.time)
    if np.all([fact[repeats] == fact[first[repeats]] for fact in facts], axis=0).mean() >= LEAST_AGREEMENT:
        shared[first[repeats]] = True
        places = np.flatnonzero(shared)
        _join(rows, places, places[first_equal([key[places] for key in (first, *facts)])])
    elif rows.item is None:
        rows.attempt = None


def _skill_repeats(rows: SourceRows, skills: SkillSets) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows that may be repeats, and for each the first row of its answer."""
    assert rows.item is not None
    item = rows.item.codes
    skill = skills.codes
    some_skill = np.zeros(len(rows.item.vocabulary) + 1, skill.dtype)
    some_skill[item] = skill
    varied = np.zeros(len(some_skill), bool)
    varied[item[some_skill[item] != skill]] = True
    varied[-1] = False
    if not varied.any():
        return None
    possible = varied[item] & _single(skills)
    same = [rows.student.codes, item, rows.correct, *sort_keys(rows.time, rows.attempt, rows.step)]
    if copies := _complete_copies(np.flatnonzero(possible), same, item, skill):
        return copies
    moments = sort_keys(rows.time, rows.order, rows.attempt)
    together = run_starts([rows.student.codes, *(moments or same)])
    if not moments:
        same.append(np.cumsum(together))
    elif rows.time is None and rows.order is None:
        together = run_starts([rows.student.codes])  # attempt ids are in no order
    places = np.flatnonzero(possible & ~(together & np.append(together[1:], True)))
    same += sort_keys(rows.order)
    unscored = [key for key in same if key is not rows.correct]
    if not moments:
        unscored[-1] = np.cumsum(run_starts(unscored[:-1]))
    if _often_disagree(rows, np.flatnonzero(possible), unscored, skill):
        rows.report.doubts.append(
            "Rows of one item under different skills often differ in outcome, so each counts as an answer. "
            f"If item ids restart, as in each quiz or skill, name that column with {option('item_within')}."
        )
        return None
    return places, _pair_up(places, same, skill)


def _often_disagree(rows: SourceRows, places: np.ndarray, same: list[np.ndarray], skill: np.ndarray) -> bool:
    """Whether paired rows differ in outcome too often to be copies. Merging the rest would lose answers."""
    first = _pair_up(places, same, skill) if len(places) else places
    differ = (rows.correct[places] != rows.correct[first])[first != places]
    return differ.sum() >= FEWEST_DISAGREEMENTS and differ.mean() > 1 - LEAST_AGREEMENT


def _complete_copies(
    places: np.ndarray, same: list[np.ndarray], item: np.ndarray, skill: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Repeats that lie anywhere, as in a file sorted by skill: trusted only if no answer lacks a skill."""
    if not len(places):
        return None
    width = int(skill.max()) + 1
    pairs, counts = np.unique(item[places].astype(np.int64) * width + skill[places], return_counts=True)
    if not np.array_equal(run_starts([pairs // width]), run_starts([pairs // width, counts])):
        return None
    first = _pair_up(places, same, skill)
    complete = np.bincount(first)[first] == np.bincount(pairs // width)[item[places]]
    return (places, first) if complete.all() else None


def _tied_skills(rows: SourceRows, skills: SkillSets) -> tuple[np.ndarray, np.ndarray] | None:
    """Without items, rows of one second are one answer if such rows never differ in outcome."""
    moments = sort_keys(rows.time, rows.order)
    if not moments or (rows.order is None and not rows.to_the_second):
        return None
    same = [rows.student.codes, *moments, *sort_keys(rows.attempt)]
    tied = ~run_starts(same) & run_starts([skills.codes])
    if tied.sum() < ENOUGH_TIES or (tied & run_starts([rows.correct])).any():
        return None
    places = np.flatnonzero(_single(skills))
    return places, _pair_up(places, [*same, rows.correct], skills.codes)


def _pair_up(places: np.ndarray, same: list[np.ndarray], skill: np.ndarray) -> np.ndarray:
    """Among equal rows, the nth row of each skill belongs to the nth answer; so retries stay apart."""
    equal = first_equal([key[places] for key in same])
    return places[first_equal([equal, occurrence([equal, skill[places]])])]


def _join(rows: SourceRows, places: np.ndarray, first: np.ndarray) -> None:
    repeats = places[first != places]
    if not len(repeats):
        return
    duplicates = len(repeats)
    if rows.skills is not None:
        duplicates = int(np.count_nonzero(occurrence([first, rows.skills.codes[places]])))
        rows.skills = _united(rows.skills, places, first)
    rows.report.merged.update({PER_SKILL: len(repeats) - duplicates, DUPLICATE: duplicates})
    kept = np.ones(len(rows), bool)
    kept[repeats] = False
    rows.keep(kept)


def _united(skills: SkillSets, places: np.ndarray, first: np.ndarray) -> SkillSets:
    """Give each first row the skills of its repeats: all second rows at once, then all third rows, ..."""
    new = occurrence([first, skills.codes[places]]) == 0
    places = places[new]
    first = first[new]
    rank = occurrence([first])
    codes = skills.codes.astype(np.int32)
    sets = list(skills.sets)
    for batch in np.split(stable_order([rank]), np.cumsum(np.bincount(rank))[:-1])[1:]:
        width = len(sets)
        both = codes[first[batch]].astype(np.int64) * width + codes[places[batch]]
        pairs, pair = np.unique(both, return_inverse=True)
        codes[first[batch]] = width + pair
        sets += [sets[code // width] | sets[code % width] for code in pairs.tolist()]
    return SkillSets.of(sets)[codes]


def _single(skills: SkillSets) -> np.ndarray:
    return np.array([len(members) == 1 for members in skills.sets])[skills.codes]
