"""The range of one number, and confidence intervals that stay inside it."""

from typing import NamedTuple

import numpy as np

Z_95 = 1.959964
WIDEST_LOG = 30.0  # keeps the ends of an interval finite in float32
SMALLEST_SHARE = 1e-7  # a value on a bound counts as this share of the range away from it


class Range(NamedTuple):
    """The bounds of one entry of a parameter. By default there are none."""

    low: float = -np.inf
    high: float = np.inf

    def interval(self, value: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A 95% interval from a standard error, on a scale where the estimate is nearly normal.

        That scale is the log-odds between two bounds, and the logarithm of the distance from a single one.
        """
        reach = Z_95 * error
        if np.isfinite(self.low) and np.isfinite(self.high):
            width = self.high - self.low
            share = np.clip((value - self.low) / width, SMALLEST_SHARE, 1 - SMALLEST_SHARE)
            odds = share / (1 - share)
            factor = _factor(reach / (width * share * (1 - share)))
            return self.high - width / (1 + odds / factor), self.high - width / (1 + odds * factor)
        if np.isfinite(self.low):
            distance = value - self.low
            factor = _factor(reach / distance)
            return self.low + distance / factor, self.low + distance * factor
        if np.isfinite(self.high):
            lower, upper = Range(low=-self.high).interval(-value, error)
            return -upper, -lower
        return value - reach, value + reach


def _factor(log_factor: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(log_factor, WIDEST_LOG))
