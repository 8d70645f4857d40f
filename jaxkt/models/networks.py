"""Flax networks as parameters of a filter."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array

from jaxkt.filtering.params import Param


class FeedForward(nnx.Module):
    def __init__(self, inputs: int, width: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(inputs, width, rngs=rngs)
        self.output = nnx.Linear(width, outputs, rngs=rngs)

    def __call__(self, inputs: Array) -> Array:
        return self.output(nnx.relu(self.hidden(inputs)))


@dataclass(frozen=True)
class Network:
    """The sizes of a `FeedForward` network, whose weights live among the filter's parameters."""

    inputs: int
    width: int
    outputs: int

    def declare(self, gain: float) -> Any:
        """Random weights, with the output layer's scaled by `gain` so that the network starts quiet."""

        def weights(path: Any, shape: Any) -> Param:
            scale = gain if path[0].key == "output" else 1.0
            return Param(
                np.zeros(shape.shape), jitter=scale * shape.shape[0] ** -0.5 if shape.ndim == 2 else 0.0
            )

        return jax.tree.map_with_path(weights, _blueprint(self)[1])

    def __call__(self, weights: Any, inputs: Array) -> Array:
        return nnx.merge(_blueprint(self)[0], weights)(inputs)


@cache
def _blueprint(sizes: Network) -> tuple[Any, Any]:
    # Built from shapes alone: running Flax's initialisers would compile each of them.
    graph, state = nnx.split(
        nnx.eval_shape(lambda: FeedForward(sizes.inputs, sizes.width, sizes.outputs, nnx.Rngs(0)))
    )
    return graph, nnx.to_pure_dict(state)
