"""Package attributes that are imported on first use, so that start-up stays fast."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_attributes(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module `__getattr__`. `homes` maps each name to the module that defines it, or that it is."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(homes[name])
        value = getattr(module, name) if hasattr(module, name) else module
        setattr(importlib.import_module(package), name, value)
        return value

    return find
