"""Configuration files: a table for the bottleneck, and one for each stage of training."""

import os
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any

from jaxkt import InputError
from jaxkt.extension import converted_settings
from llm_bottleneck.bottleneck import LanguageBottleneck
from llm_bottleneck.settings import is_saved
from llm_bottleneck.training.settings import DecoderTraining, EncoderTraining, WarmStart

_PRESETS = Path(__file__).parents[1] / "presets"
TABLES = {"bottleneck": LanguageBottleneck} | {
    stage.name: stage for stage in (DecoderTraining, WarmStart, EncoderTraining)
}


def read_config(source: str | os.PathLike[str] | None) -> dict[str, dict[str, Any]]:
    """The settings under `bottleneck`, `train-decoder`, `warm-start` and `train-encoder`.

    Args:
        source: a TOML file, or the name of a preset. As with a saved model, it may name no endpoint or code.
    """
    presets = {path.stem: path for path in sorted(_PRESETS.glob("*.toml"))}
    tables: dict[str, Any] = {}
    if source is not None:
        try:
            path = presets.get(str(source)) or Path(source).expanduser()
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read the configuration {source}: {error}. "
                f"Give a TOML file, or one of {', '.join(presets)}."
            ) from error
    for name, table in tables.items():
        if name not in TABLES or not isinstance(table, dict):
            raise InputError(f"{source} has {name!r}, but may have only the tables {', '.join(TABLES)}.")
    config = {name: converted_settings(kind, tables.get(name, {})) for name, kind in TABLES.items()}
    for setting in fields(LanguageBottleneck):
        if setting.name in config["bottleneck"] and not is_saved(setting):
            raise InputError(f"A configuration file may not set {setting.name}. Give it with --set.")
    return config
