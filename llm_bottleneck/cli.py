"""The `llm-bottleneck` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxkt
import llm_bottleneck
from jaxkt import InputError
from jaxkt.extension import (
    Reader,
    build_models,
    parse_settings,
    print_model_counts,
    require_table_path,
    run_commands,
    with_data_options,
    write_output,
)
from llm_bottleneck.options import Data, Settings
from llm_bottleneck.training.commands import app as training_app

if TYPE_CHECKING:
    import polars as pl

    from llm_bottleneck.bottleneck import FittedBottleneck

app = typer.Typer(
    help="Summarise students in words, and predict their answers from the words alone.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(training_app)

ModelName = Annotated[
    str | None,
    typer.Option("--model", metavar="NAME", help="A language model's hub name or folder, or a saved lbm."),
]
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A .csv, .tsv or .parquet file; by default, JSON lines.")
]
Seed = Annotated[int, typer.Option(metavar="N", help="The seed of everything random.")]
Estimate = Annotated[bool, typer.Option("--estimate", help="Send nothing; print the tokens it would take.")]


@app.command()
@with_data_options
def summarize(
    data: Data,
    reader: Reader,
    model: ModelName = None,
    out: Out = None,
    seen: Annotated[
        int | None, typer.Option(metavar="X", help="Read only the first X answers of each.")
    ] = None,
    earlier: Annotated[Path | None, typer.Option(metavar="FILE", help="Summaries to revise by DATA.")] = None,
    settings: Settings = None,
    seed: Seed = 0,
    estimate: Estimate = False,
) -> None:
    """Write a summary of each student."""
    if out is not None:
        require_table_path(out, data, earlier)
    bottleneck = _bottleneck(model, settings, seed)
    answers = reader(data, bottleneck.model.needed_columns)
    _report(bottleneck, bottleneck.summarize(answers, seen, earlier=earlier, dry=estimate), out, estimate)


@app.command()
def decode(
    summaries: Annotated[
        Path | None, typer.Argument(metavar="[SUMMARIES]", help="A table with student and summary columns.")
    ] = None,
    summary: Annotated[str | None, typer.Option(metavar="TEXT", help="One summary, in its place.")] = None,
    question: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A question; repeatable.")
    ] = None,
    questions: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of items and text.")] = None,
    model: ModelName = None,
    out: Out = None,
    settings: Settings = None,
    estimate: Estimate = False,
) -> None:
    """Write P(correct) on each question, from each summary alone."""
    import polars as pl

    from llm_bottleneck.encoders.given import read_questions, read_texts

    if (summaries is None) == (summary is None) or (questions is None) == (not question):
        raise InputError(
            "Give either a table of summaries or --summary, and either --question or --questions."
        )
    if out is not None:
        require_table_path(out, summaries, questions)
    by_student = read_texts(summaries, "summaries") if summary is None else {"": summary}
    bottleneck = _bottleneck(model, settings, 0)
    by_item = read_questions(questions, bottleneck.model.shows_skills) if questions else {}
    asked = [*(question or ()), *by_item.values()]
    chances = bottleneck.decode_all(list(by_student.values()), asked, dry=estimate)
    texts = question or [one.text for one in by_item.values()]
    table = pl.DataFrame({**({"item": list(by_item)} if by_item else {}), "question": texts})
    if summary is None:
        students = pl.DataFrame({"student": list(by_student)}, {"student": pl.String})
        table = students.join(table, how="cross", maintain_order="left_right")
    _report(bottleneck, table.with_columns(p_correct=chances.ravel()), out, estimate)


@app.command()
@with_data_options
def estimate(
    data: Data,
    reader: Reader,
    test: Annotated[Path | None, typer.Option(metavar="DATA", help="By default, a fifth of DATA.")] = None,
    models: Annotated[str, typer.Option(metavar="A,B", help="lbm, direct or both.")] = "lbm,direct",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="MODEL.KEY=VALUE", help="A setting; repeatable.")
    ] = None,
    protocol: Annotated[str | None, typer.Option(metavar="NAME", help="As for jaxkt compare.")] = None,
    seen: Annotated[int | None, typer.Option(metavar="X", help="As for jaxkt compare.")] = None,
    targets: Annotated[int | None, typer.Option(metavar="Y", help="As for jaxkt compare.")] = None,
    seed: Seed = 0,
) -> None:
    """Print the requests and tokens that `jaxkt compare` would take with these options. Nothing is sent."""
    built = build_models(models, parse_settings(settings))
    columns = [name for model in built.values() for name in model.needed_columns]
    answers = reader(data, columns)
    if test is None:
        train, scored = answers.split(seed=seed)
    else:
        train = answers
        scored = reader(test, columns)
    rule = {"protocol": protocol, "seen": seen, "targets": targets, "seed": seed}
    paid = {name: model for name, model in built.items() if hasattr(model, "estimate")}
    if not paid:
        raise InputError(f"None of {models} is a language model, so none takes tokens. Name lbm or direct.")
    costs = [{"model": name, **model.estimate(scored, train, **rule)} for name, model in paid.items()]
    typer.echo(json.dumps(costs, indent=2))


@app.command()
def judge(
    summaries: Annotated[
        Path, typer.Argument(metavar="SUMMARIES", help="A table of students and summaries.")
    ],
    states: Annotated[Path, typer.Option(metavar="FILE", help="The simulator's table of true states.")],
    by: Annotated[
        str,
        typer.Option(
            metavar="HOW",
            help="rubric: --model marks each summary. "
            "decoder: how far --model's predictions from it are from those of the true state.",
        ),
    ] = "rubric",
    model: ModelName = None,
    out: Out = None,
    settings: Settings = None,
    questions: Annotated[int, typer.Option(metavar="N", help="decoder: how many to ask.")] = 40,
    rule: Annotated[str, typer.Option(metavar="NAME", help="decoder: the simulator's rule.")] = "in-order",
    seed: Seed = 0,
) -> None:
    """Score summaries of simulated students against their true states."""
    if out is not None:
        require_table_path(out, summaries, states)
    if by == "rubric":
        chosen = parse_settings(settings) | ({} if model is None else {"model": model})
        table = llm_bottleneck.judge(summaries, states, **chosen)
        label = "Model-labelled means"
    elif by == "decoder":
        bottleneck = _bottleneck(model, settings, seed)
        table = llm_bottleneck.state_distance(
            bottleneck, summaries, states, questions=questions, rule=rule, seed=seed
        )
        label = "Means"
    else:
        raise InputError(f"--by takes rubric or decoder, not {by!r}.")
    _emit(table, out)
    means = {column.name: column.mean() for column in table if column.dtype.is_float()}
    listed = "; ".join(
        f"{name.replace('_', ' ')} {mean:.3f}" for name, mean in means.items() if mean is not None
    )
    typer.echo(f"{label}: {listed}.", err=True)


def _bottleneck(model: str | None, settings: list[str] | None, seed: int) -> "FittedBottleneck":
    from jaxkt.extension import build, is_saved_model

    chosen = parse_settings(settings)
    if model is None or not is_saved_model(model):
        built: Any = build("lbm", chosen | ({} if model is None else {"model": model}))
        if built.calibrate:
            raise InputError(
                "calibrate needs training students. Use jaxkt fit, and give its folder as --model."
            )
        return built.prepared(None, None, seed)
    fitted = jaxkt.load(model)
    if chosen or not hasattr(fitted, "summarize"):
        raise InputError(
            f"{model} is a saved model, so it must be an lbm, and its settings cannot be changed."
        )
    return fitted


def _report(bottleneck: "FittedBottleneck", table: "pl.DataFrame", out: Path | None, estimated: bool) -> None:
    from llm_bottleneck.settings import cost_of

    if estimated:
        typer.echo(json.dumps(cost_of(bottleneck.usage), indent=2))
        return
    _emit(table, out)
    print_model_counts("lbm", bottleneck.usage)


def _emit(table: "pl.DataFrame", out: Path | None) -> None:
    if out is None:
        typer.echo(table.write_ndjson(), nl=False)
    else:
        write_output(table, out)


def main() -> None:
    run_commands(app)
