"""`posterior`: draws of a filter's parameters."""

import warnings
from typing import Any

from jaxkt.api.fit import fit
from jaxkt.api.fitted.filter import FittedFilter
from jaxkt.api.fitted.posterior import Posterior
from jaxkt.api.model import FittedModel
from jaxkt.batching.ids.coding import Coded
from jaxkt.batching.ids.counts import answer_counts
from jaxkt.core.params.declaration import SHARED
from jaxkt.data.responses import BLANK
from jaxkt.errors import FitError, FitWarning, InputError
from jaxkt.posteriors.draws import Sampling, draw, faults
from jaxkt.progress import report_progress, showing_progress
from jaxkt.settings import require_known


def posterior(
    model: Any, train: Any, method: str = "laplace", *, progress: bool = True, **settings: Any
) -> Posterior:
    """Draws of a filter's parameters given its training answers, with every student's state summed out.

    Args:
        model: a filter fitted on `train`; or a filter or a name, which is fitted first.
        method: `"laplace"`, a Gaussian around the fit; or NumPyro's `"svi"` or `"nuts"`.
        parameters: the names to draw; by default, all with a prior but a network's. The others stay.
        priors: in place of the fit's, as `{"learn": (median, sd)}`. The sd is on the unconstrained scale.
        draws: in all; by default 200, or 1,000 for NUTS.
        chains, warmup, acceptance: for NUTS.
        steps: for SVI.

    Raises:
        FitError: if the chains diverge or disagree. Its `posterior` is there to be looked into with ArviZ.
    """
    require_known(settings, Sampling, "posterior")
    sampling = Sampling(method=method, **settings)
    fitted = (
        model if isinstance(model, FittedModel) else fit(model, train, seed=sampling.seed, progress=progress)
    )
    if not isinstance(fitted, FittedFilter):
        raise InputError(
            f"Only a filter has a posterior, and {type(fitted.model.definition).__name__} keeps no state "
            "of a student. Choose a model such as bkt, irt or kalman."
        )
    if not fitted.priors.centre:
        raise InputError("This model was made from given values, and has no prior. Fit it with start= first.")
    fitted = fitted.point
    events, coding = _training_events(fitted, train)
    with showing_progress("the posterior", progress):
        drawn = draw(coding, fitted.flat_params, fitted.priors, events, sampling, report_progress)
    result = Posterior.around(fitted, drawn)
    if severe := faults(result.diagnostics, severe=True):
        error = FitError(f"The draws cannot be trusted. {' '.join(severe)}")
        error.posterior = result
        raise error
    for fault in faults(result.diagnostics, severe=False):
        warnings.warn(f"posterior: {fault}", FitWarning, stacklevel=2)
    return result


def _training_events(fitted: FittedFilter, train: Any) -> Coded:
    """The answers with an outcome, if their counts are those of the fit."""
    data = fitted.model.read(train)
    encoded = fitted.coding.encode(data.take(data.correct != BLANK))
    if len(encoded.events.item) == fitted.counts[SHARED].sum():
        counts = answer_counts(encoded.coding, encoded.events)
        if all((count == fitted.counts[table]).all() for table, count in counts.items()):
            return encoded
    raise InputError("These are not the answers that the model was fitted on. Pass those, or fit on these.")
