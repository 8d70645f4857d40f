"""Options that several commands share, other than those for reading data."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxkt
from jaxkt.cli.data_options import Reader
from jaxkt.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.model import FittedModel, Model

Data = Annotated[Path, typer.Argument(metavar="DATA", help="A file of answers, or a folder of them.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A saved model.")]
Out = Annotated[Path, typer.Option(metavar="FILE", help="Where to write: .csv, .tsv or .parquet.")]
OutFolder = Annotated[Path, typer.Option(metavar="DIR", help="The folder to save the model in.")]
ModelName = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="Such as elo, bkt, irt, mirt, dina, lens, dkt, akt, best-lr, or MODULE:CLASS."
    ),
]
ModelCode = Annotated[
    str | None,
    typer.Option("--model", metavar="MODULE:CLASS", help="The code of a saved filter of your own."),
]
History = Annotated[Path | None, typer.Option(metavar="FILE", help="Earlier answers of the same students.")]
ProtocolName = Annotated[
    str | None, typer.Option("--protocol", metavar="NAME", help="next (the default), next-step or holdout.")
]
Seen = Annotated[int | None, typer.Option(metavar="X", help="holdout: the answers shown; 50 by default.")]
Targets = Annotated[int | None, typer.Option(metavar="Y", help="holdout: the answers asked; 4 by default.")]
Seed = Annotated[int, typer.Option(metavar="N", help="The seed of everything random.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting; repeatable.")
]
Only = Annotated[list[str] | None, typer.Option(metavar="SKILL", help="Only this skill; repeatable.")]
Smoothed = Annotated[bool, typer.Option("--smoothed", help="Judge each step by later answers too.")]
MasteredAt = Annotated[
    float | None, typer.Option(metavar="P", help="The chance of a right answer that counts as mastery.")
]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set, so that the library's defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}


def parse_settings(assignments: Sequence[str] | None, option: str = "--set") -> dict[str, str]:
    """The value of each key, from the `KEY=VALUE` texts that were given to `option`."""
    settings = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{option} takes KEY=VALUE, not {assignment!r}.")
        settings[key.strip()] = value.strip()
    return settings


def allow_local_modules(*names: str | None) -> None:
    """`my_module:MyFilter` may lie in the current folder, as it may for `python -m`."""
    if any(name and ":" in name for name in names):
        sys.path.append(str(Path.cwd()))


def build_models(models: str, settings: dict[str, str]) -> dict[str, "Model"]:
    """The comma-separated `models` by name, each under its `settings`, whose keys are `MODEL.KEY`."""
    from jaxkt.api.factory import build

    by_model: dict[str, dict[str, str]] = {name.strip(): {} for name in models.split(",") if name.strip()}
    allow_local_modules(*by_model)
    for key, value in settings.items():
        name, _, setting = key.rpartition(".")
        if not name and len(by_model) == 1:
            (name,) = by_model
        if name not in by_model:
            raise InputError(f"--set {key} must begin with one of the models compared ({models}) and a dot.")
        by_model[name][setting] = value
    return {name: build(name, chosen) for name, chosen in by_model.items()}


def open_model(folder: Path, model_code: str | None) -> Any:
    allow_local_modules(model_code)
    return jaxkt.load(folder, model_code)


def read_for(fitted: "FittedModel", reader: Reader, *paths: Path | None) -> list[Any]:
    """The answers in each of `paths`, in memory, with the columns that the model needs."""
    return open_for(fitted, reader.whole, *paths)


def open_for(fitted: "FittedModel", reader: Reader, *paths: Path | None) -> list[Any]:
    """As `read_for`, but large files become streams."""
    return [reader.if_given(path, fitted.model.needed_columns) for path in paths]


def require_table_path(out: Path, *inputs: Path | None) -> None:
    """Refuse a bad destination before the work, and never overwrite the user's answers."""
    from jaxkt.data.tables.write import require_other_file, table_suffix

    table_suffix(out)
    require_other_file(out, filter(None, inputs))


def write_output(table: "pl.DataFrame | pl.LazyFrame", out: Path) -> None:
    """Write a command's table, and say so on stderr."""
    import polars as pl

    from jaxkt.data.tables.write import write_table

    write_table(table, out)
    rows = table.lazy().select(pl.len()).collect(engine="streaming").item()
    typer.echo(f"Wrote {rows:,} rows to {out}.", err=True)
