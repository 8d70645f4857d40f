"""Anderson acceleration of a fixed-point iteration."""

from collections import deque

import numpy as np

MEMORY = 6
LONGEST_LEAP = 1.0


class Anderson:
    """Extrapolates from the last few steps to where they would vanish."""

    def __init__(self, history: np.ndarray) -> None:
        self._history: deque[tuple[np.ndarray, np.ndarray]] = deque(history, maxlen=MEMORY)

    @property
    def history(self) -> np.ndarray:
        """`[steps, 2, size]`: where each of the last steps led, and the step itself."""
        return np.array(self._history)

    def next_point(self, here: np.ndarray, there: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Where to go, given that the plain iteration leads from `here` to `there`."""
        step = there - here
        if self._history and np.linalg.norm(scale * step) > 2 * np.linalg.norm(scale * self._history[-1][1]):
            self._history.clear()
        self._history.append((there, step))
        if len(self._history) < 2:
            return there
        targets, steps = (np.diff(column, axis=0) for column in zip(*self._history, strict=True))
        steps *= scale
        gram = steps @ steps.T
        mix = np.linalg.solve(
            gram + (1e-9 * np.trace(gram) + 1e-30) * np.eye(len(gram)), steps @ (scale * step)
        )
        leap = -mix @ targets
        # Against the plain step lies a saddle, to which extrapolation would converge as gladly.
        if (scale**2 * step) @ (step + leap) <= 0:
            return there
        return there + leap.clip(-LONGEST_LEAP, LONGEST_LEAP)
