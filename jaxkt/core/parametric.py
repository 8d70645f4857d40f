"""What filters and sequence models declare alike: their parameters, their inputs and how to fit them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.data.bank import ItemBank

if TYPE_CHECKING:
    from jaxkt.core.interface import Query, Scalar


@dataclass(frozen=True)
class Minibatches:
    """Asks for stochastic training with early stopping, as networks need.

    States run on through whole histories, and gradients reach back at most `window` answers. An update sees
    one window in each lane. Training stops once `patience` checks, about two an epoch, have lowered the
    validation log-loss by less than `least_gain`.

    Attributes:
        epochs: for a model that its priors keep from overfitting. It holds no students out, and trains for
            this many on 250,000 answers, and for half as many on eight times the data.
        fewest_answers: on fewer than these, the priors do not suffice, and it stops early after all.
        curriculum: histories are at first cut into pieces this long, and the length doubles each epoch.
    """

    learning_rate: float = 0.02
    max_epochs: int = 100
    window: int = 32
    most_lanes: int = 128
    least_gain: float = 1e-4
    patience: int = 3
    epochs: float | None = None
    fewest_answers: int = 0
    curriculum: int | None = None


class Parametric(ABC):
    """The part of a `Filter` or a `SequenceModel` that fitting, tables and saving rest on."""

    def __repr__(self) -> str:
        """Without an address, as it is saved among the settings of a combined filter."""
        return f"{type(self).__qualname__}()"

    @abstractmethod
    def init_params(self, key: Any, bank: ItemBank) -> Any:
        """Declare the parameters: a pytree of `Param`s, and of plain arrays such as a network's weights.

        `bank` holds the items and skills that get parameters, in the order of their rows.
        """

    def item_values(self, params: Any, query: "Query") -> "dict[str, Scalar]":
        """Values derived from one item's parameters, to be shown beside them. NaN hides a parameter."""
        return {}

    def declared_values(self, values: Mapping[str, float]) -> Mapping[str, float]:
        """One row of a user's table of parameters, with any derived values turned back into declared ones."""
        return values

    def anchors(self, bank: ItemBank) -> Sequence[tuple[Mapping[str, str], Mapping[str, float]]]:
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

    def flags(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Doubts about fitted values: for each reason, a mask over the rows of one table of parameters."""
        return {}

    # Plain attributes rather than fields, so that a subclass may make any of them a setting.
    controls = ()  # type: tuple[str, ...]  # numeric columns, for `Query.controls`
    classes = ()  # type: tuple[str, ...]  # categorical columns or student groups, usable as axes
    uses_time = False  # type: bool | None  # if so, data must have times; None uses any that training has
    uses_features = False  # if so, it gets any item features that training has
    combines_skills = False  # if so, each combination of skills counts as one skill
    restarts = 0  # further fits from random starts, of which the best is kept
    parameterisation = ""  # the equation that the parameter tables refer to
    search_space = {}  # type: Mapping[str, Sequence[Any]]  # the values of each setting that tuning tries  # noqa: RUF012

    @property
    def minibatches(self) -> Minibatches | None:
        """How to train. None fits on all the data at once, to convergence."""
        return None
