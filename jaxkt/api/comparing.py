"""`evaluate` and `compare`."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.api.model import FittedModel, Model
from jaxkt.api.registry import build, display_name
from jaxkt.api.training import fit
from jaxkt.data.responses import Responses
from jaxkt.errors import InputError
from jaxkt.evaluation.protocols import Predictor, Protocol
from jaxkt.evaluation.scoring import Evaluation, score, scored_rows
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
    scores (`ceiling_auc`, ...).

    Args:
        model: a fitted model, or any `Predictor`.
        history: earlier answers of the test students.
        protocol, seen, targets: see `Protocol`.
    """
    require_seed(seed)
    if not hasattr(model, "probabilities"):
        raise InputError(f"Cannot evaluate {model!r}, which is not fitted. Pass the result of jaxkt.fit.")
    if isinstance(model, FittedModel):
        (test, history), protocol = model.read(test, history), protocol or model.model.default_protocol
    rule = Protocol.of(protocol or "next", seen, targets)
    rows = scored_rows(test, rule)
    predictions = {"The model": rule.predict(model, test, history)}
    (evaluation,) = score(test, predictions, rule, seed, ceiling_predictions(test, history, rule)).values()
    if isinstance(model, FittedModel):
        evaluation.update(model.audit(test.take(rows)))
    return evaluation


def compare(
    models: Sequence[Any] | Mapping[str, Any],
    train: Any,
    test: Any = None,
    *,
    folds: int | None = None,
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

    Args:
        models: names, filters or models; as a mapping, under labels of your own.
        test: by default, a fifth of the students in `train`.
        folds: in place of `test`, score every student once, by models fitted on the other folds.
    """
    import polars as pl

    require_seed(seed)
    built = _labelled(models)
    defaults = {model.default_protocol for model in built.values()}
    # A model that names a protocol of its own may be unable to follow another.
    rule = Protocol.of(protocol or min(defaults - {"next"}, default="next"), seen, targets)
    train, test, history = (_read(source, built) for source in (train, test, history))
    if folds is not None and test is not None:
        raise InputError("Give either test data or a number of folds, not both.")
    if folds is None and test is None:
        train, test = train.split(0.2, seed)
    scored = train if test is None else test
    rows = scored_rows(scored, rule)

    predictions = {label: np.full(len(scored), np.nan) for label in built}
    extras: dict[str, dict[str, Any]] = {label: {"fit_seconds": 0.0, "converged": True} for label in built}
    for fitting, held_out in [(train, test)] if folds is None else train.folds(folds, seed):
        part = np.isin(scored.student, held_out.student[held_out.starts])
        if not rows[part].any():
            continue
        for label, model in built.items():
            start, extra = time.perf_counter(), extras[label]
            fitted = fit(model, fitting, seed=seed, progress=progress)
            extra["fit_seconds"] += (time.perf_counter() - start) / (folds or 1)
            extra["converged"] &= fitted.summary is None or fitted.summary.converged
            predictions[label][part] = rule.predict(fitted, held_out, history)
            for name, count in fitted.audit(held_out.take(rows[part])).items():
                extra[name] = extra.get(name, 0) + count
    evaluations = score(scored, predictions, rule, seed, ceiling_predictions(scored, history, rule))
    return pl.DataFrame([{"model": label, **evaluations[label], **extras[label]} for label in built])


def _labelled(models: Sequence[Any] | Mapping[str, Any]) -> dict[str, Model]:
    if isinstance(models, str):
        models = [name.strip() for name in models.split(",")]
    if not models:
        raise InputError("Name at least one model to compare.")
    if isinstance(models, Mapping):
        return {label: build(choice) for label, choice in models.items()}
    labelled, repeats = {}, Counter[str]()
    for choice in models:
        model = build(choice)
        label = choice if isinstance(choice, str) else display_name(model)
        repeats[label] += 1
        labelled[label if repeats[label] == 1 else f"{label} ({repeats[label]})"] = model
    return labelled


def _read(source: Any, models: Mapping[str, Model]) -> Any:
    if source is None or isinstance(source, Responses):
        return source
    from jaxkt.data.reading import read

    return read(source, columns=sorted({name for model in models.values() for name in model.needed_columns}))
