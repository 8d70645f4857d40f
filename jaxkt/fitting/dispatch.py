"""One whole fit: its stages, each with the fitter that suits it, and then the final parameters."""

from typing import NamedTuple

import numpy as np

from jaxkt.batching.faults import first_fault
from jaxkt.batching.host_space import host_params, with_fallback_rows
from jaxkt.core.params.declaration import ITEM
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.precision import as_floats
from jaxkt.errors import FitError
from jaxkt.fitting.context import Context
from jaxkt.fitting.em.scale_links import unlinked_groups
from jaxkt.fitting.feature_effects import shared_out
from jaxkt.fitting.fitters import FITTERS, choose_fitter
from jaxkt.fitting.given_values import with_derived
from jaxkt.fitting.nested_stages import centred_on_skills, skills_only, with_rows_for_ids
from jaxkt.fitting.priors import Priors
from jaxkt.fitting.result import FitResult, NotFinite
from jaxkt.fitting.setup.problem import Problem


class Fit(NamedTuple):
    params: FlatParams
    result: FitResult
    priors: Priors
    notes: list[str]


def solve(context: Context, problem: Problem) -> Fit:
    result, space = _fit_in_stages(context, problem)
    coding = problem.coding
    params = with_fallback_rows(result.params or host_params(space, result.raw))
    if coding.lookup.features is not None:
        params = shared_out(params, space, coding.lookup.features)
    notes = list(problem.notes)
    if optional(problem.model).is_exchangeable:
        notes += unlinked_groups(coding, problem.events, _anchored_items(problem))
    priors = Priors.of(coding, space, result.prior_sds)
    return Fit(with_derived(problem.model, params), result, priors, notes)


def _fit_in_stages(context: Context, problem: Problem) -> tuple[FitResult, Space]:
    if not problem.space.specs:
        return FitResult((), "none", passes=0, converged=True), problem.space
    # A network is trained once, so its nested priors keep the centres that it declares.
    one_stage = choose_fitter(problem).centres_nested_priors or problem.declares_minibatches
    if one_stage or not problem.has_nested_ids:
        return _fit_stage(context, problem, problem)
    first, _ = _fit_stage(context, skills_only(problem), problem)
    second, space = _fit_stage(context, centred_on_skills(problem, first.raw), problem)
    return second._replace(passes=first.passes + second.passes), space


def _fit_stage(context: Context, stage: Problem, whole: Problem) -> tuple[FitResult, Space]:
    fitter = choose_fitter(stage)
    try:
        return fitter.fit(context, stage)
    except NotFinite as error:
        params = error.params
        if params is not None and stage.has_nested_ids != whole.has_nested_ids:
            params = params.with_values(as_floats(with_rows_for_ids(whole, params.values)))
        fault = None if params is None else first_fault(whole.coding, params, context.train)
        sentences = [str(error), fault or "No answer's values are at fault, so check the model's gradients."]
        if fitter is FITTERS["minibatch"]:
            sentences.append("If the steps are too long, lower the learning rate.")
        explained = FitError(" ".join(sentences))
        explained.params = None if params is None else params.tree()
        raise explained from None


def _anchored_items(problem: Problem) -> np.ndarray:
    """The rows of the items whose values the user holds."""
    items = problem.coding.axes[ITEM]
    rows = [items.code(anchor.ids[ITEM]) for anchor in problem.options.anchors if ITEM in anchor.ids]
    return np.array([row for row in rows if row >= 0], int)
