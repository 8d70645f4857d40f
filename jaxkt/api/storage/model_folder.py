"""The folder that holds a saved model."""

import os

from jaxkt.api.registry import HasDefinition, class_path, registered_name, settings_of
from jaxkt.documents import FolderFormat, Saved

MODEL = FolderFormat("model", "arrays")


def write_model(folder: str | os.PathLike[str], model: HasDefinition, saved: Saved) -> None:
    """Write a model's name and settings, and what its fit exported."""
    content = {
        "model": registered_name(model),
        "class": class_path(model),
        "settings": settings_of(model),
        "details": saved.details,
    }
    MODEL.write(folder, content, saved.arrays)
