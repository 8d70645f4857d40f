"""Any filter or sequence model as a `Model`: fitted to answers, made from parameters, or read from disk."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxkt.analysis.parameters.estimates import standard_errors
from jaxkt.analysis.parameters.flags import flag_notes, miskeyed_notes
from jaxkt.analysis.parameters.user_tables import imported, read_parameters
from jaxkt.api.fitted_filter import FittedFilter
from jaxkt.api.fitted_parametric import FittedParametric
from jaxkt.api.model import FitSummary, Model
from jaxkt.api.storage.fingerprints import data_fingerprint, model_fingerprint
from jaxkt.api.storage.training_students import TrainingStudents
from jaxkt.batching.coding import Coding
from jaxkt.batching.devices import Devices
from jaxkt.batching.numbered_combinations import may_be_numbered
from jaxkt.core.interface import Filter
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM
from jaxkt.core.params.space import declared_start
from jaxkt.data.bank_json import bank_from_json
from jaxkt.data.features import ItemFeatures
from jaxkt.data.responses import BLANK, Answers, Responses
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.documents import Saved, digest
from jaxkt.errors import InputError
from jaxkt.fitting.checkpoints import Checkpointer, Checkpoints
from jaxkt.fitting.context import Context
from jaxkt.fitting.dispatch import FitOptions, fit_filter
from jaxkt.fitting.priors import Priors
from jaxkt.progress import report_line, report_progress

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

    def guided(self, start: Any, anchors: Any, standard_errors: bool, checkpoint: Any) -> "FilterModel":
        """This model, with the arguments of `fit` that only filters take."""
        if standard_errors and not isinstance(self.filter, Filter):
            raise InputError("Only filters give standard errors. Leave them out.")
        earlier = start if isinstance(start, FittedParametric) else None
        if earlier and earlier.filter.combines_skills != self.filter.combines_skills:
            raise InputError("The model to start from counts multi-skill items in another way. Fit afresh.")
        tables = (earlier.parameters() if earlier else start), anchors
        values, held = (() if table is None else read_parameters(table, self.filter) for table in tables)
        coding, answers = (earlier.coding, earlier.summary.answers) if earlier else (None, 0)
        if not isinstance(checkpoint, Checkpoints | None):
            checkpoint = Checkpoints(checkpoint)
        return FilterModel(
            self.filter, FitOptions(values, held, coding, answers, standard_errors, checkpoint)
        )

    def fit(self, train: Answers, valid: Responses | None, seed: int) -> FittedParametric:
        train = _answered(train, "training")
        valid = None if valid is None else _answered(valid, "validation").load()
        devices, options = Devices.everywhere(), self.options

        def job() -> str:
            guides = repr([options.start, options.anchors, options.standard_errors, devices.width])
            return digest(
                [model_fingerprint(self), data_fingerprint(train), data_fingerprint(valid), guides, int(seed)]
            )

        checkpointer = Checkpointer(options.checkpoints, job, devices)
        if checkpointer.resumed and options.checkpoints:
            report_line(f"Resuming from {options.checkpoints.folder}.")
        context = Context(train, seed, report_progress, checkpointer, devices)
        coding, params, counts, outcome, notes, priors = fit_filter(context, self.filter, valid, options)
        if not outcome.converged:
            notes.append(
                f"The fit did not converge in {outcome.passes} passes; this is the best point found."
            )
        if train.n_students < FEW_STUDENTS or len(train) < FEW_ANSWERS:
            notes.append(
                f"The data are too few to trust: {len(train):,} answers by {train.n_students} student(s)."
            )
        if len(train) < self.options.earlier_answers:
            notes.append(
                "The earlier model saw more answers. Skills and items met here rest on these answers alone."
            )
        miskeyed = {coding.axes[ITEM].texts[row]: slope for row, slope in sorted(outcome.miskeyed.items())}
        notes += flag_notes(coding, params, counts) + miskeyed_notes(miskeyed)
        summary = FitSummary(
            outcome.method,
            outcome.passes,
            outcome.converged,
            len(train),
            train.n_students,
            notes,
            outcome.log_likelihood,
            dict(outcome.prior_sds),
            "the host's CPU" if outcome.on_host else str(devices),
            miskeyed,
        )
        errors = standard_errors(outcome.covariances, params, coding.sizes[ITEM])
        return self._fitted_class(
            FilterModel(self.filter),
            coding,
            params,
            counts,
            *errors,
            TrainingStudents.of(train),
            summary,
            priors,
        )

    def with_parameters(self, table: Any) -> FittedParametric:
        coding, params = imported(self.filter, read_parameters(table, self.filter))
        counts = {name: np.zeros((size, 2), np.int64) for name, size in coding.table_sizes.items()}
        nobody, summary = TrainingStudents(np.zeros(0, np.int64).copy), FitSummary("given", 0, True, 0, 0)
        return self._fitted_class(
            self, coding, params, counts, *standard_errors((), params, 0), nobody, summary
        )

    def restore(self, saved: Saved) -> FittedParametric:
        details, arrays = saved

        def group(prefix: str) -> dict[str, np.ndarray]:
            return {
                name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)
            }

        axes = {axis: Vocabulary.of(ids) for axis, ids in details["axes"].items()}
        bank = bank_from_json(details["bank"])
        if described := details.get("features"):
            items, names = Vocabulary.of(described["items"]), tuple(described["names"])
            bank = replace(bank, item_features=ItemFeatures(items, names, arrays["features"]))
        coding = Coding(
            self.filter,
            replace(bank, skill_text=details.get("skill_text", {})),
            axes,
            trained_on_times=details.get("trained_on_times", True),
            numbered_combinations=details.get("numbered_combinations", may_be_numbered(bank)),
        )
        coding = coding.with_nested_ids(group("cells/"))
        start = declared_start(coding.layout, coding.table_sizes)
        values = group("params/")
        each = zip(start.layout.names, start.layout.specs, start.values, strict=True)
        values = {name: value for name, spec, value in each if spec.optional} | values
        declared = {name: value.shape for name, value in zip(start.layout.names, start.values, strict=True)}
        if declared != {name: value.shape for name, value in values.items()}:
            raise InputError(
                f"The saved parameters are not those that {type(self.filter).__name__} declares now. "
                "Load with the code that it was fitted with, or fit it again."
            )
        fitted = self._fitted_class(
            self,
            coding,
            start.with_values([values[name] for name in declared]),
            group("counts/"),
            group("errors/"),
            arrays["item_covariance"],
            TrainingStudents(arrays["students"].copy, details.get("students_seal")),
            FitSummary(**details["summary"]),
            Priors(group("prior_centre/"), group("prior_precision/")),
        )
        if "posterior" not in details:
            return fitted
        from jaxkt.api.fitted_posterior import Posterior
        from jaxkt.posteriors.draws import Drawn

        assert isinstance(fitted, FittedFilter)
        return Posterior.around(fitted, Drawn(group("draws/"), group("statistics/"), details["posterior"]))


def _answered(data: Answers, role: str) -> Answers:
    answered = sum(data.each(lambda part: np.count_nonzero(part.correct != BLANK)))
    if not answered:
        raise InputError(f"The {role} data has no answer with an outcome. Check its column of outcomes.")
    return data if answered == len(data) else data.where(lambda part: part.correct != BLANK)
