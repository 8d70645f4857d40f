"""`fit` and `from_parameters`."""

import os
import warnings
from typing import TYPE_CHECKING, Any

from jaxkt.api.factory import build
from jaxkt.api.model import FittedModel, Model
from jaxkt.api.registry import display_name
from jaxkt.errors import FitWarning, InputError
from jaxkt.progress import showing_progress
from jaxkt.settings import require_seed

if TYPE_CHECKING:
    from jaxkt.api.filter_model import FilterModel
    from jaxkt.core.parts import Minibatches
    from jaxkt.fitting.checkpoints import Checkpoints
    from jaxkt.fitting.minibatch.optimizers import OptimizerOrRate


def fit(
    model: Any,
    train: Any,
    valid: Any = None,
    *,
    start: Any = None,
    anchors: Any = None,
    standard_errors: bool = False,
    checkpoint: "Checkpoints | str | os.PathLike[str] | None" = None,
    fitter: str | None = None,
    optimizer: "OptimizerOrRate | None" = None,
    minibatches: "Minibatches | None" = None,
    seed: int = 0,
    progress: bool = True,
    **settings: Any,
) -> FittedModel:
    """Fit a model. The same data, settings and seed give the same result.

    Args:
        model: a filter such as `BKT(forgets=True)`, a `Model`, or a name such as `"lens"`.
        train: `Responses`, a `Stream`, or a path or table to read.
        valid: other students, for models that stop early. By default these hold out some of `train`.
        start: an earlier model, or a table of parameters, to continue from. An earlier model's items and
            skills are all kept; those with answers in `train` are fitted to `train`, so pass old rows too.
        anchors: a table of parameters to hold at the given values.
        standard_errors: compute them even for models where that takes a pass of its own.
        checkpoint: a folder in which the fit keeps its progress every minute, and from which the same call
            resumes. `Checkpoints(folder, every=SECONDS)` sets another pace.
        fitter: `"em"`, `"fisher-scoring"`, `"lbfgs"` or `"minibatch"`. By default, the one that suits.
        optimizer: any optax transformation, with which to train by minibatches. It gets the gradient of the
            mean loss and the prior by the unconstrained parameters, in the pytree that the model declared.
            A number or an optax schedule sets only the learning rate of the default optimizer.
        minibatches: the epochs and windows of such training, in place of any that the model declares.
            For a model that declares none, the default is `Minibatches(window=128, most_lanes=32)`.
        progress: show the progress of a long fit on stderr.
        settings: for a model given by name.

    Raises:
        FitError: if the loss turns non-finite. It names the first student, answer and method at fault.

    Warns:
        FitWarning: if the fit did not converge, or the data are too few for some of its parameters.
    """
    require_seed(seed)
    built = build(model, settings)
    options: dict[str, Any] = {
        "start": start,
        "anchors": anchors,
        "standard_errors": standard_errors or None,
        "checkpoint": checkpoint,
        "fitter": fitter,
        "optimizer": optimizer,
        "minibatches": minibatches,
    }
    given = {name: value for name, value in options.items() if value is not None}
    if given:
        built = _as_filter(built, ", ".join(f"{name}=" for name in given)).with_options(**given)
    name = display_name(built)
    with showing_progress(name, progress):
        training = built.open(train) if built.streams else built.read(train)
        validation = None if valid is None else built.read(valid)
        fitted = built.fit(training, validation, seed)
    for note in fitted.summary.notes if fitted.summary else ():
        warnings.warn(f"{name}: {note}", FitWarning, stacklevel=2)
    return fitted


def from_parameters(model: Any, parameters: Any, *, data: Any = None, **settings: Any) -> FittedModel:
    """A model from given values, with no fit: an item bank, or another tool's estimates.

    Args:
        parameters: a path, a table or a dictionary of columns, laid out as either form of `parameters()`.
        data: if given, `parameters` is instead a pytree for the batch `core.encode(model, data)`.
    """
    built = _as_filter(build(model, settings), "tables of parameters")
    return built.with_parameters(parameters) if data is None else built.with_pytree(parameters, data)


def _as_filter(model: Model, what: str) -> "FilterModel":
    from jaxkt.api.filter_model import FilterModel

    if not isinstance(model, FilterModel):
        raise InputError(f"Only filters take {what}, and {display_name(model)} is not one. Leave that out.")
    return model
