"""Any filter or sequence model as a `Model`: fitted to answers, made from parameters, or read from disk."""

import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxkt.analysis.parameters.estimates import standard_errors
from jaxkt.analysis.parameters.flags import flag_notes, miskeyed_notes
from jaxkt.analysis.parameters.given_model import imported
from jaxkt.api.fitted.filter import FittedFilter
from jaxkt.api.fitted.parametric import FittedParametric
from jaxkt.api.model import FitSummary, Model
from jaxkt.api.storage.earlier_units import has_earlier_units, in_current_units
from jaxkt.api.storage.fingerprints import data_fingerprint, model_fingerprint
from jaxkt.api.storage.training_students import TrainingStudents
from jaxkt.batching.devices import Devices
from jaxkt.batching.host_space import declared_shape, optional_starts
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.nested import coding_for
from jaxkt.batching.ids.numbered_combinations import may_be_numbered
from jaxkt.core.interface import Filter, Params
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import Minibatches
from jaxkt.core.precision import float_dtype
from jaxkt.data.bank_json import bank_from_json
from jaxkt.data.features import ItemFeatures
from jaxkt.data.responses import BLANK, Answers, Responses
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.documents import Saved, digest
from jaxkt.errors import InputError
from jaxkt.fitting.checkpoints import Checkpointer, Checkpoints
from jaxkt.fitting.context import Context
from jaxkt.fitting.dispatch import Fit, solve
from jaxkt.fitting.given_values import Given
from jaxkt.fitting.priors import Priors
from jaxkt.fitting.setup.options import FitOptions
from jaxkt.fitting.setup.problem import Problem
from jaxkt.progress import report_line, report_progress

if TYPE_CHECKING:
    from jaxkt.fitting.minibatch.optimizers import OptimizerOrRate

FEW_STUDENTS, FEW_ANSWERS = 10, 200


