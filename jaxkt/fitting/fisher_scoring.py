"""Fisher scoring for independent chains: all skills take damped Newton steps at once, each on its own.

A pass over the data evaluates one trial point for each skill. A skill whose loss fell moves there and lowers
its damping. Any other stays where it was and raises its damping, as in the Levenberg-Marquardt method.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np

from jaxkt.batching.host_space import first_point
from jaxkt.batching.threads import in_background
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.interface import Filter
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.fitting.context import Context
from jaxkt.fitting.information.blocks import Block, Expansion
from jaxkt.fitting.information.matrix import inverse
from jaxkt.fitting.information.skill_sums import SkillSums, skill_sums
from jaxkt.fitting.result import FitResult, require_finite

MAX_PASSES = 200
RESTART_JITTER = 1.5
LONGEST_STEP = 1.5  # on the unconstrained scale
LEAST_INFORMATION = 1e-6  # so that a value which nothing informs gets a huge error, and no singular matrix
LEAST_CURVATURE = 0.05  # keeps a value that runs off towards 0 or 1 from taking up the whole step

FIRST_DAMPING = 0.02
DAMPING_FALL = 5
DAMPING_RISE = 6
MOST_DAMPING = 1e12

# The first steps are too long for the change in the gradient to measure the curvature at their end.
PASSES_WITHOUT_SECANT = 3
LEAST_SECANT_SHARE = 0.2  # of the assumed curvature; Powell's choice

# A skill is done when its next step promises less than this, in nats plus nats for each answer.
TOLERANCE = 0.05
TOLERANCE_AN_ANSWER = 2e-5
MOST_TOLERANCE = 0.2

# The batches are packed again once the skills that are not done have less than this share of their answers.
REPACK_BELOW = 0.6

# In data of so many answers, the skills with many first get close on a sample of the students.
SAMPLED_FROM = 1_000_000
SAMPLE_ONE_IN = 8
LEAST_SAMPLE = 2000  # answers in a skill

BatchesOf = Callable[[np.ndarray, int], Iterator[Events]]
"""From a mask over the skills to batches of their chains, for one student in so many."""


class LocalFit(NamedTuple):
    """A point on the unconstrained scale, and the loss around it. Each array has one row a skill.

    Attributes:
        loss: the `log_loss` of the answers plus the prior's penalty. `gradient` is its gradient.
        information: the Fisher information plus the prior's curvature, which gives the standard errors.
        curvature: what the next step assumes: the information, corrected along the last step.
    """

    point: np.ndarray
    loss: np.ndarray
    log_loss: np.ndarray
    gradient: np.ndarray
    information: np.ndarray
    curvature: np.ndarray


class Search(NamedTuple):
    """The state of one descent between two passes, as a checkpoint holds it.

    Attributes:
        best: the lowest point of each skill so far.
        trial: the points that the next pass evaluates.
        done, packed: masks of the skills that have converged, and of those that are in the batches.
    """

    passes: int
    best: LocalFit
    trial: np.ndarray
    damping: np.ndarray
    done: np.ndarray
    packed: np.ndarray

    @classmethod
    def starting_at(cls, start: np.ndarray) -> "Search":
        skills, size = start.shape
        matrices = np.zeros((skills, size, size))
        nothing_yet = LocalFit(
            point=start,
            loss=np.full(skills, np.inf),
            log_loss=np.zeros(skills),
            gradient=np.zeros((skills, size)),
            information=matrices,
            curvature=matrices,
        )
        return cls(
            passes=0,
            best=nothing_yet,
            trial=start,
            damping=np.full(skills, FIRST_DAMPING),
            done=np.zeros(skills, bool),
            packed=np.ones(skills, bool),
        )

    @property
    def finished(self) -> bool:
        return bool(self.done.all()) or self.passes == MAX_PASSES


def fit_by_scoring(
    context: Context,
    chain: Filter,
    space: Space,
    lookup: Lookup,
    batches_of: BatchesOf,
    answers: np.ndarray,
) -> FitResult:
    """Every parameter has one row a skill, and `answers` counts each skill's."""
    block = Block(space.start.layout, tuple(range(len(space.specs))))
    scorer = _Scorer(context, chain, space, block, context.devices.copied(lookup), batches_of)
    batches = scorer.pack_while_compiling(len(answers))
    in_sample = _answers_in_sample(answers)
    sample = context.kept(batches_of(in_sample > 0, SAMPLE_ONE_IN)) if in_sample.any() else ()

    def search_from(seed: int, jitter: float) -> Search:
        start = block.stack(first_point(space, seed, jitter))
        if sample:
            start = scorer.descend(start, sample, in_sample, repack=False).best.point
        return scorer.descend(start, batches, answers, repack=True)

    first = search_from(context.seed, jitter=0.0)
    best = first.best
    done = first.done
    for restart in range(1, optional(chain).restarts + 1):
        other = search_from(context.seed + restart, RESTART_JITTER)
        better = other.best.loss < best.loss
        best = _chosen(better, other.best, best)
        done = np.where(better, other.done, done)

    local = scorer.expansion(best.point)
    covariance = np.asarray(local.jacobian.mT @ inverse(best.information) @ local.jacobian)
    return FitResult(
        raw=block.into(space.centre, best.point),
        method="Fisher scoring",
        passes=scorer.passes,
        converged=bool(done.all()),
        loss=float(best.loss.sum()),
        log_likelihood=-float(best.log_loss.sum()),
        covariances=[(block, covariance)],
        params=space.start.with_values(block.into(space.start.values, local.values)),
    )


