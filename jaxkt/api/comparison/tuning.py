"""Choosing a model's settings on some of its training students."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxkt.api.comparison.runs import Split
from jaxkt.api.factory import build
from jaxkt.api.model import Model
from jaxkt.errors import FitError, InputError
from jaxkt.evaluation.metrics import log_losses

VALIDATION_SHARE = 0.2


def tuned(model: Model, split: Split, trials: int, seed: int) -> tuple[Model, dict[str, Any]]:
    """The model with the lowest validation log-loss, and the settings that were changed for it.

    The first of the `trials` is the model as given. Settings that differ from their defaults stay.
    """
    import optuna

    definition = model.definition
    given, space = {}, {}
    for name, value, choices in _tunable(definition):
        given[name], space[name] = value, list(choices)
    if not space or trials < 2:
        return model, {}
    train, valid = split.train.split(VALIDATION_SHARE, seed)
    valid = valid.load()
    inner = dataclasses.replace(split, train=train, test=valid, history=None)

    def loss(settings: dict[str, Any]) -> float:
        p = inner.run(build(_with_settings(definition, settings)), seed).p
        return float(log_losses(valid.correct, p)[inner.scored].mean())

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
    return build(_with_settings(definition, changed)), changed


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
    changed = {}
    for name, part in _parts(definition).items():
        inner = {
            key.removeprefix(f"{name}."): value
            for key, value in settings.items()
            if key.startswith(f"{name}.")
        }
        if name in settings or inner:
            changed[name] = settings[name] if name in settings else _with_settings(part, inner)
    if isinstance(definition, tuple):
        return tuple((_parts(definition) | changed).values())
    return dataclasses.replace(definition, **changed) if changed else definition
