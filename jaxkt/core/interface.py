"""What a knowledge tracer has to define."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.parametric import Parametric
from jaxkt.errors import InputError

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, UInt32

Params = Any  # the pytree that `init_params` declared, with arrays in place of its `Param`s
State = Any  # the pytree that `prior` gives
Scalar = Array  # of no dimensions
Logit = Scalar
DAY = 86_400.0  # seconds


class Query(NamedTuple):
    """All that is known before an answer. Ids are rows of the parameter tables; the last row is "unseen".

    Attributes:
        seen: whether training met this item. Unseen items share a row, so `item` cannot tell them apart.
        skills, weights: the item's skills, padded; the weights add up to 1 and are 0 on padding.
        position: how many answers of this student have been absorbed.
        previous_item: the item of the last of those; -1 before the first.
        elapsed: seconds since then; 0 in data without times.
        skill_steps, skill_elapsed: steps and seconds since each skill was last practised; 0 if never.
        controls: the filter's `controls` columns.
        features: the item's, standardised, for a filter that `uses_features`; zeros if it has none.
        classes: the code of each of the filter's `classes`.
        extra: values for each answer that a combinator has attached for itself; otherwise None.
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
    seen: Bool[Array, ""]
    extra: Any = None

    @property
    def key(self) -> Array:
        """A random key for this answer.

        It varies by student where a function of `jaxkt.core` is given a key, and by lane and update in
        minibatch training. Otherwise it depends on `position` alone, so that predictions can be repeated.
        """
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
    def prior(self, params: Params, student: Mapping[str, Array]) -> State:
        """The belief before any answer. `student` holds the code of each of the `classes`."""

    def forecast(self, params: Params, state: State, query: Query) -> State:
        """The state after time has passed between steps. In a `SkillState` it moves the shared part."""
        return state

    def recall(self, params: Params, skills: State, query: Query) -> State:
        """The forecast of a `SkillState`'s rows, made on reading those last practised in an earlier step."""
        return skills

    @abstractmethod
    def predict(self, params: Params, state: State, query: Query) -> Logit:
        """The log-odds of a right answer, with the belief integrated out."""

    @abstractmethod
    def update(self, params: Params, state: State, query: Query, correct: Scalar) -> State:
        """Condition on one answer, 1.0 or 0.0, and learn from it."""

    def quantile(self, params: Params, state: State, query: Query, level: Scalar) -> Logit | None:
        """That quantile of the belief about the log-odds of a right answer. None without a belief."""
        return None

    def beliefs(self, state: State) -> State:
        """`state`, with each bare array that is a belief wrapped in its class from `jaxkt.beliefs`."""
        return state

    def loss(self, params: Params, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        """One answer's share of the training loss."""
        return log_loss(beliefs.logit, correct)


def require_filter(model: object, caller: str) -> None:
    if not isinstance(model, Filter):
        raise InputError(f"{caller} takes filters, such as jaxkt.Elo(); {model!r} is not one.")


def is_belief(part: object) -> bool:
    """Whether a part of a state is one of the classes in `jaxkt.beliefs`."""
    return hasattr(part, "smoothed")


def log_loss(logit: Array, correct: Array) -> Array:
    """`-correct * log(p) - (1 - correct) * log(1 - p)`, in a form that keeps its digits for p near 0 or 1."""
    nearest = correct > 0.5
    loss = jax.nn.softplus(jnp.where(nearest, -logit, logit))
    if not jnp.issubdtype(jnp.result_type(correct), jnp.floating):
        return loss
    # This term is 0 for a right or a wrong answer, but gives the loss its gradient by the outcome.
    return loss + (nearest - correct) * jnp.where(jnp.isfinite(logit), logit, 0)
