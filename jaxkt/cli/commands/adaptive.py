"""The command that chooses each student's next item."""

from pathlib import Path
from typing import Annotated

import typer

from jaxkt.cli.data_options import Reader, with_data_options
from jaxkt.cli.model_options import (
    Folder,
    History,
    ModelCode,
    Out,
    Seed,
    given,
    open_model,
    read_for,
    require_table_path,
    write_output,
)
from jaxkt.errors import InputError


def register(app: typer.Typer) -> None:
    app.command("next")(next_items)


def _rule(panel: str, metavar: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


@with_data_options
def next_items(
    folder: Folder,
    out: Out,
    reader: Reader,
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="The test's answers so far.")] = None,
    history: History = None,
    criterion: Annotated[str | None, _rule("Choosing", "NAME", "information, fisher or success.")] = None,
    success: Annotated[float | None, _rule("Choosing", "P", "Aim at this chance of a right answer.")] = None,
    among: Annotated[list[str] | None, _rule("Choosing", "ITEM", "An item of the bank; repeatable.")] = None,
    exclude: Annotated[
        list[str] | None, _rule("Choosing", "ITEM", "An item to leave out; repeatable.")
    ] = None,
    content: Annotated[list[str] | None, _rule("Choosing", "SKILL=SHARE", "Repeatable; or even.")] = None,
    top: Annotated[int | None, _rule("Choosing", "N", "Choose at random among the best N.")] = None,
    exposure: Annotated[
        float | None, _rule("Choosing", "P", "The most students, as a share, for an item.")
    ] = None,
    length: Annotated[int | None, _rule("Stopping", "N", "The most items.")] = None,
    least: Annotated[int | None, _rule("Stopping", "N", "The fewest items.")] = None,
    precision: Annotated[float | None, _rule("Stopping", "SD", "The sd of P(correct) over the bank.")] = None,
    ability_sd: Annotated[float | None, _rule("Stopping", "SD", "The sd of the ability.")] = None,
    mastered_at: Annotated[float | None, _rule("Stopping", "P", "The pass mark on the whole bank.")] = None,
    confidence: Annotated[float | None, _rule("Stopping", "P", "Of passing or failing: 0.95.")] = None,
    seed: Seed = 0,
    model_code: ModelCode = None,
) -> None:
    """Write each student's next item, or why their test is over."""
    require_table_path(out, data, history)
    rules = given(
        criterion=criterion,
        success=success,
        among=among,
        exclude=exclude,
        content=_shares(content),
        top=top,
        exposure=exposure,
        length=length,
        least=least,
        precision=precision,
        ability_sd=ability_sd,
        mastered_at=mastered_at,
        confidence=confidence,
    )
    fitted = open_model(folder, model_code)
    answers, earlier = read_for(fitted, reader, data, history)
    table = fitted.next_items(answers, earlier, seed=seed, **rules)
    write_output(table, out)
    for reason, count in table["stopped"].drop_nulls().value_counts(sort=True).rows():
        typer.echo(f"{count:,} student(s) get no item: {reason}.", err=True)


def _shares(content: list[str] | None) -> dict[str, float] | str | None:
    if not content:
        return None
    if content == ["even"]:
        return "even"
    try:
        return {skill: float(share) for skill, _, share in (one.rpartition("=") for one in content)}
    except ValueError:
        raise InputError(f"--content takes SKILL=SHARE, as fractions=0.4, or even; not {content}.") from None
