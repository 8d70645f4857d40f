"""One filter under many draws of its parameters, as a filter itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import mean_logit
from jaxkt.core.combinators.base import Wrapper
from jaxkt.core.interface import Beliefs, Filter, Logit, Params, Query, Scalar, State, log_loss
from jaxkt.core.parametric import Parametric
from jaxkt.core.parts import optional

BISECTION_STEPS = 14


@dataclass(frozen=True)
class Ensemble(Wrapper):
    """The state, and each leaf of the parameters that is `drawn`, has a last axis with one entry a draw."""

    inner: Filter
    drawn: tuple[bool, ...]
    draws: int

    is_static = has_one_ability = False

    def each(self, function: Callable[..., Any], params: Params, *by_draw: Any) -> Any:
        """`function` of each draw's parameters and of its part of each of `by_draw`."""
        leaves, tree = jax.tree.flatten(params)

        def of_draw(leaves: list[Array], parts: tuple[Any, ...]) -> Any:
            return function(jax.tree.unflatten(tree, leaves), *parts)

        axes = [-1 if drawn else None for drawn in self.drawn]
        return jax.vmap(of_draw, in_axes=(axes, -1), out_axes=-1)(leaves, by_draw)

    def _each(self, method: Callable[..., Any], params: Params, state: State, *common: Any) -> Any:
        return self.each(lambda params, state: method(params, state, *common), params, state)

    def prior(self, params: Params, student: Mapping[str, Array]) -> State:
        return self.each(lambda params: self.inner.prior(params, student), params)

    def forecast(self, params: Params, state: State, query: Query) -> State:
        return self._each(self.inner.forecast, params, state, query)

    def recall(self, params: Params, skills: State, query: Query) -> State:
        return self._each(self.inner.recall, params, skills, query)

    def update(self, params: Params, state: State, query: Query, correct: Scalar) -> State:
        return self._each(self.inner.update, params, state, query, correct)

    def logits(self, params: Params, state: State, query: Query) -> Array:
        return self._each(self.inner.predict, params, state, query)

    def predict(self, params: Params, state: State, query: Query) -> Logit:
        return mean_logit(self.logits(params, state, query), jnp.asarray(1 / self.draws))

    def quantile(self, params: Params, state: State, query: Query, level: Scalar) -> Logit | None:
        """Each draw gives one point of its belief, at a level of its own.

        Together the points hold the uncertainty about the state and that about the parameters.
        """
        levels = (np.random.default_rng(0).permutation(self.draws) + 0.5) / self.draws

        def point(params: Params, state: State, level: Scalar) -> Logit | None:
            return self.inner.quantile(params, state, query, level)

        points = self.each(point, params, state, jnp.asarray(levels))
        if points is None:
            return None

        # On a CPU, bisection is many times quicker than a sort.
        def bisect(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = ends
            middle = (low + high) / 2
            enough = (points <= middle).sum() >= level * self.draws
            return jnp.where(enough, low, middle), jnp.where(enough, middle, high)

        return jax.lax.fori_loop(0, BISECTION_STEPS, bisect, (points.min(), points.max()))[1]

    def beliefs(self, state: State) -> None:
        """Each draw has a belief, but their mixture is none of the ready ones."""

    def loss(self, params: Params, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        return log_loss(beliefs.logit, correct)

    def describe(self, params: Params, state: State, query: Query) -> dict[str, Array]:
        return mean_over_draws(self._each(optional(self.inner).describe, params, state, query))

    def explain(self, params: Params, state: State, query: Query, correct: Scalar) -> dict[str, Scalar]:
        spread = jax.nn.sigmoid(self.logits(params, state, query)).std()
        columns = self._each(optional(self.inner).explain, params, state, query, correct)
        return {"parameter_sd": spread, **mean_over_draws(columns)}

    def latent(self, params: Params, state: State) -> dict[str, Array]:
        columns = self._each(optional(self.inner).latent, params, state)
        if not {"ability", "sd"} <= columns.keys():
            return mean_over_draws(columns)
        variance = (columns["sd"] ** 2).mean(axis=-1) + columns["ability"].var(axis=-1)
        return mean_over_draws(columns) | {"sd": jnp.sqrt(variance)}

    def given_all(self, params: Params, queries: Query, correct: Array) -> State:
        return self.each(lambda params: optional(self.inner).given_all(params, queries, correct), params)


def state_copies(model: Parametric) -> int:
    """How many states the model keeps for one student: one for each draw of an ensemble."""
    if isinstance(model, Ensemble):
        return model.draws
    return state_copies(model.inner) if isinstance(model, Wrapper) else 1


def mean_over_draws(values: Any) -> Any:
    """The mean over the last axis of each array; for a truth value, the majority's."""

    def mean(array: Array) -> Array:
        return array.mean(axis=-1) > 0.5 if array.dtype == bool else array.mean(axis=-1)

    return jax.tree.map(mean, values)
