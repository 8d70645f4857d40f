"""Standard errors for any filter, from the cross-products of its histories' scores."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jaxkt.batching.coding import Coding
from jaxkt.batching.devices import fetched
from jaxkt.batching.jit import compiled
from jaxkt.core.driver import emit_logit, scan_lanes
from jaxkt.core.interface import Filter, log_loss
from jaxkt.core.lookup import Events, Lookup, look_up, rows_of, skill_weights
from jaxkt.core.params.declaration import SHARED
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.fitting.context import Context
from jaxkt.fitting.information.blocks import Block, with_prior

MOST_SHARED = 64  # each is copied to every answer
MOST_JOINT = 3000  # parameters inverted together; beyond it, each row is inverted alone


@compiled(static=2)
def answer_gradients(
    model: Filter,
    shared: tuple[int, ...],
    params: FlatParams,
    lookup: Lookup,
    events: Events,
    signs: Any = None,
) -> Any:
    """The log-loss's gradient with respect to each answer's own copy of its parameters.

    With random `signs`, each residual is its standard deviation times its sign. The expected outer product
    of the gradient is then the Fisher information.
    """
    inputs = look_up(params, lookup, events)
    values = list(inputs.values)
    for index in shared:
        values[index] = jnp.broadcast_to(
            params.values[index], (*events.item.shape, *params.values[index].shape)
        )

    def loss(values: list[Any]) -> Any:
        logits = scan_lanes(
            model, emit_logit, params, lookup, events, inputs=inputs._replace(values=tuple(values))
        )[1]
        if signs is None:
            return jnp.where(events.correct >= 0, log_loss(logits, events.correct), 0).sum()
        spread = jax.lax.stop_gradient(0.5 / jnp.cosh(0.5 * logits))
        return jnp.where(events.correct >= 0, signs * spread * logits, 0).sum()

    return jax.grad(loss)(values)


def history_covariances(
    context: Context,
    model: Filter,
    coding: Coding,
    space: Space,
    raw: Sequence[np.ndarray],
    batches: Iterable[Events],
) -> list[tuple[Block, np.ndarray]]:
    """For each table, `[rows, size, size]` in natural units."""
    blocks = {name: Block.of(coding.layout, name) for name in coding.layout.tables}
    blocks = {name: block for name, block in blocks.items() if name or block.size <= MOST_SHARED}
    points = {name: block.stack(raw) for name, block in blocks.items()}
    rules = {name: blocks[name].jacobian(space, point) for name, point in points.items()}
    shared, params = blocks[SHARED].members if SHARED in blocks else (), space.host_params(raw)
    constants = context.devices.copied((params, coding.lookup))

    def scores_of(batch: Events) -> Any:
        slopes, events = fetched((answer_gradients(model, shared, *constants, batch), batch))
        own = (
            history_scores(name, blocks[name], rules[name], slopes, coding.lookup, events) for name in blocks
        )
        scores = sparse.hstack(list(own)).tocsc()
        scores.eliminate_zeros()
        return scores

    scores = context.train.keep(map(scores_of, batches))
    precision = np.concatenate([block.stack(space.precision).ravel() for block in blocks.values()])

    ends = np.cumsum([point.size for point in points.values()])
    places = {
        name: np.arange(end - point.size, end).reshape(point.shape)
        for (name, point), end in zip(points.items(), ends, strict=True)
    }
    raw_covariances = _inverted(scores, precision, places)
    return [
        (block, block.covariance(space, points[name], raw_covariances[name]))
        for name, block in blocks.items()
    ]


def history_scores(
    name: str, block: Block, rule: np.ndarray, slopes: Any, lookup: Lookup, events: Events
) -> Any:
    """`[histories, rows * size]` gradients on the unconstrained scale, stored as one block a row."""
    real = events.correct >= 0
    history = (np.cumsum(events.first.T).reshape(real.T.shape).T - 1)[real]
    rows = rows_of(name, lookup, events)[real] if name else np.zeros((len(history), 1), int)
    shares = (
        skill_weights(lookup.slots[events.combination[real]]) if rows.shape[1] > 1 else np.ones(rows.shape)
    )
    columns = []
    for index in block.members:
        separate = block.layout.specs[index].separate
        slope = slopes[index][real].reshape(len(history), lookup.slots.shape[1] if separate else 1, -1)
        if separate and rows.shape[1] == 1:
            slope = slope.sum(axis=1, keepdims=True)
        columns.append(slope if separate else shares[..., None] * slope)
    pairs, pair = np.unique(history[:, None] * len(rule) + rows, return_inverse=True)
    adder = sparse.csr_array((np.ones(pair.size, np.float32), (pair.ravel(), np.arange(pair.size))))
    sums, (owners, places) = (
        adder @ np.concatenate(columns, axis=2).reshape(pair.size, -1),
        np.divmod(pairs, len(rule)),
    )
    values = sums @ rule[0].T if len(rule) == 1 else (rule[places] @ sums[..., None])[..., 0]
    starts = owners.searchsorted(np.arange(history.max() + 2))
    return sparse.bsr_array((values[:, None], places, starts), (len(starts) - 1, len(rule) * block.size))


def _groups(scores: Iterable[Any], count: int) -> np.ndarray:
    """Equal for the parameters that histories link."""
    group = np.arange(count)
    for part in scores:
        histories, parameters = part.nonzero()
        size = count + part.shape[0]
        links = sparse.coo_array(
            (np.ones(len(histories)), (count + histories, group[parameters])), (size, size)
        )
        group = np.unique(connected_components(links, directed=False)[1][group], return_inverse=True)[1]
    return group


def _inverted(
    scores: Sequence[Any], precision: np.ndarray, places: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Each row's block of the inverse information. Parameters that share no history are inverted apart."""
    group = _groups(scores, len(precision))
    blocks: dict[str, Any] = dict.fromkeys(places, 0.0)
    in_small_group = sparse.diags_array(1.0 * (np.bincount(group)[group] <= MOST_JOINT))
    information = sparse.csr_array(in_small_group.shape)
    for part in scores:
        information += (small := part @ in_small_group).T @ small
        for name, place in places.items():
            size = place.shape[1]
            products = [
                part[:, place[:, a]].multiply(part[:, place[:, b]]).sum(axis=0)
                for a, b in np.ndindex(size, size)
            ]
            blocks[name] = blocks[name] + np.stack(products, axis=1).reshape(-1, size, size)
    results = {
        name: np.linalg.inv(with_prior(blocks[name], precision[place])) for name, place in places.items()
    }
    order = np.argsort(group, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(group[order])) + 1):
        if not 1 < len(members) <= MOST_JOINT:
            continue
        joint = np.linalg.inv(with_prior(information[members][:, members].toarray(), precision[members]))
        for name, place in places.items():
            inside = group[place] == group[members[0]]
            rows = np.flatnonzero(inside.any(axis=1))
            local = members.searchsorted(place[rows]).clip(max=len(members) - 1)
            both = inside[rows, :, None] & inside[rows, None, :]
            results[name][rows] = np.where(
                both, joint[local[:, :, None], local[:, None, :]], results[name][rows]
            )
    return results
