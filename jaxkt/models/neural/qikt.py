"""Question-centric interpretable knowledge tracing (Chen et al. 2023)."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxkt.core.beliefs.gaussian import mean_logit
from jaxkt.core.interface import Beliefs, Logit, Params, Query, Scalar, State, log_loss
from jaxkt.core.params.declaration import Param
from jaxkt.data.bank import ItemBank
from jaxkt.models.neural.base import Dropout, NeuralFilter, by_item
from jaxkt.settings import require_at_least, require_positive


class QIKTLayers(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.items = nnx.OptimizedLSTMCell(4 * width, width, rngs=rngs)
        self.skills = nnx.OptimizedLSTMCell(2 * width, width, rngs=rngs)
        self.acquisition = nnx.Linear(width, width, rngs=rngs)
        self.mastery = nnx.Linear(width, width, rngs=rngs)
        self.solving = nnx.Linear(3 * width, width, rngs=rngs)


@dataclass(frozen=True)
class QIKT(NeuralFilter):
    """Two LSTMs and three heads, joined as in IRT. With `z = [item; skill]`, the embeddings:

        a <- LSTM([z * (1 - correct); z * correct], a)        alpha = head(a)[item]
        b <- LSTM(the same of skill alone, b)                 beta = mean of sigmoid(head(b)[skills])
                                                              zeta = mean of sigmoid(head([z; b])[skills])
        p = sigmoid(alpha + logit(beta) + logit(zeta))

    Args:
        head_weight: of each head's own log-loss, added to that of `p`.
        item_sd, item_vector_sd: the prior sds of an item's bias in `alpha`, and of its vectors.
    """

    width: int = 16
    weight_sd: float = 0.3
    head_weight: float = 0.02
    item_sd: float = 0.6
    item_vector_sd: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 0, "head_weight")
        require_positive(self, "item_sd", "item_vector_sd")

    def network(self, rngs: nnx.Rngs) -> nnx.Module:
        return QIKTLayers(self.width, rngs=rngs)

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        return {
            "item": by_item(self.item_vector_sd, self.width),
            "item_readout": by_item(self.item_vector_sd / 2, self.width),
            "item_bias": by_item(self.item_sd),
            "shared_readout": self.weights(self.width),
            "skill": self.weights(self.width, axis="skill", jitter=0.3),
            "skill_readouts": self.weights(2, self.width + 1, axis="skill", separate=True),
        }

    def prior(self, params: Params, student: Mapping[str, Array]) -> State:
        """The cell and the hidden state of the items' LSTM, and then those of the skills'."""
        empty = jnp.zeros(self.width)
        return (empty, empty), (empty, empty)

    def heads(self, params: Params, state: State, query: Query, drop: Dropout) -> Array:
        layers = params["network"]
        (_, a), (_, b) = state
        readout = params["shared_readout"] + params["item_readout"]
        alpha = (readout * drop(nnx.relu(layers.acquisition(a)))).sum() + params["item_bias"]

        def over_skills(head: int, hidden: Array) -> Array:
            logits = params["skill_readouts"][:, head] * jnp.append(drop(nnx.relu(hidden)), 1.0)[None]
            return mean_logit(logits.sum(axis=1), query.weights)

        solving = layers.solving(jnp.concatenate([params["item"], params["skill"], b]))
        return jnp.stack([alpha, over_skills(0, layers.mastery(b)), over_skills(1, solving)])

    def read(self, params: Params, state: State, query: Query, drop: Dropout) -> Logit:
        return self.heads(params, state, query, drop).sum()

    def update(self, params: Params, state: State, query: Query, correct: Scalar) -> State:
        def by_outcome(vector: Array) -> Array:
            return jnp.concatenate([vector * (1 - correct), vector * correct])

        layers = params["network"]
        z = jnp.concatenate([params["item"], params["skill"]])
        of_items, _ = layers.items(state[0], by_outcome(z))
        of_skills, _ = layers.skills(state[1], by_outcome(params["skill"]))
        return of_items, of_skills

    def loss(self, params: Params, beliefs: Beliefs, query: Query, correct: Scalar) -> Scalar:
        heads = self.heads(params, beliefs.before, query, self.dropping(query.key))
        return log_loss(heads.sum(), correct) + self.head_weight * log_loss(heads, correct).sum()
