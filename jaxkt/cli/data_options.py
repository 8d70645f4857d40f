"""The options that every command which reads data shares."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxkt.data.options import ReadOptions
from jaxkt.data.report import DataWarning

_PREFIX = "data_"  # keeps these parameters apart from the command's own


@dataclass(frozen=True)
class Reader:
    """Reads files under the options that the user gave."""

    options: dict[str, Any]

    @property
    def whole(self) -> "Reader":
        """One that never streams."""
        return Reader({**self.options, "stream": False})

    def __call__(self, path: str | Path, columns: Sequence[str] = ()) -> Any:
        """Read `path`, keeping `columns` too, and say on stderr what was merged or dropped."""
        data = self.quietly(path, columns)
        if data.report is not None and (losses := data.report.losses()):
            typer.echo(f"{path}: of {data.report.rows:,} rows, {losses}.", err=True)
        for doubt in data.report.doubts if data.report else ():
            typer.echo(f"{path}: {doubt}", err=True)
        return data

    def quietly(self, path: str | Path, columns: Sequence[str] = ()) -> Any:
        from jaxkt.data.reading import read

        wanted = dict.fromkeys([*(self.options.get("columns") or ()), *columns])
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            return read(path, **{**self.options, "columns": list(wanted)})


def with_data_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Replace the `reader` parameter of a Typer command by the data options, and pass it a `Reader`."""
    options = fields(ReadOptions)

    @functools.wraps(command)
    def run(*args: Any, **given: Any) -> Any:
        chosen = {option.name: _value(given.pop(_PREFIX + option.name, None)) for option in options}
        return command(*args, reader=Reader(chosen), **given)

    signature = inspect.signature(command, eval_str=True)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "reader"]
    parameters += map(_parameter, options)
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(option: Field[Any]) -> inspect.Parameter:
    kind, flag = option.metadata["kind"], option.name.replace("_", "-")
    declaration = typer.Option(
        f"--{flag}/--no-{flag}" if kind is bool else f"--{flag}",
        help=option.metadata["help"],
        metavar=None if kind is bool else option.metadata["metavar"],
        rich_help_panel=option.metadata["panel"],
        show_default=False,
    )
    annotation: Any = (list[str] if kind is list else kind) | None
    return inspect.Parameter(
        _PREFIX + option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=option.default if kind is bool else None,
        annotation=Annotated[annotation, declaration],
    )


def _value(given: Any) -> Any:
    """Lists may be given with commas, or by repeating the option."""
    if not isinstance(given, list):
        return given
    return [
        part.strip()
        for text in given
        for part in ([text] if "," not in text or Path(text[:250]).is_file() else text.split(","))
    ]
