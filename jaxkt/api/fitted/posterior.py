"""A fitted filter that carries the doubt about its parameters."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from jaxkt.analysis import predictions
from jaxkt.analysis.parameters.estimates import NO_COVARIANCE
from jaxkt.api.fitted.filter import FittedFilter
from jaxkt.api.fitted.parametric import default_float_copy, in_group
from jaxkt.batching.bound import BoundModel
from jaxkt.core.combinators.ensemble import Ensemble
from jaxkt.core.interface import Params
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import Responses
from jaxkt.documents import Saved
from jaxkt.errors import FitError, InputError
from jaxkt.posteriors.draws import MOST_VALUES, Drawn, faults
from jaxkt.settings import require_seed

if TYPE_CHECKING:
    import polars as pl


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

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """Only the parameters that were drawn, by name, as `[draws, ...]` in natural units.

        `param_ids` gives the ids of their rows, and `to_arviz` the draws together with those.
        """
        layout = self.flat_params.layout
        leaves = layout.tree.flatten_up_to(self._stacked_draws())
        return {
            leaf.name: values
            for leaf, values in zip(layout.leaves, leaves, strict=True)
            if layout.names[leaf.place] in self._drawn_values
        }

    @property
    def param_draws(self) -> Params:
        """`point.params` with a first axis of draws on each leaf, for `jax.vmap` over `point.filter`."""
        return default_float_copy(self._stacked_draws())

    @cached_property
    def bound(self) -> BoundModel:
        layout = self.flat_params.layout
        is_drawn = tuple(layout.names[leaf.place] in self._drawn_values for leaf in layout.leaves)
        ensemble = Ensemble(self.point.filter, is_drawn, self._n_draws)
        draws_last = {name: np.moveaxis(values, 0, -1) for name, values in self._drawn_values.items()}
        return BoundModel(ensemble, self._with_values(draws_last), self.coding, self.point.bound)

    @property
    def filter(self) -> Ensemble:
        """One filter that averages over the draws. In `params`, what was drawn has them on its last axis."""
        return self.bound.model

    def with_params(self, params: Params) -> NoReturn:
        """Refused, as the draws belong to the fitted values. Use `point.with_params`."""
        raise InputError(
            "A posterior holds many draws, and not one set of values. "
            "Use posterior.point.with_params, with values laid out as posterior.point.params."
        )

    def at(self, index: int) -> FittedFilter:
        """The model under one draw."""
        return replace(self.point, flat_params=self._draw(index), errors={}, item_covariance=NO_COVARIANCE)

    def thinned(self, draws: int) -> "Posterior":
        """With so many of the draws, evenly spaced, for quicker predictions."""
        if not isinstance(draws, int) or not 2 <= draws <= self._n_draws:
            raise InputError(f"Keep from 2 to {self._n_draws:,} draws, not {draws!r}.")
        kept = np.arange(draws) * self._n_draws // draws
        one_chain = {name: values[kept][None] for name, values in self._drawn_values.items()}
        return replace(self, drawn=Drawn(one_chain, {}, self.diagnostics))

    @cached_property
    def _drawn_values(self) -> dict[str, np.ndarray]:
        """`[draws, ...]` with the chains end to end, under the names by which parameters are saved."""
        if severe := faults(self.diagnostics, severe=True):
            raise FitError(f"These draws give no figures. {' '.join(severe)}")
        return {
            name: np.asarray(chains).reshape(-1, *chains.shape[2:])
            for name, chains in self.drawn.values.items()
        }

    @property
    def _n_draws(self) -> int:
        return len(next(iter(self._drawn_values.values())))

    def _draw(self, index: int) -> FlatParams:
        return self._with_values({name: values[index] for name, values in self._drawn_values.items()})

    def _with_values(self, values: Mapping[str, np.ndarray]) -> FlatParams:
        """The fitted parameters, with some replaced."""
        fitted = zip(self.flat_params.layout.names, self.flat_params.values, strict=True)
        return self.flat_params.with_values([values.get(name, value) for name, value in fitted])

    def _stacked_draws(self) -> Params:
        """The declared pytree with a leading axis of draws, as read-only views."""
        layout = self.flat_params.layout
        stacked = [
            np.broadcast_to(self._drawn_values.get(name, fitted), (self._n_draws, *fitted.shape))
            for name, fitted in zip(layout.names, self.flat_params.values, strict=True)
        ]
        return layout.unflatten(stacked, [2 if spec.table else 1 for spec in layout.specs])

    def predict_draws(self, data: Any, history: Any = None) -> np.ndarray:
        """`[draws, answers]`: P(correct) before each answer under each draw, in source order."""
        data, history = self.read(data, history)
        if (len(data) + len(history or ())) * self._n_draws > MOST_VALUES:
            raise InputError(
                f"That would be more than {MOST_VALUES:,} predictions. Ask for fewer students at a time, or "
                "use trace, which sums up the draws."
            )
        return predictions.predict_draws(self.bound, data, history)[data.source_order].T

    def parameters(self, by: str | None = None) -> "pl.DataFrame":
        """As for the fit, with the draws' mean, sd and 95% interval, and any chains' diagnostics."""
        return super().parameters(by)

    def _long_table(self) -> "pl.DataFrame":
        from jaxkt.analysis.parameters.draws import summary_table

        draws = [self._draw(index) for index in range(self._n_draws)]
        chains = self.diagnostics["chains"] if self.drawn.statistics else None
        return summary_table(self._estimates, draws, chains)

    def to_arviz(self) -> Any:
        """The draws by chain, under the user's own ids, with the sampler's statistics."""
        from jaxkt.analysis.parameters.draws import to_arviz

        return to_arviz(self.coding, self.drawn)

    def simulate(
        self, questions: Any = None, *, students: int = 1000, answers: int = 50, seed: int = 0
    ) -> Responses:
        """Students under one draw, which `seed` chooses."""
        require_seed(seed)
        index = int(np.random.default_rng(seed).integers(self._n_draws))
        return self.at(index).simulate(questions, students=students, answers=answers, seed=seed)

    def export_model(self) -> Saved:
        details, arrays = self.point.export_model()
        arrays |= in_group("draws", self.drawn.values) | in_group("statistics", self.drawn.statistics)
        return Saved(details | {"posterior": self.diagnostics}, arrays)


def _fields(fitted: FittedFilter) -> dict[str, Any]:
    return {field.name: getattr(fitted, field.name) for field in dataclasses.fields(FittedFilter)}
