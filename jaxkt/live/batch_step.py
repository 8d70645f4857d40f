"""The driver's step for a batch of answers by any students, given only the stored rows that they touch.

Each answer starts from the rows that an earlier one left, or else from its own. Answers run in rounds, in
which no student comes twice. One compiled program serves batches of any size.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxkt.batching.devices import Devices
from jaxkt.batching.jit import compiled
from jaxkt.batching.lanes import runs
from jaxkt.core.driver import emit_probability
from jaxkt.core.interface import Filter
from jaxkt.core.lookup import Events, Lookup
from jaxkt.core.params.layout import FlatParams
from jaxkt.live.single_step import Forms, Rows, stepped

ANSWERS_A_CALL, WORDS_A_CALL, TURNS_A_FULL_CALL = 1 << 14, 1 << 19, 64
MANY_ROUNDS, NARROW_LANES = 2000, 4


def absorb_all(
    model: Filter,
    forms: Forms,
    params: FlatParams,
    lookup: Lookup,
    events: Events,
    rows: Rows,
    sources: Rows,
    rounds: np.ndarray,
) -> Callable[[], np.ndarray]:
    """Start on the flat `events`. The result waits for P(correct) before each, and moves `rows` past each.

    Args:
        sources: for each row, the flat place of the row that it starts from: an earlier one, or itself.
        rounds: each event's, sorted.
    """
    count, width = rows.skills.shape[:2]
    room = WORDS_A_CALL // (forms.student.size + width * forms.skill.size)
    size = Devices.local().width << max(min(ANSWERS_A_CALL, room), 1).bit_length() - 1
    # A few long histories would leave most lanes empty, and are worth a program of their own.
    narrow = rounds[-1] > max(MANY_ROUNDS, count // NARROW_LANES)
    lanes, p = NARROW_LANES if narrow else max(size // TURNS_A_FULL_CALL, 1), np.empty(count)

    def padded(column: np.ndarray) -> np.ndarray:
        whole = np.zeros((size + lanes, *column.shape[1:]), column.dtype)
        whole[: len(column)] = column
        return whole

    def begin(own: slice) -> Any:
        starting, local = [], []
        for whole, source, each in zip(rows, sources, (1, width), strict=True):
            words, within = whole[own], source[own]
            if own.start:  # some sources have had their turn in an earlier call
                words = whole.reshape(-1, words.shape[-1]).take(within, axis=0)
                within = within - own.start * each
                within = np.where(within < 0, np.arange(within.size).reshape(within.shape), within)
            starting.append(padded(words))
            local.append(padded(within.astype(np.int32)))
        sizes = np.bincount(rounds[own] - rounds[own.start])
        turns = -(-sizes // lanes)
        firsts = runs(0 * turns, turns) * lanes + np.repeat(np.cumsum(sizes) - sizes, turns)
        edges = np.full(size + 2, sizes.sum(), np.int32)
        edges[: len(firsts)] = firsts
        asked = jax.tree.map(lambda column: padded(column[own]), events)
        return own, _turns(
            model, forms, params, lookup, asked, Rows(*starting), Rows(*local), edges, len(firsts)
        )

    def finish(own: slice, results: Any) -> np.ndarray:
        for whole, part in zip((*rows, p), results, strict=True):
            whole[own] = np.asarray(part)[: own.stop - own.start]
        return p

    *earlier, last = (slice(start, min(start + size, count)) for start in range(0, count, size))
    for own in earlier:
        finish(*begin(own))
    return partial(finish, *begin(last))


@compiled(static=2)
def _turns(
    model: Filter,
    forms: Forms,
    params: FlatParams,
    lookup: Lookup,
    events: Events,
    rows: Rows,
    sources: Rows,
    edges: Any,
    turns: Any,
) -> Any:
    lanes = len(events.item) - (len(edges) - 2)

    def window(tree: Any, turn: Any) -> Any:
        return jax.tree.map(lambda column: jax.lax.dynamic_slice_in_dim(column, edges[turn], lanes), tree)

    def read(results: Any, turn: Any) -> Rows:
        pairs = zip(results, window(sources, turn), strict=False)
        return Rows(*(words.reshape(-1, words.shape[-1])[source] for words, source in pairs))

    def one(event: Events, stored: Rows) -> Any:
        after, moment = stepped(model, forms, params, lookup, event, stored)
        return *after, emit_probability(model, moment)

    # As in the driver, each turn reads the next one's rows after its own write, or XLA would copy them all.
    def take_turn(turn: Any, state: Any) -> Any:
        results, stored = state
        real = jnp.arange(lanes) < edges[turn + 1] - edges[turn]

        def written(whole: Any, new: Any, old: Any) -> Any:
            kept = jnp.where(jnp.expand_dims(real, range(1, new.ndim)), new.astype(old.dtype), old)
            return jax.lax.dynamic_update_slice_in_dim(whole, kept, edges[turn], 0)

        # A lane past the turn's end writes back what it read, which is replaced or read again later.
        results = tuple(
            map(written, results, jax.vmap(one)(window(events, turn), stored), (*stored, real * 0.0))
        )
        return results, read(results, turn + 1)

    start = (*rows, jnp.zeros(len(events.item)))
    return jax.lax.fori_loop(0, turns, take_turn, (start, read(start, 0)))[0]
