"""The fitter that suits a filter's declared structure. Each is imported only when chosen, to start faster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxkt.batching.chains import Chains
from jaxkt.batching.coding import Coding
from jaxkt.batching.counts import answer_counts
from jaxkt.batching.lanes import pack
from jaxkt.batching.nested import parent_skills, with_ids_met
from jaxkt.batching.runs import cells_a_batch
from jaxkt.core.combinators.base import implements
from jaxkt.core.combinators.per_skill import chain_of
from jaxkt.core.interface import Filter
from jaxkt.core.lookup import Events, Packed, rows_of, skill_matrix
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import ITEM, SKILL, is_nested
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.precision import as_floats
from jaxkt.core.sequences import SequenceModel
from jaxkt.data.responses import Responses
from jaxkt.data.sort import stable_order
from jaxkt.errors import InputError
from jaxkt.fitting.checkpoints import Checkpoints
from jaxkt.fitting.context import Context
from jaxkt.fitting.earlier_ids import merged_cells, merged_ids
from jaxkt.fitting.em.scale_links import unlinked_groups
from jaxkt.fitting.feature_effects import shared_out
from jaxkt.fitting.fisher_scoring import RESTART_JITTER, fit_by_scoring
from jaxkt.fitting.given_values import Given, placed, with_derived, with_values
from jaxkt.fitting.priors import Priors
from jaxkt.fitting.result import FitResult

MOST_SCORED_PARAMETERS = 12  # a skill; the information matrix grows with the square


@dataclass(frozen=True)
class FitOptions:
    """What a fit may be told besides the data.

    Attributes:
        start, anchors: values to begin at, and values to hold.
        earlier: the coding of the model that `start` comes from, whose ids are all kept.
        standard_errors: compute them even where that takes a pass of its own.
        checkpoints: where to keep the fit's progress.
    """

    start: Sequence[Given] = ()
    anchors: Sequence[Given] = ()
    earlier: Coding | None = None
    earlier_answers: int = 0
    standard_errors: bool = False
    checkpoints: Checkpoints | None = None


class Fit(NamedTuple):
    coding: Coding
    params: FlatParams
    counts: dict[str, np.ndarray]
    outcome: FitResult
    notes: list[str]
    priors: Priors


def fit_filter(context: Context, model: Parametric, valid: Responses | None, options: FitOptions) -> Fit:
    """`valid` serves early stopping, where the filter trains that way."""
    train = context.train
    ids = merged_ids(Coding.learn(model, train, context.seed), options.earlier).covering(train.bank)[0]
    # Where order means nothing but updates are approximate, the fit must not depend on the order of columns.
    by_item = isinstance(model, Filter) and optional(model).is_exchangeable and not optional(model).is_static
    events = train.each(lambda part: ids.encode(_by_item(part) if by_item else part).events)
    coding, cells = ids, merged_cells(ids, options.earlier)
    for part in events if any(map(is_nested, ids.layout.tables)) else ():
        coding = with_ids_met(ids, part, cells)
        cells = dict(coding.nested_ids)
    job = _Job(context, coding, events, options)
    space, outcome = job.space(), None
    if not space.specs:
        outcome = FitResult((), "none", 0, True)
    elif optional(model).minibatches is not None:
        from jaxkt.fitting.minibatch.early_stopping import fit_with_early_stopping

        if options.standard_errors:
            raise InputError("A model trained by minibatches is at no maximum, so it has no standard errors.")
        outcome = fit_with_early_stopping(context, coding, space, events, valid)
    elif isinstance(model, Filter) and optional(model).is_static:
        from jaxkt.fitting.em.fit import fit_by_em, suits_em

        if suits_em(coding, space):
            outcome, space = fit_by_em(context, coding, space, events, job.counts[ITEM][:-1])
    if outcome is None:
        outcome, space = job.fit_skills_then_cells(space)
    params = space.fitted(outcome.raw)
    if coding.lookup.features is not None:
        params = shared_out(params, space, coding.lookup.features)
    if isinstance(model, Filter) and optional(model).is_exchangeable:
        job.notes += unlinked_groups(coding, events, job.anchored_items)
    return Fit(
        coding,
        with_derived(model, params),
        job.outcomes,
        outcome,
        job.notes,
        Priors.of(coding, space, outcome.prior_sds),
    )


def _by_item(data: Responses) -> Responses:
    return data.take(stable_order([data.student, data.item, data.correct]))


@dataclass
class _Job:
    """`events` has those of each part of the training students."""

    context: Context
    coding: Coding
    events: Sequence[Events]
    options: FitOptions
    notes: list[str] = field(default_factory=list)

    @cached_property
    def outcomes(self) -> dict[str, np.ndarray]:
        return reduce(partial(jax.tree.map, np.add), map(partial(answer_counts, self.coding), self.events))

    @cached_property
    def counts(self) -> dict[str, np.ndarray]:
        return {name: count.sum(axis=1) for name, count in self.outcomes.items()}

    @property
    def anchored_items(self) -> np.ndarray:
        """The rows of the items whose values the user holds."""
        rows = [self.coding.axes[ITEM].code(ids[ITEM]) for ids, _ in self.options.anchors if ITEM in ids]
        return np.array([row for row in rows if row >= 0], int)

    @cached_property
    def chain(self) -> Filter | None:
        return chain_of(self.coding.model)

    @cached_property
    def chains(self) -> Sequence[tuple[Chains, np.ndarray]]:
        """Those of each part, with each chain's student."""
        train = self.context.train
        found = zip(map(Chains.of, self.events), train.parts, strict=True)
        return train.keep((chains, part.student[chains.first_rows]) for chains, part in found)

    def space(self) -> Space:
        coding, space = self.coding, self.coding.space()
        if self.options.start:
            # What these answers say nothing about stays as it was.
            idle = [
                (self.counts[spec.table] == 0).reshape(-1, *[1] * np.ndim(spec.value))
                if spec.table
                else False
                for spec in space.specs
            ]
            space = with_values(space, placed(self.options.start, coding)[0], idle)
        if implements(coding.model, "counted"):
            sample = self.events[0]
            tables = optional(coding.model).counted(
                skill_matrix(coding.lookup, sample, coding.sizes[SKILL]), sample.first
            )
            values = [
                tables.get(name, start * np.nan)
                for name, start in zip(coding.layout.names, space.start.values, strict=True)
            ]
            space = with_values(space, values, [True] * len(values))
        own = [Given(*entry) for entry in optional(coding.model).anchors(coding.trained_bank)]
        for entries in filter(None, (own, self.options.anchors)):
            values, unknown = placed(entries, coding)
            if unknown == len(entries):
                raise InputError(
                    f"None of the ids with fixed values, such as {dict(entries[0].ids)}, is in the data."
                )
            if unknown:
                self.notes.append(f"{unknown:,} of the ids with fixed values are not in the data.")
            space = with_values(space, values, [True] * len(values))
        return space

    def fit_skills_then_cells(self, space: Space) -> tuple[FitResult, Space]:
        """Nested parameters are first fitted for whole skills, which then centre their cells' priors."""
        passes = 0
        if any(len(cells) for cells in self.coding.nested_ids.values()):
            skills = self.coding.sizes[SKILL] + 1
            tail = [slice(-skills, None) if spec.nested else ... for spec in space.specs]

            def of_skills(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
                return tuple(array[rows] for array, rows in zip(arrays, tail, strict=True))

            start = space.start.with_values(of_skills(space.start.values))
            whole = Space(start, *map(of_skills, (space.fixed, space.centre, space.precision)))
            counts = {
                name: count[-skills:] if is_nested(name) else count for name, count in self.counts.items()
            }
            first = self._fit(self.coding.with_nested_ids({}), whole, counts)
            space, passes = self._centred(space, first.raw), first.passes
        outcome = self._fit(self.coding, space, self.counts, last=True)
        return outcome._replace(passes=passes + outcome.passes), space

    def _centred(self, space: Space, of_skills: Sequence[np.ndarray]) -> Space:
        raw, centres = [], []
        for spec, point, centre in space.each(of_skills, space.centre):
            if spec.nested:
                rows, shares = parent_skills(self.coding, spec.table)
                point = np.concatenate([np.einsum("cs,cs...->c...", shares, point[rows]), point])
            raw.append(point)
            centres.append(point if spec.nested else centre)
        start = space.start if self.options.start else space.host_params(raw)
        return replace(space, start=start, centre=as_floats(centres))

    def _fit(
        self, coding: Coding, space: Space, counts: dict[str, np.ndarray], last: bool = False
    ) -> FitResult:
        has_cells = any(len(cells) for cells in coding.nested_ids.values())
        few = sum(np.size(spec.value) for spec in space.specs) <= MOST_SCORED_PARAMETERS
        context, seed = self.context, self.context.seed
        if self.chain is not None and few and not has_cells and not implements(self.chain, "loss"):

            def batches_of(skills: np.ndarray, one_in: int) -> Iterator[Events]:
                # The sample goes by the students' codes, so that it is the same however they are stored.
                for chains, student in self.chains:
                    wanted = skills[coding.lookup.rows][chains.combinations] & (student % one_in == 0)
                    yield from (batch.events for batch in chains.batches(wanted, context.devices.width))

            return fit_by_scoring(context, self.chain, space, coding.lookup, batches_of, counts[SKILL])
        from jaxkt.fitting.lbfgs import fit_by_lbfgs

        model = self.chain or coding.model
        batches = context.kept(batch.events for batch in self._batches(model, coding, space))
        starts = [space.first_point(seed)]
        starts += [
            space.first_point(seed + 1 + n, RESTART_JITTER)
            for n in range(0 if has_cells else optional(model).restarts)
        ]
        tries = [
            fit_by_lbfgs(context, model, space, coding.lookup, batches, counts, start) for start in starts
        ]
        best = min(tries, key=lambda outcome: outcome.loss)
        if last and self.options.standard_errors:
            from jaxkt.fitting.information.standard_errors import history_covariances

            errors = history_covariances(context, model, coding, space, best.raw, batches)
            best = best._replace(covariances=errors)
        return best

    def _batches(self, model: Any, coding: Coding, space: Space) -> Iterator[Packed]:
        width = self.context.devices.width

        def with_rows(events: Events) -> Events:
            found = {name: rows_of(name, coding.lookup, events) for name in coding.nested_ids}
            return events._replace(classes={**events.classes, **found})

        if self.chain is not None:
            for chains, _ in self.chains:
                yield from chains._replace(events=with_rows(chains.events)).batches(width=width)
            return
        for part, events in zip(self.context.train.parts, map(with_rows, self.events), strict=True):
            if isinstance(model, SequenceModel):
                yield from model.batches(part, events, coding.lookup)
            else:
                yield from pack(events, cells_a_batch(model, space.start, coding.lookup, events), width=width)
