"""Flax networks as parameters of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax import Array

from jaxkt.core.params.declaration import Param


class FeedForward(nnx.Module):
    def __init__(self, inputs: int, width: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(inputs, width, rngs=rngs)
        self.output = nnx.Linear(width, outputs, rngs=rngs)

    def __call__(self, inputs: Array) -> Array:
        return self.output(nnx.relu(self.hidden(inputs)))


@dataclass(frozen=True)
class Network:
    """A Flax module and its arguments. Its weights live among the model's parameters."""

    module: Callable[..., nnx.Module]
    arguments: tuple[Any, ...]

    def declare(self, gain: float = 1.0, prior_sd: float | None = None) -> Any:
        """Random weights. Those of layers called `output` are scaled by `gain`, for a quiet start."""

        def weights(path: Any, leaf: Any) -> Param:
            names = [part.key for part in path]
            if leaf.ndim < 2:
                return Param(np.full(leaf.shape, float(names[-1] == "scale")))
            jitter = (gain if "output" in names else 1.0) * leaf.shape[0] ** -0.5
            return Param(np.zeros(leaf.shape), prior_sd=prior_sd, jitter=jitter)

        return jax.tree.map_with_path(weights, _blueprint(self)[1])

    def __call__(self, weights: Any, *inputs: Any) -> Any:
        return self.bound(weights)(*inputs)

    def bound(self, weights: Any) -> Any:
        return nnx.merge(_blueprint(self)[0], weights)


@cache
def _blueprint(network: Network) -> tuple[Any, Any]:
    # Built from shapes alone: running Flax's initialisers would compile each of them.
    graph, state = nnx.split(nnx.eval_shape(lambda: network.module(*network.arguments, rngs=nnx.Rngs(0))))
    return graph, nnx.to_pure_dict(state)
