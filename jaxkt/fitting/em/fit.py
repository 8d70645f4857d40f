"""Marginal maximum likelihood for static models, by accelerated EM.

Items shrink towards their skills, by as much as the data call for: the priors are fitted too.
"""

from collections.abc import Sequence, Set
from typing import NamedTuple

import jax
import numpy as np

from jaxkt.batching.host_space import first_point
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.packing.answer_matrix import AnswerMatrix, on_devices
from jaxkt.core.driver.lookup import Events
from jaxkt.core.inference.marginal import Sheet
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.precision import as_floats
from jaxkt.data.stream.parts import Stream
from jaxkt.fitting.context import Context
from jaxkt.fitting.em.anderson import Anderson
from jaxkt.fitting.em.calibration import Calibration, Estimate, candidate_at
from jaxkt.fitting.em.covariances import covariances
from jaxkt.fitting.em.miskeyed import miskeyed_items
from jaxkt.fitting.em.steps import e_step, m_step, population_step
from jaxkt.fitting.information.static_model import has_marginal_form, tangents_at
from jaxkt.fitting.result import FitResult, require_finite

FEWEST_PASSES = 3
MAX_PASSES = 1000
# The fit has converged when a step is worth less than this, in nats for each answer and each parameter.
# Many parameters are each less certain, so their count enters to the power 1.5.
TOLERANCE_AN_ANSWER = 2e-9
TOLERANCE_A_PARAMETER = 1e-7


class Iteration(NamedTuple):
    """The state of a fit between two passes, as a checkpoint holds it."""

    estimate: Estimate
    anderson: Anderson
    passes: int = 0
    log_likelihood: float = 0.0
    converged: bool = False

    @property
    def finished(self) -> bool:
        return self.converged or self.passes == MAX_PASSES


def suits_em(coding: Coding, space: Space) -> bool:
    """EM standardises the population at each step, which would undo part of a prior distribution's pull."""
    return has_marginal_form(coding, space.start) and all(spec.prior is None for spec in space.specs)


def fit_by_em(
    context: Context, coding: Coding, space: Space, events: Sequence[Events], outcomes: np.ndarray
) -> tuple[FitResult, Space]:
    """`outcomes` has the `[items, 2]` numbers of wrong and right answers.

    Also gives the space, as EM sets the population and the items' prior.
    """
    matrix = AnswerMatrix.of(coding, events)
    calibration = Calibration.of(coding, space, matrix)
    anchored = _anchored_names(calibration, answered=outcomes.sum(axis=1) > 0)
    start = calibration.estimate_at(first_point(space, context.seed))
    calibration = jax.device_put(calibration)
    sheets = matrix.sheets(calibration.static.points)
    kept = context.train.keep(sheets) if isinstance(context.train, Stream) else list(on_devices(sheets))

    state = context.checkpoints.resume(Iteration(start, Anderson.empty(len(_flat(start)))))
    while not state.finished:
        state = _iterate(calibration, kept, anchored, len(context.train), state)
        context.progress(state.passes, -state.log_likelihood / len(context.train))
        context.checkpoints.save(state, final=state.finished)

    final = candidate_at(calibration, state.estimate)
    miskeyed = {}
    if optional(coding.model).has_one_ability:
        miskeyed = miskeyed_items(matrix, kept, final.curves, np.asarray(final.points)[:, 0], outcomes)
    result = FitResult(
        raw=as_floats(final.raw),
        method="EM",
        passes=state.passes,
        converged=state.converged,
        loss=-state.log_likelihood,
        log_likelihood=state.log_likelihood,
        covariances=covariances(calibration, final, matrix, kept),
        miskeyed=miskeyed,
    )
    return result, jax.tree.map(np.array, final.space)


def _iterate(
    calibration: Calibration, sheets: Sequence[Sheet], anchored: Set[str], answers: int, state: Iteration
) -> Iteration:
    """One pass over the answers."""
    passes = state.passes + 1
    now = candidate_at(calibration, state.estimate)
    log_likelihood, counts = e_step(now.curves, sheets)
    require_finite(log_likelihood, "the likelihood", f"in pass {passes}", now.params)
    population = population_step(calibration, now, counts.students, anchored)
    tangents = tangents_at(calibration.static, now.space, now.raw, population.points)
    moved, curvatures = m_step(calibration, state.estimate, counts, tangents, population.values)

    here = _flat(state.estimate)
    target = _flat(moved)
    curvature = _flat(curvatures)
    require_finite(target, "the gradient", f"in pass {passes}", now.params)
    scale = np.sqrt(curvature)
    anderson = state.anderson.after(target, target - here, scale)
    extrapolated = anderson.next_point(scale)

    # EM's own step can be tiny far from the optimum. The extrapolated one tells the distance left.
    gain = 0.5 * max(curvature @ (point - here) ** 2 for point in (target, extrapolated))
    values = state.estimate.items.size + state.estimate.skills.size
    tolerance = TOLERANCE_AN_ANSWER * answers + TOLERANCE_A_PARAMETER * values**1.5
    converged = passes >= FEWEST_PASSES and bool(gain < tolerance)
    estimate = state.estimate if converged else _shaped_like(state.estimate, extrapolated)
    return Iteration(estimate, anderson, passes, log_likelihood, converged)


def _anchored_names(calibration: Calibration, answered: np.ndarray) -> set[str]:
    """The parameters that have held values which set the scale. An item without answers sets none."""
    names = calibration.items.layout.names
    fixed = calibration.space.fixed
    of_items = {
        names[index] for index in calibration.items.members if fixed[index][: len(answered)][answered].any()
    }
    return of_items | {names[index] for index in calibration.shared.members if fixed[index].any()}


# The extrapolation needs float64 and must compile nothing, so these two stand in for `ravel_pytree`.
def _flat(estimate: Estimate) -> np.ndarray:
    return np.concatenate([np.asarray(part).ravel() for part in estimate], dtype=np.float64)


def _shaped_like(estimate: Estimate, vector: np.ndarray) -> Estimate:
    pieces = np.split(vector, np.cumsum([part.size for part in estimate])[:-1])
    return Estimate(
        *as_floats(piece.reshape(part.shape) for piece, part in zip(pieces, estimate, strict=True))
    )
