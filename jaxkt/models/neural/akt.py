"""Attentive knowledge tracing (Ghosh et al. 2020), and simpleKT (Liu et al. 2023), its pared-down form."""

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
from jaxkt.models.shared.networks import FeedForward
from jaxkt.settings import require_positive


class AKTLayers(nnx.Module):
    def __init__(self, width: int, heads: int, blocks: int, simple: bool, *, rngs: nnx.Rngs) -> None:
        encoders = 0 if simple else blocks
        self.knowledge = stack(encoders, width, heads, rngs, tied=True, fading=True)
        self.questions = stack(encoders, width, heads, rngs, tied=True, fading=True, feeds_forward=False)
        self.retrieval = stack(blocks, width, heads, rngs, tied=True, fading=not simple)
        self.head = FeedForward(2 * width, width, 1, rngs=rngs)


@dataclass(frozen=True)
class AKT(Attentive):
    """Rasch embeddings, and attention that fades with distance.

        x = skill + difficulty[item] * variation[skill]
        y = skill + outcome + difficulty[item] * (variation[skill] + variation[outcome])
        p = sigmoid(head([retrieval(queries = keys = encoded x, values = earlier encoded y); x]))

    The distance is subtracted from the attention scores. The paper multiplies them by its exponential, which
    raises a distant score that is negative.

    Args:
        item_sd: the prior sd of an item's difficulty.
    """

    width: int = 16
    weight_sd: float = 0.3
    item_sd: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "item_sd")

    def network(self, rngs: nnx.Rngs) -> nnx.Module:
        return AKTLayers(self.width, self.heads, self.blocks, simple=False, rngs=rngs)

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        return {
            "skill": self.weights(self.width, axis="skill", jitter=0.3),
            "outcome": self.weights(2, self.width, jitter=0.3),
            "difficulty": by_item(self.item_sd, 1),
            # Skills' variations share a part, so that difficulty means the same in each.
            "variation": self.weights(self.width, jitter=0.5),
            "skill_variation": self.weights(self.width, axis="skill", jitter=0.0),
            "outcome_variation": self.weights(2, self.width),
        }

    def question(self, params: Params) -> Array:
        variation = params["variation"][None] + params["skill_variation"]
        return params["skill"] + params["difficulty"] * variation

    def attend(self, params: Params, correct: Array, sight: Sight, drop: Dropout) -> Array:
        layers = params["network"]
        x = self.question(params)
        y = x + of_outcome(params["outcome"][None], correct)
        y += params["difficulty"] * of_outcome(params["outcome_variation"][None], correct)
        for block in layers.knowledge:
            y = block.on_itself(y, sight, drop)
        h = x
        for encoder, retrieval in zip(layers.questions, layers.retrieval, strict=True):
            h = encoder.on_itself(h, sight, drop)
            h = retrieval(h, h, y, sight.earlier, sight, drop)
        return layers.head(drop(jnp.concatenate([h, x], axis=1)))


@dataclass(frozen=True)
class SimpleKT(AKT):
    """AKT's retrieval alone, with plain attention and sinusoidal positions. `difficulty` is a vector.

    x = skill + difficulty[item] * variation[skill]; y = skill + outcome
    """

    width: int = 32
    item_sd: float = 0.1

    def network(self, rngs: nnx.Rngs) -> nnx.Module:
        return AKTLayers(self.width, self.heads, self.blocks, simple=True, rngs=rngs)

    def embeddings(self, bank: ItemBank) -> dict[str, Param]:
        embeddings = super().embeddings(bank) | {"difficulty": by_item(self.item_sd, self.width)}
        del embeddings["outcome_variation"]
        return embeddings

    def attend(self, params: Params, correct: Array, sight: Sight, drop: Dropout) -> Array:
        layers = params["network"]
        x = self.question(params)
        position = jnp.asarray(sinusoids(self.window, self.width))[sight.position]
        h = x + position
        y = params["skill"] + of_outcome(params["outcome"][None], correct) + position
        for retrieval in layers.retrieval:
            h = retrieval(h, h, y, sight.earlier, sight, drop)
        return layers.head(drop(jnp.concatenate([h, x], axis=1)))
