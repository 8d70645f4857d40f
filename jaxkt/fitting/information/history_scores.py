"""The gradient of each history's log-loss by the parameters, for any filter."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxkt.batching.devices import fetched
from jaxkt.batching.jit import compiled
from jaxkt.core.driver.emit import emit_logit
from jaxkt.core.driver.lookup import Events, Lookup, look_up, rows_of, skill_weights
from jaxkt.core.driver.scan import scan_lanes
from jaxkt.core.inference.likelihood import answer_log_likelihoods
from jaxkt.core.interface import Filter
from jaxkt.core.params.declaration import SHARED
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import BLANK
from jaxkt.fitting.information.blocks import Block
from jaxkt.fitting.information.matrix import Scores


def history_scores(
    model: Filter,
    blocks: Sequence[Block],
    jacobians: Sequence[np.ndarray],
    params: FlatParams,
    lookup: Lookup,
    batch: Events,
    signs: np.ndarray | None = None,
) -> Scores:
    """For each block, the scores of a `[steps, lanes]` batch's histories on the unconstrained scale.

    Args:
        jacobians: of each block's constraints.
        signs: random ones, for each answer. Each residual is then replaced by its standard deviation times
            its sign, so that the expected outer product of a score is the Fisher information.
    """
    shared = tuple(index for block in blocks if _table_of(block) == SHARED for index in block.members)
    gradients = fetched(_answer_gradients(model, shared, params, lookup, batch, signs))
    lookup, batch = fetched((lookup, batch))
    return [
        _block_scores(block, jacobian, gradients, lookup, batch)
        for block, jacobian in zip(blocks, jacobians, strict=True)
    ]


@compiled(static=2)
def _answer_gradients(
    model: Filter,
    shared: tuple[int, ...],
    params: FlatParams,
    lookup: Lookup,
    events: Events,
    signs: Array | None,
) -> list[Array | None]:
    """The log-loss's gradient by each answer's copy of its rows, and of the `shared` parameters."""
    inputs = look_up(params, lookup, events)
    copies = list(inputs.values)
    for index in shared:
        value = params.values[index]
        copies[index] = jnp.broadcast_to(value, (*events.item.shape, *value.shape))

    def loss(copies: list[Array | None]) -> Array:
        with_copies = inputs._replace(values=tuple(copies))
        _, logits = scan_lanes(model, emit_logit, params, lookup, events, inputs=with_copies)
        if signs is None:
            return -answer_log_likelihoods(logits, events.correct).sum()
        sd = jax.lax.stop_gradient(0.5 / jnp.cosh(0.5 * logits))  # the square root of p * (1 - p)
        return jnp.where(events.correct != BLANK, signs * sd * logits, 0).sum()

    return jax.grad(loss)(copies)


def _block_scores(
    block: Block, jacobian: np.ndarray, gradients: Sequence[np.ndarray], lookup: Lookup, events: Events
) -> sparse.bsr_array:
    """The answers' gradients, summed for each history and row."""
    answered = events.correct != BLANK
    # Histories are numbered along one lane after another.
    history = (np.cumsum(events.first.T) - 1).reshape(events.first.T.shape).T[answered]
    rows, by_answer = _row_gradients(block, gradients, lookup, events, answered)

    pairs, pair_of = np.unique(history[:, None] * len(jacobian) + rows, return_inverse=True)
    entries = np.ones(pair_of.size, by_answer.dtype), (pair_of.ravel(), np.arange(pair_of.size))
    sums = sparse.csr_array(entries) @ by_answer.reshape(pair_of.size, block.size)
    pair_history, pair_row = np.divmod(pairs, len(jacobian))
    scores = sums @ jacobian[0].T if len(jacobian) == 1 else (jacobian[pair_row] @ sums[..., None])[..., 0]

    histories = history.max() + 1
    starts = pair_history.searchsorted(np.arange(histories + 1))
    return sparse.bsr_array((scores[:, None], pair_row, starts), (histories, len(jacobian) * block.size))


def _row_gradients(
    block: Block, gradients: Sequence[np.ndarray], lookup: Lookup, events: Events, answered: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `[answers, skills]` rows that each answer uses, and `[answers, skills, size]` gradients by them.

    Where skills play no part in finding the row, that axis has length 1.
    """
    answers = int(answered.sum())
    table = _table_of(block)
    rows = np.zeros((answers, 1), int) if table == SHARED else rows_of(table, lookup, events)[answered]
    by_skill = rows.shape[1] > 1
    shares = skill_weights(lookup.slots[events.combination[answered]]) if by_skill else np.ones((answers, 1))
    columns = []
    for index in block.members:
        gradient = gradients[index][answered]
        if block.layout.specs[index].separate:
            gradient = gradient.reshape(answers, lookup.slots.shape[1], -1)
            columns.append(gradient if by_skill else gradient.sum(axis=1, keepdims=True))
        else:
            columns.append(shares[..., None] * gradient.reshape(answers, 1, -1))
    return rows, np.concatenate(columns, axis=2)


def _table_of(block: Block) -> str:
    return block.layout.specs[block.members[0]].table
