"""A `Model` from whatever the user gave for one."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxkt.api.model import Model
from jaxkt.api.registry import converted_settings, find
from jaxkt.errors import InputError


def build(choice: Any, settings: Mapping[str, Any] | None = None) -> Model:
    """A `Model` from a name, a class or an instance. Settings given as text are converted to their types."""
    found = find(choice) if isinstance(choice, str) else choice
    if isinstance(found, type):
        try:
            found = found(**converted_settings(found, settings or {}))
        except TypeError as error:
            raise InputError(f"Cannot make a {found.__name__}: {error}.") from error
    elif settings:
        found = dataclasses.replace(found, **converted_settings(type(found), settings))
    if isinstance(found, Model):
        return found
    # This loads JAX, which the other kinds of model do without.
    from jaxkt.api.filter_model import FilterModel

    return FilterModel(found)
