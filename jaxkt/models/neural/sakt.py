"""Self-attentive knowledge tracing (Pandey and Karypis 2019)."""

from dataclasses import dataclass

from flax import nnx
from jax import Array

from jaxkt.batching.packing.windows import Sight
from jaxkt.core.interface import Params
from jaxkt.core.params.declaration import Param
from jaxkt.data.bank import ItemBank
from jaxkt.models.neural.attention import Attentive, sinusoids, stack
from jaxkt.models.neural.base import Dropout, of_outcome
from jaxkt.models.shared.networks import output_layer


class SAKTLayers(nnx.Module):
    def __init__(self, width: int, heads: int, blocks: int, *, rngs: nnx.Rngs) -> None:
        self.blocks = stack(blocks, width, heads, rngs)
        self.output = output_layer(width, 1, rngs)


@dataclass(frozen=True)
class SAKT(Attentive):
    """The next skill attends to the earlier interactions. Items play no part.

    y = interaction[skill, correct] + position
    p = sigmoid(output(block(query = skill, keys = values = earlier y)))
    """

    def network(self, rngs: nnx.Rngs) -> nnx.Module:
        return SAKTLayers(self.width, self.heads, self.blocks, rngs=rngs)

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        return {
            "skill": self.weights(self.width, axis="skill", jitter=0.3),
            "interaction": self.weights(2, self.width, axis="skill"),
            "position": Param(0.3 * sinusoids(self.window, self.width), prior_sd=self.weight_sd),
        }

    def attend(self, params: Params, correct: Array, sight: Sight, drop: Dropout) -> Array:
        layers = params["network"]
        y = of_outcome(params["interaction"], correct) + params["position"][sight.position]
        for block in layers.blocks:
            y = block(params["skill"], y, y, sight.earlier, sight, drop)
        return layers.output(y)