@dataclass(frozen=True)
class FilterModel(Model):
    filter: Parametric
    options: FitOptions = field(default_factory=FitOptions)

    def __post_init__(self) -> None:
        if not isinstance(self.filter, Parametric):
            raise InputError(f"{self.filter!r} is no model. Give a name, or subclass jaxkt.Filter.")
        # Compiled code is found again by the filter's value, so a setting that changed would go unnoticed.
        frozen = getattr(getattr(self.filter, "__dataclass_params__", None), "frozen", False)
        if vars(self.filter) and not frozen:
            raise InputError(
                f"{type(self.filter).__name__} has settings, so make it a @dataclass(frozen=True)."
            )

    streams = True

    @property
    def definition(self) -> Parametric:
        return self.filter

    @property
    def _fitted_class(self) -> type[FittedParametric]:
        return FittedFilter if isinstance(self.filter, Filter) else FittedParametric

    @property
    def needed_columns(self) -> tuple[str, ...]:
        return tuple(name for name in (*self.filter.controls, *self.filter.classes) if name != PREVIOUS_ITEM)

    def with_options(
        self,
        *,
        start: Any = None,
        anchors: Any = None,
        standard_errors: bool = False,
        checkpoint: Checkpoints | str | os.PathLike[str] | None = None,
        fitter: str | None = None,
        optimizer: "OptimizerOrRate | None" = None,
        minibatches: Minibatches | None = None,
    ) -> "FilterModel":
        """This model, with the arguments of `fit` that only filters and sequence models take."""
        if standard_errors and not isinstance(self.filter, Filter):
            raise InputError("Only filters give standard errors. Leave them out.")
        earlier = start if isinstance(start, FittedParametric) else None
        if earlier is not None:
            if earlier.filter.combines_skills != self.filter.combines_skills:
                raise InputError(
                    "The model to start from counts multi-skill items in another way. Fit afresh."
                )
            start = earlier.parameters()
        if not isinstance(checkpoint, Checkpoints | None):
            checkpoint = Checkpoints(Path(checkpoint))
        options = FitOptions(
            start=() if start is None else _read_parameters(start, self.filter),
            anchors=() if anchors is None else _read_parameters(anchors, self.filter),
            earlier=None if earlier is None else earlier.coding,
            earlier_answers=0 if earlier is None else earlier.summary.answers,
            standard_errors=standard_errors,
            checkpoints=checkpoint,
            fitter=fitter,
            optimizer=optimizer,
            minibatches=minibatches,
        )
        return FilterModel(self.filter, options)

    def fit(self, train: Answers, valid: Responses | None, seed: int) -> FittedParametric:
        train = _answered(train, "training")
        valid = None if valid is None else _answered(valid, "validation").load()
        problem = Problem.of(self.filter, train, valid, self.options, seed)
        devices = Devices.everywhere()
        fingerprint = partial(self._fit_fingerprint, problem, train, seed, devices)
        checkpointer = Checkpointer(self.options.checkpoints, fingerprint, devices)
        if self.options.checkpoints and checkpointer.resumed:
            report_line(f"Resuming from {self.options.checkpoints.folder}.")
        fit = solve(Context(train, seed, report_progress, checkpointer, devices), problem)
        errors, item_covariance = standard_errors(
            fit.result.covariances, fit.params, problem.coding.sizes[ITEM]
        )
        return self._fitted_class(
            FilterModel(self.filter),
            problem.coding,
            fit.params,
            problem.counts,
            errors,
            item_covariance,
            TrainingStudents.of(train),
            _summary(problem, fit, train, devices),
            fit.priors,
        )

    def with_parameters(self, table: Any) -> FittedParametric:
        return self._given(*imported(self.filter, _read_parameters(table, self.filter)))

    def with_pytree(self, params: Params, data: Any) -> FittedParametric:
        """With `params`, whose rows belong to the ids of `data`."""
        coding = coding_for(self.filter, self.read(data))
        return self._given(coding, coding.space().start).with_params(params)

    def _given(self, coding: Coding, params: FlatParams) -> FittedParametric:
        counts = {name: np.zeros((size, 2), np.int64) for name, size in coding.table_sizes.items()}
        errors, item_covariance = standard_errors((), params, 0)
        nobody = TrainingStudents(np.zeros(0, np.int64).copy)
        summary = FitSummary("given", passes=0, converged=True, answers=0, students=0)
        return self._fitted_class(self, coding, params, counts, errors, item_covariance, nobody, summary)

    def restore(self, saved: Saved) -> FittedParametric:
        coding = _saved_coding(self.filter, saved)
        if not has_earlier_units(saved, coding.layout):
            return self._restored(coding, saved)
        fitted = self._restored(coding, in_current_units(saved, coding.layout))
        assert isinstance(fitted, FittedFilter)
        return fitted.known_as_in(saved)

    def _restored(self, coding: Coding, saved: Saved) -> FittedParametric:
        details, arrays = saved
        fitted = self._fitted_class(
            self,
            coding,
            _saved_params(coding, saved),
            _arrays_under("counts/", saved),
            _arrays_under("errors/", saved),
            arrays["item_covariance"],
            TrainingStudents(arrays["students"].copy, details.get("students_seal")),
            FitSummary(**details["summary"]),
            Priors(_arrays_under("prior_centre/", saved), _arrays_under("prior_precision/", saved)),
            details.get("earlier_fingerprints", {}),
        )
        if "posterior" not in details:
            return fitted
        from jaxkt.api.fitted.posterior import Posterior
        from jaxkt.posteriors.draws import Drawn

        assert isinstance(fitted, FittedFilter)
        drawn = Drawn(
            _arrays_under("draws/", saved), _arrays_under("statistics/", saved), details["posterior"]
        )
        return Posterior.around(fitted, drawn)

    def _fit_fingerprint(self, problem: Problem, train: Answers, seed: int, devices: Devices) -> str:
        """A hash of all that the course of a fit depends on."""
        options = self.options
        optimizer = None
        if options.optimizer is not None:
            from jaxkt.fitting.minibatch.optimizers import optimizer_fingerprint

            optimizer = optimizer_fingerprint(options.optimizer, problem.space)
        choices = [
            options.start,
            options.anchors,
            options.standard_errors,
            options.fitter,
            options.minibatches,
        ]
        data = [data_fingerprint(train), data_fingerprint(problem.valid)]
        machine = [devices.width, float_dtype().name]
        return digest([model_fingerprint(self), repr(choices), optimizer, data, machine, int(seed)])