def _answers_in_sample(answers: np.ndarray) -> np.ndarray:
    """About how many answers each skill has in the sample. All have none where it would not save time."""
    sampled = np.where(answers >= SAMPLE_ONE_IN * LEAST_SAMPLE, answers, 0)
    if answers.sum() < SAMPLED_FROM or sampled.sum() <= answers.sum() / 2:
        return np.zeros(len(answers))
    return sampled / SAMPLE_ONE_IN


@dataclass
class _Scorer:
    """Runs the passes over the data, and counts them across all the descents of a fit."""

    context: Context
    chain: Filter
    space: Space
    block: Block
    lookup: Lookup
    batches_of: BatchesOf
    passes: int = 0

    def pack_while_compiling(self, skills: int) -> Sequence[Events]:
        """The batches of all skills. On a first call, the program of a pass compiles on another thread."""
        devices = self.context.devices
        batches = self.batches_of(np.ones(skills, bool), 1)
        first = next(batches)
        (example,) = devices.abreast([first])
        params = devices.copied(self.space.start)
        compiling = in_background(skill_sums, self.chain, params, self.lookup, devices.spread(example))
        kept = self.context.kept(itertools.chain([first], batches))
        # This thread compiles the small program of the constraints and the prior meanwhile.
        self.expansion(self.block.stack(self.space.centre))
        compiling.result()
        return kept

    def descend(
        self, start: np.ndarray, batches: Sequence[Events], answers: np.ndarray, repack: bool
    ) -> Search:
        """From `start` until every skill is done. With `repack`, skills leave the batches as they finish."""
        tolerance = np.minimum(TOLERANCE + TOLERANCE_AN_ANSWER * answers, MOST_TOLERANCE)
        # A skill without answers stays where it starts.
        tolerance[answers == 0] = np.inf

        search = self.context.checkpoints.resume(Search.starting_at(start))
        if search.passes:
            self._report(search, answers, search.passes)
        if not search.packed.all() and not search.finished:
            batches = self._packed(search.packed)

        while not search.finished:
            share_left = answers[~search.done].sum() / answers[search.packed].sum()
            if repack and len(batches) > 1 and share_left < REPACK_BELOW:
                search = search._replace(packed=~search.done)
                batches = self._packed(search.packed)
            evaluated = self._evaluate(search.trial, batches, is_start=search.passes == 0)
            search = _advanced(search, evaluated, tolerance)
            self._report(search, answers, 1)
            self.context.checkpoints.save(search, final=search.finished)
        return search

    def _evaluate(self, point: np.ndarray, batches: Sequence[Events], is_start: bool) -> LocalFit:
        """One pass over the data."""
        local = self.expansion(point)
        params = self.space.start.with_values(self.block.into(self.space.start.values, local.values))
        of_batch = partial(skill_sums, self.chain, self.context.devices.copied(params), self.lookup)
        sums = SkillSums(*self.context.total(of_batch, batches))

        # The Jacobian takes the derivatives from natural units to the unconstrained scale.
        loss = np.asarray(sums.log_loss + local.penalty)
        gradient = np.einsum("srn,sn->sr", local.jacobian, sums.gradient) + local.gradient
        information = np.asarray(local.jacobian @ sums.information @ local.jacobian.mT + local.curvature)
        information += LEAST_INFORMATION * np.eye(self.block.size)
        # A later point that is not finite is only a step too far, and is rejected.
        if is_start:
            totals = loss + gradient.sum(axis=1) + information.sum(axis=(1, 2))
            require_finite(totals, "the loss or its gradient", "at the start", params)
        return LocalFit(point, loss, np.asarray(sums.log_loss), gradient, information, information)

    def expansion(self, point: np.ndarray) -> Expansion:
        return self.block.host_expansion(self._space_on_device, point)

    @cached_property
    def _space_on_device(self) -> Space:
        return jax.device_put(self.space)

    def _packed(self, skills: np.ndarray) -> Sequence[Events]:
        return self.context.kept(self.batches_of(skills, 1))

    def _report(self, search: Search, answers: np.ndarray, new_passes: int) -> None:
        self.passes += new_passes
        self.context.progress(self.passes, search.best.loss.sum() / answers.sum())


