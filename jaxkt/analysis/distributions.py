"""A live student's belief as distrax distributions."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.batching.skill_items import skill_items
from jaxkt.core.driver import Moment
from jaxkt.core.interface import Filter, SkillState, is_belief
from jaxkt.core.parts import optional
from jaxkt.errors import InputError

if TYPE_CHECKING:
    from jaxkt.live.student import Student


def distributions(student: "Student", skill: Any) -> dict[str, Any]:
    """A state with several beliefs in one part has each under its path, such as `shared.speed`."""
    fitted = student.fitted
    chosen = skill_items(fitted.bound, student.coding, None if skill is None else [skill])
    state = jax.tree.map(
        lambda leaf: leaf[0], student.ask(_emit_state, chosen.items[:1], chosen.combinations[:1])
    )
    typed = fitted.filter.beliefs(state)
    shared, rows = typed if isinstance(typed, SkillState) else (typed, ())
    found = _named("shared", shared)
    own = _named("skill", jax.tree.map(lambda leaf: leaf[chosen.places[0]], rows))
    if not found and not own:
        raise InputError(
            "This model's state is not a discrete or Gaussian belief. For a posterior, start from its "
            "`point`, or from one draw with `at`."
        )
    if not found and skill is None:
        raise InputError("This model has one belief for each skill. Name the skill.")
    found |= {} if skill is None else own
    if optional(fitted.filter).is_static:
        params = fitted.flat_params.tree()
        found["points"] = np.asarray(optional(fitted.filter).population(params)[0])
    return found


def _emit_state(model: Filter, moment: Moment) -> Any:
    return moment.before


def _named(name: str, part: Any) -> dict[str, Any]:
    beliefs = [(path, one) for path, one in jax.tree.leaves_with_path(part, is_belief) if is_belief(one)]
    return {
        name + (jax.tree_util.keystr(path) if len(beliefs) > 1 else ""): one.distribution()
        for path, one in beliefs
    }
