"""The fitters, and the choice among them. The larger ones are imported only when needed, to start faster."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxkt.core.combinators.base import implements
from jaxkt.core.combinators.per_skill import chain_of
from jaxkt.core.interface import Filter
from jaxkt.core.params.declaration import ITEM, SKILL
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.sequence_model import SequenceModel
from jaxkt.errors import InputError
from jaxkt.fitting.context import Context
from jaxkt.fitting.fisher_scoring import fit_by_scoring
from jaxkt.fitting.result import FitResult
from jaxkt.fitting.setup.problem import Problem

MOST_SCORED_PARAMETERS = 12  # a skill; the information matrix grows with the square


class Fitter(NamedTuple):
    """One method of fitting.

    Attributes:
        objection: why it cannot fit a problem, or None if it can.
        fit: gives the result and the space, in which it may have changed the prior.
        centres_nested_priors: it finds the skills' values of nested parameters without a first stage.
    """

    objection: Callable[[Problem], str | None]
    fit: Callable[[Context, Problem], tuple[FitResult, Space]]
    centres_nested_priors: bool = False


def choose_fitter(problem: Problem) -> Fitter:
    """The fitter that the user or the model asks for, or else the first in `FITTERS` that suits."""
    name = problem.options.fitter
    if name is None and (problem.options.needs_minibatches or problem.declares_minibatches):
        name = "minibatch"
    if name is None:
        return next(fitter for fitter in FITTERS.values() if fitter.objection(problem) is None)
    if not isinstance(name, str) or name not in FITTERS:
        raise InputError(f"There is no fitter {name!r}. Choose from {', '.join(FITTERS)}.")
    if objection := FITTERS[name].objection(problem):
        suited = [repr(other) for other, fitter in FITTERS.items() if fitter.objection(problem) is None]
        advice = f" Fitters that suit: {', '.join(suited)}." if suited else ""
        raise InputError(
            f"The fitter {name!r} does not suit {type(problem.model).__name__}: {objection}.{advice}"
        )
    return FITTERS[name]


def _objection_to_em(problem: Problem) -> str | None:
    if not isinstance(problem.model, Filter) or not optional(problem.model).is_static:
        return "EM needs a model of a test, such as IRT or DINA, in which a student's state never changes"
    from jaxkt.fitting.em.fit import suits_em

    if not suits_em(problem.coding, problem.space):
        return (
            "EM takes only shared parameters and nested ones by item, on a grid that fits in memory, "
            "and no NumPyro distribution as a prior"
        )
    return None


def _fit_by_em(context: Context, problem: Problem) -> tuple[FitResult, Space]:
    from jaxkt.fitting.em.fit import fit_by_em

    return fit_by_em(context, problem.coding, problem.space, problem.events, problem.counts[ITEM][:-1])


def _objection_to_scoring(problem: Problem) -> str | None:
    chain = chain_of(problem.model)
    if chain is None:
        return "Fisher scoring needs independent skills, as in BKT or any filter under jaxkt.per_skill"
    if implements(chain, "loss"):
        return "Fisher scoring minimises the log-loss, and this filter defines another loss"
    if problem.has_nested_ids:
        return "Fisher scoring needs parameters by skill only, and this model has some by item or class"
    size = sum(np.size(spec.value) for spec in problem.space.specs)
    if size > MOST_SCORED_PARAMETERS:
        return f"Fisher scoring takes up to {MOST_SCORED_PARAMETERS} parameters a skill, not {size}"
    return None


def _fit_by_scoring(context: Context, problem: Problem) -> tuple[FitResult, Space]:
    chain = chain_of(problem.model)
    assert chain is not None
    lookup = problem.coding.lookup
    batches_of = partial(problem.histories.chain_batches, lookup, context.devices.width)
    result = fit_by_scoring(context, chain, problem.space, lookup, batches_of, problem.answers[SKILL])
    return result, problem.space


def _objection_to_lbfgs(problem: Problem) -> str | None:
    if isinstance(problem.model, SequenceModel) and problem.declares_minibatches:
        return "this model trains only on windows, as its batches for prediction may hold an answer twice"
    return None


def _fit_by_lbfgs(context: Context, problem: Problem) -> tuple[FitResult, Space]:
    from jaxkt.fitting.lbfgs.fit import fit_by_lbfgs

    return fit_by_lbfgs(context, problem), problem.space


def _objection_to_minibatches(problem: Problem) -> str | None:
    if problem.options.standard_errors:
        return "a model trained by minibatches is at no maximum, so it has no standard errors"
    declared, given = optional(problem.model).minibatches, problem.options.minibatches
    if isinstance(problem.model, SequenceModel) and declared and given and given.window != declared.window:
        return f"this model predicts from windows of {declared.window}, so its Minibatches need that window"
    return None


def _fit_by_minibatches(context: Context, problem: Problem) -> tuple[FitResult, Space]:
    from jaxkt.fitting.minibatch.fit import fit_by_minibatches

    return fit_by_minibatches(context, problem), problem.space


FITTERS = {
    "em": Fitter(_objection_to_em, _fit_by_em, centres_nested_priors=True),
    "fisher-scoring": Fitter(_objection_to_scoring, _fit_by_scoring),
    "lbfgs": Fitter(_objection_to_lbfgs, _fit_by_lbfgs),
    "minibatch": Fitter(_objection_to_minibatches, _fit_by_minibatches),
}
