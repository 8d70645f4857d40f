"""An exact belief over a finite set of latent states."""

from collections.abc import Mapping

from jax import Array

from jaxkt.core.beliefs.discrete import Discrete
from jaxkt.core.interface import Filter, Logit, Params, Query, Scalar
from jaxkt.core.parts import LatentTraits


class GridFilter(Filter, LatentTraits):
    """Defined by `population` and `emission` alone. The state is a log weight for each latent point."""

    def prior(self, params: Params, student: Mapping[str, Array]) -> Array:
        return self.population(params)[1]

    def beliefs(self, state: Array) -> Discrete:
        return Discrete(state)

    def logits(self, params: Params, query: Query) -> Array:
        return self.emission(params, self.population(params)[0], query)

    def predict(self, params: Params, state: Array, query: Query) -> Logit:
        return Discrete(state).logit(self.logits(params, query))

    def update(self, params: Params, state: Array, query: Query, correct: Scalar) -> Array:
        return Discrete(state).given(correct, self.logits(params, query)).log_weights

    def quantile(self, params: Params, state: Array, query: Query, level: Scalar) -> Logit:
        return Discrete(state).quantile(level, self.logits(params, query))
