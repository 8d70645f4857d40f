"""The items that stand for each skill, and the skill's figures from theirs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logit, ndtr

from jaxkt.batching.bound import BoundModel
from jaxkt.batching.coding import Coding
from jaxkt.batching.lanes import padded, round_up
from jaxkt.batching.probes import DEVIATES, probe
from jaxkt.core.driver import blank_lanes, emit_probability
from jaxkt.core.params.declaration import ITEM
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError

MOST_ITEMS_A_SKILL = 32
FEW_ITEMS_A_SKILL = 8  # where each is asked about very many times


class SkillItems(NamedTuple):
    """The items that stand for each of `skills`, laid end to end from `starts`, and its place in each."""

    skills: np.ndarray
    starts: np.ndarray
    items: np.ndarray
    combinations: np.ndarray
    places: np.ndarray

    def averaged(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From `[students, items]` or `[students, items, their skills]` to `[students, skills]`."""
        sizes, items, means = np.diff(self.starts, append=len(self.items)), np.arange(len(self.items)), {}
        for name, value in values.items():
            own = value[:, items, self.places] if value.ndim == 3 else value[:, : len(items)]
            mean = np.add.reduceat(own, self.starts, axis=1, dtype=np.float64) / sizes
            means[name] = mean == 1 if own.dtype == bool else mean.astype(np.float32)
        return means

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """`[skills, most items]` places in `items`, and their shares in the skill's mean, 0 on padding."""
        sizes, offsets = np.diff(self.starts, append=len(self.items))[:, None], np.arange(MOST_ITEMS_A_SKILL)
        offsets = offsets[: round_up(int(sizes.max()))]
        return self.starts[:, None] + np.minimum(offsets, sizes - 1), (offsets < sizes) / sizes

    def by_row(self, skill: np.ndarray, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From `[cases, most items]` values, or those with a last axis of skills, to one a case."""
        places, shares = (part[skill] for part in self.rows())
        means = {}
        for name, value in values.items():
            own = (
                value
                if value.ndim == 2
                else np.take_along_axis(value, self.places[places][..., None], 2)[..., 0]
            )
            mean = (own * shares).sum(axis=1)
            means[name] = mean > 1 - 1e-6 if own.dtype == bool else mean.astype(np.float32)
        return means


def skill_items(
    bound: BoundModel,
    coding: Coding,
    skills: Sequence[Any] | None = None,
    most: int = MOST_ITEMS_A_SKILL,
) -> SkillItems:
    """A skill's trained items, or an unseen one if it has none. Of many, a sample spread over difficulty."""
    bank, unseen = coding.bank, coding.sizes[ITEM]
    item, combination = coding.questions(np.flatnonzero(coding.item_rows[:-1] < unseen))
    alike = bound.model.combines_skills and not bound.values_an_item and coding.lookup.features is None
    ease = 0 * item if alike else _chances_of_new_student(bound.point, item, combination)
    every = np.arange(len(bank.combinations), dtype=np.int32)
    item, combination = np.append(item, np.full_like(every, unseen)), np.append(combination, every)
    candidate, place = np.nonzero(bank.combination_skills[combination] >= 0)
    skill = bank.combination_skills[combination[candidate], place]
    trained = item[candidate] != unseen
    usable = trained | ~np.isin(skill, skill[trained])
    if skills is not None:
        usable &= np.isin(skill, skill_codes(bank.skills, skills))
    candidate, skill, place = candidate[usable], skill[usable], place[usable]
    order = np.lexsort([np.append(ease, 0 * every)[candidate], skill])
    listed, first, count = np.unique(skill[order], return_index=True, return_counts=True)
    size = np.minimum(count, 1 if alike else most)
    starts = np.cumsum(size) - size
    rank = np.arange(size.sum()) - np.repeat(starts, size)
    picked = order[np.repeat(first, size) + ((rank + 0.5) * np.repeat(count / size, size)).astype(int)]
    return SkillItems(listed, starts, item[candidate[picked]], combination[candidate[picked]], place[picked])


def _chances_of_new_student(bound: BoundModel, items: np.ndarray, combinations: np.ndarray) -> np.ndarray:
    model, params, lookup = bound.model, bound.device_params, bound.coding.device_lookup
    context = bound.coding.asking(np.zeros(1), np.zeros(1))
    carry = blank_lanes(model, params, lookup, jax.tree.map(lambda column: column[None], context))
    p = probe(model, emit_probability, params, lookup, carry, context, padded(items), padded(combinations))
    return np.asarray(p)[0, : len(items)]


def with_chance(means: dict[str, np.ndarray], mastered_at: float | None) -> dict[str, np.ndarray]:
    """The means of `emit_spread`, with its quantiles turned into the chance of reaching that level."""
    if "0" not in means:
        return means
    names = list(map(str, range(len(DEVIATES))))
    gaps = logit(np.stack([means[name] for name in names]).astype(np.float64)) - logit(mastered_at)
    above = np.clip((gaps < 0).sum(axis=0), 1, len(names) - 1)
    low, high = (np.take_along_axis(gaps, place[None], 0)[0] for place in (above - 1, above))
    crossing = DEVIATES[above] - (DEVIATES[1] - DEVIATES[0]) * high / np.maximum(high - low, 1e-9)
    return {name: means[name] for name in means if name not in names} | {"p_mastered": ndtr(-crossing)}


def skill_codes(known: Vocabulary, skills: Sequence[Any]) -> list[int]:
    skills = [skills] if isinstance(skills, str | int) else list(skills)
    codes = [known.code(skill) for skill in skills]
    if not codes or min(codes) < 0:
        missing = f"There is no skill {skills[codes.index(-1)]!r}" if codes else "No skill was named"
        raise InputError(f"{missing}. The skills begin {', '.join(map(repr, known.texts[:8]))}.")
    return codes
