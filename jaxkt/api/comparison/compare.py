"""`evaluate` and `compare`."""

import json
import os
import traceback
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.api.comparison.runs import Split
from jaxkt.api.comparison.tuning import tuned
from jaxkt.api.factory import build
from jaxkt.api.model import FittedModel, Model
from jaxkt.api.registry import display_name
from jaxkt.api.streams import sum_of_counts
from jaxkt.data.responses import Answers, Responses
from jaxkt.data.stream.parts import beside
from jaxkt.errors import FitError, FitWarning, InputError
from jaxkt.evaluation.protocols import Predictor, Protocol
from jaxkt.evaluation.scores import (
    Evaluation,
    Predicted,
    require_probabilities,
    score,
    score_parts,
    scored_rows,
)
from jaxkt.settings import require_seed
from jaxkt.simulation.ceilings import ceiling_predictions

if TYPE_CHECKING:
    import polars as pl


def evaluate(
    model: Predictor,
    test: Any,
    history: Any = None,
    *,
    protocol: str | None = None,
    seen: int | None = None,
    targets: int | None = None,
    seed: int = 0,
) -> Evaluation:
    """AUC, log-loss, Brier score, accuracy and calibration error, each with a 95% interval over students.

    Beside them are the `majority_rate`, and on simulated students whose exact Bayes predictor is known, its
    scores (`ceiling_auc`, ...). For a `Stream`, `auc_error` is the most by which the AUC can be off.

    Args:
        model: a fitted model, or any `Predictor`.
        history: earlier answers of the test students.
        protocol, seen, targets: see `Protocol`.
    """
    require_seed(seed)
    if not hasattr(model, "probabilities"):
        raise InputError(f"Cannot evaluate {model!r}, which is not fitted. Pass the result of jaxkt.fit.")
    if isinstance(model, FittedModel):
        test, history = model.open(test, history)
        protocol = protocol or model.model.default_protocol
    rule = Protocol.of(protocol or "next", seen, targets).over(test)
    counts: dict[str, Any] = {}

    def predicted(part: Responses, earlier: Responses | None) -> Predicted:
        p = rule.predict(model, part, earlier)
        if isinstance(model, FittedModel):
            counts.update(sum_of_counts(counts, model.audit(part.take(scored_rows(part, rule)))))
        return Predicted(part, {"The model": p}, ceiling_predictions(part, earlier, rule))

    parts = (predicted(part, earlier) for part, earlier in beside(test, history))
    (evaluation,) = score_parts(test, parts, rule, seed).values()
    evaluation.update(counts)
    return evaluation


