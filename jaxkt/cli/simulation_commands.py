"""The command that simulates students."""

from typing import Annotated

import typer

from jaxkt.cli.model_options import Out, Seed, Settings, parse_settings, require_table_path
from jaxkt.errors import InputError


def register(app: typer.Typer) -> None:
    app.command()(simulate)


def simulate(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND",
            help="cdm: skills with prerequisites; arithmetic: misconceptions, with text; "
            "bkt, irt: students who follow that model.",
        ),
    ],
    out: Out,
    students: Annotated[int | None, typer.Option(metavar="N", help="Each kind has its own default.")] = None,
    settings: Settings = None,
    seed: Seed = 0,
) -> None:
    """Write simulated answers, and their true states to a second file."""
    from jaxkt.api.registry import converted_settings
    from jaxkt.simulation import SIMULATORS

    if kind not in SIMULATORS:
        raise InputError(f"There is no simulator {kind!r}. Choose from {', '.join(SIMULATORS)}.")
    require_table_path(out)
    chosen = parse_settings(settings) | ({} if students is None else {"students": str(students)})
    simulation = SIMULATORS[kind](**converted_settings(SIMULATORS[kind], chosen)).simulate(seed)
    states = simulation.write(out)
    typer.echo(f"Wrote {len(simulation.data):,} answers to {out}, and the true states to {states}.", err=True)
