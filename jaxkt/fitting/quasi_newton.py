"""Full-batch L-BFGS on the loss plus the prior. It fits any filter."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from scipy.optimize import minimize

from jaxkt.filtering.compiling import compiled
from jaxkt.filtering.driver import Events, SkillTable
from jaxkt.filtering.interface import Filter
from jaxkt.filtering.packing import Batch
from jaxkt.filtering.params import Space
from jaxkt.filtering.threads import map_batches
from jaxkt.fitting.objective import batch_loss
from jaxkt.fitting.outcome import Outcome, Progress, require_finite

MAX_PASSES = 500
# The fit has converged once WINDOW iterations together gain less than TOLERANCE for each answer.
WINDOW, TOLERANCE = 5, 2e-5
INFORMATION_AN_ANSWER = 0.1


@compiled()
def loss_and_gradient(
    model: Filter, space: Space, table: SkillTable, raw: Any, share: Any, events: Events
) -> Any:
    """A batch's loss by lane, `share` of the prior's penalty, and the gradient of their sum."""

    def total(raw: Any) -> tuple[Any, Any]:
        losses, _ = batch_loss(model, space.params(raw), table, events)
        penalty = share * space.penalty(raw)
        return losses.sum() + penalty, (losses, penalty)

    return jax.grad(total, has_aux=True)(raw)


def fit_quasi_newton(
    model: Filter,
    space: Space,
    table: SkillTable,
    batches: Iterable[Batch],
    counts: Mapping[str | None, np.ndarray],
    seed: int,
    progress: Progress,
) -> Outcome:
    """`counts` has the answers to each row of each axis, and under None the number of all answers."""
    raw, answers, passes = space.first_point(seed), float(counts[None]), 0

    def objective(raw: tuple[np.ndarray, ...]) -> tuple[float, np.ndarray]:
        nonlocal passes
        passes += 1

        def run(numbered: tuple[int, Batch]) -> Any:
            index, batch = numbered
            return loss_and_gradient(model, space, table, raw, np.float32(index == 0), batch.events)

        loss, gradient = 0.0, np.zeros(sum(point.size for point in raw))
        for slopes, (by_lane, penalty) in map_batches(run, enumerate(batches)):
            loss += by_lane.sum(dtype=np.float64) + penalty
            gradient += _flat(slopes)
        require_finite(loss + gradient.sum(), "the loss or its gradient", f"in pass {passes}")
        progress(passes, loss / answers)
        return loss, gradient

    units = _standard_errors(space, counts)
    for held in model.stages:
        moving = [
            unit * (name not in held) for name, unit in zip(space.start.layout.names, units, strict=True)
        ]
        raw, converged = _descend(objective, raw, _flat(moving), TOLERANCE * answers)
    return Outcome(raw, "L-BFGS", passes, converged)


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


def _standard_errors(space: Space, counts: Mapping[str | None, np.ndarray]) -> list[np.ndarray]:
    """A guess at each, as the unit of search: an item and a global parameter differ a hundredfold."""
    errors = []
    for spec, centre in zip(space.specs, space.centre, strict=True):
        precision = INFORMATION_AN_ANSWER * counts[spec.axis] + (spec.prior_sd or 1.0) ** -2
        errors.append(np.broadcast_to(precision**-0.5, centre.T.shape).T)
    return errors


def _flat(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(array) for array in arrays], dtype=np.float64)
