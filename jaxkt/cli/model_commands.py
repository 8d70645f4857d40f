"""Commands that fit a model, and that write tables from a saved one."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxkt.cli.data_options import Reader, with_data_options
from jaxkt.cli.model_options import (
    Data,
    Folder,
    History,
    Out,
    OwnModel,
    ProtocolName,
    Quiet,
    Seed,
    Seen,
    Settings,
    Targets,
    allow_local_modules,
    open_model,
    parse_settings,
    read_for,
    require_table_path,
)
from jaxkt.cli.printing import print_counts
from jaxkt.errors import InputError


def register(app: typer.Typer) -> None:
    for command in (fit, predict, trace, mastery, parameters):
        app.command()(command)


@with_data_options
def fit(
    data: Data,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="elo, bkt, irt, lens, static-lens or MODULE:CLASS.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to save the model in.")],
    reader: Reader,
    settings: Settings = None,
    valid: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Other students, to stop early on.")
    ] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Fit a model and save it."""
    from jaxkt.api import registry, storage, training

    allow_local_modules(model)
    built = registry.build(model, parse_settings(settings))
    storage.require_model_folder(out)
    train, validation = (path and reader(path, built.needed_columns) for path in (data, valid))
    start = time.perf_counter()
    fitted = training.fit(built, train, validation, seed=seed, progress=not quiet)
    seconds = time.perf_counter() - start
    fitted.save(out)
    if not quiet:
        summary = fitted.summary
        how = f" on {summary.answers:,} answers by {summary.students:,} students" if summary else ""
        typer.echo(f"Fitted {model}{how} in {seconds:.1f} s, and saved it in {out}.", err=True)


@with_data_options
def predict(
    folder: Folder,
    data: Data,
    out: Out,
    reader: Reader,
    history: History = None,
    protocol: ProtocolName = None,
    seen: Seen = None,
    targets: Targets = None,
    own_model: OwnModel = None,
) -> None:
    """Write P(correct) before each answer, in source order."""
    from jaxkt.api.model import answer_table
    from jaxkt.evaluation.protocols import Protocol

    require_table_path(out, data, history)
    fitted = open_model(folder, own_model)
    rule = Protocol.of(protocol or fitted.model.default_protocol, seen, targets)
    answers, earlier = read_for(fitted, reader, data, history)
    _write(answer_table(answers, {"p_correct": rule.predict(fitted, answers, earlier)}), out)
    asked = answers.take(rule.asked(answers))
    print_counts(
        fitted.audit(asked) | {"students_left_out": answers.n_students - asked.n_students}, scoring=False
    )


@with_data_options
def trace(
    folder: Folder, data: Data, out: Out, reader: Reader, history: History = None, own_model: OwnModel = None
) -> None:
    """Write P(correct) before each answer, with its 90% interval."""
    require_table_path(out, data, history)
    fitted = open_model(folder, own_model)
    _write(fitted.trace(*read_for(fitted, reader, data, history)), out)


@with_data_options
def mastery(
    folder: Folder,
    data: Data,
    out: Out,
    reader: Reader,
    history: History = None,
    every_step: Annotated[
        bool, typer.Option("--every-step", help="After each step, not only the last.")
    ] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="SKILL", help="Only this skill; repeatable.")
    ] = None,
    own_model: OwnModel = None,
) -> None:
    """Write what each student knows of each skill, with 90% intervals."""
    require_table_path(out, data, history)
    fitted = open_model(folder, own_model)
    tables = read_for(fitted, reader, data, history)
    _write(_ability_of(fitted, "mastery")(*tables, every_step=every_step, skills=only), out)


def parameters(
    folder: Folder,
    out: Out,
    data: Annotated[Path | None, typer.Argument(hidden=True)] = None,
    by: Annotated[str | None, typer.Option(metavar="AXIS", help="skill or item: one row an id.")] = None,
    own_model: OwnModel = None,
) -> None:
    """Write a saved model's parameters, under your own ids."""
    require_table_path(out, data)
    _write(_ability_of(open_model(folder, own_model), "parameters")(by), out)


def _ability_of(fitted: Any, name: str) -> Any:
    if not hasattr(fitted, name):
        raise InputError(f"A {type(fitted.model).__name__} has no table of {name}. Use predict or evaluate.")
    return getattr(fitted, name)


def _write(table: Any, out: Path) -> None:
    from jaxkt.data.writing import write_table

    write_table(table, out)
    typer.echo(f"Wrote {len(table):,} rows to {out}.", err=True)
