"""A small network, and a way to build a model's Flax modules that keeps loading it quick."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from flax import nnx
from jax import Array
from jax.tree_util import PyTreeDef
from numpy.typing import DTypeLike

from jaxkt.batching.jit import small_program

Model = TypeVar("Model", bound=Hashable)
Modules = TypeVar("Modules")

# Last layers start with small weights, so that a new network adds little to what it is given.
QUIET = 0.3


def output_layer(inputs: int, outputs: int, rngs: nnx.Rngs, gain: float = QUIET) -> nnx.Linear:
    """A layer whose weights start at `gain` times Flax's usual size."""
    kernel_init = nnx.initializers.variance_scaling(gain**2, "fan_in", "truncated_normal")
    return nnx.Linear(inputs, outputs, kernel_init=kernel_init, rngs=rngs)


class FeedForward(nnx.Module):
    def __init__(self, inputs: int, width: int, outputs: int, *, rngs: nnx.Rngs, gain: float = QUIET) -> None:
        self.hidden = nnx.Linear(inputs, width, rngs=rngs)
        self.output = output_layer(width, outputs, rngs, gain)

    def __call__(self, inputs: Array) -> Array:
        return self.output(nnx.relu(self.hidden(inputs)))


def lazily_initialised(build: Callable[[Model, nnx.Rngs], Modules], model: Model, key: Array) -> Modules:
    """`build(model, nnx.Rngs(key))`, whose initialisers run only once a starting value is read.

    Called directly, each initialiser compiles a program of its own, which takes seconds in all. This way a
    fit compiles one program for all of them, and loading a model compiles none.
    """
    if isinstance(key, jax.core.Tracer):
        return build(model, nnx.Rngs(key))
    builder = _Builder(build, model)
    shapes, tree = _shapes(builder)
    values = cache(lambda: jax.tree.leaves(_initialised(builder, key)))
    return tree.unflatten(_LazyArray(like.shape, values, index) for index, like in enumerate(shapes))


class _Builder(NamedTuple):
    """Equal models give equal builders, which share what is traced and compiled."""

    build: Callable[[Any, nnx.Rngs], Any]
    model: Hashable

    def __call__(self, key: Array) -> Any:
        return self.build(self.model, nnx.Rngs(key))


@cache
def _shapes(builder: _Builder) -> tuple[list[jax.ShapeDtypeStruct], PyTreeDef]:
    return jax.tree.flatten(jax.eval_shape(lambda: builder(jax.random.key(0))))


@small_program
def _initialised(builder: _Builder, key: Array) -> Any:
    return builder(key)


@dataclass(frozen=True)
class _LazyArray:
    """The array at `index` of `arrays()`. NumPy reads its shape without calling that."""

    shape: tuple[int, ...]
    arrays: Callable[[], list[np.ndarray]]
    index: int

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.arrays()[self.index], dtype)
