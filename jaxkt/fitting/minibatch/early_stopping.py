"""How long minibatch training runs, and on which students it stops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.batching.runs import probabilities
from jaxkt.core.lookup import Events
from jaxkt.core.params.declaration import ITEM, parts_of
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.data.responses import Answers, Responses
from jaxkt.evaluation.metrics import log_losses
from jaxkt.fitting.context import Context
from jaxkt.fitting.minibatch.feed import Feed
from jaxkt.fitting.minibatch.train import fit_by_minibatches
from jaxkt.fitting.result import FitResult

VALIDATION_SHARE, MOST_VALIDATION_ANSWERS = 0.1, 50_000
WORTH_REFITTING = 0.03  # the share of held-out answers above which a second run, on all, pays
EPOCHS_WITHOUT_VALIDATION = 10
USUAL_ANSWERS, MOST_PLANNED_EPOCHS = 250_000, 30


def fit_with_early_stopping(
    context: Context, coding: Coding, space: Space, events: Sequence[Events], valid: Responses | None
) -> FitResult:
    """Without `valid`, some of the training students serve for it, unless the epochs are planned."""
    settings, train, seed = optional(coding.model).minibatches, context.train, context.seed
    assert settings is not None

    def train_on(data: Answers, valid: Responses | None, epochs: float) -> tuple[FitResult, float]:
        parts = events if data is train else data.each(lambda part: coding.encode(part).events)
        feed = Feed(coding.model, settings, parts, data.part_sizes, seed, context.devices.width)
        validate = None if valid is None else _validation_loss(coding, valid)
        return fit_by_minibatches(context, feed, space, coding.lookup, validate, epochs)

    if valid is not None:
        return train_on(train, valid, settings.max_epochs)[0]
    if settings.epochs is not None and len(train) >= settings.fewest_answers:
        planned = float(
            np.clip(settings.epochs * np.cbrt(USUAL_ANSWERS / len(train)), 1, MOST_PLANNED_EPOCHS)
        )
        outcome, _ = train_on(train, None, min(planned, settings.max_epochs))
        return outcome._replace(converged=planned <= settings.max_epochs)
    if train.n_students < 2:
        return train_on(train, None, min(settings.max_epochs, EPOCHS_WITHOUT_VALIDATION))[0]
    rest, held_out = train.split(min(VALIDATION_SHARE, MOST_VALIDATION_ANSWERS / len(train)), seed)
    trial, epochs = train_on(rest, held_out.load(), settings.max_epochs)
    has_items = any(ITEM in parts_of(table) for table in coding.layout.tables) and train.bank.has_items
    if len(held_out) < WORTH_REFITTING * len(train) or not has_items:
        return trial
    # Rare items need every answer, so train again on all students for as long as proved best.
    final, _ = train_on(train, None, epochs)
    return final._replace(passes=trial.passes + final.passes, converged=trial.converged)


def _validation_loss(coding: Coding, valid: Responses) -> Any:
    events, covering = coding.encode(valid)

    def loss(params: FlatParams) -> float:
        p = probabilities(coding.model, params, covering.lookup, events, valid).astype(np.float64)
        return float(log_losses(valid.correct, p).mean())

    return loss
