"""Dynamic key-value memory networks (Zhang et al. 2017), and Deep-IRT (Yeung 2019)."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxkt.core.interface import Logit, Params, Query, Scalar
from jaxkt.core.params.declaration import Param
from jaxkt.data.bank import ItemBank
from jaxkt.models.neural.base import Dropout, NeuralFilter, of_outcome
from jaxkt.models.shared.networks import output_layer
from jaxkt.settings import require_count

ABILITY_SCALE = 3.0  # Deep-IRT's, as in the paper


class EraseAdd(nnx.Module):
    """Overwrites each row of a memory as far as its weight says."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.gates = nnx.Linear(width, 2 * width, rngs=rngs)

    def __call__(self, memory: Array, weights: Array, value: Array) -> Array:
        erase, add = jnp.split(self.gates(value), 2, axis=-1)
        return memory + weights[:, None] * (jnp.tanh(add) - jax.nn.sigmoid(erase) * memory)


class DKVMNLayers(nnx.Module):
    def __init__(self, width: int, slots: int, *, rngs: nnx.Rngs) -> None:
        self.keys = nnx.Linear(width, slots, use_bias=False, rngs=rngs)
        self.write = EraseAdd(width, rngs=rngs)
        self.summary = nnx.Linear(2 * width, width, rngs=rngs)
        self.output = output_layer(width, 1, rngs)


@dataclass(frozen=True)
class DKVMN(NeuralFilter):
    """A memory of `slots` rows, addressed by the skill's embedding `k`.

    w = softmax(keys k)
    p = sigmoid(output(f)), with f = tanh(summary([w . memory; k]))
    memory[i] <- memory[i] * (1 - w[i] * erase(v)) + w[i] * add(v), with v = interaction[skill, correct]
    """

    slots: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, 1, "slots")

    def network(self, rngs: nnx.Rngs) -> nnx.Module:
        return DKVMNLayers(self.width, self.slots, rngs=rngs)

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        return {
            "skill": self.weights(self.width, axis="skill", jitter=0.3),
            "interaction": self.weights(2, self.width, axis="skill"),
            "memory": self.weights(self.slots, self.width),
        }

    def prior(self, params: Params, student: Mapping[str, Array]) -> Array:
        return params["memory"]

    def address(self, params: Params) -> Array:
        return jax.nn.softmax(params["network"].keys(params["skill"]))

    def summary(self, params: Params, memory: Array) -> Array:
        content = (self.address(params)[:, None] * memory).sum(axis=0)
        return jnp.tanh(params["network"].summary(jnp.concatenate([content, params["skill"]])))

    def read(self, params: Params, state: Array, query: Query, drop: Dropout) -> Logit:
        return params["network"].output(drop(self.summary(params, state)))[0]

    def update(self, params: Params, state: Array, query: Query, correct: Scalar) -> Array:
        value = of_outcome(params["interaction"], correct)
        return params["network"].write(state, self.address(params), value)


@dataclass(frozen=True)
class DeepIRT(DKVMN):
    """DKVMN with a Rasch model on top, so that p lies between 0.018 and 0.982.

    p = sigmoid(3 * tanh(output(f)) - tanh(difficulty . k))
    """

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        return super().embeddings(bank) | {"difficulty": self.weights(self.width)}

    def read(self, params: Params, state: Array, query: Query, drop: Dropout) -> Logit:
        ability = jnp.tanh(super().read(params, state, query, drop))
        return ABILITY_SCALE * ability - jnp.tanh((params["difficulty"] * drop(params["skill"])).sum())
