"""Commands for analysing a test."""

from typing import Annotated

import typer

from jaxkt.cli.counts import print_audit
from jaxkt.cli.data_options import Reader, with_data_options
from jaxkt.cli.model_options import (
    Data,
    Folder,
    History,
    ModelCode,
    Out,
    open_for,
    open_model,
    read_for,
    require_table_path,
    write_output,
)


def register(app: typer.Typer) -> None:
    for command in (abilities, item_fit, information):
        app.command()(command)


@with_data_options
def abilities(
    folder: Folder,
    data: Data,
    out: Out,
    reader: Reader,
    history: History = None,
    model_code: ModelCode = None,
) -> None:
    """Write each student's ability and its error, and print the reliability."""
    from jaxkt.analysis.psychometrics import reliability

    require_table_path(out, data, history)
    fitted = open_model(folder, model_code)
    answers, earlier = open_for(fitted, reader, data, history)
    table = fitted.abilities(answers, earlier)
    write_output(table, out)
    print_audit(fitted, answers)
    if answers.n_students > 1:
        shares = reliability(table)
        for name, share in shares.items() if isinstance(shares, dict) else [("ability", shares)]:
            typer.echo(f"reliability of {name}: {share:.3f}")


@with_data_options
def item_fit(folder: Folder, data: Data, out: Out, reader: Reader, model_code: ModelCode = None) -> None:
    """Write how well each item follows the model."""
    require_table_path(out, data)
    fitted = open_model(folder, model_code)
    (answers,) = read_for(fitted, reader, data)
    write_output(fitted.item_fit(answers), out)
    print_audit(fitted, answers)


def information(
    folder: Folder,
    out: Out,
    by_item: Annotated[bool, typer.Option("--by-item", help="Each item's, not the whole test's.")] = False,
    model_code: ModelCode = None,
) -> None:
    """Write the test's information at abilities from -4 to 4."""
    require_table_path(out)
    fitted = open_model(folder, model_code)
    write_output(fitted.item_information() if by_item else fitted.test_information(), out)
