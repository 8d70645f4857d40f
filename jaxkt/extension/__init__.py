"""What a package needs to add a model that is no filter, as `llm_bottleneck` does.

Subclass `Model` and `FittedModel`, and list the first under the entry point `jaxkt.models`. Each name is
imported on first use, so those for a command line load neither NumPy, Polars nor JAX.
"""

# ruff: noqa: F401  (type checkers read the imports, and Python reads `_HOMES`)
from typing import TYPE_CHECKING

from jaxkt.lazy import lazy_attributes

if TYPE_CHECKING:
    from jaxkt.api.factory import build
    from jaxkt.api.model import FittedModel, Model
    from jaxkt.api.registry import converted_settings, registered, settings_of
    from jaxkt.atomic import atomic_path
    from jaxkt.cli.app import run_commands
    from jaxkt.cli.counts import print_model_counts
    from jaxkt.cli.data_options import Reader, with_data_options
    from jaxkt.cli.model_options import (
        allow_local_modules,
        build_models,
        parse_settings,
        require_table_path,
        write_output,
    )
    from jaxkt.data.bank import NO_SKILL
    from jaxkt.data.history import join
    from jaxkt.data.responses import BLANK, Responses
    from jaxkt.data.vocabulary import Vocabulary, id_text
    from jaxkt.documents import Saved, read_document, write_document
    from jaxkt.evaluation.protocols import Protocol
    from jaxkt.extension.saved_models import (
        MANIFEST,
        export_inner,
        is_saved_model,
        read_manifest,
        restore_inner,
    )
    from jaxkt.extension.side_tables import SideTable, read_item_texts
    from jaxkt.settings import require_at_least, require_choice, require_count, require_positive, require_seed

_HOMES = {
    # A model, its data and its evaluation
    "Model": "jaxkt.api.model",
    "FittedModel": "jaxkt.api.model",
    "Saved": "jaxkt.documents",
    "Responses": "jaxkt.data.responses",
    "BLANK": "jaxkt.data.responses",
    "NO_SKILL": "jaxkt.data.bank",
    "Vocabulary": "jaxkt.data.vocabulary",
    "id_text": "jaxkt.data.vocabulary",
    "join": "jaxkt.data.history",
    "Protocol": "jaxkt.evaluation.protocols",
    "SideTable": "jaxkt.extension.side_tables",
    "read_item_texts": "jaxkt.extension.side_tables",
    # Settings, and models by name
    "require_at_least": "jaxkt.settings",
    "require_choice": "jaxkt.settings",
    "require_count": "jaxkt.settings",
    "require_positive": "jaxkt.settings",
    "require_seed": "jaxkt.settings",
    "build": "jaxkt.api.factory",
    "converted_settings": "jaxkt.api.registry",
    "registered": "jaxkt.api.registry",
    "settings_of": "jaxkt.api.registry",
    # Files
    "atomic_path": "jaxkt.atomic",
    "read_document": "jaxkt.documents",
    "write_document": "jaxkt.documents",
    "MANIFEST": "jaxkt.extension.saved_models",
    "is_saved_model": "jaxkt.extension.saved_models",
    "read_manifest": "jaxkt.extension.saved_models",
    "export_inner": "jaxkt.extension.saved_models",
    "restore_inner": "jaxkt.extension.saved_models",
    # A command line that behaves as jaxkt's does
    "run_commands": "jaxkt.cli.app",
    "Reader": "jaxkt.cli.data_options",
    "with_data_options": "jaxkt.cli.data_options",
    "allow_local_modules": "jaxkt.cli.model_options",
    "build_models": "jaxkt.cli.model_options",
    "parse_settings": "jaxkt.cli.model_options",
    "require_table_path": "jaxkt.cli.model_options",
    "write_output": "jaxkt.cli.model_options",
    "print_model_counts": "jaxkt.cli.counts",
    # Start-up
    "lazy_attributes": "jaxkt.lazy",
}
__all__ = [*_HOMES]

if not TYPE_CHECKING:
    __getattr__ = lazy_attributes(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
