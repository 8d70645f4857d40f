"""Opening saved models, which runs no code from the files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxkt.api.factory import build
from jaxkt.api.model import FittedModel, Model
from jaxkt.api.registry import class_path, find, registered, settings_of
from jaxkt.api.storage.model_folder import MODEL
from jaxkt.documents import Saved, damaged
from jaxkt.errors import InputError


def load(folder: str | os.PathLike[str], model: Any = None) -> FittedModel:
    """Open a saved model.

    Args:
        model: for a filter of your own, its class or an instance; a saved file never names code to import.
    """
    document, arrays = MODEL.read(folder)
    try:
        name = document["model"]
        kind = document["class"]
        if model is None and name not in registered():
            raise InputError(
                f"{folder} holds a {kind}, which is neither built in nor installed. If you trust that code, "
                f"name it yourself: model=... in Python, or --model {kind}."
            )
        built = _rebuilt(name if model is None else model, document["settings"])
        # A user's class may have moved, as from a script to a module, so only its name must match.
        if model is not None and class_path(built).partition(":")[2] != kind.partition(":")[2]:
            raise InputError(f"{folder} holds a {kind}, not a {class_path(built)}. Name that model.")
        return built.restore(Saved(document["details"], arrays))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(Path(folder), f"{MODEL.manifest} lacks what the model needs ({error!r})") from error


def _rebuilt(choice: Any, settings: Mapping[str, Any]) -> Model:
    found = find(choice) if isinstance(choice, str) else choice
    if isinstance(found, type):
        return build_saved(found, settings)
    built = build(found)
    if settings_of(built) != settings:
        raise InputError(
            f"The model was saved with the settings {settings}, not {settings_of(built)}. Pass those."
        )
    return built


def build_saved(kind: type, settings: Mapping[str, Any]) -> Model:
    """A model from the settings in a file, which may not hold those that are never saved."""
    built = build(kind, settings)
    if unsaved := sorted(settings.keys() - settings_of(built).keys()):
        raise InputError(f"A saved model may not set {', '.join(unsaved)}. Fit and save it again.")
    return built
