"""The command that simulates students."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from jaxkt.cli.model_options import (
    ModelCode,
    Out,
    Seed,
    Settings,
    open_model,
    parse_settings,
    require_table_path,
)
from jaxkt.errors import InputError


@dataclass
class SavedModel:
    """The settings of a simulation from a saved model. Messages show the name of this class."""

    students: int
    answers: int


def register(app: typer.Typer) -> None:
    app.command()(simulate)


def simulate(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND",
            help="cdm: skills with prerequisites; arithmetic: misconceptions, with text; "
            "growth: skills on S-shaped curves; bkt, irt: students who follow that model; "
            "or the folder of a saved filter, with --set answers=N.",
        ),
    ],
    out: Out,
    students: Annotated[int | None, typer.Option(metavar="N", help="Each kind has its own default.")] = None,
    settings: Settings = None,
    seed: Seed = 0,
    model_code: ModelCode = None,
) -> None:
    """Write simulated answers, and their true states to a second file."""
    from jaxkt.api.registry import converted_settings
    from jaxkt.simulation import SIMULATORS

    if kind not in SIMULATORS and not Path(kind).expanduser().is_dir():
        raise InputError(
            f"There is no simulator {kind!r}. Choose from {', '.join(SIMULATORS)}, or name a saved model."
        )
    require_table_path(out)
    chosen = parse_settings(settings) | ({} if students is None else {"students": str(students)})
    if kind not in SIMULATORS:
        sizes = converted_settings(SavedModel, chosen)
        data = open_model(Path(kind), model_code).simulate(**sizes, seed=seed)
        data.write(out)
        typer.echo(f"Wrote {len(data):,} answers to {out}.", err=True)
        return
    simulation = SIMULATORS[kind](**converted_settings(SIMULATORS[kind], chosen)).simulate(seed)
    states = simulation.write(out)
    typer.echo(f"Wrote {len(simulation.data):,} answers to {out}, and the true states to {states}.", err=True)
