"""What filters and sequence models declare alike: their parameters and their inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

import jax
from jax import Array

from jaxkt.data.bank import ItemBank

T = TypeVar("T")


def computed(method: Callable[[Any], T]) -> T:
    """A cached property that a type checker accepts in place of a base class's plain attribute."""
    return cast(T, cached_property(method))


class Parametric(ABC):
    """The part of a `Filter` or a `SequenceModel` that fitting and saving rest on.

    Attributes:
        controls: numeric columns of the data, for `Query.controls`.
        classes: categorical columns or student groups, for `Query.classes` and as axes of parameters.
        uses_time: if true, the data must have times. None uses them if the training data has them.
        uses_features: if true, `Query.features` holds any item features that the training data has.
        combines_skills: if true, each combination of skills counts as one skill.
    """

    # These are no dataclass fields, so that a subclass may make any of them a setting.
    controls: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    uses_time: bool | None = False
    uses_features: bool = False
    combines_skills: bool = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A model holds settings only. As a pytree without leaves, it can be an argument of `jit`.
        jax.tree_util.register_static(cls)

    def __repr__(self) -> str:
        """This holds no memory address, as it is saved among the settings of a combined filter."""
        return f"{type(self).__qualname__}()"

    @abstractmethod
    def init_params(self, key: Array, bank: ItemBank) -> Any:
        """Declare the parameters: a pytree of `Param`s, plain arrays and Flax NNX modules.

        `bank` holds the items and skills that get parameters, in the order of their rows.
        """
