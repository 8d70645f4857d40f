"""`posterior`, and the fitted model that carries the doubt about its parameters."""

import dataclasses
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.analysis.parameters import draws as posterior_tables
from jaxkt.api.fit import fit
from jaxkt.api.fitted_filter import FittedFilter
from jaxkt.api.model import FittedModel
from jaxkt.batching.bound import BoundModel
from jaxkt.batching.counts import answer_counts
from jaxkt.batching.runs import run
from jaxkt.core.combinators.ensemble import Ensemble
from jaxkt.core.driver import Moment, probability
from jaxkt.core.params.declaration import SHARED
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK, Responses
from jaxkt.documents import Saved
from jaxkt.errors import FitError, FitWarning, InputError
from jaxkt.posteriors.draws import MOST_VALUES, Drawn, Sampling, draw, faults
from jaxkt.progress import report_progress, showing_progress
from jaxkt.settings import require_known, require_seed

if TYPE_CHECKING:
    import polars as pl


def posterior(
    model: Any, train: Any, method: str = "laplace", *, progress: bool = True, **settings: Any
) -> "Posterior":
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
    how = Sampling(method=method, **settings)
    fitted = model if isinstance(model, FittedModel) else fit(model, train, seed=how.seed, progress=progress)
    if not isinstance(fitted, FittedFilter):
        raise InputError(
            f"Only a filter has a posterior, and {type(fitted.model.definition).__name__} keeps no state "
            "of a student. Choose a model such as bkt, irt or kalman."
        )
    if not fitted.priors.centre:
        raise InputError("This model was made from given values, and has no prior. Fit it with start= first.")
    fitted, data = fitted.point, fitted.model.read(train)
    events, coding = fitted.coding.encode(data.take(data.correct != BLANK))
    same = len(events.item) == fitted.counts[SHARED].sum()
    if not same or any(
        (count != fitted.counts[name]).any() for name, count in answer_counts(coding, events).items()
    ):
        raise InputError(
            "These are not the answers that the model was fitted on. Pass those, or fit on these."
        )
    with showing_progress("the posterior", progress):
        result = Posterior.around(
            fitted, draw(coding, fitted.flat_params, fitted.priors, events, how, report_progress)
        )
    if severe := faults(result.diagnostics, severe=True):
        error = FitError(f"The draws cannot be trusted. {' '.join(severe)}")
        error.posterior = result  # type: ignore[attr-defined]
        raise error
    for fault in faults(result.diagnostics, severe=False):
        warnings.warn(f"posterior: {fault}", FitWarning, stacklevel=2)
    return result


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(FittedFilter):
    """A fitted filter whose predictions, intervals, mastery and live students average over the draws."""

    drawn: Drawn = dataclasses.field(kw_only=True)

    @classmethod
    def around(cls, fitted: FittedFilter, drawn: Drawn) -> "Posterior":
        return cls(**_fields(fitted), drawn=drawn)

    def __repr__(self) -> str:
        return "<Posterior of {values:,} values: {draws:,} draws by {method}>".format(**self.diagnostics)

    @cached_property
    def point(self) -> FittedFilter:
        return FittedFilter(**_fields(self))

    @property
    def diagnostics(self) -> dict[str, Any]:
        return self.drawn.diagnostics

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """By parameter, `[draws, ...]` in natural units. `to_arviz` gives them with their ids."""
        if severe := faults(self.diagnostics, severe=True):
            raise FitError(f"These draws give no figures. {' '.join(severe)}")
        return {name: values.reshape(-1, *values.shape[2:]) for name, values in self.drawn.values.items()}

    @cached_property
    def filter(self) -> Ensemble:  # type: ignore[override]
        layout = self.flat_params.layout
        drawn = tuple(layout.names[leaf.place] in self.draws for leaf in layout.leaves)
        return Ensemble(self.point.filter, drawn, len(next(iter(self.draws.values()))))

    @cached_property
    def bound(self) -> BoundModel:
        params = self.with_values({name: np.moveaxis(draws, 0, -1) for name, draws in self.draws.items()})
        return BoundModel(self.filter, params, self.coding, self.point.bound)

    def with_values(self, values: Mapping[str, np.ndarray]) -> FlatParams:
        named = zip(self.flat_params.layout.names, self.flat_params.values, strict=True)
        return self.flat_params.with_values([values.get(name, fitted) for name, fitted in named])

    def at(self, index: int) -> FittedFilter:
        """The model under one draw."""
        params = self.with_values({name: own[index] for name, own in self.draws.items()})
        return replace(
            self.point, flat_params=params, errors={}, item_covariance=np.zeros((0, 0, 0), np.float32)
        )

    def thinned(self, draws: int) -> "Posterior":
        """With so many of the draws, evenly spaced, for quicker predictions."""
        if not isinstance(draws, int) or not 2 <= draws <= self.filter.draws:
            raise InputError(f"Keep from 2 to {self.filter.draws:,} draws, not {draws!r}.")
        kept = np.arange(draws) * self.filter.draws // draws
        values = {name: own[kept][None] for name, own in self.draws.items()}
        return replace(self, drawn=Drawn(values, {}, self.diagnostics))

    def predict_draws(self, data: Any, history: Any = None) -> np.ndarray:
        """`[draws, answers]`: P(correct) before each answer under each draw, in source order."""
        data, history = self.read(data, history)
        if (len(data) + len(history or ())) * self.filter.draws > MOST_VALUES:
            raise InputError(
                f"That would be more than {MOST_VALUES:,} predictions. Ask for fewer students at a time, or "
                "use trace, which sums up the draws."
            )

        def drawn(params: Any, lookup: Any, events: Any, _: Responses) -> Any:
            return run(self.filter, _emit_draws, params, lookup, events)

        return self._over(drawn, history, data)[data.source_order].T

    def parameters(self, by: str | None = None) -> "pl.DataFrame":
        """As for the fit, with the draws' mean, sd and 95% interval, and any chains' diagnostics."""
        return self.named(posterior_tables.summary(self, by))

    def to_arviz(self) -> Any:
        """The draws by chain, under the user's own ids, with the sampler's statistics."""
        return posterior_tables.to_arviz(self)

    def simulate(self, questions: Any = None, *, seed: int = 0, **sizes: int) -> Responses:  # type: ignore[override]
        """Students under one draw, which `seed` chooses."""
        require_seed(seed)
        index = int(np.random.default_rng(seed).integers(self.filter.draws))
        return self.at(index).simulate(questions, seed=seed, **sizes)

    def export_model(self) -> Saved:
        details, arrays = self.point.export_model()
        groups = {"draws": self.drawn.values, "statistics": self.drawn.statistics}
        arrays |= {
            f"{group}/{name}": array for group, named in groups.items() for name, array in named.items()
        }
        return Saved(details | {"posterior": self.diagnostics}, arrays)


def _fields(fitted: FittedFilter) -> dict[str, Any]:
    return {own.name: getattr(fitted, own.name) for own in dataclasses.fields(FittedFilter)}


def _emit_draws(model: Any, moment: Moment) -> Any:
    return probability(model.logits(moment.params, moment.before, moment.query))
