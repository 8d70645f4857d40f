"""Commands for a posterior, and for what it and a fit say of the past and the future."""

from typing import Annotated

import typer

import jaxkt
from jaxkt.cli.data_options import Reader, with_data_options
from jaxkt.cli.model_options import (
    Data,
    Folder,
    History,
    MasteredAt,
    ModelCode,
    Only,
    Out,
    OutFolder,
    Quiet,
    Seed,
    Smoothed,
    given,
    open_for,
    open_model,
    parse_settings,
    read_for,
    require_table_path,
    write_output,
)
from jaxkt.errors import InputError


def register(app: typer.Typer) -> None:
    for command in (posterior, check, trajectories, practice):
        app.command()(command)


@with_data_options
def posterior(
    folder: Folder,
    data: Data,
    out: OutFolder,
    reader: Reader,
    method: Annotated[str, typer.Option(metavar="NAME", help="laplace, svi or nuts.")] = "laplace",
    parameters: Annotated[str | None, typer.Option(metavar="A,B", help="Draw only these.")] = None,
    prior: Annotated[
        list[str] | None, typer.Option(metavar="NAME=MEDIAN,SD", help="In place of the fit's; repeatable.")
    ] = None,
    draws: Annotated[int | None, typer.Option(metavar="N", help="In all: 200, or 1,000 for nuts.")] = None,
    chains: Annotated[int | None, typer.Option(metavar="N", help="For nuts: 4.")] = None,
    warmup: Annotated[int | None, typer.Option(metavar="N", help="For nuts: 200.")] = None,
    acceptance: Annotated[float | None, typer.Option(metavar="P", help="For nuts: 0.9.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="For svi: 500.")] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
    model_code: ModelCode = None,
) -> None:
    """Draw a model's parameters given its training data. The result serves wherever a saved model does."""
    from jaxkt.api.storage.model_folder import MODEL

    MODEL.require_room(out)
    priors = {name: _numbers(pair) for name, pair in parse_settings(prior, "--prior").items()}
    settings = given(
        parameters=parameters, draws=draws, chains=chains, warmup=warmup, acceptance=acceptance, steps=steps
    )
    fitted = open_model(folder, model_code)
    (train,) = read_for(fitted, reader, data)
    result = jaxkt.posterior(fitted, train, method, priors=priors, seed=seed, progress=not quiet, **settings)
    result.save(out)
    for name, value in result.diagnostics.items():
        typer.echo(f"{name.replace('_', ' ')}: {round(value, 3) if isinstance(value, float) else value}")


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"--prior takes a median and an sd, as learn=0.1,1, not {text!r}.") from None


@with_data_options
def check(
    folder: Folder,
    data: Data,
    out: Out,
    reader: Reader,
    replicates: Annotated[int, typer.Option(metavar="N", help="How often to simulate the data.")] = 100,
    seed: Seed = 0,
    model_code: ModelCode = None,
) -> None:
    """Write statistics of the answers, beside those of answers simulated from the model."""
    require_table_path(out, data)
    fitted = open_model(folder, model_code)
    (answers,) = read_for(fitted, reader, data)
    write_output(fitted.predictive_check(answers, replicates=replicates, seed=seed), out)


@with_data_options
def trajectories(
    folder: Folder,
    data: Data,
    out: Out,
    reader: Reader,
    history: History = None,
    only: Only = None,
    smoothed: Smoothed = False,
    mastered_at: MasteredAt = None,
    model_code: ModelCode = None,
) -> None:
    """Write the mastery of each answer's own skills, just after it."""
    require_table_path(out, data, history)
    fitted = open_model(folder, model_code)
    answers, earlier = open_for(fitted, reader, data, history)
    table = fitted.trajectories(answers, earlier, skills=only, smoothed=smoothed, mastered_at=mastered_at)
    write_output(table, out)


@with_data_options
def practice(
    folder: Folder,
    data: Data,
    out: Out,
    reader: Reader,
    only: Only = None,
    mastered_at: MasteredAt = None,
    confidence: Annotated[float | None, typer.Option(metavar="P", help="What counts as sure: 0.9.")] = None,
    most: Annotated[int | None, typer.Option(metavar="N", help="Answers to look ahead: 30.")] = None,
    seed: Seed = 0,
    model_code: ModelCode = None,
) -> None:
    """Write how many more answers each student needs until each skill is surely mastered."""
    require_table_path(out, data)
    settings = given(mastered_at=mastered_at, confidence=confidence, most=most)
    fitted = open_model(folder, model_code)
    (answers,) = read_for(fitted, reader, data)
    write_output(fitted.practice_needed(answers, skills=only, seed=seed, **settings), out)
