"""Parameters that share their rows, as one vector a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxkt.batching.jit import small_program
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.layout import Layout
from jaxkt.core.params.space import Space
from jaxkt.core.precision import float_dtype


class Expansion(NamedTuple):
    """The constraints and the prior around a point, for each row of a block.

    Attributes:
        values: `[rows, size]`, in natural units.
        jacobian: `[rows, raw, natural]`. It is zero for what is not free.
        penalty, gradient, curvature: `[rows]`, `[rows, size]` and `[rows, size, size]`, of the negative log
            prior. They count the Gaussian priors and the NumPyro distributions alike. The curvature is the
            Hessian, but 0 in any direction where that is negative, as it is in a heavy tail.
    """

    values: AnyArray
    jacobian: AnyArray
    penalty: AnyArray
    gradient: AnyArray
    curvature: AnyArray


@dataclass(frozen=True)
class Block:
    """The parameters at `members` of a layout. Those without an axis count as having one row.

    `split`, `natural` and `expansion` are for compiled code. The other methods give NumPy arrays.
    """

    layout: Layout
    members: tuple[int, ...]

    @classmethod
    def of(cls, layout: Layout, table: str, without: Sequence[str] = ()) -> "Block":
        """The parameters of a table, but for those named in `without`."""
        members = [
            index
            for index, spec in enumerate(layout.specs)
            if spec.table == table and layout.names[index] not in without
        ]
        return cls(layout, tuple(members))

    @property
    def size(self) -> int:
        return sum(self._sizes)

    @property
    def labels(self) -> list[str]:
        return [label for index in self.members for label in self.layout.labels(index)]

    @property
    def has_distributions(self) -> bool:
        """Whether a member's prior is a NumPyro distribution, which `Space.precision` leaves out."""
        return any(self.layout.specs[index].prior is not None for index in self.members)

    def stack(self, arrays: Sequence[AnyArray]) -> np.ndarray:
        """`[rows, size]` in float64, from one array for each parameter of the layout."""
        if not self.members:
            return np.zeros((1, 0))
        pairs = zip(self.members, self._sizes, strict=True)
        columns = [np.asarray(arrays[index]).reshape(-1, size) for index, size in pairs]
        return np.concatenate(columns, axis=1, dtype=np.float64)

    def into(self, arrays: Sequence[np.ndarray], vectors: AnyArray) -> tuple[np.ndarray, ...]:
        """`arrays`, with the members' replaced by `[rows, size]` vectors. This undoes `stack`."""
        results = list(arrays)
        parts = np.split(np.asarray(vectors), np.cumsum(self._sizes, dtype=int), axis=1)
        for index, part in zip(self.members, parts[:-1], strict=True):
            results[index] = part.reshape(arrays[index].shape).astype(arrays[index].dtype)
        return tuple(results)

    def split(self, vectors: AnyArray) -> dict[int, Array]:
        """By its index, each member's `[..., its shape]` part of `[..., size]` vectors."""
        row = [jnp.zeros(np.shape(self.layout.specs[index].value)) for index in self.members]
        _, unravel = ravel_pytree(row)
        for _ in vectors.shape[:-1]:
            unravel = jax.vmap(unravel)
        return dict(zip(self.members, unravel(jnp.asarray(vectors)), strict=True))

    def natural(self, space: Space, points: AnyArray) -> Array:
        """`[rows, size]` unconstrained points in natural units."""
        values = [space.value(index, raw) for index, raw in self.split(points).items()]
        return jax.vmap(lambda row: ravel_pytree(row)[0])(values)

    def expansion(self, space: Space, points: AnyArray) -> Expansion:
        """Around `[rows, size]` unconstrained points."""

        def at(shift: Array) -> tuple[tuple[Array, Array], tuple[Array, Array, Array]]:
            # Rows are independent, so one shift of them all gives each row its own derivatives.
            values = self.natural(space, points + shift)
            penalty, pull_back = jax.vjp(partial(self._penalties, space), points + shift)
            (gradient,) = pull_back(jnp.ones_like(penalty))
            return (values, gradient), (values, penalty, gradient)

        derivatives, (values, penalty, gradient) = jax.jacfwd(at, has_aux=True)(jnp.zeros(self.size))
        jacobian, curvature = derivatives
        if self.has_distributions:
            curvature = _without_negative_directions(curvature)
        return Expansion(values, jacobian.mT, penalty, gradient, curvature)

    def host_expansion(self, space: Space, points: AnyArray) -> Expansion:
        """`expansion`, as NumPy arrays in float64."""
        if not self.size:
            vectors, matrices = np.zeros((1, 0)), np.zeros((1, 0, 0))
            return Expansion(vectors, matrices, np.zeros(1), vectors, matrices)
        found = _expansion(self, space, np.asarray(points, float_dtype()))
        return Expansion(*(np.asarray(part, np.float64) for part in found))

    def _penalties(self, space: Space, points: Array) -> Array:
        penalties = jnp.zeros(len(points))
        for index, raw in self.split(points).items():
            penalties += space.row_penalties(index, raw.reshape(space.fixed[index].shape))
        return penalties

    @property
    def _sizes(self) -> list[int]:
        return [np.size(self.layout.specs[index].value) for index in self.members]


_expansion = small_program(Block.expansion)


def _without_negative_directions(hessians: Array) -> Array:
    eigenvalues, directions = jnp.linalg.eigh(hessians)
    positive = (directions * jnp.maximum(eigenvalues, 0)[..., None, :]) @ directions.mT
    # Rounding must not give a curvature to entries that the prior does not depend on.
    used = (hessians != 0).any(axis=-1)
    return jnp.where(used[..., None] & used[..., None, :], positive, 0)
