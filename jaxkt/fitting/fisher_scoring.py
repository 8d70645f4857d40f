"""Fisher scoring for independent chains: all skills take damped Newton steps at once, each on its own."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxkt.batching.chains import BLOCK
from jaxkt.batching.devices import on_each_device
from jaxkt.batching.jit import compiled
from jaxkt.batching.threads import in_background
from jaxkt.core.driver import emit_logit, scan_lanes
from jaxkt.core.interface import Filter
from jaxkt.core.lookup import Events, Lookup
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.fitting.context import Context
from jaxkt.fitting.information.blocks import Block, with_prior
from jaxkt.fitting.result import FitResult, require_finite

MAX_PASSES = 200
LONGEST_STEP = 1.5
FLATTEST = 0.05  # curvature; keeps a value that runs off towards 0 or 1 from taking up the whole step
RESTART_JITTER = 1.5
# A skill is done when its next step promises less than this, in nats plus nats for each answer.
TOLERANCE, TOLERANCE_AN_ANSWER = 0.05, 2e-5
MOST_TOLERANCE = 0.2
# Skills with many answers first get close on a sample of the students.
SAMPLE_ONE_IN, LEAST_SAMPLE = 8, 2000

SAMPLED_FROM = 1_000_000  # answers

BatchesOf = Callable[[np.ndarray, int], Iterator[Events]]
"""From a mask over the skills to batches of their chains, for one student in so many."""


class Solution(NamedTuple):
    """One row a skill. `loss` includes the prior, and `surprise` does not."""

    point: np.ndarray
    loss: np.ndarray
    surprise: np.ndarray
    information: np.ndarray
    done: np.ndarray


@compiled()
def skill_sums(chain: Filter, params: FlatParams, lookup: Lookup, events: Events) -> Any:
    """By device and skill, the loss and `[size, size + 1]`: the Fisher information, then the gradient."""
    return on_each_device(partial(_own_sums, chain), (params, lookup), events, ())


def _own_sums(chain: Filter, common: Any, events: Events, _: Any) -> Any:
    (params, lookup), block = common, _everything(common[0])

    def logits(shift: Any) -> Any:
        # A history has one skill, so one shift of all skills gives each answer its own skill's derivative.
        shifts = list(block.split(shift).values())
        return scan_lanes(chain, emit_logit, params, lookup, events, shift=shifts)[1]

    def along(direction: Any) -> Any:
        return jax.jvp(logits, (np.zeros(block.size, np.float32),), (direction,))

    logit, slopes = jax.vmap(along, out_axes=(None, 1))(np.eye(block.size, dtype=np.float32))
    real, p = (events.correct >= 0).astype(logit.dtype), jax.lax.logistic(logit)
    surprise = -jnp.log(jax.lax.logistic(jnp.where(events.correct > 0, logit, -logit)))
    right = jnp.concatenate(
        [(real * p * (1 - p))[:, None] * slopes, (real * (p - events.correct))[:, None]], axis=1
    )

    def by_block(values: Any) -> Any:
        return values.reshape(-1, BLOCK, *values.shape[1:])

    products = by_block(slopes[:, :, None] * right[:, None]).sum(axis=1)
    skill = by_block(jnp.where(events.correct >= 0, lookup.rows[events.combination], -1)).max(axis=1)
    total = partial(jax.ops.segment_sum, segment_ids=skill.ravel(), num_segments=len(params.values[0]))
    products = products.transpose(0, 3, 1, 2).reshape(skill.size, block.size, -1)
    return total(by_block(real * surprise).sum(axis=1).ravel())[None], total(products)[None]


def fit_by_scoring(
    context: Context,
    chain: Filter,
    space: Space,
    lookup: Lookup,
    batches_of: BatchesOf,
    answers: np.ndarray,
) -> FitResult:
    """Every parameter has one row a skill, and `answers` counts each skill's."""
    block, passes, devices = _everything(space.start), 0, context.devices
    lookup = devices.copied(lookup)

    def report(loss: float, more_passes: int) -> None:
        nonlocal passes
        passes += more_passes
        context.progress(passes, loss)

    def sums_at(params: FlatParams, batches: Iterable[Events]) -> Sequence[np.ndarray]:
        return context.total(partial(skill_sums, chain, devices.copied(params), lookup), batches)

    def packed(skills: np.ndarray, one_in: int = 1) -> Sequence[Events]:
        return context.kept(batches_of(skills, one_in))

    # A first call compiles on another thread while the rest is packed.
    batches = batches_of(np.ones(len(answers), bool), 1)
    first = next(batches)
    (like,) = devices.abreast([first])
    compiling = in_background(skill_sums, chain, devices.copied(space.start), lookup, devices.spread(like))
    everything = context.kept(itertools.chain([first], batches))
    sampled = np.where(answers >= SAMPLE_ONE_IN * LEAST_SAMPLE, answers / SAMPLE_ONE_IN, 0)
    worth_it = answers.sum() >= SAMPLED_FROM and sampled.sum() > answers.sum() / (2 * SAMPLE_ONE_IN)
    sample = packed(sampled > 0, SAMPLE_ONE_IN) if worth_it else ()
    compiling.result()

    def solve(restart: int) -> Solution:
        start = block.stack(space.first_point(context.seed + restart, RESTART_JITTER if restart else 0.0))
        if sample:
            start = _descend(context, space, sums_at, None, report, sample, sampled, start).point
        return _descend(context, space, sums_at, packed, report, everything, answers, start)

    best = solve(0)
    for restart in range(1, optional(chain).restarts + 1):
        other = solve(restart)
        better = other.loss < best.loss
        for ours, theirs in zip(best, other, strict=True):
            ours[better] = theirs[better]
    covariance = block.covariance(space, best.point, np.linalg.inv(best.information))
    raw = block.into(space.centre, best.point)
    totals = float(best.loss.sum()), -float(best.surprise.sum())
    return FitResult(raw, "Fisher scoring", passes, bool(best.done.all()), *totals, [(block, covariance)])


