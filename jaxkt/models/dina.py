"""Cognitive diagnosis: an exact belief over which skills a student holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit

from jaxkt.core.beliefs.gaussian import safe_log
from jaxkt.core.beliefs.grid import GridFilter
from jaxkt.core.interface import Params, Query, Scalar
from jaxkt.core.parametric import computed
from jaxkt.core.params.constraints import Interval, Positive, SumBelow
from jaxkt.core.params.declaration import Param
from jaxkt.core.parts import ParameterColumns, StateColumns
from jaxkt.data.bank import ItemBank
from jaxkt.data.vocabulary import id_text
from jaxkt.errors import InputError
from jaxkt.models.shared.flags import guess_slip_flags
from jaxkt.models.shared.item_params import item_param
from jaxkt.settings import prerequisite_order, require_choice

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

MOST_SKILLS = 12
MOST_DYNAMIC_SKILLS = 10
MOST_GDINA_SKILLS = 6  # of one item
# Up to this many skills, one product with the whole transition matrix is quicker than a sweep for each.
MATRIX_UP_TO = 7

# Where the fit starts each rate, with all of a skill's prerequisites and without.
READY_RATES = {"initial": 0.4, "learn": 0.05, "forget": 0.02}
UNREADY_RATES = {"initial": 0.2, "learn": 0.02, "forget": 0.03}
RATE_SD = 2.0  # the prior sd of their log-odds
# So many students are spread over all profiles, with shrinkage and without, so that none is impossible.
PRIOR_STUDENTS = 4.0
FEWEST_PRIOR_STUDENTS = 1e-6

EQUATIONS = {
    "dina": "p = 1 - slip with all of the item's skills, else guess",
    "dino": "p = 1 - slip with any of the item's skills, else guess",
    "gdina": "p = lacking_i_j without the item's i-th and j-th skill, in the order of their ids",
}


@dataclass(frozen=True)
class DINA(GridFilter, ParameterColumns, StateColumns):
    """Each skill is held or not, and the belief covers all `2 ** skills` profiles.

    Args:
        link: `"dina"` needs all of an item's skills and `"dino"` any, with a guess and a slip for each item.
            `"gdina"` gives each item a chance for each pattern of its skills.
        dynamic: skills are learned and forgotten between steps. Otherwise each profile has a fitted share.
        prerequisites: for the dynamic model, each skill's own. `initial`, `learn` and `forget` have a
            second value, `*_unready`, for a student who lacks one of them at that step.
        shrink: draw rare items towards their skills, and keep unmet profiles possible.
    """

    link: str = "dina"
    dynamic: bool = False
    prerequisites: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)
    shrink: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "link", str(self.link).lower().replace("-", ""))
        require_choice(self, "link", list(EQUATIONS))
        if not isinstance(self.prerequisites, Mapping) or (self.prerequisites and not self.dynamic):
            raise InputError("DINA's prerequisites map each skill to its own, and need dynamic=true.")
        graph = {
            id_text(skill): tuple(map(id_text, [needs] if np.isscalar(needs) else needs))
            for skill, needs in self.prerequisites.items()
        }
        # Sorted, so that equal settings order their skills alike.
        object.__setattr__(self, "prerequisites", dict(sorted(graph.items())))
        prerequisite_order(self.prerequisites)  # This refuses a circle.

    @cached_property
    def ordered(self) -> list[str]:
        """The skills that the prerequisites name, each after its own. They take a profile's first bits."""
        return prerequisite_order(self.prerequisites)

    @computed
    def is_static(self) -> bool:
        return not self.dynamic

    @computed
    def population_params(self) -> tuple[str, ...]:
        return () if self.dynamic else ("profile",)

    @computed
    def parameterisation(self) -> str:
        return EQUATIONS[self.link]

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        skills = self._skills_by_bit(bank)
        # For each skill's row, its bit in a profile. Unseen skills have none, and count as held.
        bits = Param([*map(skills.index, bank.skills.texts), -1], fixed=True)
        population = self._rate_params(skills) if self.dynamic else _profile_params(skills)
        return {"_bits": bits, **self._item_params(bank), **population}

    def _skills_by_bit(self, bank: ItemBank) -> list[str]:
        for skill in self.ordered:
            if bank.skills.code(skill) < 0:
                raise InputError(
                    f"The prerequisites name the skill {skill!r}, which no answer has. Check its id."
                )
        skills = list(dict.fromkeys([*self.ordered, *bank.skills.texts]))
        limit = MOST_DYNAMIC_SKILLS if self.dynamic else MOST_SKILLS
        if len(skills) > limit:
            raise InputError(
                f"DINA follows every combination of at most {limit} skills, but the data has {len(skills)}. "
                "Merge skills, or use bkt with conjunctive=true, which follows each skill alone."
            )
        return skills

    def _rate_params(self, skills: list[str]) -> dict[str, Param]:
        def by_skill(name: str, start: float, skills: list[str]) -> Param:
            labels = tuple(f"{name}[{skill}]" for skill in skills)
            prior_sd = RATE_SD if self.shrink else None
            return Param(np.full(len(skills), start), Interval(), prior_sd, labels=labels)

        params = {rate: by_skill(rate, start, skills) for rate, start in READY_RATES.items()}
        dependent = [skill for skill in skills if self.prerequisites.get(skill)]
        if dependent:
            for rate, start in UNREADY_RATES.items():
                params[f"{rate}_unready"] = by_skill(f"{rate}_unready", start, dependent)
        return params

    def _item_params(self, bank: ItemBank) -> dict[str, Param]:
        if self.link != "gdina":
            errors = item_param(
                (0.2, 0.15), self.shrink, item_sd=0.6, constraint=SumBelow(), labels=("guess", "slip")
            )
            return errors.entries("errors")
        width = int((bank.combination_skills[bank.item_combination] >= 0).sum(axis=1).max())
        if width > MOST_GDINA_SKILLS:
            raise InputError(
                f"G-DINA takes items of at most {MOST_GDINA_SKILLS} skills, not {width}. Use the dina link."
            )
        # The chance starts at 0.85 with all skills, at 0.3 without one, and nearer to 0.15 without more.
        lacking = _profiles(width).sum(axis=1)
        start = np.where(lacking == 0, 0.85, 0.15 + 0.15 / np.maximum(lacking, 1))
        labels = _pattern_labels(width)
        return {"success": item_param(start, self.shrink, item_sd=0.8, constraint=Interval(), labels=labels)}

    def population(
        self, params: Params, coarse: bool = False
    ) -> tuple[Bool[np.ndarray, "profiles skills"], Float[Array, " profiles"]]:
        profiles = _profiles(len(params["_bits"]) - 1)
        if not self.dynamic:
            return profiles, jnp.log(params["profile"])
        chance = self._rates(params, "initial")
        return profiles, jnp.log(jnp.where(profiles, chance, 1 - chance)).sum(axis=1)

    def emission(
        self, params: Params, points: Bool[np.ndarray, "profiles skills"], query: Query
    ) -> Float[Array, " profiles"]:
        lacking = _lacking(params, points, query)
        if self.link == "gdina":
            return logit(params["success"])[_pattern(lacking, _width(params))]
        if self.link == "dina":
            unable = lacking.any(axis=0)
        else:
            unable = lacking.sum(axis=0) == (query.weights > 0).sum()
        return jnp.where(unable, logit(params["guess"]), -logit(params["slip"]))

    def forecast(
        self, params: Params, state: Float[Array, " profiles"], query: Query
    ) -> Float[Array, " profiles"]:
        if not self.dynamic:
            return state
        skills = len(params["learn"])
        changes = jnp.where(_profiles(skills), self._rates(params, "forget"), self._rates(params, "learn"))

        def stepped(weights: Array) -> Array:
            # Skills change in the order of their bits, so each meets its prerequisites as they are now.
            for bit in range(skills):
                moving = weights * changes[:, bit]
                weights = weights - moving + _with_bit_flipped(moving, bit)
            return weights

        weights = jax.nn.softmax(state)
        if skills > MATRIX_UP_TO:
            return safe_log(stepped(weights))
        transition = jax.vmap(stepped)(jnp.eye(len(state)))
        return safe_log(weights @ transition)

    def _rates(self, params: Params, rate: str) -> Float[Array, "profiles skills"]:
        """Each skill's rate, by whether that profile holds its prerequisites."""
        profiles = _profiles(len(params[rate]))
        columns = [jnp.full(len(profiles), value) for value in params[rate]]
        dependent = [skill for skill in self.ordered if self.prerequisites.get(skill)]
        for place, skill in enumerate(dependent):
            bit = self.ordered.index(skill)
            needed_bits = [self.ordered.index(needed) for needed in self.prerequisites[skill]]
            is_ready = profiles[:, needed_bits].all(axis=1)
            columns[bit] = jnp.where(is_ready, columns[bit], params[f"{rate}_unready"][place])
        return jnp.stack(columns, axis=1)

    def repopulate(
        self, points: np.ndarray, counts: np.ndarray, held: Set[str]
    ) -> tuple[dict[str, Any], np.ndarray]:
        smoothed = counts + (PRIOR_STUDENTS if self.shrink else FEWEST_PRIOR_STUDENTS) / len(counts)
        return {"profile": smoothed / smoothed.sum()}, points

    def describe(self, params: Params, state: Float[Array, " profiles"], query: Query) -> dict[str, Array]:
        profiles, _ = self.population(params)
        held = ~_lacking(params, profiles, query) @ jax.nn.softmax(state)
        return {"p_mastered": jnp.where(params["_bits"][query.skills] >= 0, held, jnp.nan)}

    def item_values(self, params: Params, query: Query) -> dict[str, Scalar]:
        """G-DINA's table leaves out the patterns that an item has too few skills for."""
        if self.link != "gdina":
            return {}
        patterns = 2 ** (query.weights > 0).sum()
        return {
            label: jnp.where(index < patterns, params["success"][index], jnp.nan)
            for index, label in enumerate(_pattern_labels(_width(params)))
        }

    def flags(self, parameters: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return guess_slip_flags(parameters)


@cache
def _profiles(skills: int) -> Bool[np.ndarray, "profiles skills"]:
    """A profile's number has a bit for each skill that it holds."""
    return (np.arange(2**skills)[:, None] >> np.arange(skills)) % 2 == 1


def _profile_params(skills: list[str]) -> dict[str, Param]:
    profiles = _profiles(len(skills))
    labels = tuple(f"profile[{'+'.join(np.array(skills)[held])}]" for held in profiles)
    equal_shares = np.full(len(profiles), 1 / len(profiles))
    return {"profile": Param(equal_shares, Positive(), prior_sd=3.0, labels=labels)}


def _with_bit_flipped(weights: Float[Array, " profiles"], bit: int) -> Float[Array, " profiles"]:
    """Each profile's weight, moved to the profile that differs from it in that skill alone."""
    return weights.reshape(-1, 2, 2**bit)[:, ::-1].ravel()


def _lacking(
    params: Params, profiles: Bool[np.ndarray, "profiles skills"], query: Query
) -> Bool[Array, "item_skills profiles"]:
    bits = params["_bits"][query.skills].astype(jnp.int32)
    counts = (query.weights > 0) & (bits >= 0)
    return counts[:, None] & ~jnp.asarray(profiles).T[bits]


def _width(params: Params) -> int:
    """The most skills of any training item. G-DINA has a chance for each of their `2 ** width` patterns."""
    return len(params["success"]).bit_length() - 1


def _pattern(lacking: Bool[Array, "item_skills profiles"], width: int) -> Int[Array, " profiles"]:
    """The number with a bit for each of the item's skills that the profile lacks."""
    # An item with more skills than any in training counts the extra ones as its last.
    folded = jnp.concatenate([lacking[: width - 1], lacking[width - 1 :].any(axis=0)[None]])
    return (folded << np.arange(len(folded))[:, None]).sum(axis=0)


def _pattern_labels(width: int) -> tuple[str, ...]:
    places = ("_".join(map(str, np.flatnonzero(pattern) + 1)) for pattern in _profiles(width))
    return tuple(f"lacking_{names or 'none'}" for names in places)
