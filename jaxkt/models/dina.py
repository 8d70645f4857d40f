"""Cognitive diagnosis: an exact belief over which skills a student holds."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.grid import GridFilter
from jaxkt.core.interface import Query, Scalar
from jaxkt.core.parametric import computed
from jaxkt.core.params.constraints import Interval, Positive, SumBelow
from jaxkt.core.params.declaration import Param
from jaxkt.data.bank import ItemBank
from jaxkt.data.vocabulary import id_text
from jaxkt.errors import InputError
from jaxkt.models.irt.item_curves import item_param
from jaxkt.settings import prerequisite_order, require_choice

MOST_SKILLS, MOST_DYNAMIC_SKILLS, MOST_GDINA_SKILLS = 12, 10, 6
MATRIX_UP_TO = 7  # skills; so far one product with the whole transition is quicker than a sweep for each
RATES = {"initial": (0.4, 0.2), "learn": (0.05, 0.02), "forget": (0.02, 0.03)}
EQUATIONS = {
    "dina": "p = 1 - slip with all of the item's skills, else guess",
    "dino": "p = 1 - slip with any of the item's skills, else guess",
    "gdina": "p = lacking_i_j without the item's i-th and j-th skill, in the order of their ids",
}


@dataclass(frozen=True)
class DINA(GridFilter):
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
        _ = self.ordered

    @cached_property
    def ordered(self) -> list[str]:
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

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Param]:
        if strangers := [skill for skill in self.ordered if bank.skills.code(skill) < 0]:
            raise InputError(
                f"The prerequisites name the skill {strangers[0]!r}, which no answer has. Check its id."
            )
        skills = list(dict.fromkeys([*self.ordered, *bank.skills.texts]))
        if len(skills) > (limit := MOST_DYNAMIC_SKILLS if self.dynamic else MOST_SKILLS):
            raise InputError(
                f"DINA follows every combination of at most {limit} skills, but the data has {len(skills)}. "
                "Merge skills, or use bkt with conjunctive=true, which follows each skill alone."
            )
        # For each skill's row, its bit in a profile. Unseen skills count as held.
        params = {
            "_bits": Param([*map(skills.index, bank.skills.texts), -1], fixed=True),
            **self._item_params(bank),
        }
        if not self.dynamic:
            held = ("+".join(np.array(skills)[profile]) for profile in _profiles(len(skills)))
            shares = np.full(2 ** len(skills), 0.5 ** len(skills))
            labels = tuple(f"profile[{names}]" for names in held)
            return params | {"profile": Param(shares, Positive(), 3.0, labels=labels)}
        dependent = [skill for skill in skills if self.prerequisites.get(skill)]
        for rate, starts in RATES.items():
            for name, start, owners in zip(
                (rate, f"{rate}_unready"), starts, (skills, dependent), strict=True
            ):
                if owners:
                    labels = tuple(f"{name}[{skill}]" for skill in owners)
                    params[name] = Param(
                        np.full(len(owners), start), Interval(), 2.0 if self.shrink else None, labels=labels
                    )
        return params

    def _item_params(self, bank: ItemBank) -> dict[str, Param]:
        if self.link != "gdina":
            errors = item_param((0.2, 0.15), self.shrink, 0.6, SumBelow(), labels=("guess", "slip"))
            return errors.entries("errors")
        width = int((bank.combination_skills[bank.item_combination] >= 0).sum(axis=1).max())
        if width > MOST_GDINA_SKILLS:
            raise InputError(
                f"G-DINA takes items of at most {MOST_GDINA_SKILLS} skills, not {width}. Use the dina link."
            )
        lacking = _profiles(width).sum(axis=1)
        start = np.where(lacking == 0, 0.85, 0.15 + 0.15 / np.maximum(lacking, 1))
        return {"success": item_param(start, self.shrink, 0.8, Interval(), labels=_pattern_labels(width))}

    def population(self, params: Any, coarse: bool = False) -> tuple[Any, Any]:
        profiles = _profiles(len(params["_bits"]) - 1)
        if not self.dynamic:
            return profiles, params["profile"].__array_namespace__().log(params["profile"])
        chance = self._rates(params, "initial")
        return profiles, jnp.log(jnp.where(profiles, chance, 1 - chance)).sum(axis=1)

    def repopulate(
        self, points: np.ndarray, counts: np.ndarray, held: Set[str]
    ) -> tuple[dict[str, Any], np.ndarray]:
        smoothed = counts + (4.0 if self.shrink else 1e-6) / len(counts)
        return {"profile": smoothed / smoothed.sum()}, points

    def _rates(self, params: Any, rate: str) -> Array:
        """`[profiles, skills]`: each skill's rate, by whether that profile holds its prerequisites."""
        profiles, columns, dependents = _profiles(len(params[rate])), [], 0
        for bit, value in enumerate(params[rate]):
            needs = self.prerequisites.get(self.ordered[bit], ()) if bit < len(self.ordered) else ()
            ready = profiles[:, [self.ordered.index(skill) for skill in needs]].all(axis=1)
            columns.append(jnp.where(ready, value, params[f"{rate}_unready"][dependents] if needs else value))
            dependents += bool(needs)
        return jnp.stack(columns, axis=1)

    def forecast(self, params: Any, state: Array, query: Query) -> Array:
        if not self.dynamic:
            return state
        count = len(params["learn"])
        changes = jnp.where(_profiles(count), self._rates(params, "forget"), self._rates(params, "learn"))

        def stepped(weights: Array) -> Array:
            # Skills change in the order of their bits, so each meets its prerequisites as they are now.
            for bit in range(count):
                moving = weights * changes[:, bit]
                weights = weights - moving + moving.reshape(-1, 2, 1 << bit)[:, ::-1].ravel()
            return weights

        weights = jax.nn.softmax(state)
        weights = (
            weights @ jax.vmap(stepped)(jnp.eye(len(state))) if count <= MATRIX_UP_TO else stepped(weights)
        )
        return jnp.log(weights + 1e-30)

    def _lacking(self, params: Any, points: Any, query: Query) -> Array:
        """`[the item's skills, profiles]`."""
        bits = params["_bits"][query.skills].astype(jnp.int32)
        return (query.weights > 0)[:, None] & (bits >= 0)[:, None] & ~jnp.asarray(points).T[bits]

    def emission(self, params: Any, points: Any, query: Query) -> Array:
        lacking = self._lacking(params, points, query)
        if self.link == "gdina":
            width = len(params["success"]).bit_length() - 1
            # An item with more skills than any in training counts the extra ones as its last.
            folded = jnp.concatenate([lacking[: width - 1], lacking[width - 1 :].any(axis=0)[None]])
            return jax.scipy.special.logit(params["success"])[
                (folded << np.arange(len(folded))[:, None]).sum(axis=0)
            ]
        guess, slip = params["guess"], params["slip"]
        unable = (
            lacking.any(axis=0) if self.link == "dina" else lacking.sum(axis=0) == (query.weights > 0).sum()
        )
        return jnp.where(unable, jnp.log(guess / (1 - guess)), jnp.log((1 - slip) / slip))

    def describe(self, params: Any, state: Array, query: Query) -> dict[str, Array]:
        held = ~self._lacking(params, self.population(params)[0], query) @ jax.nn.softmax(state)
        return {"p_mastered": jnp.where(params["_bits"][query.skills] >= 0, held, jnp.nan)}

    def item_values(self, params: Any, query: Query) -> dict[str, Scalar]:
        if self.link != "gdina":
            return {}
        success, patterns = params["success"], 2 ** (query.weights > 0).sum()
        labels = _pattern_labels(len(success).bit_length() - 1)
        return {
            label: jnp.where(index < patterns, success[index], jnp.nan) for index, label in enumerate(labels)
        }

    def flags(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return (
            {"guess + slip near 1": parameters["guess"] + parameters["slip"] > 0.9}
            if "guess" in parameters
            else {}
        )


@cache
def _profiles(skills: int) -> np.ndarray:
    """`[2 ** skills, skills]`; a profile's number has a bit for each skill that it holds."""
    return (np.arange(2**skills)[:, None] >> np.arange(skills)) % 2 == 1


def _pattern_labels(width: int) -> tuple[str, ...]:
    places = ("_".join(map(str, np.flatnonzero(pattern) + 1)) for pattern in _profiles(width))
    return tuple(f"lacking_{names or 'none'}" for names in places)
