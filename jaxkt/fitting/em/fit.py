"""Marginal maximum likelihood for static models, by accelerated EM.

Items shrink towards their skills, by as much as the data call for: the priors are fitted too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.sparse import csr_array

from jaxkt.batching.coding import Coding
from jaxkt.batching.nested import parent_skills
from jaxkt.core.lookup import Events
from jaxkt.core.params.declaration import ITEM, SHARED, SKILL, Param
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.fitting.context import Context
from jaxkt.fitting.em.anderson import Anderson
from jaxkt.fitting.em.marginal import Matrix, population_of
from jaxkt.fitting.em.marginal_errors import covariances
from jaxkt.fitting.em.miskeyed import miskeyed_items
from jaxkt.fitting.information.blocks import Block, with_prior
from jaxkt.fitting.information.jacobians import emission, with_jacobian
from jaxkt.fitting.result import FitResult, require_finite

ITEMS = Param(0.0, axis=ITEM, nested=True).table
MAX_PASSES = 1000
MOST_DERIVATIVES = 100_000_000
LONGEST_STEP, FARTHEST, ANCHOR_REACH = 1.0, 12.0, 4.0
# The fit has converged when a step is worth less than this, in nats for each answer and each parameter.
# Many parameters are each less certain, so their count enters to the power 1.5.
TOLERANCE_AN_ANSWER, TOLERANCE_A_PARAMETER = 2e-9, 1e-7
PRIOR_ITEMS = 4  # the declared prior sd weighs as much as this many well-measured items


class State(NamedTuple):
    """On the unconstrained scale. `items` goes on with the skills' rows, and `log_sd` is of their prior."""

    items: np.ndarray
    shared: np.ndarray
    population: np.ndarray
    log_sd: np.ndarray


def suits_em(coding: Coding, space: Space) -> bool:
    if not optional(coding.model).is_static or not {ITEMS} <= set(coding.layout.tables) <= {ITEMS, SHARED}:
        return False
    points = len(population_of(coding.model, space.start, coarse=True)[0])
    return coding.sizes[ITEM] * points * Block.of(coding.layout, ITEMS).size <= MOST_DERIVATIVES


def fit_by_em(
    context: Context, coding: Coding, space: Space, events: Sequence[Events], answers: np.ndarray
) -> tuple[FitResult, Space]:
    """`answers` counts each item's. Also gives the space, as EM sets the population and the items' prior."""
    points = len(population_of(coding.model, space.start, coarse=True)[0])
    em = _EM(coding, space, Matrix.of(coding, events, points, context.train.keep), answers)
    raw, total = space.first_point(context.seed), len(context.train)
    state = State(em.items.stack(raw), em.shared.stack(raw), em.population.stack(raw), np.log(em.declared_sd))
    edges = np.cumsum([part.size for part in state])[:-1]
    tolerance = TOLERANCE_AN_ANSWER * total + TOLERANCE_A_PARAMETER * state.items.size**1.5
    fresh = state, np.zeros(0), np.zeros(0), 0.0, 0, False
    state, history, variances, log_likelihood, passes, converged = context.checkpoints.resume(fresh)
    mixer = Anderson(history)
    while not converged and passes < MAX_PASSES:
        passes += 1
        here = _flat(state)
        there, weights, likelihood, variances = em.step(state)
        log_likelihood = float(likelihood)
        require_finite(log_likelihood, "the likelihood", f"in pass {passes}", em.space.params(em.raw(state)))
        context.progress(passes, -log_likelihood / total)
        mixed = mixer.next_point(here, there, np.sqrt(weights))
        # EM's own step can be tiny far from the optimum; the extrapolated one tells the distance left.
        converged = (
            passes > 2 and 0.5 * max(weights @ (point - here) ** 2 for point in (there, mixed)) < tolerance
        )
        if not converged:
            pieces = zip(np.split(mixed, edges), state, strict=True)
            state = State(*(piece.reshape(part.shape) for piece, part in pieces))
        context.checkpoints.save(
            (state, mixer.history, variances, log_likelihood, passes, converged),
            final=converged or passes == MAX_PASSES,
        )
    errors, miskeyed = em.diagnostics(state, variances)
    outcome = FitResult(em.raw(state), "EM", passes, bool(converged), -log_likelihood, log_likelihood, errors)
    return outcome._replace(on_host=True, miskeyed=miskeyed), em.final_space(state)


