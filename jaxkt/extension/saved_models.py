"""Looking into a saved model's folder, and saving one fitted model inside another."""

import os
from pathlib import Path
from typing import Any

from jaxkt.api import registry
from jaxkt.api.model import FittedModel, Model
from jaxkt.api.storage.model_folder import MODEL
from jaxkt.api.storage.models import build_saved
from jaxkt.documents import Saved, read_document

MANIFEST = MODEL.manifest  # A folder is a whole saved model once it holds this file.


def is_saved_model(choice: object) -> bool:
    """Whether `choice` names the folder of a saved model."""
    if not isinstance(choice, str | os.PathLike):
        return False
    # Unlike `Path.is_file`, this does not raise for a text that cannot be a path.
    return os.path.isfile(Path(choice, MANIFEST).expanduser())  # noqa: PTH113


def read_manifest(folder: Path) -> dict[str, Any]:
    """A saved model's registered name under `model`, its `settings` and its `details`. No arrays are read."""
    return read_document(folder / MANIFEST, MODEL.name)


def export_inner(fitted: FittedModel) -> Saved:
    """What `fitted` exports, with its name and settings, for a model that holds it to save."""
    details, arrays = fitted.export()
    name = registry.registered_name(fitted.model)
    return Saved({"model": name, "settings": registry.settings_of(fitted.model), "details": details}, arrays)


def restore_inner(saved: Saved, model: Model | None = None) -> FittedModel | None:
    """The inverse of `export_inner`.

    A saved file never names code to import. So the result is None for a model that is neither built in nor
    installed, unless it is given as `model`.
    """
    if model is None:
        name = saved.details["model"]
        if name not in registry.registered():
            return None
        model = build_saved(registry.find(name), saved.details["settings"])
    return model.restore(Saved(saved.details["details"], saved.arrays))
