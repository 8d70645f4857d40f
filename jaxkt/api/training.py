"""`fit`."""

import warnings
from typing import Any

from jaxkt.api.model import FittedModel
from jaxkt.api.progress import showing_progress
from jaxkt.api.registry import build, display_name
from jaxkt.errors import FitWarning
from jaxkt.settings import require_seed


def fit(
    model: Any, train: Any, valid: Any = None, *, seed: int = 0, progress: bool = True, **settings: Any
) -> FittedModel:
    """Fit a model. The same data, settings and seed give the same result.

    Args:
        model: a filter such as `BKT(forgets=True)`, a `Model`, or a name such as `"lens"`.
        train: `Responses`, or a path or table to read.
        valid: other students, for models that stop early. By default these hold out some of `train`.
        progress: show the progress of a long fit on stderr.
        settings: for a model given by name.

    Warns:
        FitWarning: if the fit did not converge, or the data are too few for some of its parameters.
    """
    require_seed(seed)
    built = build(model, settings)
    name = display_name(built)
    with showing_progress(name, progress):
        fitted = built.fit(built.read(train), None if valid is None else built.read(valid), seed)
    for note in fitted.summary.notes if fitted.summary else ():
        warnings.warn(f"{name}: {note}", FitWarning, stacklevel=2)
    return fitted
