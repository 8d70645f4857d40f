"""What fitted filters and sequence models can do alike."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from jaxkt.analysis import predictions, unseen_ids
from jaxkt.analysis.parameters import changes
from jaxkt.analysis.parameters.estimates import Estimates
from jaxkt.analysis.parameters.flags import flag_notes, miskeyed_notes
from jaxkt.api.model import FitSummary, FittedModel, Model
from jaxkt.api.storage.training_students import TrainingStudents
from jaxkt.batching.bound import BoundModel
from jaxkt.batching.ids.coding import Coding
from jaxkt.core.interface import Params
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.precision import float_dtype
from jaxkt.data.bank_json import bank_to_json
from jaxkt.data.responses import Answers, Responses
from jaxkt.documents import Saved
from jaxkt.fitting.priors import Priors

if TYPE_CHECKING:
    import polars as pl

CHANGED_SINCE_THE_FIT = "Some values were set with with_params, and are not those of the fit."


@dataclass(frozen=True, eq=False, repr=False)
class FittedParametric(FittedModel):
    """A filter or a sequence model, with its parameters and the ids that they belong to.

    An item that training never met gets its skills' parameters, and such a skill the mean of the others'.
    `trace` flags both and `evaluate` counts them.

    Attributes:
        counts: for each table of parameters, `[rows, 2]` wrong and right answers in training.
        errors: standard errors by parameter, where the fit gave them.
        item_covariance: `[items, size, size]` of the parameters that have one row an item; or empty.
        earlier_fingerprints: for a model that loading converted, what each of its fingerprints was before.
    """

    model: Model
    coding: Coding
    flat_params: FlatParams
    counts: Mapping[str, np.ndarray]
    errors: Mapping[str, np.ndarray]
    item_covariance: np.ndarray
    training_students: TrainingStudents
    summary: FitSummary = dataclasses.field()
    priors: Priors = dataclasses.field(default_factory=lambda: Priors({}, {}))
    earlier_fingerprints: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<{self.filter!r} fitted on {self.summary.answers:,} answers>"

    @property
    def filter(self) -> Any:
        """The model's equations, for the functions of `jaxkt.core`. `params` goes with it."""
        return self.model.definition

    @property
    def params(self) -> Params:
        """The pytree that the filter declared, in natural units, as JAX arrays. Each call gives a new copy.

        A parameter with an axis has a row for each id, and some more: see `param_ids`.
        """
        return default_float_copy(self.bound.params.tree())

    def with_params(self, params: Params) -> Self:
        """A new model with these values, laid out as `params`, for tables, saving and live use.

        Every row is taken as given, also those for unseen ids, and a single value holds for all rows. Only
        the filter's `derived` values are computed anew. A changed value loses its standard error, and the
        summary its likelihood.
        """
        before = self._estimates
        after = changes.with_params(before, params)
        if after is before:
            return dataclasses.replace(self)
        outdated = _notes_on_values(before)
        notes = [note for note in self.summary.notes if note not in outdated]
        notes += _notes_on_values(after)
        summary = dataclasses.replace(
            self.summary, notes=notes, log_likelihood=None, miskeyed=dict(after.miskeyed)
        )
        return dataclasses.replace(
            self,
            flat_params=after.params,
            errors=after.errors,
            item_covariance=after.item_covariance,
            summary=summary,
        )

    def param_ids(self, name: str) -> "pl.DataFrame":
        """For each `row` of one of the `params`, its ids (skill, item or class) and its `row_kind`.

        The kind is `seen` for ids with values of their own; `shrinkage target` for a skill's row that nested
        ids shrink towards, and that new ones fall back on; and `unseen` for the last row, which all other
        ids get.

        Args:
            name: its key in `params`; further down, the keys joined by dots.
        """
        from jaxkt.analysis.parameters.ids import param_ids

        return self.with_skill_names(param_ids(self.coding, name))

    @property
    def _estimates(self) -> Estimates:
        return Estimates(
            self.coding,
            self.flat_params,
            self.counts,
            self.errors,
            self.item_covariance,
            self.summary.miskeyed,
        )

    @cached_property
    def bound(self) -> BoundModel:
        """The model as the layers below run it."""
        return BoundModel(self.filter, self.flat_params, self.coding)

    @property
    def skill_text(self) -> Mapping[str, str]:
        return self.coding.bank.skill_text

    def probabilities(self, history: Responses | None, targets: Responses) -> np.ndarray:
        return predictions.predict(self.bound, targets, history)

    def _trace_columns(self, data: Responses, history: Responses | None) -> dict[str, np.ndarray]:
        return super()._trace_columns(data, history) | unseen_ids.unseen_masks(self.bound, data)

    def warn_of_unseen(self, data: Answers) -> None:
        unseen_ids.warn_of_unseen(self.bound, data)

    def audit(self, data: Responses) -> dict[str, Any]:
        masks = unseen_ids.unseen_masks(self.bound, data)
        counts = {f"{name}_answers": int(mask.sum()) for name, mask in masks.items()}
        return counts | {"students_also_in_train": self.training_students.count_in(data)}

    def parameters(self, by: str | None = None) -> "pl.DataFrame":
        """One row a value, with the ids that it belongs to, its standard error, 95% interval and any flag.

        Args:
            by: `"skill"`, `"item"` or a class, for one row an id and one column a parameter.
        """
        from jaxkt.analysis.parameters.tables import wide_table

        table = self._long_table()
        return self.with_skill_names(table if by is None else wide_table(self.coding, table, by))

    def _long_table(self) -> "pl.DataFrame":
        from jaxkt.analysis.parameters.tables import long_table

        return long_table(self._estimates)

    def export(self) -> Saved:
        details, arrays = self.export_model()
        students = self.training_students.sealed()
        return Saved(details | {"students_seal": students.seal}, arrays | {"students": students.hashes})

    def export_model(self) -> Saved:
        """All but the training students."""
        details = {
            "bank": bank_to_json(self.coding.bank),
            "axes": {axis: ids.ids.tolist() for axis, ids in self.coding.axes.items()},
            "summary": dataclasses.asdict(self.summary),
            "trained_on_times": self.coding.trained_on_times,
            "skill_text": dict(self.skill_text),
            "numbered_combinations": self.coding.numbered_combinations,
        }
        arrays = {
            **in_group("params", self._saved_values()),
            **in_group("errors", self.errors),
            **in_group("counts", self.counts),
            **in_group("cells", self.coding.nested_ids),
            **in_group("prior_centre", self.priors.centre),
            **in_group("prior_precision", self.priors.precision),
            "item_covariance": self.item_covariance,
        }
        if self.earlier_fingerprints:
            details["earlier_fingerprints"] = dict(self.earlier_fingerprints)
        if features := self.coding.bank.item_features:
            details["features"] = {"items": features.items.ids.tolist(), "names": features.names}
            arrays["features"] = features.values
        return Saved(details, arrays)

    def _saved_values(self) -> dict[str, np.ndarray]:
        """An optional parameter is left out while it has its declared value."""
        layout = self.flat_params.layout
        return {
            name: value
            for name, spec, value in zip(layout.names, layout.specs, self.flat_params.values, strict=True)
            if not (spec.optional and (value == np.asarray(spec.value)).all())
        }


def in_group(group: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays under the names by which they are saved."""
    return {f"{group}/{name}": array for name, array in arrays.items()}


def default_float_copy(params: Params) -> Params:
    """As JAX arrays that share no memory with the model."""
    return jax.device_put(jax.tree.map(lambda leaf: np.array(leaf, float_dtype()), params))


def _notes_on_values(estimates: Estimates) -> list[str]:
    flagged = flag_notes(estimates.coding, estimates.params, estimates.counts)
    return [*flagged, *miskeyed_notes(estimates.miskeyed), CHANGED_SINCE_THE_FIT]
