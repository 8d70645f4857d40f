"""A hash of the code that a model runs, so that an edit anywhere in it makes earlier results stale.

It covers the files of the model's classes and of the user's modules that those import. A notebook has no
file, and a file may have changed since its import, so it also covers the functions as they are in memory.
"""

import ast
import dataclasses
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

_PACKAGE = Path(__file__).parents[2]
_LIBRARIES = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}


def code_hash(definition: Any) -> str:
    """Of jaxkt's source, and of the user's code and settings that `definition` leads to."""
    walk = _Walk()
    walk.add(definition)
    return hashlib.sha256("\n".join([_hash_of_jaxkt(), *walk.found]).encode()).hexdigest()


@cache
def _hash_of_jaxkt() -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py")))).hexdigest()


class _Walk:
    """Follows what a value refers to, and collects in `found` a text for each constant, array and file."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self._seen: dict[Any, Any] = {}
        # A model's own package counts as the user's code even where it is installed.
        self._packages: set[str] = set()

    def add(self, value: Any) -> None:
        if isinstance(value, str | bytes | int | float | complex | None):
            self.found.append(repr(value))
        elif isinstance(value, frozenset):
            self.found += sorted(map(repr, value))
        elif hasattr(value, "__array__") and not isinstance(value, type):
            self.found.append(hashlib.sha256(np.asarray(value).tobytes()).hexdigest())
        elif id(value) not in self._seen:
            # Holding the value keeps its id from being used again.
            self._seen[id(value)] = value
            for part in self._parts(value):
                self.add(part)

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, tuple | list):
            yield from value
        elif isinstance(value, Mapping):
            yield from value.items()
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_names, value.co_consts)
        elif isinstance(value, partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, type):
            if self._add_module(value.__module__):
                yield value.__bases__
                yield [part for name, part in vars(value).items() if not name.startswith(("__", "_abc_"))]
        elif inspect.isfunction(value):
            if self._add_module(value.__module__):
                yield from _function_parts(value)
            yield getattr(value, "__wrapped__", None)
        elif isinstance(value, ModuleType):
            self._add_module(value.__name__)
        else:
            if hasattr(value, "init_params") or hasattr(value, "fit"):
                self._packages.add(type(value).__module__.partition(".")[0])
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            yield type(value)
            yield [
                getattr(value, field.name)
                for field in fields
                if field.init and field.metadata.get("saved", True)
            ]
            yield getattr(value, "__wrapped__", None)

    def _add_module(self, name: str | None) -> bool:
        """Add its file and those that it imports, if it is the user's code; and tell whether it is."""
        package = (name or "").partition(".")[0]
        if not name or package == "jaxkt" or package in sys.stdlib_module_names:
            return False
        if package not in self._packages and _is_installed(package):
            return False
        file = None if name in self._seen else _file_of(name)
        if file is not None:
            self._seen[name] = file
            source = file.read_bytes()
            self.found.append(hashlib.sha256(source).hexdigest())
            parent = name if file.stem == "__init__" else name.rpartition(".")[0]
            for imported in _imports(source, parent):
                self._add_module(imported)
        return True


def _function_parts(function: Any) -> Iterator[Any]:
    """A function's code, its defaults, and the values that it refers to."""
    names = _names(function.__code__)
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    used = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is still empty.
            used.append(cell.cell_contents)
    for value in used:
        if isinstance(value, ModuleType) and not _is_installed(value.__name__.partition(".")[0]):
            yield [vars(value).get(name) for name in names]
        # A list that the function may append to holds results, which differ from run to run.
        if not (isinstance(value, list) and "append" in names):
            yield value


def _names(code: CodeType) -> list[str]:
    """The globals and attributes that the code uses, also in its inner functions."""
    inner = (name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part))
    return [*code.co_names, *inner]


def _imports(source: bytes, package: str) -> Iterator[str]:
    """The names that a file imports, anywhere in it. What is imported from a module may be a module too."""
    with suppress(SyntaxError, ImportError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _file_of(name: str) -> Path | None:
    origin = getattr(sys.modules.get(name), "__file__", None)
    with suppress(ImportError, ValueError, AttributeError):
        origin = origin or getattr(importlib.util.find_spec(name), "origin", None)
    return Path(origin) if origin and Path(origin).is_file() else None


def _is_installed(package: str) -> bool:
    file = _file_of(package)
    if file is None:
        return package in sys.builtin_module_names
    return package != "__main__" and (
        "site-packages" in file.parts or any(map(file.is_relative_to, _LIBRARIES))
    )
