"""The commands that train."""

import pkgutil
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxkt
import llm_bottleneck
from jaxkt import InputError
from jaxkt.extension import Reader, allow_local_modules, parse_settings, with_data_options
from llm_bottleneck.extra import require_extra
from llm_bottleneck.options import Data, Settings

app = typer.Typer()

_TEACHERS = (
    "A table of summaries, a saved model, a filter such as bkt, or arithmetic for its exact posterior."
)
Out = Annotated[Path, typer.Option(metavar="DIR", help="The run's folder. Repeat the command to resume.")]
Start = Annotated[
    str | None,
    typer.Option("--model", metavar="NAME", help="A language model's hub name or folder, or an earlier run."),
]
Config = Annotated[
    str | None, typer.Option(metavar="FILE", help="A TOML file of settings, or cpu, paper or paper-steering.")
]
Valid = Annotated[Path | None, typer.Option(metavar="DATA", help="By default, a tenth of DATA's students.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The seed of everything random.")]


@app.command()
@with_data_options
def train_decoder(
    data: Data,
    reader: Reader,
    out: Out,
    teacher: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{_TEACHERS} By default, the encoder.")
    ] = None,
    model: Start = None,
    config: Config = None,
    valid: Valid = None,
    settings: Settings = None,
    seed: Seed = None,
) -> None:
    """Teach the decoder to predict answers from summaries."""
    _train("train-decoder", reader, data, valid, out, model, config, settings, seed, teacher=teacher)


@app.command()
@with_data_options
def warm_start(
    data: Data,
    reader: Reader,
    out: Out,
    teacher: Annotated[str, typer.Option(metavar="NAME", help=_TEACHERS)],
    model: Start = None,
    config: Config = None,
    valid: Valid = None,
    settings: Settings = None,
    seed: Seed = None,
) -> None:
    """Teach the encoder to imitate a teacher's summaries."""
    _train("warm-start", reader, data, valid, out, model, config, settings, seed, teacher=teacher)


@app.command()
@with_data_options
def train_encoder(
    data: Data,
    reader: Reader,
    out: Out,
    reward: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=WEIGHT",
            help="accuracy, log_likelihood, reconstruction, length, format, mention or MODULE:FUNCTION; "
            "repeatable. These replace the configuration's.",
        ),
    ] = None,
    model: Start = None,
    config: Config = None,
    valid: Valid = None,
    settings: Settings = None,
    seed: Seed = None,
) -> None:
    """Teach the encoder by GRPO, against a frozen decoder."""
    rewards = {"rewards": dict(map(_weighted_reward, reward))} if reward else {}
    _train("train-encoder", reader, data, valid, out, model, config, settings, seed, **rewards)


def _train(
    stage: str,
    reader: Reader,
    data: Path,
    valid: Path | None,
    out: Path,
    model: str | None,
    config: str | None,
    settings: Sequence[str] | None,
    seed: int | None,
    **stage_options: Any,
) -> None:
    require_extra("torch", "transformers", "peft")
    from llm_bottleneck.training.config import TABLES, read_config

    tables = read_config(config)
    given = parse_settings(settings)
    names = {setting.name for setting in fields(TABLES[stage])}
    training = {key: given.pop(key) for key in list(given) if key.replace("-", "_") in names}
    try:
        start = _start(model, tables["bottleneck"], given)
    except InputError as error:
        hint = (
            f" Those of training are: {', '.join(sorted(names))}." if "has no setting" in str(error) else ""
        )
        raise InputError(f"{error}{hint}") from error
    answers = reader(data, start.needed_columns)
    held_out = reader.if_given(valid, start.needed_columns)
    chosen = tables[stage] | training | ({} if seed is None else {"seed": seed}) | stage_options
    train = getattr(llm_bottleneck, stage.replace("-", "_"))
    train(start, answers, out, valid=held_out, **chosen)
    typer.echo(f"Saved the bottleneck in {out}.", err=True)


def _start(model: str | None, configured: dict[str, Any], given: dict[str, str]) -> Any:
    """An earlier run's settings stand in place of the configuration's, and --set changes either."""
    from jaxkt.extension import build, is_saved_model

    if model is None or not is_saved_model(model):
        return build("lbm", configured | given | ({} if model is None else {"model": model}))
    fitted: Any = jaxkt.load(model)
    if not hasattr(fitted, "summarize"):
        raise InputError(f"{model} is a saved model, but not an lbm. Give a bottleneck or a language model.")
    return build(replace(fitted.model, belief=fitted.belief), given)


def _weighted_reward(text: str) -> tuple[Any, float]:
    name, equals, weight = text.partition("=")
    allow_local_modules(name)
    try:
        return pkgutil.resolve_name(name) if ":" in name else name, float(weight) if equals else 1.0
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot use --reward {text}: {error}. Give NAME=WEIGHT.") from error
