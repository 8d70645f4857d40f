"""What the attention models share: windows, and blocks of attention."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxkt.batching.packing.windows import Sight, overlapping_windows
from jaxkt.core.driver.lookup import Events, Inputs, Lookup, Packed
from jaxkt.core.interface import Params
from jaxkt.core.parametric import computed
from jaxkt.core.parts import Minibatches
from jaxkt.core.precision import float_dtype
from jaxkt.core.sequence_model import SequenceModel
from jaxkt.data.responses import BLANK, Responses
from jaxkt.errors import InputError
from jaxkt.models.neural.base import Dropout, Neural
from jaxkt.models.shared.networks import FeedForward, output_layer
from jaxkt.settings import require_count

LONGEST_WINDOW = 2048
HIDDEN_SCORE = -1e9  # of a cell that is out of sight
# Before training, the first head's attention fades at this rate by distance, and the last head's at that.
FASTEST_FADING = 0.5
SLOWEST_FADING = 0.02
LEAST_TOTAL_WEIGHT = 1e-9
LONGEST_WAVE = 10_000.0  # The slowest encoding of positions turns by a radian in so many.


@dataclass(frozen=True)
class Attentive(Neural, SequenceModel):
    """A network that attends to a student's earlier answers.

    Args:
        window: the most answers in view. Later ones are predicted from at least half as many.
    """

    heads: int = 2
    blocks: int = 1
    window: int = 100

    lanes: ClassVar[int] = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(self, 1, "heads", "blocks")
        require_count(self, 2, "window")
        if self.width % self.heads or self.window > LONGEST_WINDOW:
            raise InputError(
                f"{type(self).__name__}'s width must be a multiple of its heads, and its window at most "
                f"{LONGEST_WINDOW:,}; they are {self.width}, {self.heads} and {self.window}."
            )

    @computed
    def minibatches(self) -> Minibatches:
        return replace(super().minibatches, window=self.window)

    def batches(self, data: Responses, events: Events, lookup: Lookup) -> Iterator[Packed]:
        return overlapping_windows(events, self.window)

    def logits(self, params: Params, lane: Inputs, key: Array | None) -> Array:
        correct = jnp.where(lane.event.correct == BLANK, 0, lane.event.correct).astype(float)
        return self.attend(params, correct, Sight.of(lane.event), self.dropping(key))[:, 0]

    @abstractmethod
    def attend(self, params: Params, correct: Array, sight: Sight, drop: Dropout) -> Array:
        """`[cells, 1]` log-odds."""


class Attention(nnx.Module):
    """With `tied`, queries and keys share a projection. With `fading`, distant answers count for less."""

    def __init__(self, width: int, heads: int, tied: bool, fading: bool, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.query = nnx.Linear(width, width, rngs=rngs)
        self.key = None if tied else nnx.Linear(width, width, rngs=rngs)
        self.value = nnx.Linear(width, width, rngs=rngs)
        self.output = output_layer(width, width, rngs)
        self.log_rate = nnx.Param(jnp.zeros(heads)) if fading else None

    def __call__(self, queries: Array, keys: Array, values: Array, visible: Array, lag: Array) -> Array:
        def by_head(vectors: Array) -> Array:
            return vectors.reshape(len(vectors), self.heads, -1).swapaxes(0, 1)

        q = by_head(self.query(queries))
        k = by_head(self.query(keys) if self.key is None else self.key(keys))
        v = by_head(self.value(values))
        scores = jnp.where(visible[None], (q * q.shape[-1] ** -0.5) @ k.mT, HIDDEN_SCORE)
        if self.log_rate is not None:
            # AKT's distance is the lag, times the share of plain attention that goes to later answers.
            later = np.tri(len(lag), k=-1, dtype=float_dtype())
            distance = jnp.abs(lag)[None] * (jax.nn.softmax(jax.lax.stop_gradient(scores)) @ later)
            rates = jnp.exp(self.log_rate[...]) * np.geomspace(FASTEST_FADING, SLOWEST_FADING, self.heads)
            scores = scores - rates[:, None, None] * distance
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True))) * visible[None]
        # A cell that sees nothing, as a student's first does, gets zeros.
        mixed = (weights @ v) / (weights.sum(axis=-1, keepdims=True) + LEAST_TOTAL_WEIGHT)
        return self.output(mixed.swapaxes(0, 1).reshape(queries.shape))


class AttentionBlock(nnx.Module):
    """Attention and then, if `feeds_forward`, a network. Each is added to its input and normalised."""

    def __init__(
        self,
        width: int,
        heads: int,
        rngs: nnx.Rngs,
        tied: bool = False,
        fading: bool = False,
        feeds_forward: bool = True,
    ) -> None:
        self.attention = Attention(width, heads, tied, fading, rngs)
        self.after_attention = nnx.LayerNorm(width, rngs=rngs)
        self.network = FeedForward(width, width, width, rngs=rngs) if feeds_forward else None
        self.after_network = nnx.LayerNorm(width, rngs=rngs) if feeds_forward else None

    def __call__(
        self, queries: Array, keys: Array, values: Array, visible: Array, sight: Sight, drop: Dropout
    ) -> Array:
        mixed = self.after_attention(
            queries + drop(self.attention(queries, keys, values, visible, sight.lag))
        )
        if self.network is None or self.after_network is None:
            return mixed
        return self.after_network(mixed + drop(self.network(mixed)))

    def on_itself(self, inputs: Array, sight: Sight, drop: Dropout) -> Array:
        return self(inputs, inputs, inputs, sight.so_far, sight, drop)


def stack(blocks: int, width: int, heads: int, rngs: nnx.Rngs, **options: bool) -> "nnx.List[AttentionBlock]":
    return nnx.List([AttentionBlock(width, heads, rngs, **options) for _ in range(blocks)])


def sinusoids(length: int, width: int) -> np.ndarray:
    """`[length, width]` encodings of positions: a sine and a cosine at each of `width / 2` frequencies."""
    is_cosine = np.arange(width) % 2
    frequencies = LONGEST_WAVE ** (-(np.arange(width) - is_cosine) / width)
    angles = np.arange(length)[:, None] * frequencies + is_cosine * np.pi / 2
    return np.sin(angles).astype(float_dtype())
