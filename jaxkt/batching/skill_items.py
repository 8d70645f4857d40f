"""The items that stand for each skill, and the skill's figures from theirs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logit, ndtr

from jaxkt.batching.bound import BoundModel
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.packing.lanes import padded, round_up
from jaxkt.batching.probes import DEVIATES, probe
from jaxkt.core.driver.emit import emit_probability
from jaxkt.core.driver.empty_carry import blank_lanes
from jaxkt.core.params.declaration import ITEM
from jaxkt.core.precision import float_dtype
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError

MOST_ITEMS_A_SKILL = 32
FEW_ITEMS_A_SKILL = 8  # where each is asked about very many times
ROUNDING = 1e-6  # by which shares may fail to add up to 1
LEAST_RISE = 1e-9  # in log-odds, between the quantiles of a belief that has only one value


class SkillItems(NamedTuple):
    """The items that stand for each skill, laid end to end.

    Attributes:
        starts: of each skill's items.
        items: rows of the parameters.
        places: for each item, where the skill that it stands for comes among its skills.
    """

    skills: np.ndarray
    starts: np.ndarray
    items: np.ndarray
    combinations: np.ndarray
    places: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.items))

    def averaged(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From `[students, items]` or `[students, items, their skills]` to `[students, skills]`.

        A flag holds for a skill if it holds for all of its items. Padding after the items is ignored.
        """
        items = np.arange(len(self.items))
        means = {}
        for name, value in values.items():
            by_item = value[:, items, self.places] if value.ndim == 3 else value[:, : len(items)]
            sums = np.add.reduceat(by_item, self.starts, axis=1, dtype=np.float64)
            means[name] = _like(sums / self.sizes, value)
        return means

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """`[skills, most items]` places in `items`, and their shares in the skill's mean, 0 on padding."""
        sizes = self.sizes[:, None]
        offsets = np.arange(round_up(int(sizes.max())))
        return self.starts[:, None] + np.minimum(offsets, sizes - 1), (offsets < sizes) / sizes

    def by_row(self, skill: np.ndarray, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """As `averaged`, where each case was asked only the `rows` of its own `skill`.

        The `values` are `[cases, most items]`, or have a last axis of skills. The means are `[cases]`.
        """
        rows, shares = self.rows()
        places = self.places[rows[skill]][..., None]
        means = {}
        for name, value in values.items():
            by_item = np.take_along_axis(value, places, axis=2)[..., 0] if value.ndim == 3 else value
            means[name] = _like((by_item * shares[skill]).sum(axis=1), value)
        return means


def _like(mean: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The `mean` of flags as a flag, and that of numbers in JAX's float type."""
    return mean > 1 - ROUNDING if value.dtype == bool else mean.astype(float_dtype())


def skill_items(
    bound: BoundModel,
    coding: Coding,
    skills: Sequence[Any] | None = None,
    most: int = MOST_ITEMS_A_SKILL,
) -> SkillItems:
    """A skill's trained items, or an unseen one if it has none. Of many, a sample spread over difficulty."""
    bank = coding.bank
    unseen = coding.sizes[ITEM]
    items, combinations = coding.questions(np.flatnonzero(coding.item_rows[:-1] < unseen))
    items_are_alike = (
        bound.model.combines_skills and not bound.values_an_item and coding.lookup.features is None
    )
    if items_are_alike:
        most = 1
        ease = np.zeros(len(items))
    else:
        ease = _chances_of_new_student(bound.point, items, combinations)

    # The candidates are the trained items, and an unseen item for each combination.
    every_combination = np.arange(len(bank.combinations), dtype=np.int32)
    items = np.append(items, np.full_like(every_combination, unseen))
    combinations = np.append(combinations, every_combination)
    ease = np.append(ease, np.zeros(len(every_combination)))

    # A candidate may stand for each of its skills.
    candidate, place = np.nonzero(bank.combination_skills[combinations] >= 0)
    skill = bank.combination_skills[combinations[candidate], place]
    is_trained = items[candidate] != unseen
    usable = is_trained | ~np.isin(skill, skill[is_trained])
    if skills is not None:
        usable &= np.isin(skill, skill_codes(bank.skills, skills))
    pairs = np.flatnonzero(usable)
    pairs = pairs[np.lexsort([ease[candidate[pairs]], skill[pairs]])]

    listed, counts = np.unique(skill[pairs], return_counts=True)
    starts, sample = _evenly_spread(counts, most)
    pairs = pairs[sample]
    return SkillItems(listed, starts, items[candidate[pairs]], combinations[candidate[pairs]], place[pairs])


def _evenly_spread(counts: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """A sample of at `most` so many from each of the groups that lie end to end with those `counts`.

    It gives where each group starts in the sample, and the sample's places among all.
    """
    sizes = np.minimum(counts, most)
    starts = np.cumsum(sizes) - sizes
    group = np.repeat(np.arange(len(counts)), sizes)
    rank = np.arange(len(group)) - starts[group]
    # Each one is the middle of an equal slice of its group.
    within = ((rank + 0.5) * (counts / sizes)[group]).astype(int)
    return starts, (np.cumsum(counts) - counts)[group] + within


def _chances_of_new_student(bound: BoundModel, items: np.ndarray, combinations: np.ndarray) -> np.ndarray:
    model, params, lookup = bound.model, bound.device_params, bound.coding.device_lookup
    context = bound.coding.asking(np.zeros(1), np.zeros(1))
    carry = blank_lanes(model, params, lookup, jax.tree.map(lambda column: column[None], context))
    p = probe(model, emit_probability, params, lookup, carry, context, padded(items), padded(combinations))
    return np.asarray(p)[0, : len(items)]


def with_chance(means: dict[str, np.ndarray], mastered_at: float | None) -> dict[str, np.ndarray]:
    """The means of `emit_spread`, with its quantiles turned into the chance of reaching that level.

    The chance is that of a normal deviate beyond the one at which the quantiles cross the level. Between
    two quantiles, the log-odds are taken to be linear in the deviate.
    """
    names = [str(number) for number in range(len(DEVIATES))]
    if names[0] not in means:
        return means
    gaps = logit(np.stack([means[name] for name in names]).astype(np.float64)) - logit(mastered_at)
    above = np.clip((gaps < 0).sum(axis=0), 1, len(names) - 1)
    gap_above = np.take_along_axis(gaps, above[None], axis=0)[0]
    gap_below = np.take_along_axis(gaps, above[None] - 1, axis=0)[0]
    rise = np.maximum(gap_above - gap_below, LEAST_RISE)
    crossing = DEVIATES[above] - (DEVIATES[1] - DEVIATES[0]) * gap_above / rise
    others = {name: values for name, values in means.items() if name not in names}
    return others | {"p_mastered": ndtr(-crossing)}


def skill_codes(known: Vocabulary, skills: Sequence[Any]) -> list[int]:
    skills = [skills] if isinstance(skills, str | int) else list(skills)
    codes = [known.code(skill) for skill in skills]
    if not codes or min(codes) < 0:
        missing = f"There is no skill {skills[codes.index(-1)]!r}" if codes else "No skill was named"
        raise InputError(f"{missing}. The skills begin {', '.join(map(repr, known.texts[:8]))}.")
    return codes
