"""One filter under many draws of its parameters, as a filter itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.beliefs.gaussian import mean_logit
from jaxkt.core.driver import Emit, Moment
from jaxkt.core.interface import Filter, Logit, Query, Scalar, Wrapper

HALVINGS = 14


@dataclass(frozen=True)
class Ensemble(Wrapper):
    """The state, and each parameter that is `drawn`, has a last axis with one entry a draw."""

    inner: Filter
    drawn: tuple[bool, ...]
    draws: int

    is_static = has_one_ability = False

    @property
    def copies(self) -> int:  # type: ignore[override]
        return self.draws

    def each(self, function: Callable[..., Any], params: Any, *own: Any) -> Any:
        """`function` of each draw's parameters and of its part of each of `own`."""
        leaves, tree = jax.tree.flatten(params)
        axes = [-1 if drawn else None for drawn in self.drawn]
        return jax.vmap(
            lambda leaves, own: function(jax.tree.unflatten(tree, leaves), *own), (axes, -1), out_axes=-1
        )(leaves, own)

    def _each(self, method: Callable[..., Any], params: Any, state: Any, *common: Any) -> Any:
        return self.each(lambda params, state: method(params, state, *common), params, state)

    def prior(self, params: Any, student: Mapping[str, Array]) -> Any:
        return self.each(lambda params: self.inner.prior(params, student), params)

    def forecast(self, params: Any, state: Any, query: Query) -> Any:
        return self._each(self.inner.forecast, params, state, query)

    def recall(self, params: Any, skills: Any, query: Query) -> Any:
        return self._each(self.inner.recall, params, skills, query)

    def update(self, params: Any, state: Any, query: Query, correct: Scalar) -> Any:
        return self._each(self.inner.update, params, state, query, correct)

    def logits(self, params: Any, state: Any, query: Query) -> Array:
        return self._each(self.inner.predict, params, state, query)

    def predict(self, params: Any, state: Any, query: Query) -> Logit:
        return mean_logit(self.logits(params, state, query), np.array(1 / self.draws, np.float32))

    def quantile(self, params: Any, state: Any, query: Query, level: Scalar) -> Logit | None:
        """Each draw gives one point of its belief, at a level of its own. Together they cover both doubts."""
        levels = (np.random.default_rng(0).permutation(self.draws) + 0.5) / self.draws
        points = self.each(
            lambda params, state, own: self.inner.quantile(params, state, query, own),
            params,
            state,
            jnp.asarray(levels, jnp.float32),
        )
        if points is None:
            return None

        # On a CPU, bisection is many times quicker than a sort.
        def halved(_: Any, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            enough = (points <= middle).sum() >= level * self.draws
            return jnp.where(enough, ends[0], middle), jnp.where(enough, middle, ends[1])

        return jax.lax.fori_loop(0, HALVINGS, halved, (points.min(), points.max()))[1]

    def describe(self, params: Any, state: Any, query: Query) -> dict[str, Array]:
        return _averaged(self._each(self.inner.describe, params, state, query))

    def explain(self, params: Any, state: Any, query: Query, correct: Scalar) -> dict[str, Scalar]:
        spread = jax.nn.sigmoid(self.logits(params, state, query)).std()
        own = self._each(self.inner.explain, params, state, query, correct)
        return {"parameter_sd": spread, **_averaged(own)}

    def latent(self, params: Any, state: Any) -> dict[str, Array]:
        own = self._each(self.inner.latent, params, state)
        if not {"ability", "sd"} <= own.keys():
            return _averaged(own)
        return _averaged(own) | {"sd": jnp.sqrt((own["sd"] ** 2).mean(axis=-1) + own["ability"].var(axis=-1))}

    def given_all(self, params: Any, queries: Query, correct: Array) -> Any:
        return self.each(lambda params: self.inner.given_all(params, queries, correct), params)

    def beliefs(self, state: Any) -> None:
        """There is one for each draw, and none for all of them."""


def mean_over_draws(model: Filter, emit: Emit, moment: Moment) -> Any:
    """What `emit` says if the parameters are known, averaged over any draws of them."""
    if not isinstance(model, Ensemble):
        return emit(model, moment)

    def of_draw(params: Any, before: Any) -> Any:
        return emit(model.inner, moment._replace(params=params, before=before, after=None))

    return _averaged(model.each(of_draw, moment.params, moment.before))


def _averaged(values: Any) -> Any:
    return jax.tree.map(
        lambda own: own.mean(axis=-1) > 0.5 if own.dtype == bool else own.mean(axis=-1), values
    )
