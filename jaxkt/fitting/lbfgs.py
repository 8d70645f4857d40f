"""Full-batch L-BFGS on the loss plus the prior. It fits any filter."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

from jaxkt.batching.devices import on_each_device
from jaxkt.batching.jit import compiled
from jaxkt.core.combinators.base import implements
from jaxkt.core.interface import Filter
from jaxkt.core.lookup import Events, Lookup
from jaxkt.core.losses import batch_loss
from jaxkt.core.params.declaration import SHARED
from jaxkt.core.params.space import Space
from jaxkt.fitting.context import Context
from jaxkt.fitting.result import FitResult, require_finite

MAX_PASSES = 500
# The fit has converged once WINDOW iterations together gain less than these, in nats. A parameter with no
# prior may creep towards a bound for ever; the second is its gain from a twentieth of its standard error.
WINDOW, TOLERANCE_AN_ANSWER, TOLERANCE_A_PARAMETER = 5, 2e-5, 1e-3
INFORMATION_AN_ANSWER = 0.1


@compiled()
def loss_and_gradient(model: Filter, space: Space, lookup: Lookup, raw: Any, events: Events) -> Any:
    """A batch's loss by lane, and by device the gradient of their sum."""

    def on_one(common: Any, own: Events, _: Any) -> Any:
        space, lookup, raw = common

        def total(raw: Any) -> tuple[Any, Any]:
            losses, _ = batch_loss(model, space.params(raw), lookup, own)
            return losses.sum(), losses

        gradient, losses = jax.grad(total, has_aux=True)(raw)
        return losses, jnp.concatenate([part.ravel() for part in gradient])[None]

    return on_each_device(on_one, (space, lookup, raw), events, ())


def fit_by_lbfgs(
    context: Context,
    model: Filter,
    space: Space,
    lookup: Lookup,
    batches: Iterable[Events],
    counts: Mapping[str, np.ndarray],
    start: tuple[np.ndarray, ...],
) -> FitResult:
    """`counts` has the answers to each row of each table."""
    answers, passes, best = float(counts[SHARED][0]), 0, (np.inf, np.inf)
    constants = context.devices.copied((space, lookup))

    centre, precision = _flat(space.centre), _flat(space.precision)

    def totals(raw: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        return context.total(
            partial(loss_and_gradient, model, *constants, context.devices.copied(raw)), batches
        )

    def objective(raw: tuple[np.ndarray, ...]) -> tuple[float, np.ndarray]:
        nonlocal passes, best
        passes, point = passes + 1, _flat(raw)
        surprise, slopes = totals(raw)
        offsets = np.where(precision > 0, point - centre, 0)
        loss, gradient = surprise + 0.5 * precision @ offsets**2, slopes + precision * offsets
        require_finite(loss + gradient.sum(), "the loss or its gradient", f"in pass {passes}")
        best = min(best, (float(loss), float(surprise)))
        context.progress(passes, loss / answers)
        return float(loss), gradient

    without_prior = np.count_nonzero(precision == 0)
    tolerance = max(TOLERANCE_AN_ANSWER * answers, TOLERANCE_A_PARAMETER * without_prior)
    raw, converged = _descend(objective, start, _flat(_standard_errors(space, counts)), tolerance)
    return FitResult(
        raw, "L-BFGS", passes, converged, best[0], None if implements(model, "loss") else -best[1]
    )


def _descend(
    objective: Callable[[Any], tuple[float, np.ndarray]],
    start: tuple[np.ndarray, ...],
    units: np.ndarray,
    tolerance: float,
) -> tuple[tuple[np.ndarray, ...], bool]:
    origin, edges = _flat(start), np.cumsum([point.size for point in start])[:-1]
    losses: list[float] = []

    def unflatten(x: np.ndarray) -> tuple[np.ndarray, ...]:
        pieces = np.split((origin + units * x).astype(np.float32), edges)
        return tuple(piece.reshape(point.shape) for piece, point in zip(pieces, start, strict=True))

    def scaled(x: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = objective(unflatten(x))
        return loss, gradient * units

    def stop_when_flat(intermediate_result: Any) -> None:
        losses.append(intermediate_result.fun)
        if len(losses) > WINDOW and losses[-WINDOW - 1] - losses[-1] < tolerance:
            raise StopIteration

    options = {"maxfun": MAX_PASSES, "maxiter": MAX_PASSES, "ftol": 0.0, "gtol": 1e-3}
    found = minimize(
        scaled, 0 * origin, jac=True, method="L-BFGS-B", callback=stop_when_flat, options=options
    )
    # A line search also fails at the optimum, where float32 rounding hides what is left to gain.
    stalled = found.status == 2 and np.abs(found.jac).max() > 1
    return unflatten(found.x), found.status != 1 and not stalled


def _standard_errors(space: Space, counts: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """A guess at each, as the unit of search: an item and a shared parameter differ a hundredfold."""
    errors = []
    for spec, precision in space.each(space.precision):
        answers = counts[spec.table] if spec.table else counts[SHARED][0]
        errors.append((INFORMATION_AN_ANSWER * answers + np.maximum(precision.T, 0.25)).T ** -0.5)
    return errors


def _flat(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(array) for array in arrays], dtype=np.float64)
