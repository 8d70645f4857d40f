"""The options that every command which reads data shares."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxkt.data.readers.options import ReadOptions
from jaxkt.data.report import PER_SKILL, DataWarning

_PREFIX = "data_"  # keeps these parameters apart from the command's own
_OUTPUTS = ("out", "report")


@dataclass(frozen=True)
class Reader:
    """Reads files under the options that the user gave, unless one of `outputs` would replace them."""

    options: dict[str, Any]
    outputs: Sequence[Path] = ()

    @property
    def whole(self) -> "Reader":
        """A reader with the same options that never streams."""
        return replace(self, options={**self.options, "stream": False})

    def __call__(self, path: str | Path, columns: Sequence[str] = ()) -> Any:
        """Read `path`, keeping `columns` too, and say on stderr what was merged, dropped or doubtful."""
        data = self.quietly(path, columns)
        if repeats := data.report.merged.get(PER_SKILL):
            typer.echo(f"{path}: of {data.report.rows:,} rows, {repeats:,} merged ({PER_SKILL}).", err=True)
        for doubt in data.report.warnings():
            typer.echo(f"{path}: {doubt}", err=True)
        return data

    def if_given(self, path: str | Path | None, columns: Sequence[str] = ()) -> Any:
        """Read `path`, unless it is None."""
        return None if path is None else self(path, columns)

    def quietly(self, path: str | Path, columns: Sequence[str] = ()) -> Any:
        from jaxkt.data.readers.read import read
        from jaxkt.data.tables.write import require_other_file

        wanted = dict.fromkeys([*(self.options.get("columns") or ()), *columns])
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            data = read(path, **{**self.options, "columns": list(wanted)})
        for output in self.outputs:
            require_other_file(output, data.report.inputs)
        return data


def with_data_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Replace the `reader` parameter of a Typer command by the data options, and pass it a `Reader`."""
    options = fields(ReadOptions)

    @functools.wraps(command)
    def run(*args: Any, **given: Any) -> Any:
        chosen = {option.name: _value(given.pop(_PREFIX + option.name, None)) for option in options}
        outputs = [given[name] for name in _OUTPUTS if isinstance(given.get(name), Path)]
        return command(*args, reader=Reader(chosen, outputs), **given)

    signature = inspect.signature(command, eval_str=True)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "reader"]
    parameters += map(_parameter, options)
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(option: Field[Any]) -> inspect.Parameter:
    kind = option.metadata["kind"]
    flag = option.name.replace("_", "-")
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


def _value(given: object) -> object:
    """Lists may be given with commas, or by repeating the option."""
    if not isinstance(given, list):
        return given
    values: list[str] = []
    for text in given:
        # A file's name may hold a comma. The slice keeps a long list within the length of a name.
        is_path = "," in text and Path(text[:250]).is_file()
        values += [text] if is_path else text.split(",")
    return [value.strip() for value in values]
