"""Parameters that share their rows, as one vector a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxkt.core.params.layout import Layout
from jaxkt.core.params.space import Space, natural

NUDGE = 1e-4


@dataclass(frozen=True)
class Block:
    """The parameters at `members` of a layout. Those without an axis count as having one row."""

    layout: Layout
    members: tuple[int, ...]

    @classmethod
    def of(cls, layout: Layout, table: str, without: Sequence[str] = ()) -> "Block":
        named = enumerate(zip(layout.names, layout.specs, strict=True))
        return cls(
            layout,
            tuple(index for index, (name, spec) in named if spec.table == table and name not in without),
        )

    @property
    def size(self) -> int:
        return sum(np.size(self.layout.specs[index].value) for index in self.members)

    @property
    def labels(self) -> list[str]:
        return [label for index in self.members for label in self.layout.labels(index)]

    def stack(self, arrays: Sequence[Any]) -> np.ndarray:
        """`[rows, size]`, from one array for each parameter of the layout."""
        columns = [
            np.reshape(arrays[index], (-1, np.size(self.layout.specs[index].value))) for index in self.members
        ]
        return np.concatenate(columns, axis=1, dtype=np.float64) if columns else np.zeros((1, 0))

    def split(self, vectors: Any) -> dict[int, Any]:
        """Each member's `[..., its shape]` part of `[..., size]` vectors."""
        parts, start = {}, 0
        for index in self.members:
            shape = np.shape(self.layout.specs[index].value)
            stop = start + int(np.prod(shape))
            parts[index], start = vectors[..., start:stop].reshape(*vectors.shape[:-1], *shape), stop
        return parts

    def into(self, arrays: Sequence[np.ndarray], vectors: np.ndarray) -> tuple[np.ndarray, ...]:
        """`arrays`, with the members' replaced by `[rows, size]` vectors."""
        parts = self.split(vectors)
        return tuple(
            parts[index].reshape(old.shape).astype(old.dtype) if index in parts else old
            for index, old in enumerate(arrays)
        )

    def natural(self, space: Space, points: np.ndarray) -> np.ndarray:
        """`[..., rows, size]` unconstrained points in natural units."""
        values = [
            natural(space.specs[index], part, np.broadcast_to(space.held[index], part.shape))
            for index, part in self.split(points).items()
        ]
        return np.concatenate([value.reshape(*points.shape[:-1], -1) for value in values], axis=-1)

    def jacobian(self, space: Space, points: np.ndarray) -> np.ndarray:
        """`[rows, raw, natural]` derivatives, zero for what is held.

        Differences in float64 keep the constraints out of compiled code, which shortens a first call.
        """
        if not self.size:
            return np.zeros((1, 0, 0))
        return derivatives(lambda nudged: self.natural(space, nudged), points)

    def covariance(self, space: Space, points: np.ndarray, raw_covariance: np.ndarray) -> np.ndarray:
        """From the unconstrained scale to natural units."""
        rule = self.jacobian(space, points)
        return rule.mT @ raw_covariance @ rule


def derivatives(function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    nudges = NUDGE * np.eye(points.shape[-1])[:, None]
    up, down = function(np.stack([points + nudges, points - nudges]))
    return (up - down).transpose(1, 0, 2) / (2 * NUDGE)


def with_prior(information: np.ndarray, precision: np.ndarray, ridge: Any = 1.0) -> np.ndarray:
    """Adds a trace of a ridge too, so that what nothing informs can be solved for."""
    return information + (precision + 1e-6 * ridge)[..., None] * np.eye(precision.shape[-1])
