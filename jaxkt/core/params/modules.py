"""Flax NNX modules among a model's parameters. Nothing here imports Flax until it meets a module."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import DictKey, GetAttrKey, KeyPath, PyTreeDef, keystr

if TYPE_CHECKING:
    from flax import nnx


def is_module(node: object) -> bool:
    flax_nnx = sys.modules.get("flax.nnx")
    return flax_nnx is not None and isinstance(node, flax_nnx.Module)


def leaves_with_paths(tree: Any) -> list[tuple[KeyPath, Any]]:
    """As `jax.tree.leaves_with_path`, but a module's weight has the path `kernel`, not `kernel.value`."""
    leaves = []
    for path, node in jax.tree.leaves_with_path(tree, is_leaf=is_module):
        if is_module(node):
            leaves += [((*path, *inner), leaf) for inner, leaf in _module_leaves(node)]
        else:
            leaves.append((path, node))
    return leaves


def as_weights(module: "nnx.Module") -> tuple[Any, list[bool]]:
    """A callable pytree whose leaves are the module's values, and for each leaf whether it is trained.

    Most modules are such a pytree themselves. The others get a `StatefulModule`.
    """
    from flax import nnx

    variables = _variables(module)
    is_shared = len(set(map(id, variables))) < len(variables)
    if all(isinstance(variable, nnx.Param) for variable in variables) and not is_shared:
        return module, [True] * len(jax.tree.leaves(module))
    return StatefulModule.of(module)


@dataclass(frozen=True)
class _Blueprint:
    """All that it takes to build a module from its values.

    Attributes:
        values, streams: the structures of its state: the values, and the keys and counts of its generators.
        names, dtypes: of each value.
        stream_types: the shape and type of each key and count.
    """

    graph: "nnx.GraphDef[nnx.Module]"
    values: PyTreeDef
    names: tuple[str, ...]
    dtypes: tuple[np.dtype, ...]
    streams: PyTreeDef
    stream_types: tuple[jax.ShapeDtypeStruct, ...]


@jax.tree_util.register_pytree_with_keys_class
class StatefulModule:
    """Stands in for a module with more than plain weights: generators, batch statistics, or shared layers.

    Calls and attributes go to a fresh copy of the module in evaluation mode, so that a filter stays a pure
    function. Generators are no leaves, as JAX could neither differentiate nor average them.
    """

    def __init__(self, blueprint: _Blueprint, values: tuple[Any, ...]) -> None:
        self._blueprint = blueprint
        self._values = values

    @classmethod
    def of(cls, module: "nnx.Module") -> tuple[Self, list[bool]]:
        from flax import nnx

        module = nnx.clone(module)
        module.eval()
        graph, whole_state = nnx.split(module)
        streams, state = nnx.split_state(whole_state, nnx.RngState, ...)
        values, structure = jax.tree.flatten(state)
        stream_values, stream_structure = jax.tree.flatten(streams)
        blueprint = _Blueprint(
            graph=graph,
            values=structure,
            names=tuple(keystr(path, simple=True, separator=".") for path, _ in _module_leaves(state)),
            dtypes=tuple(jnp.result_type(value) for value in values),
            streams=stream_structure,
            stream_types=tuple(jax.ShapeDtypeStruct(value.shape, value.dtype) for value in stream_values),
        )
        trained = [
            isinstance(variable, nnx.Param)
            for variable in _variables(state)
            for _ in jax.tree.leaves(variable)
        ]
        return cls(blueprint, tuple(values)), trained

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._built()(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._built(), name)

    def __repr__(self) -> str:
        return f"StatefulModule({dict(zip(self._blueprint.names, self._values, strict=True))})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[DictKey, Any]], _Blueprint]:
        keys = map(DictKey, self._blueprint.names)
        return list(zip(keys, self._values, strict=True)), self._blueprint

    @classmethod
    def tree_unflatten(cls, blueprint: _Blueprint, values: Any) -> Self:
        return cls(blueprint, tuple(values))

    def _built(self) -> Any:
        from flax import nnx

        blueprint = self._blueprint
        # Parameters are kept as floats, so integers and truth values get their type back here.
        values = [
            value if jnp.issubdtype(dtype, jnp.floating) else jnp.round(value).astype(dtype)
            for value, dtype in zip(self._values, blueprint.dtypes, strict=True)
        ]
        streams = [_fresh_stream(seed, kind) for seed, kind in enumerate(blueprint.stream_types)]
        return nnx.merge(
            blueprint.graph, blueprint.values.unflatten(values), blueprint.streams.unflatten(streams)
        )


def _fresh_stream(seed: int, kind: jax.ShapeDtypeStruct) -> Array:
    """A key or a count. It does not depend on the fit's seed, so a saved model draws as it did."""
    if jnp.issubdtype(kind.dtype, jax.dtypes.prng_key):
        return jax.random.split(jax.random.key(seed), kind.shape)
    return jnp.zeros(kind.shape, kind.dtype)


def _variables(tree: Any) -> list[Any]:
    from flax import nnx

    return jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, nnx.Variable))


def _module_leaves(tree: Any) -> list[tuple[KeyPath, Any]]:
    return [
        (path[:-1] if path[-1:] == (GetAttrKey("value"),) else path, leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]