def compare(
    models: Sequence[Any] | Mapping[str, Any],
    train: Any,
    test: Any = None,
    *,
    folds: int | None = None,
    seeds: int = 1,
    tune: int = 0,
    resume: str | os.PathLike[str] | None = None,
    predictions: Mapping[str, Any] | None = None,
    history: Any = None,
    protocol: str | None = None,
    seen: int | None = None,
    targets: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> "pl.DataFrame":
    """Fit each model on the same students and score it on the same answers. One row a model.

    Besides the columns of `evaluate`, `auc_gap`, `log_loss_gap` and `accuracy_gap` are paired differences
    from the model with the lowest log-loss, and `fit_seconds` is the time of one fit, compilation included.
    A model that fails has an `error` in place of its scores; only if all do is that raised.

    Args:
        models: names, filters or models; as a mapping, under labels of your own.
        test: by default, a fifth of the students in `train`.
        folds: in place of `test`, score every student once, by models fitted on the other folds.
        seeds: fit each model this many times, from `seed` on, and average its metrics.
        tune: try this many settings of each model, on a fifth of each fold's training students.
        resume: a folder in which each finished run is kept, and from which it is taken the next time.
        predictions: by label, other tools' predictions of the answers scored; see `read_predictions`.
    """
    require_seed(seed)
    _require_count("seeds", seeds, least=1)
    _require_count("tune", tune, least=0)
    built = _labelled(models) if models or not predictions else {}
    # A model that names a protocol of its own may be unable to follow another.
    special = {model.default_protocol for model in built.values()} - {"next"}
    rule = Protocol.of(protocol or min(special, default="next"), seen, targets)
    train, test, history = (_read(source, built) for source in (train, test, history))
    if folds is not None and test is not None:
        raise InputError("Give either test data or a number of folds, not both.")
    if folds is None and test is None:
        train, test = train.split(0.2, seed)
    # Only the training students are streamed, as every model's predictions are kept for pairing.
    scored = (train if test is None else test).load()
    ((_, history),) = beside(scored, history)
    rows = scored_rows(scored, rule)

    outside = _outside_predictions(predictions, scored, rows, taken=built)
    folder = None if resume is None else Path(resume).expanduser()
    if folder is not None and folder.is_file():
        raise InputError(f"{resume} is a file. Give a folder in which to keep the results.")
    parts = [(train, scored)] if folds is None else train.folds(folds, seed)
    splits = [Split(fitting, held_out.load(), history, rule, folder, progress) for fitting, held_out in parts]

    predicted = {}
    facts = {}
    failures = {}
    for label, model in built.items():
        try:
            predicted[label], facts[label] = _results(
                model, splits, scored, rows, range(seed, seed + seeds), tune
            )
        except Exception as error:
            failures[label] = error
            facts[label] = {"error": str(error) or repr(error), "error_kind": type(error).__name__}
    predicted |= outside
    _report_failures(failures, anything_scored=bool(predicted))
    evaluations = score(scored, predicted, rule, seed, ceiling_predictions(scored, history, rule))
    return _comparison_table([*built, *outside], evaluations, facts)


def _require_count(name: str, count: Any, least: int) -> None:
    if not isinstance(count, int | np.integer) or count < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {count!r}.")


def _comparison_table(
    labels: Sequence[str], evaluations: Mapping[str, Evaluation], facts: Mapping[str, Mapping[str, Any]]
) -> "pl.DataFrame":
    import polars as pl

    no_facts = dict.fromkeys(["fit_seconds", "converged", "error", "error_kind"])
    rows = [
        {"model": label, **evaluations.get(label, {}), **no_facts, **facts.get(label, {})} for label in labels
    ]
    # The columns take their order from a model that has them all.
    order = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    return pl.DataFrame(rows, infer_schema_length=None).select(*order)


def _report_failures(failures: Mapping[str, Exception], anything_scored: bool) -> None:
    """Each failure is a warning. But if there is nothing to show, the first is raised."""
    raised = None if anything_scored else next(iter(failures))
    for label, failure in failures.items():
        if label != raised:
            warnings.warn(f"{label} failed, and has no scores: {_cause(failure)}", FitWarning, stacklevel=3)
    if raised is not None:
        raise failures[raised]


def _cause(error: Exception) -> str:
    """Any other error than ours is a bug, perhaps in the user's own filter, which its traceback shows."""
    if isinstance(error, InputError | FitError):
        return str(error)
    return f"{error!r}\n{''.join(traceback.format_exception(error))}"


def _results(
    model: Model, splits: Sequence[Split], scored: Responses, rows: np.ndarray, seeds: range, trials: int
) -> tuple[np.ndarray, dict[str, Any]]:
    """`[seeds, answers]` predictions, and what else there is to say of the fits."""
    p = np.full((len(seeds), len(scored)), np.nan)
    runs = []
    tuned_settings = []
    counts: dict[str, Any] = {}
    for split in splits:
        in_split = np.isin(scored.student, split.test.student[split.test.starts])
        if not rows[in_split].any():
            continue
        best, settings = tuned(model, split, trials, seeds[0]) if trials else (model, {})
        tuned_settings.append(settings)
        by_seed = [split.run(best, seed) for seed in seeds]
        p[:, in_split] = [run.p for run in by_seed]
        counts = sum_of_counts(counts, by_seed[0].counts)
        runs += by_seed
    facts = {
        "fit_seconds": float(np.mean([run.fit_seconds for run in runs])),
        "converged": all(run.converged for run in runs),
        **counts,
    }
    if trials:
        facts["tuned"] = json.dumps(tuned_settings)
    return p, facts


def _outside_predictions(
    sources: Any, data: Responses, rows: np.ndarray, taken: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    if sources is None:
        return {}
    from jaxkt.data.readers.predictions import read_predictions

    if not isinstance(sources, Mapping):
        raise InputError("predictions maps a label to a file, a table or an array, as {'mine': 'mine.csv'}.")
    read = {}
    for label, source in sources.items():
        if label in taken:
            raise InputError(f"Both a model and some predictions are called {label!r}. Rename one.")
        read[label] = read_predictions(source, data, rows)
        require_probabilities(label, data, read[label], rows)
    return read


def _labelled(models: Sequence[Any] | Mapping[str, Any]) -> dict[str, Model]:
    if isinstance(models, str):
        models = [name.strip() for name in models.split(",")]
    if not models:
        raise InputError("Name at least one model to compare.")
    if isinstance(models, Mapping):
        return {label: build(choice) for label, choice in models.items()}
    labelled = {}
    repeats: Counter[str] = Counter()
    for choice in models:
        model = build(choice)
        label = choice if isinstance(choice, str) else display_name(model)
        repeats[label] += 1
        labelled[label if repeats[label] == 1 else f"{label} ({repeats[label]})"] = model
    return labelled


def _read(source: Any, models: Mapping[str, Model]) -> Any:
    if source is None or isinstance(source, Answers):
        return source
    from jaxkt.data.readers.read import read

    return read(source, columns=sorted({name for model in models.values() for name in model.needed_columns}))
