"""The command that measures this machine."""

import json
from typing import Annotated

import typer

from jaxkt.cli.model_options import AsJson, allow_local_modules


def register(app: typer.Typer) -> None:
    app.command()(benchmark)


def benchmark(
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[MODEL]...", help="By default, every built-in filter.")
    ] = None,
    answers: Annotated[int | None, typer.Option(metavar="N", help="By default, to suit the device.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print answers a second on this machine's devices, for simulated students."""
    from jaxkt.benchmark import lines, measure

    allow_local_modules(*models or ())
    rows = measure(models or (), answers)
    if as_json:
        typer.echo(json.dumps(list(rows), indent=2))
        return
    for line in lines(rows):
        typer.echo(line)
