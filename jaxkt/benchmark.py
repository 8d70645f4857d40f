"""Answers a second on this machine's devices, for simulated students.

`python -m jaxkt.benchmark` needs only NumPy, JAX, Flax, Optax, NumPyro and Orbax.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from jaxkt.api.factory import build
from jaxkt.api.fit import fit
from jaxkt.api.model import FittedModel, Model
from jaxkt.api.posterior import posterior
from jaxkt.api.registry import BUILT_IN, find
from jaxkt.batching.devices import Devices
from jaxkt.core.interface import Filter
from jaxkt.data.responses import Responses
from jaxkt.errors import FitWarning, InputError
from jaxkt.simulation import BKTStudents

ANSWERS_ON_A_CPU = 200_000
ANSWERS_A_STUDENT = 100
FEWEST_ANSWERS = 10 * ANSWERS_A_STUDENT
SKILLS = 5
ITEMS_A_SKILL = 200
DRAWS = 1000
COLUMNS = ("model", "device", "fit", "passes", "first_fit_seconds", "predict", "first_predict_seconds")

Result = TypeVar("Result")


def measure(models: Sequence[str] = (), answers: int | None = None) -> Iterator[dict[str, Any]]:
    """For each model, the answers a second in a pass of its `fit` and in `predict`, once compiled.

    The last row is BKT under `DRAWS` posterior draws, and counts an answer once for each.
    """
    answers = ANSWERS_ON_A_CPU * Devices.local().width if answers is None else answers
    if answers < FEWEST_ANSWERS:
        raise InputError(f"A benchmark needs at least {FEWEST_ANSWERS:,} answers, not {answers:,}.")
    chosen = models or [name for name in BUILT_IN if issubclass(find(name), Filter)]
    built = {name: _for_one_epoch(name) for name in chosen}
    students = BKTStudents(
        students=answers // ANSWERS_A_STUDENT,
        skills=SKILLS,
        answers=ANSWERS_A_STUDENT // SKILLS,
        items_a_skill=ITEMS_A_SKILL,
    )
    data = students.simulate().data
    for name, model in built.items():
        yield {"model": name, **_of_model(model, data)}
    drawn = posterior(_fitted("bkt", data), data, draws=DRAWS, progress=False)
    yield {
        "model": f"bkt, {DRAWS:,} draws",
        "device": str(Devices.local()),
        **_of_predictions(drawn, data, DRAWS),
    }


def lines(rows: Iterator[dict[str, Any]]) -> Iterator[str]:
    """A Markdown table, a line as soon as it is measured."""
    yield "| Model | Device | Fit, answers/s | Passes | First fit, s | Predict, answers/s | First call, s |"
    yield "|---" * len(COLUMNS) + "|"
    for row in rows:
        cells = (row.get(name, "") for name in COLUMNS)
        yield "| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells) + " |"


def _for_one_epoch(name: str) -> Model:
    return build(name, {"max_epochs": 1} if hasattr(find(name), "max_epochs") else {})


def _of_model(model: Model, data: Responses) -> dict[str, Any]:
    fitted, first, later = _twice(lambda: _fitted(model, data))
    assert fitted.summary is not None
    passes = fitted.summary.passes
    figures = {
        "fit": round(passes * len(data) / later),
        "passes": passes,
        "first_fit_seconds": round(first, 1),
    }
    return {"device": fitted.summary.device, **figures, **_of_predictions(fitted, data)}


def _of_predictions(fitted: FittedModel, data: Responses, draws: int = 1) -> dict[str, Any]:
    _, first, later = _twice(lambda: fitted.predict(data))
    return {"predict": round(draws * len(data) / later), "first_predict_seconds": round(first, 1)}


def _fitted(model: Model | str, data: Responses) -> FittedModel:
    # With a token set of validation students, an epoch is one pass over all the answers.
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return fit(model, data, data.take(data.student == 0), progress=False)


def _twice(work: Callable[[], Result]) -> tuple[Result, float, float]:
    """The result, and the seconds of a first and a second call."""
    start = time.perf_counter()
    work()
    middle = time.perf_counter()
    result = work()
    return result, middle - start, time.perf_counter() - middle


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default, every built-in filter")
    parser.add_argument("--answers", type=int)
    arguments = parser.parse_args()
    for line in lines(measure(arguments.models, arguments.answers)):
        print(line, flush=True)