def _advanced(search: Search, trial: LocalFit, tolerance: np.ndarray) -> Search:
    """Accept or reject each skill's trial point, and choose the next."""
    if search.passes >= PASSES_WITHOUT_SECANT:
        trial = trial._replace(curvature=_secant_corrected(trial, search.best))
    is_finite = np.isfinite(trial.curvature).all(axis=(1, 2))
    accepted = ~search.done & (trial.loss < search.best.loss) & is_finite
    best = _chosen(accepted, trial, search.best)

    raised = np.minimum(np.maximum(search.damping, FIRST_DAMPING) * DAMPING_RISE, MOST_DAMPING)
    damping = np.where(accepted, search.damping / DAMPING_FALL, raised)
    step = _newton_step(best, damping)
    promised_gain = -0.5 * _dot(best.gradient, step)
    done = search.done | (promised_gain < tolerance)

    length = np.abs(step).max(axis=1, keepdims=True)
    step /= np.maximum(length / LONGEST_STEP, 1)
    next_trial = np.where(done[:, None], best.point, best.point + step)
    return Search(search.passes + 1, best, next_trial, damping, done, search.packed)


def _newton_step(at: LocalFit, damping: np.ndarray) -> np.ndarray:
    """Damping raises the diagonal of the curvature by that share."""
    identity = np.eye(at.point.shape[1])
    damped = at.curvature * (1 + damping[:, None, None] * identity) + LEAST_CURVATURE * identity
    return np.linalg.solve(damped, -at.gradient[..., None])[..., 0]


def _secant_corrected(new: LocalFit, old: LocalFit) -> np.ndarray:
    """The information at `new`, after one BFGS update along the step from `old`.

    Where a model fits badly, the information differs from the Hessian, and plain scoring would crawl.
    """
    tiny = 1e-30  # a skill that is done took no step
    step = new.point - old.point
    change = new.gradient - old.gradient
    expected_change = np.einsum("sab,sb->sa", new.information, step)
    assumed = _dot(step, expected_change) + tiny
    seen = _dot(step, change)

    # Powell's damping mixes in the expected change, so that the matrix stays positive definite.
    damped_trust = (1 - LEAST_SECANT_SHARE) * assumed / np.maximum(assumed - seen, tiny)
    trust = np.where(seen < LEAST_SECANT_SHARE * assumed, damped_trust, 1.0)[:, None]
    change = trust * change + (1 - trust) * expected_change

    added = _outer(change) / (_dot(step, change) + tiny)[:, None, None]
    removed = _outer(expected_change) / assumed[:, None, None]
    return new.information + added - removed


def _chosen(skills: np.ndarray, new: LocalFit, old: LocalFit) -> LocalFit:
    """`new` for the skills in the mask, and `old` for the others."""
    merged = LocalFit(*(array.copy() for array in old))
    for target, source in zip(merged, new, strict=True):
        target[skills] = source[skills]
    return merged


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(axis=1)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :]
