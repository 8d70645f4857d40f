"""What is remembered of a student between answers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.interface import SkillState, State

PRESET = -1  # the stamp of a row that stands in for the prior


class Carry(NamedTuple):
    """All that is remembered of a student between answers: the filter's state, and when things last happened.

    In a lane, one student follows another without the rows of the skills being cleared. A row belongs to
    the current student only if its `skill_clock` is past `born`.

    Attributes:
        shared, skills: the two parts of a `SkillState`; any other state is all `shared`.
        clock: the number of steps that the lane has been through.
        born: the clock when the current student began.
        position: how many of that student's answers have been absorbed.
        step, item, time: those of the last absorbed answer.
        skill_clock, skill_time: when each skill was last practised.
    """

    shared: State
    clock: Any
    born: Any
    position: Any
    step: Any
    item: Any
    time: Any
    skills: State
    skill_clock: Any
    skill_time: Any

    def skill_arrays(self) -> dict[str, Any]:
        """The fields that have a row for each skill."""
        return {"skills": self.skills, "skill_clock": self.skill_clock, "skill_time": self.skill_time}

    def without_skill_arrays(self) -> "Carry":
        return self._replace(skills=None, skill_clock=None, skill_time=None)


def split_state(state: State) -> SkillState:
    """Any state as a `SkillState` of arrays. One without rows for skills is all shared."""
    parts = state if isinstance(state, SkillState) else SkillState(state, ())
    return jax.tree.map(jnp.asarray, parts)


def joined_state(like: State, shared: State, skills: State) -> State:
    """The inverse of `split_state`, for a filter whose states are `like` that one."""
    return SkillState(shared, skills) if isinstance(like, SkillState) else shared


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """`jnp.where` over two pytrees, with `condition` along their leading axes."""

    def pick(first: Any, second: Any) -> Array:
        if first is second:
            return first
        trailing = range(jnp.ndim(condition), jnp.ndim(first))
        return jnp.where(jnp.expand_dims(condition, trailing), first, second)

    return jax.tree.map(pick, chosen, otherwise)
