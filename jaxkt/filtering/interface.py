"""What a knowledge tracer has to define."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxkt.data.bank import ItemBank

Scalar = Float[Array, ""]
Logit = Scalar


class Query(NamedTuple):
    """All that is known before an answer. Ids are rows of the parameter tables; the last row is "unseen".

    Attributes:
        skills, weights: the item's skills, padded; the weights add up to 1 and are 0 on padding.
        position: how many answers of this student have been absorbed.
        previous_item: the item of the last of those; -1 before the first.
        elapsed: seconds since then; 0 in data without times.
        skill_steps, skill_elapsed: steps and seconds since each skill was last practised; 0 if never.
        controls: the filter's `controls` columns.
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


@dataclass(frozen=True)
class Minibatches:
    """Asks for stochastic training with early stopping, as networks need.

    States run on through whole histories, and gradients reach back at most `window` answers.
    """

    learning_rate: float = 0.02
    max_epochs: int = 100
    window: int = 32


class Filter(ABC):
    """A tracer, as pure functions of one student. Subclass it as a frozen dataclass of settings.

    For each answer the driver calls `forecast` if a new step begins, then `predict`, then `update`.
    `params` is the pytree from `init_params`, with each `Param` replaced by its value for this answer.
    """

    @abstractmethod
    def init_params(self, key: Any, bank: ItemBank) -> Any:
        """Declare the parameters: a pytree of `Param`s, and of plain arrays such as a network's weights."""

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

    def describe(self, params: Any, state: Any, query: Query) -> dict[str, Scalar]:
        """Further columns for the mastery table."""
        return {}

    def explain(self, params: Any, state: Any, query: Query, correct: Scalar) -> dict[str, Scalar]:
        """Further columns for the trace table, from the state before the answer."""
        return {}

    def latent(self, params: Any, state: Any) -> dict[str, Scalar]:
        """Columns for the abilities table, which has one row a student."""
        return {}

    def item_values(self, params: Any) -> dict[str, Scalar]:
        """Values derived from one item's parameters, to be shown beside them."""
        return {}

    def loss(self, params: Any, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        """One answer's share of the training loss."""
        return log_loss(beliefs.logit, correct)

    def flags(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Doubts about fitted values: for each reason, a mask over the skills."""
        return {}

    # Plain attributes rather than fields, so that a subclass may make any of them a setting.
    controls = ()  # type: tuple[str, ...]  # numeric columns, for `Query.controls`
    classes = ()  # type: tuple[str, ...]  # categorical columns or student groups, usable as axes
    uses_time = False  # if so, data must have times
    combines_skills = False  # if so, each combination of skills counts as one skill

    @property
    def minibatches(self) -> Minibatches | None:
        """How to train. None fits on all the data at once, to convergence."""
        return None

    @property
    def stages(self) -> tuple[tuple[str, ...], ...]:
        """For a full-batch fit in several stages: the names of the parameters held still in each."""
        return ((),)


def log_loss(logit: Array, correct: Array) -> Array:
    return jax.nn.softplus((1 - 2 * correct) * logit)
