"""Commands that fit a model, and that write tables from a saved one."""

import time
from pathlib import Path
from typing import Annotated

import typer

import jaxkt
from jaxkt.cli.counts import print_audit, print_counts, print_model_counts
from jaxkt.cli.data_options import Reader, with_data_options
from jaxkt.cli.model_options import (
    Data,
    Folder,
    History,
    MasteredAt,
    ModelCode,
    ModelName,
    Only,
    Out,
    OutFolder,
    ProtocolName,
    Quiet,
    Seed,
    Seen,
    Settings,
    Smoothed,
    Targets,
    allow_local_modules,
    open_for,
    open_model,
    parse_settings,
    require_table_path,
    write_output,
)


def register(app: typer.Typer) -> None:
    for command in (fit, from_parameters, predict, trace, uncertainty, mastery, parameters):
        app.command()(command)


@with_data_options
def fit(
    data: Data,
    model: ModelName,
    out: OutFolder,
    reader: Reader,
    settings: Settings = None,
    valid: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Other students, to stop early on.")
    ] = None,
    start: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A saved model, or a table of parameters, to continue from."),
    ] = None,
    anchors: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of parameters to hold.")
    ] = None,
    standard_errors: Annotated[
        bool, typer.Option("--standard-errors", help="Even where they take a pass of their own.")
    ] = False,
    fitter: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="em, fisher-scoring, lbfgs or minibatch; by default, what suits."),
    ] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep progress here; by default, beside --out until done."),
    ] = None,
    checkpoint_every: Annotated[float, typer.Option(metavar="SECONDS", help="Between checkpoints.")] = 60,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Fit a model and save it. If a long fit is interrupted, the same command resumes it."""
    from jaxkt.api import factory
    from jaxkt.api.storage.model_folder import MODEL
    from jaxkt.fitting.checkpoints import CHECKPOINT, Checkpoints

    allow_local_modules(model)
    built = factory.build(model, parse_settings(settings))
    MODEL.require_room(out)
    train = reader(data, built.needed_columns)
    validation = reader.if_given(valid, built.needed_columns)
    earlier = start
    if start and start.is_dir():
        earlier = open_model(start, model if ":" in model else None)
    beside_out = Path(f"{out.expanduser().resolve()}.checkpoint")
    checkpoints = None
    if checkpoint or built.streams:
        checkpoints = Checkpoints(checkpoint or beside_out, checkpoint_every, optional=not checkpoint)
    began = time.perf_counter()
    fitted = jaxkt.fit(
        built,
        train,
        validation,
        seed=seed,
        progress=not quiet,
        start=earlier,
        anchors=anchors,
        standard_errors=standard_errors,
        fitter=fitter,
        checkpoint=checkpoints,
    )
    seconds = time.perf_counter() - began
    fitted.save(out)
    if not checkpoint:
        CHECKPOINT.discard(beside_out)
    if not quiet:
        summary = fitted.summary
        how = f" on {summary.answers:,} answers by {summary.students:,} students" if summary else ""
        where = f" on {summary.device}" if summary and summary.device else ""
        typer.echo(f"Fitted {model}{how} in {seconds:.1f} s{where}, and saved it in {out}.", err=True)
        print_model_counts(model, fitted.fit_counts)


def from_parameters(
    table: Annotated[Path, typer.Argument(metavar="FILE", help="Laid out as `parameters` writes them.")],
    model: ModelName,
    out: OutFolder,
    settings: Settings = None,
) -> None:
    """Save a model made from given values, such as an item bank."""
    from jaxkt.api import factory

    allow_local_modules(model)
    jaxkt.from_parameters(factory.build(model, parse_settings(settings)), table).save(out)
    typer.echo(f"Saved {model} in {out}.", err=True)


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
    model_code: ModelCode = None,
) -> None:
    """Write P(correct) before each answer, in source order."""
    from jaxkt.api.model import prediction_table
    from jaxkt.evaluation.protocols import Protocol

    require_table_path(out, data, history)
    fitted = open_model(folder, model_code)
    rule = Protocol.of(protocol or fitted.model.default_protocol, seen, targets)
    answers, earlier = open_for(fitted, reader, data, history)
    table, counts = prediction_table(fitted, answers, earlier, rule)
    write_output(table, out)
    print_counts(counts, scoring=False)


@with_data_options
def trace(
    folder: Folder,
    data: Data,
    out: Out,
    reader: Reader,
    history: History = None,
    model_code: ModelCode = None,
) -> None:
    """Write P(correct) before each answer, with its 90% interval."""
    require_table_path(out, data, history)
    fitted = open_model(folder, model_code)
    answers, earlier = open_for(fitted, reader, data, history)
    write_output(fitted.trace(answers, earlier), out)


@with_data_options
def uncertainty(
    folder: Folder,
    data: Data,
    out: Out,
    reader: Reader,
    history: History = None,
    model_code: ModelCode = None,
) -> None:
    """Write each answer's entropy, split into epistemic and aleatoric parts."""
    require_table_path(out, data, history)
    fitted = open_model(folder, model_code)
    answers, earlier = open_for(fitted, reader, data, history)
    write_output(fitted.uncertainty(answers, earlier), out)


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
    only: Only = None,
    smoothed: Smoothed = False,
    after_days: Annotated[
        float, typer.Option(metavar="DAYS", help="Forecast over a gap without practice.")
    ] = 0,
    mastered_at: MasteredAt = None,
    model_code: ModelCode = None,
) -> None:
    """Write what each student knows of each skill, with 90% intervals."""
    require_table_path(out, data, history)
    fitted = open_model(folder, model_code)
    answers, earlier = open_for(fitted, reader, data, history)
    table = fitted.mastery(
        answers,
        earlier,
        every_step=every_step,
        skills=only,
        smoothed=smoothed,
        after_days=after_days,
        mastered_at=mastered_at,
    )
    write_output(table, out)
    print_audit(fitted, answers)


def parameters(
    folder: Folder,
    out: Out,
    data: Annotated[Path | None, typer.Argument(hidden=True)] = None,
    by: Annotated[str | None, typer.Option(metavar="AXIS", help="skill or item: one row an id.")] = None,
    model_code: ModelCode = None,
) -> None:
    """Write a saved model's parameters, under your own ids."""
    require_table_path(out, data)
    write_output(open_model(folder, model_code).parameters(by), out)
