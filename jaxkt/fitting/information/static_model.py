"""A static model's response curves as functions of its item parameters and its shared ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.jit import compiled_for_size
from jaxkt.batching.packing.answer_matrix import AnswerMatrix
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.inference.marginal import Curves, question_logits, response_curves
from jaxkt.core.interface import Filter
from jaxkt.core.params.constraints import AnyArray
from jaxkt.core.params.declaration import ITEM, SHARED, Param
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.precision import float_dtype
from jaxkt.fitting.information.blocks import Block

ITEMS = Param(0.0, axis=ITEM, nested=True).table  # a row for each item, then for each skill, then one more
MOST_DERIVATIVES = 100_000_000  # of the logits, by one item's values


def has_marginal_form(coding: Coding, params: FlatParams) -> bool:
    """Whether `StaticModel` covers the model: it is static, and has only item and shared parameters."""
    if not isinstance(coding.model, Filter) or not optional(coding.model).is_static:
        return False
    if set(coding.layout.tables) - {SHARED} != {ITEMS}:
        return False
    derivatives = coding.sizes[ITEM] * count_points(coding.model, params)
    return derivatives * Block.of(coding.layout, ITEMS).size <= MOST_DERIVATIVES


def count_points(model: Filter, params: FlatParams) -> int:
    """The number of latent points on which the model is fitted."""
    return len(_coarse_points.eval_shape(model, params))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StaticModel:
    """A model with the questions of an `AnswerMatrix`. Its methods are for compiled code.

    Attributes:
        blocks: the parameters by which derivatives are taken. Each block is of the `ITEMS` or shared.
        items: the number of trained items. The first so many questions are those items, in order.
        points: the number of latent points.
    """

    model: Filter = field(metadata={"static": True})
    blocks: tuple[Block, ...] = field(metadata={"static": True})
    items: int = field(metadata={"static": True})
    points: int = field(metadata={"static": True})
    lookup: Lookup
    questions: Events

    @classmethod
    def of(cls, coding: Coding, params: FlatParams, matrix: AnswerMatrix, blocks: Sequence[Block]) -> Self:
        lookup, questions = jax.device_put((coding.lookup, matrix.questions))
        points = count_points(coding.model, params)
        return cls(coding.model, tuple(blocks), coding.sizes[ITEM], points, lookup, questions)

    @property
    def count_logits(self) -> int:
        return len(self.questions.item) * self.points

    def curves(self, params: FlatParams) -> tuple[Array, Curves]:
        """The latent points, and the curves on them."""
        return response_curves(self.model, params, self.lookup, self.questions)

    def shifted(self, raw: Sequence[Array], shifts: Sequence[Array]) -> tuple[Array, ...]:
        """`raw` plus a `[rows, size]` shift of each block. A shift with one row moves all rows alike."""
        moved = list(raw)
        for block, shift in zip(self.blocks, shifts, strict=True):
            for index, part in block.split(shift).items():
                moved[index] = raw[index] + (part if is_of_items(block) else part[0])
        return tuple(moved)

    def sum_by_row(self, block: Block, by_question: Array) -> Array:
        """From `[questions, ...]` to `[items, ...]`, or for a shared block to `[1, ...]`."""
        if not is_of_items(block):
            return by_question.sum(axis=0, keepdims=True)
        if len(by_question) == self.items:
            return by_question
        return by_question[: self.items].at[self.questions.item[self.items :]].add(by_question[self.items :])


class Tangents(NamedTuple):
    """The `[questions, points]` logits, and their `[questions, size, points]` gradients by each block."""

    logits: Array
    gradients: list[Array]


@compiled_for_size(lambda static, *_: static.count_logits)
def tangents_at(static: StaticModel, space: Space, raw: Sequence[Array], points: AnyArray) -> Tangents:
    edges = np.cumsum([block.size for block in static.blocks])

    # A question uses one row of each block, so one shift of all rows gives it its own row's gradient.
    def logits(shift: Array) -> Array:
        params = space.params(static.shifted(raw, jnp.split(shift[None], edges[:-1], axis=1)))
        return question_logits(static.model, params, static.lookup, static.questions, jnp.asarray(points))

    def along(direction: AnyArray) -> tuple[Array, Array]:
        return jax.jvp(logits, (jnp.zeros_like(direction),), (direction,))

    values, gradients = jax.vmap(along, out_axes=(None, 1))(np.eye(edges[-1], dtype=float_dtype()))
    return Tangents(values, jnp.split(gradients, edges[:-1], axis=1))


def is_of_items(block: Block) -> bool:
    return block.layout.specs[block.members[0]].table == ITEMS


def outer_sums(gradients: Array, weights: Array) -> Array:
    """`[n, size, size]` sums over the points of outer products, with `[n, points]` weights."""
    return (gradients * weights[:, None]) @ gradients.mT


def _points(model: Filter, params: FlatParams) -> Array:
    return jnp.asarray(optional(model).population(params.tree(), True)[0])


_coarse_points = jax.jit(_points, static_argnums=0)
