"""Commands that look at, convert and split data, and fetch public data sets."""

import json
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import jaxkt
from jaxkt.atomic import atomic_path
from jaxkt.cli.data_options import Reader, with_data_options
from jaxkt.cli.model_options import AsJson, Data
from jaxkt.errors import InputError


class SplitBy(StrEnum):
    STUDENT = "student"
    TIME = "time"
    PUBLISHED = "published"


def register(app: typer.Typer) -> None:
    for command in (inspect, export, split, datasets):
        app.command(rich_help_panel="Data")(command)


@with_data_options
def inspect(
    data: Data,
    reader: Reader,
    as_json: AsJson = False,
) -> None:
    """Say what was read: counts, each column's role, and the rows merged or dropped."""
    from jaxkt.data.tables.summary import describe, summarize

    answers = reader.quietly(data)
    typer.echo(json.dumps(summarize(answers), indent=2) if as_json else describe(answers))


@with_data_options
def export(
    data: Data,
    reader: Reader,
    out: Annotated[Path, typer.Option(help="The .csv, .tsv or .parquet file to write.")],
) -> None:
    """Write the answers as one tidy table: one row an answer, in answering order."""
    _check_outputs(data, out)
    answers = reader(data)
    answers.write(out)
    typer.echo(f"Wrote {len(answers):,} answers to {out}.", err=True)


@with_data_options
def split(
    data: Data,
    reader: Reader,
    train: Annotated[Path, typer.Option(help="The file to write training answers to.")],
    test: Annotated[Path, typer.Option(help="The file to write test answers to.")],
    by: Annotated[SplitBy, typer.Option(help="What keeps the parts apart.")] = SplitBy.STUDENT,
    share: Annotated[
        float, typer.Option(help="The share of students, or of later answers, to test on.")
    ] = 0.2,
    at: Annotated[
        str | None,
        typer.Option(help="The date or second that starts the test part; or, by published, its label."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the test students.")] = 0,
) -> None:
    """Write training and test files, split by student, by time, or as published."""
    _check_outputs(data, train, test)
    if at is not None and by is SplitBy.STUDENT:
        raise InputError("--at goes with --by time or --by published.")
    if not 0 < share < 1:
        raise InputError(f"--share must be between 0 and 1, such as 0.2, not {share}.")
    answers = replace(reader, outputs=(train, test))(data)
    if by is SplitBy.STUDENT:
        parts = answers.split(share, seed)
    elif by is SplitBy.TIME:
        parts = answers.split_by_time(share if at is None else at)
    else:
        parts = answers.published_split(at)
    # Neither file is replaced until both are written: a new part beside an old one would leak.
    with atomic_path(train) as new_train, atomic_path(test) as new_test:
        parts[0].write(new_train)
        parts[1].write(new_test)
    for part, path in zip(parts, (train, test), strict=True):
        typer.echo(f"Wrote {len(part):,} answers of {part.n_students:,} students to {path}.", err=True)
    if left_out := len(answers) - sum(map(len, parts)):
        typer.echo(f"Left out {left_out:,} answers that are marked test.", err=True)


def datasets(
    name: Annotated[
        str | None, typer.Argument(help="The data set to download; without it, all are listed.")
    ] = None,
    cache: Annotated[Path | None, typer.Option(help="The folder to keep data sets in.")] = None,
) -> None:
    """List the public data sets with their credit and terms, or download one and print its files."""
    if name is None:
        typer.echo("\n\n".join(map(str, jaxkt.datasets.CATALOGUE.values())))
        return
    for path in jaxkt.datasets.fetch(name, cache).values():
        typer.echo(path)
    if layout := jaxkt.datasets.info(name).format:
        typer.echo(f"Read these files with --format {layout}.", err=True)


def _check_outputs(data: Path, *outputs: Path) -> None:
    from jaxkt.data.tables.write import table_suffix

    paths = [path.expanduser().resolve() for path in (data, *outputs)]
    for output, path in zip(outputs, paths[1:], strict=True):
        table_suffix(output)
        if paths.count(path) > 1 or path.is_dir():
            raise InputError(f"{output} is a folder, or is named twice. Give each output a file of its own.")
