"""Parameters as a flat tuple of arrays, and the way to and from the pytree that a model declared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxkt.core.interface import Params
from jaxkt.core.params.declaration import Param, as_param, with_module_weights
from jaxkt.core.params.modules import leaves_with_paths
from jaxkt.errors import InputError


class Leaf(NamedTuple):
    """A leaf of the declared pytree: the parameter at `place` of the layout, or one `entry` of it."""

    name: str
    place: int
    entry: int | None


class Layout(NamedTuple):
    """The declared parameters in a fixed order. Compiled code depends on this, and not on their values."""

    tree: Any
    leaves: tuple[Leaf, ...]
    names: tuple[str, ...]
    specs: tuple[Param, ...]

    @classmethod
    def of(cls, declaration: Any) -> "Layout":
        """From what `init_params` gave."""
        declaration = with_module_weights(declaration)
        specs = {
            _saved_name(path, as_param(leaf)): as_param(leaf)
            for path, leaf in leaves_with_paths(_with_whole_vectors(declaration))
        }
        places = {name: place for place, name in enumerate(specs)}
        leaves = []
        for path, leaf in leaves_with_paths(declaration):
            spec = as_param(leaf)
            entry = None if spec.entry is None else spec.entry[1]
            leaves.append(Leaf(path_name(path), places[_saved_name(path, spec)], entry))
        return cls(jax.tree.structure(declaration), tuple(leaves), tuple(specs), tuple(specs.values()))

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys(spec.table for spec in self.specs))

    def labels(self, index: int) -> Sequence[str]:
        """A name for each number that one row of a parameter holds."""
        name, spec = self.names[index], self.specs[index]
        return spec.labels or [f"{name}{list(at) or ''}" for at in np.ndindex(np.shape(spec.value))]

    def unflatten(self, values: Sequence[Any], leading_axes: Sequence[int] | None = None) -> Params:
        """The declared pytree, from one array for each parameter.

        `leading_axes` counts each array's axes before its declared shape. By default it is a whole table.
        """
        if leading_axes is None:
            leading_axes = [1 if spec.table else 0 for spec in self.specs]
        arrays = []
        for _, place, entry in self.leaves:
            before = (slice(None),) * leading_axes[place]
            arrays.append(values[place] if entry is None else values[place][(*before, entry)])
        return jax.tree.unflatten(self.tree, arrays)

    def flatten(self, params: Params) -> tuple[Any, ...]:
        """One whole table for each parameter, from the declared pytree."""
        values: list[Any] = [{} for _ in self.specs]
        for (_, place, entry), array in zip(self.leaves, self.tree.flatten_up_to(params), strict=True):
            if entry is None:
                values[place] = array
            else:
                values[place][entry] = array
        for place, spec in enumerate(self.specs):
            if spec.entry is not None:
                entries = [array for _, array in sorted(values[place].items())]
                values[place] = jnp.stack(entries, axis=1 if spec.table else 0)
        return tuple(values)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FlatParams:
    """Values in natural units, in the order of their `layout`.

    One with an axis has a row for each id, then if nested one for each skill, and a last one for unseen ids.
    """

    values: tuple[Any, ...]
    layout: Layout = field(metadata={"static": True})

    def with_values(self, values: Sequence[Any]) -> Self:
        return replace(self, values=tuple(values))

    def tree(self) -> Params:
        """The declared pytree, with whole tables as its leaves."""
        return self.layout.unflatten(self.values)


def path_name(path: Sequence[Any]) -> str:
    """The keys on the way to a leaf of a pytree, joined by dots."""
    return jax.tree_util.keystr(tuple(path), simple=True, separator=".")


def _saved_name(path: Sequence[Any], spec: Param) -> str:
    if spec.entry is None:
        return path_name(path)
    return path_name((*path[:-1], jax.tree_util.DictKey(spec.entry[0])))


def _with_whole_vectors(declaration: Any) -> Any:
    """The declaration with one leaf for each vector of entries, which sorts under the vector's name."""

    def joined(node: Any) -> Any:
        if type(node) is not dict:
            return node
        children = {}
        for key, child in node.items():
            entry = child.entry if isinstance(child, Param) else None
            if entry is None:
                children[key] = _with_whole_vectors(child)
            elif entry[0] in node:
                raise InputError(f"{entry[0]!r} names a parameter and the entries of another. Rename one.")
            else:
                children[entry[0]] = child
        return children

    return jax.tree.map(joined, declaration, is_leaf=lambda node: type(node) is dict)
