"""Several filters as latent classes of students."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.discrete import Discrete
from jaxkt.core.interface import Filter, Logit, Query, Scalar, SkillState, require_filter
from jaxkt.core.parametric import Minibatches
from jaxkt.core.params.declaration import Layout, Param
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError

LEVELS = ((np.arange(100) + 0.5) / 100).astype(np.float32)
JITTER = 0.1  # equal members would otherwise stay equal


class _Shared(NamedTuple):
    """A member with a `SkillState` keeps it here, but with None for the skills."""

    membership: Discrete
    states: tuple[Any, ...]


@dataclass(frozen=True)
class Mixture(Filter):
    """See `mixture`."""

    members: tuple[Filter, ...]

    def __post_init__(self) -> None:
        if len(self.members) < 2:
            raise InputError("A mixture needs at least two filters: mixture(first, second).")
        for member in self.members:
            require_filter(member, "mixture")

    @property
    def controls(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(name for member in self.members for name in member.controls))

    @property
    def classes(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(name for member in self.members for name in member.classes))

    @property
    def uses_time(self) -> bool | None:  # type: ignore[override]
        uses = {member.uses_time for member in self.members}
        return True in uses or (None if None in uses else False)

    @property
    def uses_features(self) -> bool:  # type: ignore[override]
        return any(member.uses_features for member in self.members)

    @property
    def combines_skills(self) -> bool:  # type: ignore[override]
        return any(member.combines_skills for member in self.members)

    @property
    def minibatches(self) -> Minibatches | None:
        asked = [member.minibatches for member in self.members if member.minibatches]
        # One that stops early goes first, as it is the one that could overfit.
        return min(asked, key=lambda plan: (plan.epochs is not None, -plan.fewest_answers), default=None)

    def init_params(self, key: Any, bank: ItemBank) -> dict[str, Any]:
        def declared(index: int, member: Filter) -> Any:
            layout = Layout.of(member.init_params(key, bank))
            specs = [
                replace(
                    spec,
                    jitter=spec.jitter or JITTER,
                    labels=tuple(_named(index, name) for name in spec.labels),
                )
                for spec in layout.specs
            ]
            return jax.tree.unflatten(layout.tree, specs)

        members = {str(index): declared(index, member) for index, member in enumerate(self.members)}
        return {**members, "log_share": Param(np.zeros(len(members)), prior_sd=2.0)}

    def anchors(self, bank: ItemBank) -> Sequence[tuple[Mapping[str, str], Mapping[str, float]]]:
        return [
            (ids, {_named(index, name): value for name, value in member.declared_values(values).items()})
            for index, member in enumerate(self.members)
            for ids, values in member.anchors(bank)
        ]

    def counted(self, skills: Any, first: np.ndarray) -> Mapping[str, np.ndarray]:
        return {
            _named(index, name): table
            for index, member in enumerate(self.members)
            for name, table in member.counted(skills, first).items()
        }

    def derived(self, values: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for index, member in enumerate(self.members):
            prefix = _named(index, "")
            own = {
                name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)
            }
            found |= {prefix + name: value for name, value in member.derived(own).items()}
        return found

    def prior(self, params: Any, student: Mapping[str, Array]) -> SkillState:
        states = [member.prior(params[str(index)], student) for index, member in enumerate(self.members)]
        return _joined(Discrete(params["log_share"]), states)

    def forecast(self, params: Any, state: SkillState, query: Query) -> SkillState:
        moved = [member.forecast(*inputs) for member, *inputs in self._each(params, state, query)]
        return _joined(state.shared.membership, moved)

    def recall(self, params: Any, skills: Any, query: Query) -> Any:
        return tuple(
            None if rows is None else member.recall(params[str(index)], rows, self._asked(member, query))
            for index, (member, rows) in enumerate(zip(self.members, skills, strict=True))
        )

    def predict(self, params: Any, state: SkillState, query: Query) -> Logit:
        return state.shared.membership.logit(self._logits(params, state, query))

    def update(self, params: Any, state: SkillState, query: Query, correct: Scalar) -> SkillState:
        updated = [member.update(*inputs, correct) for member, *inputs in self._each(params, state, query)]
        return _joined(state.shared.membership.given(correct, self._logits(params, state, query)), updated)

    def quantile(self, params: Any, state: SkillState, query: Query, level: Scalar) -> Logit | None:
        points = [
            jax.vmap(member.quantile, (None, None, None, 0))(*inputs, LEVELS)
            for member, *inputs in self._each(params, state, query)
        ]
        if any(of_member is None for of_member in points):
            return None
        pooled = Discrete(jnp.repeat(state.shared.membership.log_weights, len(LEVELS)))
        return pooled.quantile(level, jnp.concatenate(points))

    def latent(self, params: Any, state: SkillState) -> dict[str, Array]:
        return {"probability": state.shared.membership.probabilities}

    def beliefs(self, state: SkillState) -> Discrete:
        return state.shared.membership

    def dimensions(self, bank: ItemBank) -> list[str]:
        return [str(index) for index in range(len(self.members))]

    def _logits(self, params: Any, state: SkillState, query: Query) -> Array:
        return jnp.stack([member.predict(*inputs) for member, *inputs in self._each(params, state, query)])

    def _each(self, params: Any, state: SkillState, query: Query) -> Iterator[Any]:
        """Each member, with its own parameters, state and query."""
        for index, (member, own, rows) in enumerate(
            zip(self.members, state.shared.states, state.skills, strict=True)
        ):
            whole = own._replace(skills=rows) if isinstance(own, SkillState) else own
            yield member, params[str(index)], whole, self._asked(member, query)

    def _asked(self, member: Filter, query: Query) -> Query:
        own = query._replace(
            controls=query.controls[np.array(list(map(self.controls.index, member.controls)), int)]
        )
        if member.uses_time is False:
            own = own._replace(elapsed=0 * query.elapsed, skill_elapsed=0 * query.skill_elapsed)
        return own


def mixture(*members: Filter) -> Filter:
    """Each student follows one of `members` throughout. Their answers tell which, by Bayes' rule.

    All are fitted together, on the mixture's log-loss. `abilities` gives each student's probability of each.
    If one member counts a combination of skills as one skill, as BKT does, all of them do.
    """
    return Mixture(members)


def _named(index: int, name: str) -> str:
    return f"{index}.{name}"


def _joined(membership: Discrete, states: Sequence[Any]) -> SkillState:
    shared = tuple(
        state._replace(skills=None) if isinstance(state, SkillState) else state for state in states
    )
    rows = tuple(state.skills if isinstance(state, SkillState) else None for state in states)
    return SkillState(_Shared(membership, shared), rows)
