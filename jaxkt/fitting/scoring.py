"""Fisher scoring for independent chains: all skills take damped Newton steps at once, each on its own."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxkt.filtering.compiling import compiled
from jaxkt.filtering.driver import Events, SkillTable, emit_logit, scan_lanes
from jaxkt.filtering.interface import Filter, log_loss
from jaxkt.filtering.packing import Batch
from jaxkt.filtering.params import Params, Space
from jaxkt.filtering.threads import map_batches
from jaxkt.fitting.outcome import Outcome, Progress, require_finite

MAX_PASSES = 200
LONGEST_STEP = 1.5
# A skill is done when its next step promises less than this, in nats plus nats for each answer.
TOLERANCE, TOLERANCE_AN_ANSWER = 0.05, 1e-5


def chains(events: Events) -> Events:
    """The same events, with each student's answers to one skill as a history of its own."""
    student = np.cumsum(events.first, dtype=np.int32)
    # NumPy radix-sorts 16-bit keys, several times faster.
    order = np.argsort(events.combination.astype(np.min_scalar_type(events.combination.max())), kind="stable")
    grouped: Events = jax.tree.map(lambda column: column.take(order, axis=0), events)
    changes = (np.diff(student[order], prepend=-1) != 0) | (np.diff(grouped.combination, prepend=-1) != 0)
    return grouped._replace(first=changes)


@compiled()
def skill_sums(chain: Filter, params: Params, table: SkillTable, events: Events) -> Any:
    """For each skill: its answers' count and loss, the gradient, and the Fisher information's upper half."""

    def logits(shift: Any) -> Any:
        # A history has one skill, so one shift of all skills gives each answer its own skill's derivative.
        shifts = [part[0] for part in _unstack(params, shift[None])]
        values = scan_lanes(chain, emit_logit, params, table, events, shift=shifts)[1].ravel()
        return values, values

    size = sum(value[0].size for value in params.values)
    slopes, logit = jax.jacfwd(logits, has_aux=True)(np.zeros(size, np.float32))
    correct, p = events.correct.ravel().astype(logit.dtype), jax.lax.logistic(logit)
    left, right = (jnp.stack([slopes[:, index] for index in side], axis=1) for side in np.triu_indices(size))
    columns = [jnp.ones_like(p), log_loss(logit, correct), (p - correct)[:, None] * slopes]
    terms = jnp.column_stack([*columns, (p * (1 - p))[:, None] * left * right])
    skills = len(params.values[0])
    skill = jnp.where(events.correct >= 0, table.rows[events.combination], skills)
    return jax.ops.segment_sum(terms, skill.ravel(), skills)


def fit_by_scoring(
    chain: Filter, space: Space, table: SkillTable, batches: Iterable[Batch], seed: int, progress: Progress
) -> Outcome:
    """`batches` hold the histories that `chains` makes. Every parameter has the skill axis."""
    centre, trial = _stack(space.centre), _stack(space.first_point(seed))
    specs = zip(space.specs, space.centre, strict=True)
    precision = _stack(np.full(c.shape, spec.prior_sd**-2 if spec.prior_sd else 1e-6) for spec, c in specs)
    skills, size = centre.shape
    point, loss, damping = trial.copy(), np.full(skills, np.inf), np.full(skills, 0.02)
    gradient, curvature = np.zeros((skills, size)), np.zeros((skills, size, size))

    for passes in range(1, MAX_PASSES + 1):
        answers, new_loss, new_gradient, information = _measure(chain, space, table, batches, trial)
        if passes == 1:
            require_finite(new_loss + new_gradient.sum(axis=1), "the loss or its gradient", "at the start")
        new_loss += 0.5 * (precision * (trial - centre) ** 2).sum(axis=1)
        new_gradient += precision * (trial - centre)
        information += precision[:, None] * np.eye(size)
        if passes > 3:
            information = _with_secant(information, trial - point, new_gradient - gradient)
        better = (new_loss < loss) & np.isfinite(information).all(axis=(1, 2))
        point[better], loss[better] = trial[better], new_loss[better]
        gradient[better], curvature[better] = new_gradient[better], information[better]
        damping = np.where(better, damping / 5, np.maximum(damping, 0.02) * 6).clip(max=1e12)
        progress(passes, loss.sum() / answers.sum())

        damped = curvature * (1 + damping[:, None, None] * np.eye(size))
        step = np.linalg.solve(damped, -gradient[..., None])[..., 0]
        done = -0.5 * (gradient * step).sum(axis=1) < TOLERANCE + TOLERANCE_AN_ANSWER * answers
        if done.all():
            break
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / LONGEST_STEP, 1)
        trial = np.where(done[:, None], point, point + step)
    raw = _unstack(space.start, point.astype(np.float32))
    return Outcome(tuple(raw), "Fisher scoring", passes, bool(done.all()))


def _measure(
    chain: Filter, space: Space, table: SkillTable, batches: Iterable[Batch], point: np.ndarray
) -> tuple[np.ndarray, ...]:
    """One pass: each skill's answers, loss, gradient and information, on the unconstrained scale."""

    def natural(raw: np.ndarray) -> np.ndarray:
        return _stack(space.params(_unstack(space.start, raw)).values)

    skills, size = point.shape
    params = space.start.with_values(_unstack(space.start, natural(point).astype(np.float32)))
    parts = map_batches(partial(skill_sums, chain, params, table), (batch.events for batch in batches))
    sums: Any = sum(part.astype(np.float64) for part in parts)
    information, (row, column) = np.empty((skills, size, size)), np.triu_indices(size)
    information[:, row, column] = information[:, column, row] = sums[:, 2 + size :]
    # Differences in float64 keep the constraints out of the compiled code, which shortens the first call.
    chain_rule = (
        np.stack([natural(point + h) - natural(point - h) for h in 1e-4 * np.eye(size)], axis=1) / 2e-4
    )
    gradient = (chain_rule @ sums[:, 2 : 2 + size, None])[..., 0]
    return sums[:, 0], sums[:, 1], gradient, chain_rule @ information @ chain_rule.mT


def _with_secant(information: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Correct the curvature along the last step, where a model that fits badly would otherwise crawl."""
    expected = (information @ step[..., None])[..., 0]
    assumed = (step * expected).sum(axis=1)[:, None] + 1e-30
    seen = (step * change).sum(axis=1)[:, None]
    # Powell's damping keeps the matrix positive definite.
    trust = np.where(seen < 0.2 * assumed, 0.8 * assumed / np.maximum(assumed - seen, 1e-30), 1.0)
    change = trust * change + (1 - trust) * expected
    seen = (step * change).sum(axis=1)[:, None] + 1e-30
    return (
        information
        + (change / seen)[:, None] * change[..., None]
        - (expected / assumed)[:, None] * expected[..., None]
    )


def _unstack(like: Params, vectors: Any) -> list[Any]:
    """From one vector a skill to one array a parameter."""
    edges = np.cumsum([0, *(np.prod(value.shape[1:], dtype=int) for value in like.values)])
    spans = zip(edges[:-1], edges[1:], like.values, strict=True)
    return [vectors[:, start:stop].reshape(-1, *value.shape[1:]) for start, stop, value in spans]


def _stack(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1, dtype=np.float64)