def _summary(problem: Problem, fit: Fit, train: Answers, devices: Devices) -> FitSummary:
    result = fit.result
    items = problem.coding.axes[ITEM].texts
    miskeyed = {items[row]: slope for row, slope in sorted(result.miskeyed.items())}
    notes = list(fit.notes)
    if not result.converged:
        notes.append(f"The fit did not converge in {result.passes} passes; this is the best point found.")
    if train.n_students < FEW_STUDENTS or len(train) < FEW_ANSWERS:
        notes.append(
            f"The data are too few to trust: {len(train):,} answers by {train.n_students} student(s)."
        )
    if len(train) < problem.options.earlier_answers:
        notes.append(
            "The earlier model saw more answers. Skills and items met here rest on these answers alone."
        )
    notes += flag_notes(problem.coding, fit.params, problem.counts)
    notes += miskeyed_notes(miskeyed)
    return FitSummary(
        method=result.method,
        passes=result.passes,
        converged=result.converged,
        answers=len(train),
        students=train.n_students,
        notes=notes,
        log_likelihood=result.log_likelihood,
        prior_sds=dict(result.prior_sds),
        device=str(devices),
        miskeyed=miskeyed,
    )


def _arrays_under(prefix: str, saved: Saved) -> dict[str, np.ndarray]:
    return {
        name.removeprefix(prefix): array for name, array in saved.arrays.items() if name.startswith(prefix)
    }


def _saved_coding(model: Parametric, saved: Saved) -> Coding:
    details = saved.details
    bank = replace(bank_from_json(details["bank"]), skill_text=details.get("skill_text", {}))
    if features := details.get("features"):
        items = Vocabulary.of(features["items"])
        bank = replace(
            bank, item_features=ItemFeatures(items, tuple(features["names"]), saved.arrays["features"])
        )
    coding = Coding(
        model,
        bank,
        {axis: Vocabulary.of(ids) for axis, ids in details["axes"].items()},
        trained_on_times=details.get("trained_on_times", True),
        numbered_combinations=details.get("numbered_combinations", may_be_numbered(bank)),
    )
    return coding.with_nested_ids(_arrays_under("cells/", saved))


def _saved_params(coding: Coding, saved: Saved) -> FlatParams:
    layout, rows = coding.layout, coding.table_sizes
    values = optional_starts(layout, rows) | _arrays_under("params/", saved)
    shapes = {name: declared_shape(spec, rows) for name, spec in zip(layout.names, layout.specs, strict=True)}
    if shapes != {name: value.shape for name, value in values.items()}:
        raise InputError(
            f"The saved parameters are not those that {type(coding.model).__name__} declares now. "
            "Load with the code that it was fitted with, or fit it again."
        )
    return FlatParams(tuple(values[name] for name in layout.names), layout)


def _answered(data: Answers, role: str) -> Answers:
    answered = sum(data.each(lambda part: np.count_nonzero(part.correct != BLANK)))
    if not answered:
        raise InputError(f"The {role} data has no answer with an outcome. Check its column of outcomes.")
    return data if answered == len(data) else data.where(lambda part: part.correct != BLANK)


def _read_parameters(table: Any, model: Parametric) -> list[Given]:
    # This loads Polars, which a fit without tables does not need.
    from jaxkt.analysis.parameters.user_tables import read_parameters

    return read_parameters(table, model)
