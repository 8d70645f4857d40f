"""Checks on the settings of a model."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from jaxkt.errors import InputError


def require_known(given: Iterable[str], settings: type, owner: str, noun: str = "setting") -> None:
    """Refuse any `given` name that is no field of the dataclass `settings`. The message names its `owner`."""
    known = [field.name for field in dataclasses.fields(settings)]
    if unknown := sorted(set(given) - set(known)):
        raise InputError(f"{owner} has no {noun} {unknown[0]!r}. It takes {', '.join(known)}.")


def require_at_least(model: object, least: float, *names: str, strictly: bool = False) -> None:
    """Raise `InputError` unless each named setting of `model` is a finite number of at least `least`."""
    for name in names:
        value = getattr(model, name)
        number = isinstance(value, numbers.Real) and math.isfinite(value)
        if not number or value < least or (strictly and value == least):
            bound = f"above {least}" if strictly else f"at least {least}"
            raise InputError(f"{type(model).__name__}'s {name} must be a number {bound}, not {value!r}.")


def require_count(model: object, least: int, *names: str) -> None:
    """Raise `InputError` unless each named setting of `model` is a whole number of at least `least`."""
    require_at_least(model, least, *names)
    for name in names:
        value = getattr(model, name)
        if not isinstance(value, numbers.Integral):
            raise InputError(f"{type(model).__name__}'s {name} must be a whole number, not {value!r}.")


def require_positive(model: object, *names: str) -> None:
    """Raise `InputError` unless each named setting of `model` is a finite number above 0."""
    require_at_least(model, 0, *names, strictly=True)


def require_share(model: object, *names: str) -> None:
    require_positive(model, *names)
    for name in names:
        value = getattr(model, name)
        if value >= 1:
            raise InputError(f"{type(model).__name__}'s {name} must lie between 0 and 1, not {value!r}.")


def require_choice(model: object, name: str, choices: Sequence[object]) -> None:
    """Raise `InputError` unless the named setting of `model` is one of `choices`."""
    value = getattr(model, name)
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise InputError(f"{type(model).__name__}'s {name} must be one of {listed}, not {value!r}.")


def require_seed(seed: object) -> None:
    """Raise `InputError` unless `seed` is a whole number that fits 32 bits."""
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**32:
        raise InputError(f"The seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}.")


def prerequisite_order(prerequisites: Mapping[str, Sequence[str]]) -> list[str]:
    """The skills, each after its prerequisites."""
    try:
        return list(TopologicalSorter(prerequisites).static_order())
    except CycleError as error:
        raise InputError(f"The prerequisites run in a circle: {' > '.join(error.args[1])}.") from None
