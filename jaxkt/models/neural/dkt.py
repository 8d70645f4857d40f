"""Deep knowledge tracing (Piech et al. 2015)."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxkt.core.interface import Logit, Params, Query, Scalar, State
from jaxkt.core.parametric import computed
from jaxkt.core.params.declaration import Param
from jaxkt.data.bank import ItemBank
from jaxkt.models.neural.base import Dropout, NeuralFilter, of_outcome


@dataclass(frozen=True)
class DKT(NeuralFilter):
    """An LSTM over skills and outcomes. Items play no part.

    h <- LSTM(interaction[skill, correct], h)
    p = sigmoid(readout[skill] . h + bias[skill])
    """

    width: int = 64

    @computed
    def lanes(self) -> int:
        # Each step of the scan sweeps all weights and their gradients, a cost that more lanes share.
        return int(np.clip(self.width**2 // 128, 32, 256))

    def network(self, rngs: nnx.Rngs) -> nnx.Module:
        return nnx.OptimizedLSTMCell(self.width, self.width, rngs=rngs)

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        return {
            "interaction": self.weights(2, self.width, axis="skill"),
            "readout": self.weights(self.width, axis="skill"),
            "bias": Param(0.0, prior_sd=2.0, axis="skill"),
        }

    def prior(self, params: Params, student: Mapping[str, Array]) -> tuple[Array, Array]:
        return jnp.zeros(self.width), jnp.zeros(self.width)

    def read(self, params: Params, state: State, query: Query, drop: Dropout) -> Logit:
        _, h = state
        return (params["readout"] * drop(h)).sum() + params["bias"]

    def update(self, params: Params, state: State, query: Query, correct: Scalar) -> State:
        return params["network"](state, of_outcome(params["interaction"], correct))[0]
