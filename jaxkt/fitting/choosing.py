"""The fitter that suits a filter's declared structure. Each is imported only when chosen, to start faster."""

from typing import Any, NamedTuple

import numpy as np

from jaxkt.data.responses import Responses
from jaxkt.filtering.coding import Coding
from jaxkt.filtering.combinators import PerSkill
from jaxkt.filtering.driver import Events, emit_probability
from jaxkt.filtering.interface import Filter, Minibatches
from jaxkt.filtering.packing import gather, pack, ring_windows
from jaxkt.filtering.params import SKILL, Params, Space
from jaxkt.filtering.running import run
from jaxkt.fitting.outcome import Outcome, Progress
from jaxkt.fitting.scoring import chains, fit_by_scoring

MOST_SCORED_PARAMETERS = 12  # a skill; the information matrix grows with the square
VALIDATION_SHARE, MOST_VALIDATION_ANSWERS = 0.1, 50_000
WORTH_REFITTING = 0.03  # the share of held-out answers above which a second run, on all, pays
EPOCHS_WITHOUT_VALIDATION = 10


class Fit(NamedTuple):
    coding: Coding
    params: Params
    counts: dict[str | None, np.ndarray]
    outcome: Outcome


def declare(coding: Coding, seed: int = 0) -> Space:
    # A raw key, as making a typed one would compile a program.
    return Space.declared(coding.model.init_params(np.array([0, seed], np.uint32), coding.bank), coding.sizes)


def fit_filter(
    model: Filter, train: Responses, valid: Responses | None, seed: int, progress: Progress
) -> Fit:
    """`train` has no blank outcomes. `valid` serves early stopping, where the filter trains that way."""
    events, coding = Coding.learn(model, train).encode(train)
    space, counts = declare(coding, seed), coding.counts(events)
    if not space.specs:
        outcome = Outcome((), "none", 0, True)
    elif model.minibatches is not None:
        outcome = _fit_stochastically(model.minibatches, coding, space, train, events, valid, seed, progress)
    elif isinstance(model, PerSkill) and _skills_are_independent(model, space):
        outcome = fit_by_scoring(model.chain, space, coding.table, list(pack(chains(events))), seed, progress)
    else:
        from jaxkt.fitting.quasi_newton import fit_quasi_newton

        outcome = fit_quasi_newton(model, space, coding.table, list(pack(events)), counts, seed, progress)
    return Fit(coding, space.fitted(outcome.raw), counts, outcome)


def _skills_are_independent(model: PerSkill, space: Space) -> bool:
    own = all(spec.axis == SKILL and not spec.separate for spec in space.specs)
    few = sum(centre[0].size for centre in space.centre) <= MOST_SCORED_PARAMETERS if own else False
    return few and type(model.chain).loss is Filter.loss


def _fit_stochastically(
    settings: Minibatches,
    coding: Coding,
    space: Space,
    train: Responses,
    events: Events,
    valid: Responses | None,
    seed: int,
    progress: Progress,
) -> Outcome:
    from jaxkt.fitting.minibatch import Plan, fit_by_minibatches

    def train_on(events: Events, valid: Responses | None, epochs: float) -> tuple[Outcome, float]:
        plan = Plan.for_answers(len(events.item), settings)
        windows = ring_windows(events, plan.lanes, settings.window, seed)
        validate = None if valid is None else _validation_loss(coding, valid)
        return fit_by_minibatches(
            coding.model, settings, space, coding.table, windows, plan, validate, epochs, seed, progress
        )

    if valid is not None:
        return train_on(events, valid, settings.max_epochs)[0]
    if train.n_students < 2:
        return train_on(events, None, min(settings.max_epochs, EPOCHS_WITHOUT_VALIDATION))[0]
    _, valid = train.split(min(VALIDATION_SHARE, MOST_VALIDATION_ANSWERS / len(train)), seed)
    kept = np.flatnonzero(~np.isin(train.student, valid.student[valid.starts]))
    trial, epochs = train_on(gather(events, kept), valid, settings.max_epochs)
    if len(valid) < WORTH_REFITTING * len(train):
        return trial
    # Rare items need every answer, so train again on all students for as long as proved best.
    final, _ = train_on(events, None, epochs)
    return final._replace(passes=trial.passes + final.passes, converged=trial.converged)


def _validation_loss(coding: Coding, valid: Responses) -> Any:
    events, covering = coding.encode(valid)

    def loss(params: Params) -> float:
        p = run(coding.model, emit_probability, params, covering.table, events).astype(np.float64)
        return float(-np.log(np.where(valid.correct > 0, p, 1 - p)).mean())

    return loss
