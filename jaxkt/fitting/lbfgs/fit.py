"""L-BFGS on the loss of all the answers plus the prior. It fits any filter."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxkt.batching.devices import fetched, on_each_device
from jaxkt.batching.host_space import first_point, host_params
from jaxkt.batching.jit import compiled
from jaxkt.batching.threads import in_background
from jaxkt.core.combinators.base import implements
from jaxkt.core.combinators.per_skill import chain_of
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.inference.losses import batch_loss
from jaxkt.core.interface import Filter
from jaxkt.core.params.declaration import SHARED
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.precision import as_floats, float_dtype
from jaxkt.core.sequence_model import SequenceModel
from jaxkt.fitting.context import Context
from jaxkt.fitting.fisher_scoring import RESTART_JITTER
from jaxkt.fitting.information.standard_errors import history_covariances
from jaxkt.fitting.lbfgs.minimize import minimize
from jaxkt.fitting.result import FitResult, NotFinite
from jaxkt.fitting.setup.problem import Problem

MAX_PASSES = 500
# The fit has converged once a few iterations together gain less than these, in nats. A parameter with no
# prior may creep towards a bound for ever; the second is its gain from a twentieth of its standard error.
TOLERANCE_AN_ANSWER, TOLERANCE_A_PARAMETER = 1.5e-5, 1e-3
# These guess at a parameter's precision, which sets the units of the search and not where it ends.
INFORMATION_AN_ANSWER, LEAST_PRIOR_PRECISION = 0.1, 0.25


class Coordinates(NamedTuple):
    """The search moves one vector of offsets from `origin`, each in `units` of about its standard error.

    The units matter because an item's standard error can be a hundred times a shared parameter's.
    """

    origin: tuple[np.ndarray, ...]
    units: tuple[np.ndarray, ...]

    def raw(self, offsets: Array) -> tuple[Array, ...]:
        _, unravel = ravel_pytree(self.origin)
        return jax.tree.map(
            lambda origin, unit, offset: origin + unit * offset, self.origin, self.units, unravel(offsets)
        )


def fit_by_lbfgs(context: Context, problem: Problem) -> FitResult:
    """The best of the runs from the start and from the model's `restarts`."""
    model = chain_of(problem.model) or problem.model
    space = problem.space
    batches = context.kept(problem.histories.batches(problem.coding, space.start, context.devices.width))
    best = _fit_from(context, problem, model, batches, problem.first_point(context.seed))
    if not np.isfinite(best.loss):
        message = "The fit diverged: the loss or its gradient is not finite at the start."
        raise NotFinite(message, host_params(space, best.raw))
    # Nested ids start from their skills' values, which the first stage's restarts have already found.
    restarts = 0 if problem.has_nested_ids else optional(model).restarts
    for restart in range(1, restarts + 1):
        start = first_point(space, context.seed + restart, RESTART_JITTER)
        other = _fit_from(context, problem, model, batches, start)
        if other.loss < best.loss:
            best = other
    if problem.options.standard_errors and isinstance(model, Filter):
        covariances = history_covariances(context, model, problem.coding, space, best.raw, batches)
        best = best._replace(covariances=covariances)
    return best


def _fit_from(
    context: Context,
    problem: Problem,
    model: Filter | SequenceModel,
    batches: Iterable[Events],
    start: tuple[np.ndarray, ...],
) -> FitResult:
    """One run. Its loss is infinite if the loss or the gradient is not finite at `start`."""
    space = problem.space
    answers = len(context.train)
    coordinates = Coordinates(start, _units(space, problem.answers))
    on_devices = context.devices.copied((space, coordinates, problem.coding.lookup))
    prior_at = partial(_prior_and_gradient, *jax.device_put((space, coordinates)))

    def value_and_gradient(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        prior = in_background(prior_at, offsets)
        of_batch = partial(loss_and_gradient, model, *on_devices, context.devices.copied(offsets))
        loss, gradient = context.total(of_batch, batches)
        (penalty, _), prior_gradient = fetched(prior.result())
        return float(loss + penalty), gradient + prior_gradient

    without_prior = sum(
        np.count_nonzero(precision == 0)
        for spec, precision in space.each(space.precision)
        if spec.prior is None
    )
    best, passes, converged = minimize(
        value_and_gradient,
        np.zeros(sum(point.size for point in start), float_dtype()),
        tolerance=max(TOLERANCE_AN_ANSWER * answers, TOLERANCE_A_PARAMETER * without_prior),
        most_evaluations=MAX_PASSES,
        checkpoints=context.checkpoints,
        report=lambda passes, loss: context.progress(passes, loss / answers),
    )
    if not best.is_finite:
        return FitResult(start, "L-BFGS", passes, converged, loss=np.inf)
    (penalty, raw), _ = fetched(prior_at(best.point))
    log_likelihood = None if implements(model, "loss") else float(penalty) - best.value
    return FitResult(as_floats(raw), "L-BFGS", passes, converged, best.value, log_likelihood)


def _units(space: Space, answers: Mapping[str, np.ndarray]) -> tuple[np.ndarray, ...]:
    units = []
    for spec, prior_precision in space.each(space.precision):
        row_answers = answers[spec.table] if spec.table else answers[SHARED][0]
        value_axes = tuple(range(np.ndim(row_answers), prior_precision.ndim))
        information = INFORMATION_AN_ANSWER * np.expand_dims(row_answers, value_axes)
        units.append((information + np.maximum(prior_precision, LEAST_PRIOR_PRECISION)) ** -0.5)
    return as_floats(units)


@compiled()
def loss_and_gradient(
    model: Filter | SequenceModel,
    space: Space,
    coordinates: Coordinates,
    lookup: Lookup,
    offsets: Array,
    events: Events,
) -> tuple[Array, Array]:
    """A batch's loss by lane, and by device the gradient of their sum."""

    def on_one_device(
        common: tuple[Space, Coordinates, Lookup, Array], lanes: Events, _: tuple[()]
    ) -> tuple[Array, Array]:
        space, coordinates, lookup, offsets = common

        def total(offsets: Array) -> tuple[Array, Array]:
            losses, _ = batch_loss(model, space.params(coordinates.raw(offsets)), lookup, lanes)
            return losses.sum(), losses

        gradient, losses = jax.grad(total, has_aux=True)(offsets)
        return losses, gradient[None]

    return on_each_device(on_one_device, (space, coordinates, lookup, offsets), events, ())


@compiled(static=0)
def _prior_and_gradient(
    space: Space, coordinates: Coordinates, offsets: Array
) -> tuple[tuple[Array, tuple[Array, ...]], Array]:
    """The prior's penalty with the point in the space, and the penalty's gradient."""

    def penalty(offsets: Array) -> tuple[Array, tuple[Array, ...]]:
        raw = coordinates.raw(offsets)
        return space.penalty(raw), raw

    return jax.value_and_grad(penalty, has_aux=True)(offsets)
