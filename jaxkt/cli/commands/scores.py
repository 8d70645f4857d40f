"""Commands that score models."""

import json
from pathlib import Path
from typing import Annotated

import typer

import jaxkt
from jaxkt.cli.counts import print_comparison_counts, print_counts
from jaxkt.cli.data_options import Reader, with_data_options
from jaxkt.cli.model_options import (
    AsJson,
    Data,
    Folder,
    History,
    ModelCode,
    ProtocolName,
    Quiet,
    Seed,
    Seen,
    Targets,
    build_models,
    open_for,
    open_model,
    parse_settings,
)
from jaxkt.errors import InputError
from jaxkt.reporting.tables import FORMATS, format_comparison, format_evaluation, require_format

DEMONSTRATION_STUDENTS = 400


def register(app: typer.Typer) -> None:
    for command in (evaluate, compare):
        app.command()(command)


@with_data_options
def evaluate(
    folder: Folder,
    data: Data,
    reader: Reader,
    history: History = None,
    protocol: ProtocolName = None,
    seen: Seen = None,
    targets: Targets = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    model_code: ModelCode = None,
) -> None:
    """Score a saved model, with 95% intervals."""
    fitted = open_model(folder, model_code)
    test, earlier = open_for(fitted, reader, data, history)
    result = jaxkt.evaluate(fitted, test, earlier, protocol=protocol, seen=seen, targets=targets, seed=seed)
    typer.echo(json.dumps(result, indent=2) if as_json else format_evaluation(result))
    print_counts(result)


@with_data_options
def compare(
    reader: Reader,
    data: Annotated[
        Path | None,
        typer.Argument(metavar="[DATA]", help="Answers to train on; by default, simulated students."),
    ] = None,
    test: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Answers to score; by default, a fifth of the students."),
    ] = None,
    models: Annotated[str, typer.Option(metavar="A,B", help="The models to compare.")] = "elo,bkt,irt,lens",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="MODEL.KEY=VALUE", help="A setting; repeatable.")
    ] = None,
    folds: Annotated[int | None, typer.Option(metavar="K", help="Cross-validate by student.")] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Fit each model this often, and average.")] = 1,
    tune: Annotated[int, typer.Option(metavar="N", help="Settings to try, on training students.")] = 0,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep finished runs here, and reuse them.")
    ] = None,
    predictions: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Another tool's, of the answers scored; repeatable."),
    ] = None,
    style: Annotated[
        str, typer.Option("--table", metavar="NAME", help=f"One of {', '.join(FORMATS)}.")
    ] = "text",
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write the results as a page too.")
    ] = None,
    history: History = None,
    protocol: ProtocolName = None,
    seen: Seen = None,
    targets: Targets = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Fit several models on the same students, and score them on the same answers."""
    require_format(style)
    if report:
        from jaxkt.reporting import pages

        pages.require_page_path(report)
    built = build_models(models, parse_settings(settings))
    columns = [name for model in built.values() for name in model.needed_columns]
    if data is None and (test or history):
        raise InputError(
            "There is no data to train on. Give a file of answers: jaxkt compare DATA --test FILE."
        )
    if data is None:
        typer.echo(f"No data given, so this uses {DEMONSTRATION_STUDENTS} simulated students.", err=True)
        train = jaxkt.simulation.CDM(students=DEMONSTRATION_STUDENTS).simulate(seed).data
    else:
        train = reader(data, columns)
    held_out = reader.if_given(test, columns)
    earlier = reader.if_given(history, columns)
    names = [*built, *(path.stem for path in predictions or ())]
    outside = {path.stem if names.count(path.stem) == 1 else str(path): path for path in predictions or ()}
    table = jaxkt.compare(
        built,
        train,
        held_out,
        predictions=outside,
        history=earlier,
        progress=not quiet,
        protocol=protocol,
        seen=seen,
        targets=targets,
        folds=folds,
        seeds=seeds,
        tune=tune,
        resume=resume,
        seed=seed,
    )
    typer.echo(format_comparison(table, "json" if as_json else style))
    print_comparison_counts([row for row in table.to_dicts() if row["error"] is None])
    if report:
        pages.report_comparison(table, report)
        typer.echo(f"Wrote the report to {report}.", err=True)
    if kinds := set(table["error_kind"].drop_nulls()):
        raise typer.Exit(2 if kinds == {InputError.__name__} else 1)
