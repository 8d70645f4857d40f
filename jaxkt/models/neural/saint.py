"""SAINT, an encoder-decoder transformer (Choi et al. 2020)."""

from dataclasses import dataclass

import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxkt.batching.packing.windows import Sight
from jaxkt.core.interface import Params
from jaxkt.core.params.declaration import Param
from jaxkt.data.bank import ItemBank
from jaxkt.models.neural.attention import Attentive, sinusoids, stack
from jaxkt.models.neural.base import Dropout, by_item, of_outcome
from jaxkt.models.shared.networks import output_layer
from jaxkt.settings import require_positive


class SAINTLayers(nnx.Module):
    def __init__(self, width: int, heads: int, blocks: int, *, rngs: nnx.Rngs) -> None:
        self.encoder = stack(blocks, width, heads, rngs)
        self.decoder = stack(blocks, width, heads, rngs, feeds_forward=False)
        self.across = stack(blocks, width, heads, rngs)
        self.output = output_layer(width, 1, rngs)


@dataclass(frozen=True)
class SAINT(Attentive):
    """The encoder reads the questions so far, and the decoder the outcomes, shifted by one.

        x = encoder(item + skill + position)
        p = sigmoid(output(decoder(previous outcome + position, attending to x)))

    The decoder also adds each question's own `x` before it attends. In the paper it must learn to find that
    by position, and on a few hundred students it stalls first.

    Args:
        item_sd: the prior sd of an item's embedding.
    """

    blocks: int = 2  # A single block cannot look up earlier outcomes by skill.
    weight_sd: float = 0.3
    learning_rate: float = 0.01
    item_sd: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "item_sd")

    def network(self, rngs: nnx.Rngs) -> nnx.Module:
        return SAINTLayers(self.width, self.heads, self.blocks, rngs=rngs)

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        return {
            "item": by_item(self.item_sd, self.width),
            "skill": self.weights(self.width, axis="skill", jitter=0.3),
            "outcome": self.weights(3, self.width, jitter=0.3),  # none yet, wrong, right
            "position": Param(sinusoids(self.window, self.width), prior_sd=self.weight_sd),
        }

    def attend(self, params: Params, correct: Array, sight: Sight, drop: Dropout) -> Array:
        layers = params["network"]
        position = params["position"][sight.position]
        x = params["item"] + params["skill"] + position
        for block in layers.encoder:
            x = block.on_itself(x, sight, drop)
        is_previous = sight.earlier & (sight.lag == 1)
        previous = of_outcome(params["outcome"][None, 1:], (is_previous * correct[None]).sum(axis=1))
        y = jnp.where(is_previous.any(axis=1)[:, None], previous, params["outcome"][None, 0]) + position
        for decoder, across in zip(layers.decoder, layers.across, strict=True):
            y = across(decoder.on_itself(y, sight, drop) + x, x, x, sight.so_far, sight, drop)
        return layers.output(y)
