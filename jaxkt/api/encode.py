"""`core.encode`: from a table of answers to the batch that the core's functions take."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxkt.api.factory import build
from jaxkt.api.filter_model import FilterModel
from jaxkt.api.fitted.filter import FittedFilter
from jaxkt.api.model import FittedModel
from jaxkt.batching.bound import BoundModel
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.nested import coding_for, parent_skills
from jaxkt.batching.packing.core_batch import batch_of
from jaxkt.core.combinators.ensemble import Ensemble
from jaxkt.core.functions.batch import Batch, Declared
from jaxkt.core.interface import Filter
from jaxkt.core.params.declaration import is_nested
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.precision import as_floats, float_dtype
from jaxkt.data.bank import ItemBank
from jaxkt.data.responses import Responses
from jaxkt.data.tables.results import warn_of_fewer_answers
from jaxkt.errors import InputError
from jaxkt.fitting.given_values import Given, placed, with_values


def encode(model: Any, data: Any) -> Batch:
    """The answers as arrays, in the order of `model.predict(data)`. It runs on the host, outside `jit`.

    Args:
        model: a fitted filter, whose ids then pick the rows of its parameters. Or an unfitted filter or its
            name, for which the ids are the data's own.
        data: `Responses`, a path or a table.
    """
    coding, answers = coding_and_answers(model, data)
    warn_of_fewer_answers(answers)
    events, coding = coding.encode(answers)
    fitted = model.point.bound if isinstance(model, FittedFilter) else None
    return batch_of(coding, events, answers.source_order, _Declared(coding, fitted))


def student_ids(data: Any) -> list[Any]:
    """The ids of the students in `data`, in the order of the core's results that have one entry a student."""
    if not isinstance(data, Responses):
        from jaxkt.data.readers.read import read  # which imports Polars

        data = read(data).load()
    return data.students.ids[data.student[data.starts]].tolist()


def coding_and_answers(model: Any, data: Any) -> tuple[Coding, Responses]:
    """The ids of a fitted filter, or for an unfitted one those of `data`; and `data` in memory."""
    unfitted = model.model if isinstance(model, FittedModel) else build(model)
    if not isinstance(unfitted, FilterModel) or not isinstance(unfitted.filter, Filter):
        raise InputError(
            f"{type(unfitted.definition).__name__} keeps no state of a student, so it is no filter. "
            "Choose a model such as bkt, irt or kalman."
        )
    answers = model.read(data)[0] if isinstance(model, FittedFilter) else unfitted.read(data)
    if not len(answers):
        raise InputError("The data holds no answers.")
    if isinstance(model, FittedFilter):
        return model.coding, answers
    if isinstance(unfitted.filter, Ensemble):
        raise InputError("A posterior's draws belong to its own ids. Give the posterior, and not its filter.")
    return coding_for(unfitted.filter, answers), answers


@dataclass(frozen=True)
class _Declared(Declared):
    """Batches of one model, without new ids, are equal in this, so they share compiled code."""

    coding: Coding
    fitted: BoundModel | None
    _spaces: dict[tuple[Filter, np.dtype], Space] = field(default_factory=dict, compare=False, repr=False)

    @property
    def bank(self) -> ItemBank:
        return self.coding.trained_bank

    @property
    def skills(self) -> list[Any]:
        return self.coding.bank.skills.ids.tolist()

    def space(self, tracer: Filter) -> Space:
        key = tracer, float_dtype()
        if key not in self._spaces:
            # This may be asked while the user's function is traced, and must still give plain arrays.
            with jax.core.eval_context():
                space = anchored_space(self._coding_for(tracer))
            if self.fitted is not None and tracer == self.coding.model:
                space = _with_fixed_values_of(self.fitted.params, space)
            self._spaces[key] = space
        return self._spaces[key]

    def parents(self, tracer: Filter) -> Mapping[str, tuple[np.ndarray, np.ndarray]]:
        tables = self.space(tracer).start.layout.tables
        return {table: parent_skills(self.coding, table) for table in tables if is_nested(table)}

    def param_ids(self, name: str) -> Any:
        from jaxkt.analysis.parameters.ids import param_ids  # which imports Polars

        return param_ids(self.coding, name)

    def _coding_for(self, tracer: Filter) -> Coding:
        """The batch serves any filter that reads the same things from the data as its own does."""
        coding, tracer = self.coding, tracer.inner if isinstance(tracer, Ensemble) else tracer
        if tracer == coding.model:
            return coding
        other = replace(coding, model=tracer)
        same_inputs = other.timed == coding.timed and all(
            getattr(tracer, name) == getattr(coding.model, name)
            for name in ("controls", "classes", "combines_skills", "uses_features")
        )
        if not same_inputs or not set(filter(is_nested, other.layout.tables)) <= coding.nested_ids.keys():
            raise InputError(
                f"The batch was encoded for {coding.model!r}, which reads other things from the data than "
                f"{tracer!r} does. Encode the data for this filter."
            )
        return other


def anchored_space(coding: Coding) -> Space:
    anchors = [Given(*anchor) for anchor in optional(coding.model).anchors(coding.trained_bank)]
    if not anchors:
        return coding.space()
    values, _ = placed(anchors, coding)
    return with_values(coding.space(), values, [True] * len(values))


def _with_fixed_values_of(fitted: FlatParams, space: Space) -> Space:
    """A fit may have counted or derived the values that are fixed, such as the reach of IRT's grid."""
    triples = zip(space.fixed, fitted.values, space.start.values, strict=True)
    start = as_floats(np.where(fixed, value, declared) for fixed, value, declared in triples)
    return replace(space, start=space.start.with_values(start))
