"""What fitters report, while they run and when they end."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxkt.errors import FitError

Progress = Callable[[int, float], None]
"""Called after each pass over the data, with its number and the loss for each answer."""


class Outcome(NamedTuple):
    raw: tuple[Any, ...]
    method: str
    passes: int
    converged: bool


def require_finite(values: Any, what: str, where: str) -> None:
    if not np.isfinite(values).all():
        raise FitError(
            f"The fit diverged: {what} is not finite {where}. "
            "Lower the learning rate, or check the filter's equations and constraints."
        )
