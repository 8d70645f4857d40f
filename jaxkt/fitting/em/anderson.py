"""Anderson acceleration of a fixed-point iteration."""

from typing import NamedTuple, Self

import numpy as np

MEMORY = 6
LONGEST_LEAP = 1.0
RIDGE = 1e-9  # of the trace; the last steps are often nearly parallel


class Anderson(NamedTuple):
    """The last few plain steps, from which it extrapolates to where a step would vanish.

    Attributes:
        targets, steps: where each of them led, and the step itself, as `[count, size]` arrays.
    """

    targets: np.ndarray
    steps: np.ndarray

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(np.zeros((0, size)), np.zeros((0, size)))

    def after(self, target: np.ndarray, step: np.ndarray, scale: np.ndarray) -> "Anderson":
        """With one more step. `scale` weighs the values, so that a step's length has a meaning."""
        # A step that is much longer than the last one shows that the extrapolation overshot.
        overshot = len(self.steps) and np.linalg.norm(scale * step) > 2 * np.linalg.norm(
            scale * self.steps[-1]
        )
        first = len(self.steps) if overshot else max(len(self.steps) + 1 - MEMORY, 0)
        return Anderson(np.vstack([self.targets[first:], target]), np.vstack([self.steps[first:], step]))

    def next_point(self, scale: np.ndarray) -> np.ndarray:
        """The mix of the targets whose steps cancel best, by least squares."""
        target = self.targets[-1]
        step = self.steps[-1]
        if len(self.steps) < 2:
            return target
        changes = np.diff(self.steps, axis=0) * scale
        gram = changes @ changes.T
        ridge = RIDGE * np.trace(gram) + np.finfo(float).tiny
        mix = np.linalg.solve(gram + ridge * np.eye(len(gram)), changes @ (scale * step))
        leap = -mix @ np.diff(self.targets, axis=0)
        # A saddle is a fixed point too. A leap that points against the plain step would lead to one.
        if (scale**2 * step) @ (step + leap) <= 0:
            return target
        return target + leap.clip(-LONGEST_LEAP, LONGEST_LEAP)
