"""The `jaxkt` command."""

import gc
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from platformdirs import user_cache_path

import jaxkt
from jaxkt.cli.commands import (
    adaptive,
    benchmark,
    data,
    models,
    psychometrics,
    reports,
    scores,
    simulation,
    uncertainty,
)
from jaxkt.data.report import DataWarning
from jaxkt.errors import FitError, FitWarning, InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for group in (data, models, psychometrics, scores, uncertainty, adaptive, reports, simulation, benchmark):
    group.register(app)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"jaxkt {jaxkt.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Knowledge tracing: what each student knows, how sure that is, and what they will get right next."""


def run_commands(commands: typer.Typer) -> None:
    """Run a command line so that bad input ends in one message and exit status 2."""
    show_warning = warnings.showwarning

    def show_plainly(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, FitWarning | DataWarning):
            typer.echo(f"Note: {message}", err=True)
        else:
            show_warning(message, category, *place, **more)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_plainly  # type: ignore[assignment]
            commands()
    except (InputError, FitError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)


def _cache_compiled_code() -> None:
    """JAX reads these when it is imported. The user's own values win."""
    folder = user_cache_path("jaxkt") / "compiled"
    # JAX cannot write to a bounded cache that it once filled without a bound, as the user's own may be.
    if os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder)) == str(folder):
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(512 << 20))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    # The cache only saves time, so one that cannot be read or written is no cause for alarm.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def main() -> None:
    _cache_compiled_code()
    # Importing JAX makes very many objects that last, which a short run need not search for garbage.
    gc.set_threshold(100_000)
    run_commands(app)
