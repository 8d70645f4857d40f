"""What a knowledge tracer has to define."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Set
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.parametric import Parametric
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, UInt32

Scalar = Array  # of no dimensions
Logit = Scalar
DAY = 86_400.0  # seconds


class Query(NamedTuple):
    """All that is known before an answer. Ids are rows of the parameter tables; the last row is "unseen".

    Attributes:
        skills, weights: the item's skills, padded; the weights add up to 1 and are 0 on padding.
        position: how many answers of this student have been absorbed.
        previous_item: the item of the last of those; -1 before the first.
        elapsed: seconds since then; 0 in data without times.
        skill_steps, skill_elapsed: steps and seconds since each skill was last practised; 0 if never.
        controls: the filter's `controls` columns.
        features: the item's, standardised, for a filter that `uses_features`; zeros if it has none.
        classes: the code of each of the filter's `classes`.
    """

    item: Int[Array, ""]
    skills: Int[Array, " skills"]
    weights: Float[Array, " skills"]
    position: Int[Array, ""]
    previous_item: Int[Array, ""]
    elapsed: Scalar
    skill_steps: Float[Array, " skills"]
    skill_elapsed: Float[Array, " skills"]
    controls: Float[Array, " controls"]
    features: Float[Array, " features"]
    classes: Mapping[str, Int[Array, ""]]
    seed: UInt32[Array, " 2"]

    @property
    def key(self) -> Array:
        """A random key for this answer. It varies during minibatch training and is fixed otherwise."""
        return jax.random.fold_in(jax.random.wrap_key_data(self.seed, impl="threefry2x32"), self.position)

    def mean(self, per_skill: Float[Array, "skills ..."]) -> Array:
        """The mean over the item's own skills, leaving out the padding."""
        return (jnp.expand_dims(self.weights, range(1, per_skill.ndim)) * per_skill).sum(axis=0)


class SkillState(NamedTuple):
    """A state with one row for each skill, of which a filter only ever sees the current item's.

    `prior` gives `skills` as the one row that each skill starts from. Everywhere else its arrays have a
    leading axis that matches `Query.skills`.
    """

    shared: Any
    skills: Any


class Beliefs(NamedTuple):
    """The states around one answer, for a filter with a loss of its own.

    `settled` is `after`, with the shared part as it stands at the end of the answer's step.
    """

    logit: Logit
    before: Any
    after: Any
    settled: Any
    opens_step: Bool[Array, ""]


class Filter(Parametric):
    """A tracer, as pure functions of one student. Subclass it as a frozen dataclass of settings.

    For each answer the driver calls `forecast` if a new step begins, then `predict`, then `update`.
    `params` is the pytree from `init_params`, with each `Param` replaced by its value for this answer.
    """

    @abstractmethod
    def prior(self, params: Any, student: Mapping[str, Array]) -> Any:
        """The belief before any answer. `student` holds the code of each of the `classes`."""

    def forecast(self, params: Any, state: Any, query: Query) -> Any:
        """Between steps: time passes, teaching happens. In a `SkillState` it moves the shared part."""
        return state

    def recall(self, params: Any, skills: Any, query: Query) -> Any:
        """The forecast of a `SkillState`'s rows, made on reading those last practised in an earlier step."""
        return skills

    @abstractmethod
    def predict(self, params: Any, state: Any, query: Query) -> Logit:
        """The log-odds of a right answer, with the belief integrated out."""

    @abstractmethod
    def update(self, params: Any, state: Any, query: Query, correct: Scalar) -> Any:
        """Condition on one answer, 1.0 or 0.0, and learn from it."""

    def quantile(self, params: Any, state: Any, query: Query, level: Scalar) -> Logit | None:
        """That quantile of the belief about the log-odds of a right answer. None without a belief."""
        return None

    def describe(self, params: Any, state: Any, query: Query) -> dict[str, Array]:
        """Further columns for the mastery table: each one value, or one for each of the item's skills."""
        return {}

    def explain(self, params: Any, state: Any, query: Query, correct: Scalar) -> dict[str, Scalar]:
        """Further columns for the trace table, from the state before the answer."""
        return {}

    def latent(self, params: Any, state: Any) -> dict[str, Array]:
        """Columns for the abilities table: each one value, or one for each of the `dimensions`."""
        return {}

    def beliefs(self, state: Any) -> Any:
        """`state`, with each bare array that is a belief wrapped in its class from `jaxkt.beliefs`."""
        return state

    def given_all(self, params: Any, queries: Query, correct: Array) -> Any:
        """The state given all of a student's answers, for an `is_exchangeable` filter with inexact updates.

        Each argument has a leading axis of answers, and `correct` is negative on padding.
        """
        raise NotImplementedError

    def dimensions(self, bank: ItemBank) -> list[str]:
        return []

    def population(self, params: Any, coarse: bool = False) -> tuple[Any, Array]:
        """The `[points, dimensions]` latent states and their prior log weights; `coarse` for fitting."""
        raise NotImplementedError

    def emission(self, params: Any, points: Any, query: Query) -> Array:
        """The log-odds of a right answer in each latent state."""
        raise NotImplementedError

    def repopulate(
        self, points: np.ndarray, counts: np.ndarray, held: Set[str]
    ) -> tuple[dict[str, Any], np.ndarray]:
        """EM's step for the population, from the expected students at each point.

        Returns new values of the `population_params`, and the points, moved if the scale is to be pinned.
        `held` names the item parameters that have anchors.
        """
        return {}, points

    def loss(self, params: Any, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        """One answer's share of the training loss."""
        return log_loss(beliefs.logit, correct)

    copies = 1  # of the state, for an `Ensemble`
    is_static = False  # if so, answers are independent given one of `population`'s points, and EM fits it
    is_exchangeable = False  # if so, the order of a student's answers says nothing about them
    has_one_ability = False  # if so, `emission` takes abilities on one scale
    population_params = ()  # type: tuple[str, ...]  # those that `repopulate` sets


class Wrapper(Filter):
    """Passes on to the filter `inner` whatever a subclass does not define itself."""

    inner: Any
    # Set here, or the class would count as abstract.
    init_params: Any
    prior: Any
    predict: Any
    update: Any
    init_params = prior = predict = update = None


for _name in (name for name in vars(Parametric) | vars(Filter) if not name.startswith("_")):
    setattr(Wrapper, _name, property(attrgetter(f"inner.{_name}")))


class Delegate(Wrapper):
    """Settings that choose among filters. Everything is passed on to the one that `choose` gives."""

    @abstractmethod
    def choose(self) -> Filter: ...

    @cached_property
    def inner(self) -> Filter:
        return self.choose()


def require_filter(model: Any, user: str) -> None:
    if not isinstance(model, Filter):
        raise InputError(f"{user} takes filters, such as jaxkt.Elo(); {model!r} is not one.")


def is_belief(part: Any) -> bool:
    """Whether a part of a state is one of the classes in `jaxkt.beliefs`."""
    return hasattr(part, "smoothed")


def undelegated(model: Filter) -> Filter:
    return undelegated(model.inner) if isinstance(model, Delegate) else model


def has_custom_loss(model: Any) -> bool:
    """Whether it trains on something other than the log-loss. Wrappers pass on their filter's method."""
    return isinstance(model, Filter) and getattr(model.loss, "__func__", None) is not Filter.loss


def log_loss(logit: Array, correct: Array) -> Array:
    return jax.nn.softplus((1 - 2 * correct) * logit)
