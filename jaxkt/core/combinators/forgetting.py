"""Any filter, with a state that drifts back to its prior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.checks import Checked
from jaxkt.core.combinators.base import Wrapper
from jaxkt.core.interface import DAY, Filter, Params, Query, SkillState, State, require_filter
from jaxkt.core.parametric import computed
from jaxkt.core.params.constraints import Positive
from jaxkt.core.params.declaration import Param
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.settings import require_choice, require_positive


@dataclass(frozen=True)
class WithForgetting(Wrapper):
    """See `with_forgetting`."""

    inner: Filter
    half_life: float
    unit: str

    is_static = is_exchangeable = False

    def __post_init__(self) -> None:
        require_filter(self.inner, "with_forgetting")
        require_positive(self, "half_life")
        require_choice(self, "unit", ("steps", "days"))

    @computed
    def uses_time(self) -> bool | None:
        return self.unit == "days" or self.inner.uses_time

    @property
    def _name(self) -> str:
        return f"half_life_{self.unit}"

    def init_params(self, key: Array, bank: ItemBank) -> dict[str, Any]:
        declared = self.inner.init_params(key, bank)
        if not isinstance(declared, Mapping) or self._name in declared:
            raise InputError(
                f"with_forgetting adds {self._name!r} to a dictionary of parameters. "
                f"{type(self.inner).__name__} must declare one, without that name."
            )
        return {**declared, self._name: Param(self.half_life, Positive(), prior_sd=2.0)}

    def forecast(self, params: Params, state: State, query: Query) -> State:
        moved = Checked(self.inner).forecast(params, state, query)
        prior = self.prior(params, query.classes)
        kept = self._kept(params, jnp.ones(()), query.elapsed)
        if isinstance(moved, SkillState):
            return moved._replace(shared=faded(moved.shared, kept, prior.shared))
        return faded(moved, kept, prior)

    def recall(self, params: Params, skills: State, query: Query) -> State:
        kept = self._kept(params, query.skill_steps, query.skill_elapsed)
        prior = self.prior(params, query.classes).skills
        return jax.vmap(faded, (0, 0, None))(Checked(self.inner).recall(params, skills, query), kept, prior)

    def beliefs(self, state: State) -> State:
        """Bare arrays fade linearly, which no longer follows the rules of a belief."""
        return state

    def _kept(self, params: Params, steps: Array, seconds: Array) -> Array:
        gap = steps if self.unit == "steps" else jnp.maximum(seconds, 0) / DAY
        return jnp.exp(-np.log(2) * gap / params[self._name])


def with_forgetting(model: Filter, half_life: float = 30.0, unit: str = "steps") -> Filter:
    """`model`, with a state that returns halfway to its prior in each half-life, which is fitted.

    A belief from `jaxkt.beliefs` fades as its `faded` says. Other floats move linearly, and integers stay.

    Args:
        half_life: where the fit starts.
        unit: `"steps"` or `"days"`.
    """
    return WithForgetting(model, half_life, unit)


def faded(state: State, kept: Array, prior: State) -> State:
    def fade(part: Any, start: Any) -> State:
        if _fades_itself(part):
            return part.faded(kept, start)
        if not jnp.issubdtype(jnp.result_type(part), jnp.floating):
            return part
        # A state that the prior rules out has a log weight of minus infinity, and must not turn into NaN.
        usable = jnp.isfinite(part) & jnp.isfinite(start)
        now, limit = jnp.where(usable, part, 0), jnp.where(usable, start, 0)
        return jnp.where(usable, limit + kept * (now - limit), part)

    return jax.tree.map(fade, state, prior, is_leaf=_fades_itself)


def _fades_itself(part: Any) -> bool:
    return hasattr(part, "faded")
