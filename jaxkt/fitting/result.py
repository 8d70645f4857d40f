"""What fitters report, while they run and when they end."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from jaxkt.errors import FitError
from jaxkt.fitting.information.blocks import Block

Progress = Callable[[int, float], None]
"""Called after each pass over the data, with its number and the loss for each answer."""


class FitResult(NamedTuple):
    """The end of a fit.

    Attributes:
        loss: what was minimised, by which restarts are compared.
        log_likelihood: of the training answers, without the prior.
        covariances: for some blocks, `[rows, size, size]` in natural units.
        prior_sds: the widths of the learned priors, by parameter.
        on_host: the passes over the data ran in NumPy, and on no device.
        miskeyed: see `miskeyed_items`.
    """

    raw: tuple[Any, ...]
    method: str
    passes: int
    converged: bool
    loss: float = np.nan
    log_likelihood: float | None = None
    covariances: Sequence[tuple[Block, np.ndarray]] = ()
    prior_sds: Mapping[str, float] = MappingProxyType({})
    on_host: bool = False
    miskeyed: Mapping[int, float] = MappingProxyType({})


def require_finite(values: Any, what: str, where: str) -> None:
    if not np.isfinite(values).all():
        raise FitError(
            f"The fit diverged: {what} is not finite {where}. "
            "Lower the learning rate, or check the filter's equations and constraints."
        )