@dataclass
class _EM:
    coding: Coding
    space: Space
    matrix: Matrix
    answers: np.ndarray

    def __post_init__(self) -> None:
        model, layout, space = self.coding.model, self.coding.layout, self.space
        hidden = [name for name in layout.names if name.startswith("_")]
        self.items = Block.of(layout, ITEMS)
        self.shared = Block.of(layout, SHARED, [*optional(model).population_params, *hidden])
        self.population = Block(layout, tuple(map(layout.names.index, optional(model).population_params)))
        self.count = self.coding.sizes[ITEM]
        rows, shares = parent_skills(self.coding, ITEMS)
        places = rows.ravel(), np.repeat(np.arange(self.count), rows.shape[1])
        self.to_skills = csr_array(
            (shares.ravel().astype(float), places), (self.coding.sizes[SKILL] + 1, self.count)
        )
        self.declared_centre = self.items.stack(space.centre)[-1]
        self.free = self.items.stack(space.free) > 0
        # An item that everybody gets right would run off for ever. Anchors may put the whole scale far out.
        largest_anchor = np.abs(self.items.stack(space.start.values) * ~self.free).max(axis=0)
        self.farthest = FARTHEST + ANCHOR_REACH * largest_anchor
        anchors = {index: space.fixed[index][: self.count][self.answers > 0] for index in self.items.members}
        anchors |= {index: space.fixed[index] for index in self.shared.members}
        self.anchored = {layout.names[index] for index, held in anchors.items() if held.any()}
        precision = self.items.stack(space.precision)[0]
        self.shrinks, self.declared_sd = precision > 0, np.where(precision > 0, precision, 1) ** -0.5
        # EM moves the population itself, whether or not other fitters may.
        freed = np.zeros_like(self.population.stack(space.fixed))
        self.space = replace(space, fixed=self.population.into(space.fixed, freed))
        self.constants = jax.device_put((self.coding.lookup, self.matrix.questions))

    def raw(self, state: State) -> tuple[np.ndarray, ...]:
        raw = self.space.centre
        for block, vectors in zip((self.items, self.shared, self.population), state, strict=False):
            raw = block.into(raw, vectors)
        return raw

    def curves(self, params: Any, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        members = self.items.members + self.shared.members
        logits, slopes = with_jacobian(self.coding.model, emission, members, params, *self.constants, points)
        return np.asarray(logits), np.asarray(slopes)

    def step(self, state: State) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """The next state and its curvature, both flat, the log-likelihood, and the items' variances."""
        model, space = self.coding.model, self.space
        params = space.host_params(self.raw(state))
        points, log_prior = population_of(model, params, coarse=True)
        logits, slopes = self.curves(params, points)
        right, asked, students, log_likelihood = self.matrix.expected_counts(logits, log_prior)
        values, moved_points = optional(model).repopulate(points, students, self.anchored)
        if moved_points is not points:
            logits, slopes = self.curves(params, moved_points.astype(points.dtype))
        p = 0.5 + 0.5 * np.tanh(0.5 * logits)
        gradient = (slopes @ (right - asked * p).astype(np.float32)[..., None])[..., 0]
        information = (slopes * (asked * p * (1 - p)).astype(np.float32)[:, None]) @ slopes.mT

        size, item = self.items.size, self.matrix.questions.item
        own = [
            part[: self.count].astype(np.float64)
            for part in (gradient[:, :size], information[:, :size, :size])
        ]
        for total, part in zip(own, (gradient[:, :size], information[:, :size, :size]), strict=True):
            np.add.at(total, item[self.count :], part[self.count :])
        items, log_sd, item_curvature, variances = self._items_step(state, *own)

        centre, precision = self.shared.stack(space.centre), self.shared.stack(space.precision)
        totals = gradient[None, :, size:].sum(axis=1), information[None, :, size:, size:].sum(axis=1)
        shared, curvature = _newton(
            self.shared.jacobian(space, state.shared), state.shared, *totals, centre, precision
        )

        named = zip(self.coding.layout.names, params.values, strict=True)
        raw = space.host_raw([values.get(name, value) for name, value in named])
        moved = State(items, shared.clip(-FARTHEST, FARTHEST), self.population.stack(raw), log_sd)
        weights = State(
            item_curvature, np.diagonal(curvature, 0, 1, 2), 0 * state.population, 1.0 + 0 * log_sd
        )
        return _flat(moved), _flat(weights), log_likelihood, variances

    def precision(self, state: State) -> np.ndarray:
        return np.broadcast_to(self.shrinks * np.exp(-2 * state.log_sd), (self.count, self.items.size))

    def final_space(self, state: State) -> Space:
        centre, precision = state.items.copy(), np.zeros_like(state.items)
        centre[: self.count] = self.to_skills.T @ state.items[self.count :]
        precision[: self.count] = self.precision(state)
        # The population's estimate rests on no Gaussian prior.
        others = self.population.into(self.space.precision, np.zeros_like(state.population))
        return replace(
            self.space,
            centre=self.items.into(self.space.centre, centre),
            precision=self.items.into(others, precision),
        )

    def _items_step(
        self, state: State, gradient: np.ndarray, information: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        current, skills = np.split(state.items, [self.count])
        centre, precision = self.to_skills.T @ skills, self.precision(state)
        rule = self.items.jacobian(self.space, state.items)[: self.count]
        items, curvature = _newton(rule, current, gradient, information, centre, precision)
        free = self.free[: self.count]
        items = np.where(free, items.clip(-self.farthest, self.farthest), current)
        variances = np.linalg.inv(curvature)

        # Each item pulls on its skills and on the prior's width by the share of it that is data, not prior.
        identity, offsets = np.eye(self.items.size), items - centre
        evidence = identity - variances * precision[:, None] * free[:, None] * free[..., None]
        pull, weight = self.to_skills @ offsets, self.to_skills @ evidence.reshape(self.count, -1)
        weight = weight.reshape(-1, *identity.shape) + identity
        overall = (skills[:-1].sum(axis=0) + self.declared_centre) / len(skills)
        skills = skills + np.linalg.solve(weight, (pull + overall - skills)[..., None])[..., 0].clip(
            -LONGEST_STEP, LONGEST_STEP
        )
        spread = (offsets**2).sum(axis=0) + PRIOR_ITEMS * self.declared_sd**2
        log_sd = self.shrinks * 0.5 * np.log(spread / (evidence.sum(axis=0).diagonal() + PRIOR_ITEMS))
        weights = np.concatenate(
            [np.diagonal(curvature, 0, 1, 2), np.diagonal(weight, 0, 1, 2) * precision[0]]
        )
        return np.concatenate([items, skills]), log_sd, weights, variances

    def diagnostics(
        self, state: State, variances: np.ndarray
    ) -> tuple[list[tuple[Block, np.ndarray]], dict[int, float]]:
        """The covariances of the estimates, and the miskeyed items."""
        model, params = self.coding.model, self.space.host_params(self.raw(state))
        points, log_prior = population_of(model, params, coarse=True)
        logits, slopes = self.curves(params, points)
        blocks = (
            (self.items, state.items, self.precision(state)),
            (self.shared, state.shared, self.shared.stack(self.space.precision)),
        )
        items, shared = covariances(
            self.matrix, logits, slopes, log_prior, self.space, blocks, variances, self.to_skills
        )
        miskeyed = (
            miskeyed_items(self.matrix, logits, points, log_prior) if optional(model).has_one_ability else {}
        )
        return [(self.items, items), (self.shared, shared)], miskeyed


def _flat(state: State) -> np.ndarray:
    return np.concatenate([part.ravel() for part in state])


def _newton(rule: Any, point: Any, gradient: Any, information: Any, centre: Any, precision: Any) -> Any:
    """One scoring step for each row, and the curvature that it assumed."""
    curvature = with_prior(rule @ information @ rule.mT, precision)
    slope = rule @ gradient[..., None] - (precision * (point - centre))[..., None]
    step = np.linalg.solve(curvature, slope)[..., 0]
    step /= np.maximum(np.abs(step).max(axis=1, keepdims=True, initial=0) / LONGEST_STEP, 1)
    return point + step, curvature
