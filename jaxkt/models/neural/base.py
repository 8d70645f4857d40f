"""What the neural baselines share: settings, embeddings and dropout."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import ClassVar

import numpy as np
from flax import nnx
from jax import Array

from jaxkt.core.interface import Beliefs, Filter, Logit, Params, Query, Scalar, State, log_loss
from jaxkt.core.parametric import Parametric, computed
from jaxkt.core.params.declaration import Param
from jaxkt.core.parts import Minibatches, Training
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.models.shared.networks import lazily_initialised
from jaxkt.settings import require_at_least, require_count, require_positive

Dropout = Callable[[Array], Array]


def no_dropout(values: Array) -> Array:
    return values


@dataclass(frozen=True)
class Neural(Parametric, Training):
    """Embeddings by skill and item, and one Flax module. An item's skills' embeddings are averaged.

    Args:
        width: the size of embeddings and hidden layers.
        weight_sd: the prior sd of the module's weights and the skills' embeddings.
    """

    width: int = 32
    dropout: float = 0.1
    weight_sd: float = 1.0
    learning_rate: float = 0.03
    max_epochs: int = 60

    lanes: ClassVar[int] = 32
    search_space = MappingProxyType(
        {
            "width": (16, 32, 64, 128),
            "dropout": (0.0, 0.1, 0.2, 0.4),
            "weight_sd": (0.1, 0.3, 1.0),
            "learning_rate": (0.003, 0.01, 0.03, 0.05),
        }
    )

    def __post_init__(self) -> None:
        require_count(self, 1, "width", "max_epochs")
        require_positive(self, "weight_sd", "learning_rate")
        require_at_least(self, 0, "dropout")
        if self.dropout > 0.9:
            raise InputError(f"{type(self).__name__}'s dropout must be at most 0.9, not {self.dropout}.")

    @computed
    def minibatches(self) -> Minibatches:
        # These networks often rest for a few epochs before they gain again.
        return Minibatches(
            self.learning_rate, self.max_epochs, most_lanes=self.lanes, least_gain=3e-4, patience=8
        )

    @abstractmethod
    def network(self, rngs: nnx.Rngs) -> nnx.Module: ...

    @abstractmethod
    def embeddings(self, bank: ItemBank) -> dict[str, Param]: ...

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Param]:
        network = lazily_initialised(type(self).network, self, key)
        return {"network": Param(network, prior_sd=self.weight_sd), **self.embeddings(bank)}

    def weights(
        self, *shape: int, axis: str | None = None, jitter: float = 0.1, separate: bool = False
    ) -> Param:
        """An embedding, which starts at random with the sd `jitter`."""
        return Param(np.zeros(shape), prior_sd=self.weight_sd, axis=axis, jitter=jitter, separate=separate)

    def dropping(self, key: Array | None) -> Dropout:
        """Each call of the result draws a mask of its own. There is no key in prediction."""
        return no_dropout if key is None else partial(nnx.Dropout(self.dropout), rngs=nnx.Rngs(key))


class NeuralFilter(Neural, Filter):
    """A recurrent network. Dropout acts on what is read out of the state, which happens after the scan."""

    @abstractmethod
    def read(self, params: Params, state: State, query: Query, drop: Dropout) -> Logit: ...

    def predict(self, params: Params, state: State, query: Query) -> Logit:
        return self.read(params, state, query, no_dropout)

    def loss(self, params: Params, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        return log_loss(self.read(params, beliefs.before, query, self.dropping(query.key)), correct)


def by_item(sd: float, *shape: int) -> Param:
    """Most items have few answers, so these start at zero and are held near it by their prior."""
    return Param(np.zeros(shape), prior_sd=sd, axis="item")


def of_outcome(pair: Array, correct: Array) -> Array:
    """Of the `[..., 2, width]` vectors for a wrong and a right answer, the one that applies, or a blend."""
    right = correct[..., None]
    return (1 - right) * pair[..., 0, :] + right * pair[..., 1, :]
