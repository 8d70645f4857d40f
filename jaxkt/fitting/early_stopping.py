"""How long minibatch training runs, and on which students it stops."""

from typing import Any

import numpy as np

from jaxkt.data.responses import Responses
from jaxkt.evaluation.metrics import surprise
from jaxkt.filtering.coding import Coding
from jaxkt.filtering.lookup import Events
from jaxkt.filtering.packing import cut_short, gather, ring_windows
from jaxkt.filtering.parametric import Minibatches
from jaxkt.filtering.params import ITEM, Params, Space, parts_of
from jaxkt.filtering.running import probabilities
from jaxkt.filtering.sequences import SequenceModel
from jaxkt.filtering.windows import shuffled_pieces
from jaxkt.fitting.minibatch import Plan, fit_by_minibatches
from jaxkt.fitting.outcome import Outcome, Progress

VALIDATION_SHARE, MOST_VALIDATION_ANSWERS = 0.1, 50_000
WORTH_REFITTING = 0.03  # the share of held-out answers above which a second run, on all, pays
EPOCHS_WITHOUT_VALIDATION = 10
USUAL_ANSWERS, MOST_PLANNED_EPOCHS = 250_000, 30


def fit_with_early_stopping(
    settings: Minibatches,
    coding: Coding,
    space: Space,
    train: Responses,
    events: Events,
    valid: Responses | None,
    seed: int,
    progress: Progress,
) -> Outcome:
    """Without `valid`, some of the training students serve for it, unless the epochs are planned."""

    def train_on(events: Events, valid: Responses | None, epochs: float) -> tuple[Outcome, float]:
        plan = Plan.for_answers(len(events.item), settings)
        lay_out = shuffled_pieces if isinstance(coding.model, SequenceModel) else ring_windows
        windows = lay_out(events, plan.lanes, settings.window, seed)
        if settings.curriculum:
            windows = cut_short(windows, events, settings.curriculum, plan.updates_an_epoch)
        validate = None if valid is None else _validation_loss(coding, valid)
        return fit_by_minibatches(
            coding.model, settings, space, coding.table, windows, plan, validate, epochs, seed, progress
        )

    if valid is not None:
        return train_on(events, valid, settings.max_epochs)[0]
    if settings.epochs is not None and len(train) >= settings.fewest_answers:
        planned = float(
            np.clip(settings.epochs * np.cbrt(USUAL_ANSWERS / len(train)), 1, MOST_PLANNED_EPOCHS)
        )
        outcome, _ = train_on(events, None, min(planned, settings.max_epochs))
        return outcome._replace(converged=planned <= settings.max_epochs)
    if train.n_students < 2:
        return train_on(events, None, min(settings.max_epochs, EPOCHS_WITHOUT_VALIDATION))[0]
    _, valid = train.split(min(VALIDATION_SHARE, MOST_VALIDATION_ANSWERS / len(train)), seed)
    kept = np.flatnonzero(~np.isin(train.student, valid.student[valid.starts]))
    trial, epochs = train_on(gather(events, kept), valid, settings.max_epochs)
    has_items = any(ITEM in parts_of(table) for table in coding.layout.tables) and train.bank.has_items
    if len(valid) < WORTH_REFITTING * len(train) or not has_items:
        return trial
    # Rare items need every answer, so train again on all students for as long as proved best.
    final, _ = train_on(events, None, epochs)
    return final._replace(passes=trial.passes + final.passes, converged=trial.converged)


def _validation_loss(coding: Coding, valid: Responses) -> Any:
    events, covering = coding.encode(valid)

    def loss(params: Params) -> float:
        p = probabilities(coding.model, params, covering.table, events, valid).astype(np.float64)
        return float(surprise(valid.correct, p).mean())

    return loss