def _everything(params: FlatParams) -> Block:
    return Block(params.layout, tuple(range(len(params.values))))


def _descend(
    context: Context,
    space: Space,
    passed: Callable[[FlatParams, Iterable[Events]], Sequence[np.ndarray]],
    repacked: Callable[[np.ndarray], Sequence[Events]] | None,
    report: Callable[[float, int], None],
    batches: Sequence[Events],
    answers: np.ndarray,
    trial: np.ndarray,
) -> Solution:
    block, (skills, size) = _everything(space.start), trial.shape
    centre, precision = block.stack(space.centre), block.stack(space.precision)
    tolerance = np.minimum(TOLERANCE + TOLERANCE_AN_ANSWER * answers, MOST_TOLERANCE)
    tolerance[answers == 0] = np.inf  # these stay where they start
    point, loss, surprise, damping = (
        trial.copy(),
        np.full(skills, np.inf),
        np.zeros(skills),
        np.full(skills, 0.02),
    )
    gradient, (fisher, curvature) = np.zeros((skills, size)), np.zeros((2, skills, size, size))
    done, in_batches = np.zeros(skills, bool), np.ones(skills, bool)
    fresh = 0, trial, damping, done, in_batches, (point, loss, surprise, gradient, fisher, curvature)
    passes, trial, damping, done, in_batches, kept = context.checkpoints.resume(fresh)
    point, loss, surprise, gradient, fisher, curvature = kept
    if passes:
        report(loss.sum() / answers.sum(), passes)
    if repacked and not in_batches.all() and not done.all():
        batches = repacked(in_batches)

    for number in range(passes, passes if done.all() else MAX_PASSES):
        # Skills that are done drop out, whenever that is worth packing again.
        if repacked and answers[~done].sum() < 0.6 * answers[in_batches].sum() and len(batches) > 1:
            in_batches, batches = ~done, repacked(~done)
        params = space.start.with_values(block.into(space.centre, block.host_expansion(space, trial).values))
        new_surprise, sums = passed(params, batches)
        if number == 0:
            totals = new_surprise + sums.sum(axis=(1, 2))
            require_finite(totals, "the loss or its gradient", "at the start", params)
        rule = block.jacobian(space, trial)
        new_loss = new_surprise + 0.5 * (precision * (trial - centre) ** 2).sum(axis=1)
        new_gradient = (rule @ sums[..., -1:])[..., 0] + precision * (trial - centre)
        information = with_prior(rule @ sums[..., :-1] @ rule.mT, precision)
        corrected = (
            _with_secant(information, trial - point, new_gradient - gradient) if number > 2 else information
        )

        better = ~done & (new_loss < loss) & np.isfinite(corrected).all(axis=(1, 2))
        for old, new in zip(
            kept, (trial, new_loss, new_surprise, new_gradient, information, corrected), strict=True
        ):
            old[better] = new[better]
        damping = np.where(better, damping / 5, np.maximum(damping, 0.02) * 6).clip(max=1e12)
        report(loss.sum() / answers.sum(), 1)

        damped = curvature * (1 + damping[:, None, None] * np.eye(size)) + FLATTEST * np.eye(size)
        step = np.linalg.solve(damped, -gradient[..., None])[..., 0]
        done |= -0.5 * (gradient * step).sum(axis=1) < tolerance
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / LONGEST_STEP, 1)
        trial = np.where(done[:, None], point, point + step)
        final = done.all() or number + 1 == MAX_PASSES
        context.checkpoints.save((number + 1, trial, damping, done, in_batches, kept), final)
        if final:
            break
    return Solution(point, loss, surprise, fisher, done)


def _with_secant(information: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Correct the curvature along the last step, where a model that fits badly would otherwise crawl."""
    expected = (information @ step[..., None])[..., 0]
    assumed = (step * expected).sum(axis=1)[:, None] + 1e-30
    seen = (step * change).sum(axis=1)[:, None]
    # Powell's damping keeps the matrix positive definite.
    trust = np.where(seen < 0.2 * assumed, 0.8 * assumed / np.maximum(assumed - seen, 1e-30), 1.0)
    change = trust * change + (1 - trust) * expected
    seen = (step * change).sum(axis=1)[:, None] + 1e-30
    added, removed = (
        (change / seen)[:, None] * change[..., None],
        (expected / assumed)[:, None] * expected[..., None],
    )
    return information + added - removed
