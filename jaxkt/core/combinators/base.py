"""How a filter that is made of other filters passes on what they declare."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jax import Array

from jaxkt.core.checks import Checked
from jaxkt.core.interface import Beliefs, Filter, Logit, Params, Query, Scalar, State
from jaxkt.core.parametric import Parametric, computed
from jaxkt.core.parts import Anchor, Minibatches, OptionalParts, optional
from jaxkt.data.bank import ItemBank

T = TypeVar("T")


class View(NamedTuple):
    """The arguments of a method, as one member of a combinator sees them."""

    params: Params
    state: State
    query: Query


class Combinator(Filter, OptionalParts):
    """A filter made of others. It needs the inputs that they need, and offers their optional parts."""

    @property
    @abstractmethod
    def members_by_prefix(self) -> Mapping[str, Filter]:
        """Each member, under the prefix that its parameters and columns get."""

    @abstractmethod
    def views(self, params: Params, state: State, query: Query) -> Sequence[View]:
        """What each member sees."""

    @computed
    def controls(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for member in self._members for name in member.controls))

    @computed
    def classes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for member in self._members for name in member.classes))

    @computed
    def uses_time(self) -> bool | None:
        if any(member.uses_time for member in self._members):
            return True
        return None if any(member.uses_time is None for member in self._members) else False

    @computed
    def uses_features(self) -> bool:
        return any(member.uses_features for member in self._members)

    @computed
    def combines_skills(self) -> bool:
        return any(member.combines_skills for member in self._members)

    @computed
    def minibatches(self) -> Minibatches | None:
        plans = [parts.minibatches for _, parts in self._parts() if parts.minibatches]
        # A plan that stops early wins, as it belongs to the member that could overfit.
        return min(
            plans,
            key=lambda plan: (bool(plan.epochs or plan.usual_epochs), -plan.fewest_answers),
            default=None,
        )

    @computed
    def restarts(self) -> int:
        return max(parts.restarts for _, parts in self._parts())

    def anchors(self, bank: ItemBank) -> Sequence[Anchor]:
        return [
            (ids, _prefixed(prefix, values))
            for prefix, parts in self._parts()
            for ids, values in parts.anchors(bank)
        ]

    def counted(self, skills: Any, first: np.ndarray) -> Mapping[str, np.ndarray]:
        tables: dict[str, np.ndarray] = {}
        for prefix, parts in self._parts():
            tables |= _prefixed(prefix, parts.counted(skills, first))
        return tables

    def derived(self, values: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        tables: dict[str, np.ndarray] = {}
        for prefix, parts in self._parts():
            tables |= _prefixed(prefix, parts.derived(_under(prefix, values)))
        return tables

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        prefixes = tuple(self.members_by_prefix)
        declared = {name: value for name, value in values.items() if not name.startswith(prefixes)}
        for prefix, parts in self._parts():
            declared |= _prefixed(prefix, parts.declared_values(_under(prefix, values)))
        return declared

    def flags(self, parameters: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        flags: dict[str, np.ndarray] = {}
        for prefix, parts in self._parts():
            flags |= _prefixed(prefix, parts.flags(_under(prefix, parameters)))
        return flags

    def describe(self, params: Params, state: State, query: Query) -> dict[str, Array]:
        columns: dict[str, Array] = {}
        for (prefix, parts), view in zip(self._parts(), self.views(params, state, query), strict=True):
            columns |= _prefixed(prefix, parts.describe(*view))
        return columns

    def explain(self, params: Params, state: State, query: Query, correct: Scalar) -> dict[str, Scalar]:
        columns: dict[str, Scalar] = {}
        for (prefix, parts), view in zip(self._parts(), self.views(params, state, query), strict=True):
            columns |= _prefixed(prefix, parts.explain(*view, correct))
        return columns

    @property
    def _members(self) -> list[Filter]:
        return list(self.members_by_prefix.values())

    def _parts(self) -> Iterator[tuple[str, OptionalParts]]:
        for prefix, member in self.members_by_prefix.items():
            yield prefix, optional(member)


class Wrapper(Combinator):
    """A filter with the parameters and the state of `inner`. It does as that does, unless overridden."""

    inner: Any

    @property
    def members_by_prefix(self) -> Mapping[str, Filter]:
        return {"": self.inner}

    def views(self, params: Params, state: State, query: Query) -> Sequence[View]:
        return [View(params, state, query)]

    def init_params(self, key: Array, bank: ItemBank) -> Any:
        return self.inner.init_params(key, bank)

    def prior(self, params: Params, student: Mapping[str, Array]) -> State:
        return Checked(self.inner).prior(params, student)

    def forecast(self, params: Params, state: State, query: Query) -> State:
        return Checked(self.inner).forecast(params, state, query)

    def recall(self, params: Params, skills: State, query: Query) -> State:
        return Checked(self.inner).recall(params, skills, query)

    def predict(self, params: Params, state: State, query: Query) -> Logit:
        return Checked(self.inner).predict(params, state, query)

    def update(self, params: Params, state: State, query: Query, correct: Scalar) -> State:
        return Checked(self.inner).update(params, state, query, correct)

    def quantile(self, params: Params, state: State, query: Query, level: Scalar) -> Logit | None:
        return Checked(self.inner).quantile(params, state, query, level)

    def beliefs(self, state: State) -> State:
        return self.inner.beliefs(state)

    def loss(self, params: Params, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        return Checked(self.inner).loss(params, beliefs, query, correct)

    @computed
    def parameterisation(self) -> str:
        return optional(self.inner).parameterisation

    def item_values(self, params: Params, query: Query) -> dict[str, Scalar]:
        return optional(self.inner).item_values(params, query)

    def latent(self, params: Params, state: State) -> dict[str, Array]:
        return optional(self.inner).latent(params, state)

    def dimensions(self, bank: ItemBank) -> list[str]:
        return optional(self.inner).dimensions(bank)

    @computed
    def is_static(self) -> bool:
        return optional(self.inner).is_static

    @computed
    def is_exchangeable(self) -> bool:
        return optional(self.inner).is_exchangeable

    @computed
    def has_one_ability(self) -> bool:
        return optional(self.inner).has_one_ability

    @computed
    def population_params(self) -> tuple[str, ...]:
        return optional(self.inner).population_params

    def population(self, params: Params, coarse: bool = False) -> tuple[Any, Any]:
        return optional(self.inner).population(params, coarse)

    def emission(self, params: Params, points: Any, query: Query) -> Array:
        return optional(self.inner).emission(params, points, query)

    def repopulate(
        self, points: np.ndarray, counts: np.ndarray, held: Set[str]
    ) -> tuple[dict[str, Any], np.ndarray]:
        return optional(self.inner).repopulate(points, counts, held)

    def given_all(self, params: Params, queries: Query, correct: Array) -> State:
        return optional(self.inner).given_all(params, queries, correct)


class Delegate(Wrapper):
    """Settings that choose among filters. Everything is passed on to the one that `choose` gives."""

    @abstractmethod
    def choose(self) -> Filter: ...

    @cached_property
    def inner(self) -> Filter:
        return self.choose()


def undelegated(model: Parametric) -> Parametric:
    return undelegated(model.inner) if isinstance(model, Delegate) else model


def implements(model: Parametric, method: str) -> bool:
    """Whether `model` has an optional `method` of its own, or passes on that of a member."""
    default = getattr(Filter, method, None) or getattr(OptionalParts, method)
    if getattr(type(model), method, default) is default:
        return False
    if isinstance(model, Combinator):
        return any(implements(member, method) for member in model.members_by_prefix.values())
    return True


def _prefixed(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {prefix + name: value for name, value in named.items()}


def _under(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}
