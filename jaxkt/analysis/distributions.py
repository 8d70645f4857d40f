"""One student's belief as distrax distributions."""

from typing import Any

import jax
import numpy as np

from jaxkt.batching.bound import BoundModel
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.probes import probe
from jaxkt.batching.skill_items import skill_items
from jaxkt.core.driver.advance import Moment
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.lookup import Events
from jaxkt.core.interface import Filter, SkillState, State, is_belief
from jaxkt.core.parts import optional
from jaxkt.errors import InputError


def distributions(
    bound: BoundModel, coding: Coding, carry: Carry, context: Events, skill: Any = None
) -> dict[str, Any]:
    """The belief before the next answer, whose `context` is given: `shared`, and that of a `skill`.

    A state with several beliefs in one part has each under its path, such as `shared.speed`.
    """
    chosen = skill_items(bound, coding, None if skill is None else [skill])
    carries, contexts = jax.tree.map(lambda leaf: np.asarray(leaf)[None], (carry, context))
    states = probe(
        bound.model,
        _emit_state,
        bound.device_params,
        coding.device_lookup,
        carries,
        contexts,
        chosen.items[:1],
        chosen.combinations[:1],
    )
    beliefs = bound.model.beliefs(jax.tree.map(lambda leaf: np.asarray(leaf)[0, 0], states))
    shared, skill_rows = beliefs if isinstance(beliefs, SkillState) else (beliefs, ())
    found = _by_path("shared", shared)
    of_skill = _by_path("skill", jax.tree.map(lambda leaf: leaf[chosen.places[0]], skill_rows))
    if not found and not of_skill:
        raise InputError(
            "This model's state is not a discrete or Gaussian belief. For a posterior, start from its "
            "`point`, or from one draw with `at`."
        )
    if skill is not None:
        found |= of_skill
    elif not found:
        raise InputError("This model has one belief for each skill. Name the skill.")
    if optional(bound.model).is_static:
        points, _ = optional(bound.model).population(bound.params.tree())
        found["points"] = np.asarray(points)
    return found


def _emit_state(model: Filter, moment: Moment) -> State:
    return moment.before


def _by_path(name: str, part: State) -> dict[str, Any]:
    beliefs = {path: leaf for path, leaf in jax.tree.leaves_with_path(part, is_belief) if is_belief(leaf)}
    several = len(beliefs) > 1
    return {
        name + (jax.tree_util.keystr(path) if several else ""): belief.distribution()
        for path, belief in beliefs.items()
    }
