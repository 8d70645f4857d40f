"""A pytree as one row of 32-bit words. Compiled code costs more for each array than for its size."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np


class Words(NamedTuple):
    """The form of a pytree. Its arrays are NumPy's or JAX's, and may all have further leading axes."""

    tree: Any
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @classmethod
    def of(cls, like: Any) -> "Words":
        leaves, tree = jax.tree.flatten(like)
        return cls(tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves))

    @property
    def size(self) -> int:
        return sum(_count(*leaf) for leaf in self.leaves)

    def pack(self, values: Any, xp: Any = np) -> Any:
        rows = []
        for value, (shape, kind) in zip(jax.tree.leaves(values), self.leaves, strict=True):
            leading = np.shape(value)[: np.ndim(value) - len(shape)]
            flat = xp.asarray(value, _stored_as(kind)).reshape(*leading, math.prod(shape))
            rows.append((np.ascontiguousarray(flat) if xp is np else flat).view(np.int32))
        return xp.concatenate(rows, axis=-1)

    def unpack(self, words: Any) -> Any:
        values, start = [], 0
        for shape, kind in self.leaves:
            own = words[..., start : (start := start + _count(shape, kind))]
            values.append(
                own.view(_stored_as(kind)).astype(kind, copy=False).reshape((*words.shape[:-1], *shape))
            )
        return jax.tree.unflatten(self.tree, values)


def _stored_as(kind: np.dtype) -> np.dtype:
    return kind if kind.itemsize >= 4 else np.dtype(np.int32 if kind.kind in "biu" else np.float32)


def _count(shape: tuple[int, ...], kind: np.dtype) -> int:
    return math.prod(shape) * _stored_as(kind).itemsize // 4
