"""Graph-based knowledge tracing (Nakagawa et al. 2019)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxkt.core.interface import Logit, Params, Query, Scalar
from jaxkt.core.params.declaration import Param
from jaxkt.data.bank import ItemBank
from jaxkt.errors import InputError
from jaxkt.models.neural.base import Dropout, NeuralFilter, of_outcome
from jaxkt.models.neural.dkvmn import EraseAdd
from jaxkt.models.shared.networks import FeedForward, output_layer

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_SKILLS = 2000


class GKTLayers(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.own = FeedForward(2 * width, width, width, rngs=rngs)
        # The first layers of both directions' networks, with the sender's half computed only once.
        self.sender = nnx.Linear(2 * width, 2 * width, rngs=rngs)
        self.receiver = nnx.Linear(width, 2 * width, use_bias=False, rngs=rngs)
        self.message = nnx.Linear(2 * width, width, use_bias=False, rngs=rngs)
        self.filter = EraseAdd(width, rngs=rngs)
        self.cell = nnx.GRUCell(width, width, rngs=rngs)
        self.output = output_layer(width, 1, rngs)


@dataclass(frozen=True)
class GKT(NeuralFilter):
    """A state `h` for each skill. An answer on skill `c` sends a message to every skill `k`, so its cost
    grows with their number. `A` has the shares of what follows each skill among the training students.

        u = [h[c]; interaction[c, correct]]
        m[c] = own(u), and m[k] = A[c, k] * out(u, h[k], k) + A[k, c] * in(u, h[k], k)
        h[k] <- GRU(erase_add(m[k]), h[k])
        p = sigmoid(output(h[c]) + bias[c])
    """

    width: int = 8
    dropout: float = 0.0

    lanes: ClassVar[int] = 8

    def network(self, rngs: nnx.Rngs) -> nnx.Module:
        return GKTLayers(self.width, rngs=rngs)

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        if len(bank.skills) > MOST_SKILLS:
            raise InputError(
                f"GKT updates every skill at each answer, so it takes at most {MOST_SKILLS:,} skills, "
                f"not {len(bank.skills):,}. Merge skills, or choose another model."
            )
        nodes = len(bank.skills) + 1  # Unseen skills share the last.
        return {
            "interaction": self.weights(2, self.width, axis="skill", jitter=0.3),
            "bias": Param(0.0, prior_sd=2.0, axis="skill"),
            "nodes": self.weights(nodes, 2 * self.width),
            "erasing": self.weights(nodes),
            "_graph": Param(np.zeros((nodes, 2)), fixed=True, axis="skill"),
        }

    def counted(self, skills: "csr_array", first: np.ndarray) -> dict[str, np.ndarray]:
        follows = np.flatnonzero(~first)
        counts = (skills[follows - 1].T @ skills[follows]).toarray()
        np.fill_diagonal(counts, 0)
        totals = counts.sum(axis=1, keepdims=True)
        shares = counts / np.where(totals > 0, totals, 1)
        return {"_graph": np.stack([shares, shares.T], axis=-1)}

    def prior(self, params: Params, student: Mapping[str, Array]) -> Array:
        return jnp.zeros((len(params["nodes"]), self.width))

    def read(self, params: Params, state: Array, query: Query, drop: Dropout) -> Logit:
        return params["network"].output(drop(query.mean(state[query.skills])))[0] + params["bias"]

    # A gradient recomputes this, which is quicker than storing all its values for every skill.
    @partial(jax.checkpoint, static_argnums=0, prevent_cse=False)
    def update(self, params: Params, state: Array, query: Query, correct: Scalar) -> Array:
        layers = params["network"]
        shares = query.mean(jax.nn.one_hot(query.skills, len(state)))[:, None]
        u = jnp.concatenate([(shares * state).sum(axis=0), of_outcome(params["interaction"], correct)])
        hidden = nnx.relu(layers.sender(u)[None] + layers.receiver(state) + params["nodes"])
        edges = jnp.repeat(jax.lax.stop_gradient(params["_graph"]), self.width, axis=1)
        messages = jnp.where(shares > 0, layers.own(u)[None], layers.message(hidden * edges))
        return layers.cell(state, layers.filter(messages, params["erasing"], messages))[0]
