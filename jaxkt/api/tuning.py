"""Choosing a model's settings on some of its training students."""

import dataclasses
import math
from typing import Any

from jaxkt.api.model import Model
from jaxkt.api.registry import build
from jaxkt.api.runs import Split
from jaxkt.errors import FitError, InputError
from jaxkt.evaluation.metrics import surprise

VALIDATION_SHARE = 0.2


def tuned(model: Model, split: Split, trials: int, seed: int) -> tuple[Model, dict[str, Any]]:
    """The model with the lowest validation log-loss, and the settings that were changed for it.

    The first of the `trials` is the model as given. Settings that differ from their defaults stay.
    """
    import optuna

    definition = model.definition
    space = {
        name: list(values)
        for name, values in getattr(definition, "search_space", {}).items()
        if getattr(definition, name) == getattr(type(definition), name, None)
    }
    if not space or trials < 2:
        return model, {}
    train, valid = split.train.split(VALIDATION_SHARE, seed)
    valid = valid.load()
    inner = dataclasses.replace(split, train=train, test=valid, history=None)

    def loss(settings: dict[str, Any]) -> float:
        p = inner.run(build(definition, settings), seed).p
        return float(surprise(valid.correct, p)[inner.scored].mean())

    given = {name: getattr(definition, name) for name in space}
    losses = {tuple(given.values()): loss({})}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=trials // 3)
        )
        # A repeated suggestion is answered from memory, and is not one of the trials.
        for _ in range(20 * trials):
            if len(losses) >= trials:
                break
            trial = study.ask()
            values = tuple(trial.suggest_categorical(name, choices) for name, choices in space.items())
            if values not in losses:
                try:
                    losses[values] = loss(dict(zip(space, values, strict=True)))
                except (InputError, FitError):
                    losses[values] = math.inf
            study.tell(trial, losses[values])
    finally:
        optuna.logging.set_verbosity(verbosity)
    best = zip(space, min(losses, key=losses.__getitem__), strict=True)
    changed = {name: value for name, value in best if value != given[name]}
    return build(definition, changed), changed
