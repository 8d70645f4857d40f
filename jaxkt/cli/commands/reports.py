"""Commands that audit a model, and the report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import jaxkt
from jaxkt.cli.data_options import Reader, with_data_options
from jaxkt.cli.model_options import (
    Data,
    Folder,
    History,
    MasteredAt,
    ModelCode,
    Out,
    Seed,
    allow_local_modules,
    given,
    open_model,
    read_for,
    require_table_path,
    write_output,
)
from jaxkt.errors import InputError

if TYPE_CHECKING:
    import polars as pl

By = Annotated[str, typer.Option(metavar="GROUP", help="A student group, such as gender.")]
Reference = Annotated[
    str | None, typer.Option(metavar="VALUE", help="The group to compare with: the largest.")
]
Unknown = Annotated[
    list[str] | None, typer.Option(metavar="VALUE", help="A value that stands for no group; repeatable.")
]


def register(app: typer.Typer) -> None:
    for command in (report, fairness, calibration, dif):
        app.command()(command)


@with_data_options
def report(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A saved model; without one, bkt is fitted.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="Where to write the page.")],
    reader: Reader,
    data: Annotated[Path | None, typer.Argument(metavar="DATA", help="A file of answers.")] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="GROUP", help="Check fairness by this; repeatable.")
    ] = None,
    unknown: Unknown = None,
    mastered_at: MasteredAt = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The page's heading.")] = None,
    model_code: Annotated[
        str | None,
        typer.Option(
            "--model", metavar="NAME", help="The model to fit, or the code of a saved filter of your own."
        ),
    ] = None,
) -> None:
    """Write a page for teachers: who knows what, who needs help, and how far to trust the model."""
    from jaxkt.reporting import pages

    pages.require_page_path(out)
    if data is None:
        from jaxkt.api import factory
        from jaxkt.api.storage.model_folder import MODEL

        if (folder / MODEL.manifest).is_file():
            raise InputError(f"{folder} is a saved model. Give the answers too: jaxkt report DIR DATA.")
        allow_local_modules(model_code)
        model = factory.build(model_code or "bkt")
        answers = reader.whole(folder, model.needed_columns)
        fitted = jaxkt.fit(model, answers)
    else:
        fitted = open_model(folder, model_code)
        (answers,) = read_for(fitted, reader, data)
    pages.report(fitted, answers, out, **given(by=by, unknown=unknown, mastered_at=mastered_at, title=title))
    typer.echo(f"Wrote the report to {out}.", err=True)


@with_data_options
def fairness(
    folder: Folder,
    data: Data,
    by: By,
    out: Out,
    reader: Reader,
    reference: Reference = None,
    unknown: Unknown = None,
    permutations: Annotated[int, typer.Option(metavar="N", help="Reshuffles of the students.")] = 999,
    history: History = None,
    seed: Seed = 0,
    model_code: ModelCode = None,
) -> None:
    """Write each group's scores, and its ABROCA and MADD beside those of chance."""
    require_table_path(out, data, history)
    fitted = open_model(folder, model_code)
    test, earlier = read_for(fitted, reader, data, history)
    groups = given(reference=reference, unknown=unknown)
    table = jaxkt.fairness(fitted, test, by, permutations=permutations, seed=seed, history=earlier, **groups)
    _write_by_group(table, out)


@with_data_options
def calibration(
    folder: Folder,
    data: Data,
    out: Out,
    reader: Reader,
    by: Annotated[str | None, typer.Option(metavar="GROUP", help="One curve for each of its values.")] = None,
    unknown: Unknown = None,
    bins: Annotated[int, typer.Option(metavar="N", help="Of P(correct).")] = 10,
    history: History = None,
    model_code: ModelCode = None,
) -> None:
    """Write a reliability curve: the share of right answers at each predicted chance."""
    require_table_path(out, data, history)
    fitted = open_model(folder, model_code)
    test, earlier = read_for(fitted, reader, data, history)
    table = jaxkt.calibration(fitted, test, by, bins=bins, unknown=unknown or (), history=earlier)
    if by is None:
        write_output(table, out)
    else:
        _write_by_group(table, out)


@with_data_options
def dif(
    data: Data, by: By, out: Out, reader: Reader, reference: Reference = None, unknown: Unknown = None
) -> None:
    """Write which items go differently for equally able students of two groups."""
    require_table_path(out, data)
    table = jaxkt.dif(reader.whole(data), by, reference=reference, unknown=unknown or ())
    _write_by_group(table, out)
    typer.echo(f"Flagged {table['flagged'].sum():,} of {table['flagged'].count():,}; chance alone flags 5%.")


def _write_by_group(table: "pl.DataFrame", out: Path) -> None:
    write_output(table, out)
    if count := table["unknown_students"][0]:
        typer.echo(f"{count:,} student(s) of no known group were left out.", err=True)
    notes = table.drop_nulls("note").group_by("group", "note", maintain_order=True).len()
    for group, note, rows in notes.rows():
        typer.echo(f"{rows:,} row(s) of the group {group!r} have no figures: {note}.", err=True)
