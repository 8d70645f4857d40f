"""Models by name, and their settings as text."""

import dataclasses
import difflib
import json
import pkgutil
import types
import typing
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Protocol

from jaxkt.errors import InputError

ENTRY_POINT_GROUP = "jaxkt.models"
BUILT_IN = {
    "elo": "jaxkt.models.elo:Elo",
    "bkt": "jaxkt.models.bkt.model:BKT",
    "irt": "jaxkt.models.irt.unidimensional:IRT",
    "mirt": "jaxkt.models.irt.multidimensional:MIRT",
    "dina": "jaxkt.models.dina:DINA",
    "kalman": "jaxkt.models.kalman.equations:KalmanTracer",
    "lens": "jaxkt.models.lens.equations:LENS",
    "static-lens": "jaxkt.models.lens.equations:StaticLENS",
    "dkt": "jaxkt.models.neural.dkt:DKT",
    "dkvmn": "jaxkt.models.neural.dkvmn:DKVMN",
    "deep-irt": "jaxkt.models.neural.dkvmn:DeepIRT",
    "sakt": "jaxkt.models.neural.sakt:SAKT",
    "saint": "jaxkt.models.neural.saint:SAINT",
    "akt": "jaxkt.models.neural.akt:AKT",
    "simplekt": "jaxkt.models.neural.akt:SimpleKT",
    "qikt": "jaxkt.models.neural.qikt:QIKT",
    "gkt": "jaxkt.models.neural.gkt:GKT",
    "ncdm": "jaxkt.models.neural.diagnosis:NCDM",
    "kancd": "jaxkt.models.neural.diagnosis:KaNCD",
    "afm": "jaxkt.models.logistic.factors:AFM",
    "pfa": "jaxkt.models.logistic.factors:PFA",
    "best-lr": "jaxkt.models.logistic.counted:BestLR",
    "das3h": "jaxkt.models.logistic.counted:DAS3H",
}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class HasDefinition(Protocol):
    """A `Model`, as far as naming and saving it go."""

    @property
    def definition(self) -> Any: ...


@cache
def registered() -> dict[str, str]:
    """Each built-in or installed name, with the `module:Class` behind it."""
    return BUILT_IN | {
        point.name: point.value
        for point in entry_points(group=ENTRY_POINT_GROUP)
        if point.name not in BUILT_IN
    }


def find(name: str) -> Any:
    """The class behind a registered name, or whatever `my_module:MyFilter` names."""
    key = name.strip().lower().replace("_", "-")
    # A built-in name is tried first, as listing the installed ones is slow.
    target = name if ":" in name else (BUILT_IN.get(key) or registered().get(name) or registered().get(key))
    if target is None:
        raise InputError(
            f"There is no model {name!r}.{_suggestion(key, registered())} "
            f"Choose from {', '.join(registered())}, or give my_module:MyFilter."
        )
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot load the model {name!r}: {error}. Check its name, and that it is installed."
        ) from error


def class_path(model: HasDefinition) -> str:
    kind = type(model.definition)
    return f"{kind.__module__}:{kind.__qualname__}"


def registered_name(model: HasDefinition) -> str | None:
    path = class_path(model)
    names = BUILT_IN if path in BUILT_IN.values() else registered()
    return next((name for name, target in names.items() if target == path), None)


def display_name(model: HasDefinition) -> str:
    return registered_name(model) or type(model.definition).__name__.lstrip("_")


def settings_of(model: HasDefinition) -> dict[str, Any]:
    """The model's settings as JSON values. A field whose metadata has `saved` false is left out."""
    definition = model.definition
    fields = dataclasses.fields(definition) if dataclasses.is_dataclass(definition) else ()
    values = {f.name: getattr(definition, f.name) for f in fields if f.init and f.metadata.get("saved", True)}
    return json.loads(json.dumps(values, default=_as_json))


def _as_json(value: Any) -> Any:
    """For a setting that JSON has no form of: an inner model, an array, or any other object."""
    if dataclasses.is_dataclass(value):
        return repr(value)
    return value.tolist() if hasattr(value, "tolist") else type(value).__qualname__


def converted_settings(kind: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments for the dataclass `kind`. Text is parsed by the field's type, and lists become tuples."""
    fields = {f.name: f for f in dataclasses.fields(kind) if f.init} if dataclasses.is_dataclass(kind) else {}
    converted = {}
    for given, value in settings.items():
        name = given.replace("-", "_")
        if name not in fields:
            raise InputError(
                f"{kind.__name__} has no setting {given!r}.{_suggestion(name, fields)} "
                f"Its settings are: {', '.join(fields) or 'none'}."
            )
        hint: Any = fields[name].type
        if isinstance(hint, str):
            hint = typing.get_type_hints(kind)[name]
        try:
            converted[name] = _parsed(value, hint) if isinstance(value, str) else value
        except (ValueError, KeyError):
            expected = "true or false" if hint is bool else getattr(hint, "__name__", str(hint))
            raise InputError(f"{kind.__name__}'s {name} takes {expected}, not {value!r}.") from None
        if isinstance(converted[name], list):
            converted[name] = tuple(converted[name])
    return converted


def _parsed(text: str, hint: Any) -> Any:
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if type(None) in options and text.lower() in ("none", "null"):
            return None
        return _parsed(text, str if str in options else options[0])
    if hint is bool:
        return _TRUTHS[text.lower()]
    if hint in (int, float):
        return hint(text)
    if origin is tuple and not text.startswith("["):
        return tuple(_parsed(part.strip(), options[0]) for part in text.split(",") if part.strip())
    return text if origin in (None, typing.Literal) else json.loads(text)


def _suggestion(word: str, choices: Mapping[str, Any]) -> str:
    matches = difflib.get_close_matches(word, choices, n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
