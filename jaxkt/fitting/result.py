"""What fitters report, while they run and when they end."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxkt.core.params.layout import FlatParams
from jaxkt.errors import FitError
from jaxkt.fitting.information.blocks import Block

Progress = Callable[[int, float], None]
"""Called after each pass over the data, with its number and the loss for each answer."""


class FitResult(NamedTuple):
    """The end of a fit.

    Attributes:
        raw: the point that it reached in the unconstrained space.
        loss: what was minimised, by which restarts are compared.
        log_likelihood: of the training answers, without the prior.
        covariances: for some blocks, `[rows, size, size]` in natural units.
        prior_sds: the widths of the learned priors, by parameter.
        miskeyed: see `miskeyed_items`.
        params: `raw` in natural units, if the fitter has that at hand. It saves compiling one more program.
    """

    raw: tuple[np.ndarray, ...]
    method: str
    passes: int
    converged: bool
    loss: float = np.nan
    log_likelihood: float | None = None
    covariances: Sequence[tuple[Block, np.ndarray]] = ()
    prior_sds: Mapping[str, float] = MappingProxyType({})
    miskeyed: Mapping[int, float] = MappingProxyType({})
    params: FlatParams | None = None


class NotFinite(FitError):
    """A fit met a value that is not finite. The dispatcher looks for the cause at `params`."""

    def __init__(self, message: str, params: FlatParams | None = None) -> None:
        super().__init__(message)
        self.params = params


def require_finite(values: ArrayLike, what: str, where: str, params: FlatParams | None = None) -> None:
    """`params` are those, in natural units, at which the `values` were computed."""
    if not np.isfinite(values).all():
        raise NotFinite(f"The fit diverged: {what} is not finite {where}.", params)
