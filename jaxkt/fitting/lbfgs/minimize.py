"""Optax's L-BFGS, driven from the host.

Optax's line searches are compiled loops, and so must trace the function. Ours is a sum over batches that
may come from disk and run on several hosts, so the line search is a Python loop, on float64 values.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxkt.batching.jit import compiled
from jaxkt.batching.threads import in_background
from jaxkt.core.precision import as_floats, float_dtype
from jaxkt.fitting.checkpoints import Checkpointer

MEMORY = 40  # past steps from which the curvature is estimated
WINDOW = 5  # iterations over which the gain is compared with the tolerance
MOST_TRIALS = 20  # in one line search
# Wolfe's conditions: a step must gain this share of what the gradient promised, and must go on until the
# derivative along it has shrunk to that share.
SUFFICIENT_GAIN, SUFFICIENT_FLATTENING = 1e-4, 0.9
LONGER_STEP = 4.0  # the factor by which a step that is too short grows
_PRECONDITIONER = optax.scale_by_lbfgs(MEMORY)


class Trial(NamedTuple):
    point: np.ndarray
    value: float
    gradient: np.ndarray

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())


class Minimum(NamedTuple):
    """`best` is not finite only if the start was not."""

    best: Trial
    evaluations: int
    converged: bool


class _Search(NamedTuple):
    """All that the search remembers. `values` has the value after each iteration."""

    here: Trial
    memory: optax.OptState
    values: np.ndarray
    evaluations: int = 0
    finished: bool = False
    converged: bool = False


def minimize(
    value_and_gradient: Callable[[np.ndarray], tuple[Array | float, Array | np.ndarray]],
    start: np.ndarray,
    *,
    tolerance: float = 0.0,
    gradient_tolerance: float = 1e-3,
    most_evaluations: int = 500,
    checkpoints: Checkpointer | None = None,
    report: Callable[[int, float], None] | None = None,
) -> Minimum:
    """Minimise a function of a vector, whose entries should be in units of about their standard errors.

    Args:
        value_and_gradient: it is called with vectors of JAX's float type, and need not be traceable. A step
            that ends where it is not finite is shortened.
        tolerance: the search has converged once `WINDOW` iterations together gain less than this,
        gradient_tolerance: or once no entry of the gradient is larger than this.
        checkpoints: where the search is kept, as one stage.
        report: it is called after each iteration, with the number of evaluations and the value.
    """

    def evaluate(point: np.ndarray) -> Trial:
        point = point.astype(float_dtype())
        value, gradient = value_and_gradient(point)
        return Trial(point, float(value), np.asarray(gradient, np.float64))

    search = _Search(Trial(start, np.inf, np.zeros(len(start))), _no_memory(start), np.zeros(0))
    if checkpoints is not None:
        search = checkpoints.resume(search)
    while not search.finished:
        if search.evaluations == 0:
            # The preconditioner is compiled on another thread meanwhile.
            compiling = in_background(_downhill, _no_memory(start), search.here)
            first = evaluate(start)
            compiling.result()
            search = search._replace(here=first, evaluations=1, finished=not first.is_finite)
        else:
            search = _iterate(search, evaluate)
        if not search.finished:
            search = _judged(search, tolerance, gradient_tolerance, most_evaluations)
        if report is not None:
            report(search.evaluations, search.here.value)
        if checkpoints is not None:
            checkpoints.save(search, final=search.finished)
    return Minimum(search.here, search.evaluations, search.converged)


def _iterate(search: _Search, evaluate: Callable[[np.ndarray], Trial]) -> _Search:
    here = search.here
    direction, memory = _downhill(search.memory, here)
    there, trials = _line_search(evaluate, here, direction)
    search = search._replace(evaluations=search.evaluations + trials)
    if there is not None:
        return search._replace(here=there, memory=memory)
    if int(memory.count) > 1:
        # The remembered curvature may mislead, so the next iteration goes straight downhill.
        return search._replace(memory=_no_memory(here.point))
    # Even that fails at the optimum, where rounding hides what is left to gain.
    return search._replace(finished=True, converged=bool(np.abs(here.gradient).max() <= 1))


def _downhill(memory: optax.OptState, here: Trial) -> tuple[np.ndarray, optax.ScaleByLBFGSState]:
    """The step that L-BFGS proposes, and its memory with `here` added."""
    point, gradient = as_floats([here.point, here.gradient])
    # In its first step optax divides 0 by 0 and discards the result, which is no fault of the user's.
    with jax.debug_nans(False), jax.debug_infs(False):
        uphill, memory = _precondition(memory, point, gradient)
    return -np.asarray(uphill, np.float64), memory


def _judged(search: _Search, tolerance: float, gradient_tolerance: float, most_evaluations: int) -> _Search:
    values = np.append(search.values, search.here.value)
    has_stalled = len(values) > WINDOW and values[-WINDOW - 1] - values[-1] < tolerance
    is_flat = np.abs(search.here.gradient).max(initial=0) <= gradient_tolerance
    converged = bool(has_stalled or is_flat)
    finished = converged or search.evaluations >= most_evaluations
    return search._replace(values=values, finished=finished, converged=converged)


def _line_search(
    evaluate: Callable[[np.ndarray], Trial], here: Trial, direction: np.ndarray
) -> tuple[Trial | None, int]:
    """A lower point along `direction`, or None if none is found, and the number of evaluations."""
    derivative = here.gradient @ direction
    least_visible_gain = np.finfo(float_dtype()).eps * abs(here.value)
    best = None
    too_short, too_long = 0.0, np.inf
    step, trials = 1.0, 0
    while trials < MOST_TRIALS and -step * derivative > least_visible_gain:
        there = evaluate(here.point + step * direction)
        trials += 1
        if not there.is_finite or there.value > here.value + SUFFICIENT_GAIN * step * derivative:
            too_long = step
        elif there.gradient @ direction < SUFFICIENT_FLATTENING * derivative:
            too_short = step
            best = there
        else:
            return there, trials
        if too_long == np.inf:
            step *= LONGER_STEP
        elif best is None and there.is_finite:
            # This is the lowest point of the parabola through both ends, but at least a tenth of the step.
            excess = there.value - here.value - step * derivative
            step *= max(-step * derivative / (2 * excess), 0.1)
        else:
            step = (too_short + too_long) / 2
    return best, trials


def _no_memory(point: np.ndarray) -> optax.OptState:
    """Optax's first state, which is all zeros, made without compiling anything."""
    shapes = jax.eval_shape(_PRECONDITIONER.init, point.astype(float_dtype()))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


@compiled(static=0, donate_argnums=0)
def _precondition(
    memory: optax.OptState, point: Array, gradient: Array
) -> tuple[Array, optax.ScaleByLBFGSState]:
    """The gradient times the estimate of the inverse Hessian."""
    # Under `jax.disable_jit` the arguments arrive as NumPy arrays, which optax cannot update.
    return _PRECONDITIONER.update(gradient, jax.tree.map(jnp.asarray, memory), point)
