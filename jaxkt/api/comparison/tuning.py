"""Choosing a model's settings on some of its training students."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jaxkt.api.comparison.runs import Split
from jaxkt.api.factory import build
from jaxkt.api.model import Model
from jaxkt.errors import FitError, InputError
from jaxkt.evaluation.metrics import log_losses

VALIDATION_SHARE = 0.2
MOST_SUGGESTIONS_A_TRIAL = 20  # a small space has fewer settings than trials, and must not loop for ever


def tuned(model: Model, split: Split, trials: int, seed: int) -> tuple[Model, dict[str, Any]]:
    """The model with the lowest validation log-loss, and the settings that were changed for it.

    The first of the `trials` is the model as given. Settings that differ from their defaults stay.
    """
    definition = model.definition
    given = {}
    space = {}
    for name, value, choices in _tunable(definition):
        given[name] = value
        space[name] = list(choices)
    if not space or trials < 2:
        return model, {}
    train, valid = split.train.split(VALIDATION_SHARE, seed)
    valid = valid.load()
    inner = dataclasses.replace(split, train=train, test=valid, history=None)

    def loss(settings: dict[str, Any]) -> float:
        p = inner.run(build(_with_settings(definition, settings)), seed).p
        return float(log_losses(valid.correct, p)[inner.scored].mean())

    best = _search(loss, space, given, trials, seed)
    changed = {name: value for name, value in best.items() if value != given[name]}
    return build(_with_settings(definition, changed)), changed


def _search(
    loss: Callable[[dict[str, Any]], float],
    space: Mapping[str, Sequence[Any]],
    first: dict[str, Any],
    trials: int,
    seed: int,
) -> dict[str, Any]:
    """The best of so many different settings: the `first`, and then those that Optuna suggests."""
    import optuna

    losses = {tuple(first.values()): loss(first)}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=trials // 3)
        study = optuna.create_study(sampler=sampler)
        # A repeated suggestion is answered from memory, and is not one of the trials.
        for _ in range(MOST_SUGGESTIONS_A_TRIAL * trials):
            if len(losses) >= trials:
                break
            trial = study.ask()
            settings = {name: trial.suggest_categorical(name, choices) for name, choices in space.items()}
            values = tuple(settings.values())
            if values not in losses:
                try:
                    losses[values] = loss(settings)
                except (InputError, FitError):
                    losses[values] = math.inf
            study.tell(trial, losses[values])
    finally:
        optuna.logging.set_verbosity(verbosity)
    return dict(zip(space, min(losses, key=losses.__getitem__), strict=True))


def _parts(definition: Any) -> dict[str, Any]:
    """A model's settings or a tuple's members, by name."""
    if isinstance(definition, tuple):
        return {str(place): member for place, member in enumerate(definition)}
    fields = dataclasses.fields(definition) if dataclasses.is_dataclass(definition) else ()
    return {field.name: getattr(definition, field.name) for field in fields}


def _tunable(definition: Any, prefix: str = "") -> Iterator[tuple[str, Any, Sequence[Any]]]:
    """The name, value and choices of each setting that is at its default, as in `inner.item_sd`."""
    parts = _parts(definition)
    for name, choices in getattr(definition, "search_space", {}).items():
        if name in parts and parts[name] == getattr(type(definition), name, None):
            yield prefix + name, parts[name], choices
    for name, part in parts.items():
        yield from _tunable(part, f"{prefix}{name}.")


def _with_settings(definition: Any, settings: Mapping[str, Any]) -> Any:
    """A copy with these settings, which are named as by `_tunable`."""
    changed = {}
    for name, part in _parts(definition).items():
        inner = {
            key.removeprefix(f"{name}."): value
            for key, value in settings.items()
            if key.startswith(f"{name}.")
        }
        if name in settings:
            changed[name] = settings[name]
        elif inner:
            changed[name] = _with_settings(part, inner)
    if isinstance(definition, tuple):
        return tuple((_parts(definition) | changed).values())
    return dataclasses.replace(definition, **changed) if changed else definition
