"""What a model may offer besides its equations.

A model takes part by defining any of these members. It need not inherit from their class, which supplies
the documentation and the defaults. Code that uses them goes through `optional`.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, cast

import numpy as np
from jax import Array

from jaxkt.core.interface import Params, Query, Scalar, State
from jaxkt.core.parametric import Parametric
from jaxkt.data.bank import ItemBank
from jaxkt.settings import require_at_least, require_count, require_positive

Anchor = tuple[Mapping[str, str], Mapping[str, float]]
"""Ids by their kind, and the values to hold for them: `({"skill": "A"}, {"learn": 0.1})`."""


@dataclass(frozen=True)
class Minibatches:
    """How to train by minibatches: a model's own `minibatches`, or the argument of `fit`.

    An update sees one window of a history in each lane. States run on through whole histories, and gradients
    reach back at most `window` answers.

    Unless its epochs are set, a model that declares minibatches stops early, on held-out students. Any other
    model trains on all students until the training loss stops falling. Either way, training stops once
    `patience` checks have lowered that loss by less than `least_gain`.

    Attributes:
        learning_rate: the peak rate of the default optimizer.
        max_epochs: where training ends if the loss still falls. By default 100, or 10,000 updates if more.
        most_lanes: little data gets fewer, so that an epoch has at least 16 updates.
        epochs: train for so many, and hold no students out.
        usual_epochs: the same for 250,000 answers. Eight times the data gets half as many, from 1 to 30.
        fewest_answers: on fewer than these, `usual_epochs` does not apply.
        curriculum: histories are at first cut into pieces this long, and the length doubles each epoch.
        averaged: the result is a running average of the optimizer's points. If false, it is the last point.
    """

    learning_rate: float = 0.02
    max_epochs: int | None = None
    window: int = 32
    most_lanes: int = 128
    least_gain: float = 1e-4
    patience: int = 3
    epochs: float | None = None
    usual_epochs: float | None = None
    fewest_answers: int = 0
    curriculum: int | None = None
    averaged: bool = True

    def __post_init__(self) -> None:
        def given(*names: str) -> list[str]:
            return [name for name in names if getattr(self, name) is not None]

        require_at_least(self, 0, "learning_rate", "least_gain", "fewest_answers")
        require_count(self, 1, "window", "most_lanes", "patience", *given("max_epochs", "curriculum"))
        require_positive(self, *given("epochs", "usual_epochs"))


class Training:
    """How a model is fitted.

    Attributes:
        minibatches: how to train. None fits on all the data at once, to convergence.
        restarts: the number of further fits from random starts, of which the best is kept.
        search_space: for each setting, the values that tuning tries.
    """

    minibatches: Minibatches | None = None
    restarts: int = 0
    search_space: Mapping[str, Sequence[Any]] = MappingProxyType({})

    def anchors(self, bank: ItemBank) -> Sequence[Anchor]:
        """Values to hold for particular ids, as pairs such as `({"skill": "A"}, {"learn": 0.1})`."""
        return ()

    def counted(self, skills: Any, first: np.ndarray) -> Mapping[str, np.ndarray]:
        """Whole tables of parameters, by name, that are counted from the training answers and then held.

        Of a stream, it sees one part.

        Args:
            skills: a sparse `[answers, skills + 1]` array of each answer's weights on its skills.
            first: true for each student's first answer.
        """
        return {}

    def derived(self, values: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Fixed parameters that follow from the others' final `values`, all as whole tables by name."""
        return {}


class ParameterColumns:
    """What the table of parameters shows besides the declared values.

    Attributes:
        parameterisation: the equation that the table refers to.
    """

    parameterisation: str = ""

    def item_values(self, params: Params, query: Query) -> dict[str, Scalar]:
        """Values derived from one item's parameters, to be shown beside them. NaN hides a parameter."""
        return {}

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        """One row of a user's table of parameters, with any derived values turned back into declared ones."""
        return values

    def flags(self, parameters: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Doubts about fitted values: for each reason, a mask over the rows of one table of parameters."""
        return {}


class StateColumns:
    """What the tables about students show of a state."""

    def describe(self, params: Params, state: State, query: Query) -> dict[str, Array]:
        """Further columns for the mastery table: each one value, or one for each of the item's skills."""
        return {}

    def explain(self, params: Params, state: State, query: Query, correct: Scalar) -> dict[str, Scalar]:
        """Further columns for the trace table, from the state before the answer."""
        return {}

    def latent(self, params: Params, state: State) -> dict[str, Array]:
        """Columns for the abilities table: each one value, or one for each of the `dimensions`."""
        return {}

    def dimensions(self, bank: ItemBank) -> list[str]:
        """The names of the abilities, if there are several."""
        return []


class LatentTraits:
    """The structure of a model of tests, which EM and the psychometric tables use.

    Attributes:
        is_static: answers are independent given one of `population`'s points, so EM can fit the model.
        is_exchangeable: the order of a student's answers says nothing about the student.
        has_one_ability: `emission` takes abilities on one scale.
        population_params: the names of the parameters that `repopulate` sets.
    """

    is_static: bool = False
    is_exchangeable: bool = False
    has_one_ability: bool = False
    population_params: tuple[str, ...] = ()

    def population(self, params: Params, coarse: bool = False) -> tuple[Any, Any]:
        """The `[points, dimensions]` latent states and their prior log weights; `coarse` for fitting."""
        raise NotImplementedError

    def emission(self, params: Params, points: Any, query: Query) -> Array:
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

    def given_all(self, params: Params, queries: Query, correct: Array) -> State:
        """The state given all of a student's answers, for an `is_exchangeable` filter with inexact updates.

        Each argument has a leading axis of answers, and `correct` is negative on padding.
        """
        raise NotImplementedError


class OptionalParts(Training, ParameterColumns, StateColumns, LatentTraits):
    """All of the optional members."""


class _WithDefaults:
    def __init__(self, model: Parametric) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model if name in dir(self._model) else _DEFAULTS, name)


_DEFAULTS = OptionalParts()


def optional(model: Parametric) -> OptionalParts:
    """The optional members of `model`, with the default for each one that it does not define."""
    return model if isinstance(model, OptionalParts) else cast(OptionalParts, _WithDefaults(model))
