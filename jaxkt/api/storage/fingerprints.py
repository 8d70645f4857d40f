"""What a fit depends on, for telling whether an earlier result still holds."""

from typing import Any

import jaxkt
from jaxkt.api.model import Model
from jaxkt.api.registry import class_path, settings_of
from jaxkt.api.storage.code_hash import code_hash
from jaxkt.data.bank_json import bank_to_json
from jaxkt.data.responses import Answers, Responses
from jaxkt.data.vocabulary import Categories
from jaxkt.documents import digest


def model_fingerprint(model: Model) -> list[Any]:
    """The model's code and saved settings, as JSON values."""
    return [jaxkt.__version__, class_path(model), code_hash(model.definition), settings_of(model)]


def data_fingerprint(data: Answers | None) -> str | None:
    """A hash of the answers, and of all that a model can know of their ids."""
    if data is None:
        return None
    labels = [
        [name, column.vocabulary.texts if isinstance(column, Categories) else None]
        for name, column in (*data.parts[0].columns.items(), *data.groups.items())
    ]
    arrays = {f"group {name}": group.codes for name, group in data.groups.items()}
    if features := data.bank.item_features:
        arrays["features"] = features.values
        labels.append([*features.items.texts, *features.names])
    ids = [data.students.texts, bank_to_json(data.bank), dict(data.bank.item_text), labels]
    return digest([ids, list(data.each(_hash_of_rows))], arrays)


def _hash_of_rows(part: Responses) -> str:
    # Where in the source an answer stood changes nothing.
    arrays = {str(place): array for place, array in enumerate(part.arrays) if array is not part.source_row}
    return digest(None, arrays)
