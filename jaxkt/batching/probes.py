"""Questions put to a state without changing it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr

from jaxkt.batching.devices import Devices
from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.lanes import power_of_two_below
from jaxkt.core.checks import Checked
from jaxkt.core.combinators.ensemble import state_copies
from jaxkt.core.driver.advance import FIXED_SEED, Moment, advance
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import Emit, emit_probability, probability
from jaxkt.core.driver.lookup import Events, Lookup, look_up
from jaxkt.core.interface import Filter
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional
from jaxkt.data.responses import BLANK

INTERVAL = {"lower": 0.05, "upper": 0.95}
DEVIATES = np.linspace(-2.4, 2.4, 7)
PROBES_AT_ONCE = 4096


def answered(model: Filter, params: FlatParams, lookup: Lookup, carry: Carry, event: Events) -> Carry:
    """One lane after one more answer."""
    return advance(model, params, FIXED_SEED, carry, look_up(params, lookup, event))[0]


def ask(
    model: Filter,
    emit: Emit,
    params: FlatParams,
    lookup: Lookup,
    carry: Carry,
    context: Events,
    *questions: Any,
) -> Any:
    """What `emit` says of each of the items and combinations in `questions`, put to one lane."""

    def one(question: tuple[Array, Array]) -> Any:
        item, combination = question
        event = context._replace(first=np.False_, item=item, combination=combination, correct=np.int8(BLANK))
        return emit(model, advance(model, params, FIXED_SEED, carry, look_up(params, lookup, event))[1])

    if state_copies(model) == 1:
        return jax.vmap(one)(questions)
    return jax.lax.map(one, questions, batch_size=_at_once(state_copies(model)))


def over_lanes(model: Filter, function: Callable[[Any], Any], lanes: Any, items: int) -> Any:
    """`function` of each lane, in which it asks about so many `items`, for as many at once as fit a cache."""
    return jax.lax.map(function, lanes, batch_size=_at_once(items * state_copies(model)))


@compiled(static=2)
def probe(
    model: Filter,
    emit: Emit,
    params: FlatParams,
    lookup: Lookup,
    carries: Carry,
    contexts: Events,
    items: Array,
    combinations: Array,
) -> Any:
    """`[lanes, items]` of what `emit` says of each item, put to each lane in place of its context's item.

    `items` and `combinations` are the same for all lanes, or have a row for each.
    """

    def of_lane(lane: tuple[Carry, Events, Array | None, Array | None]) -> Any:
        carry, context, lane_items, lane_combinations = lane
        if lane_items is None:
            return ask(model, emit, params, lookup, carry, context, items, combinations)
        return ask(model, emit, params, lookup, carry, context, lane_items, lane_combinations)

    by_lane = (items, combinations) if items.ndim == 2 else (None, None)
    return over_lanes(model, of_lane, (carries, contexts, *by_lane), items.shape[-1])


def _at_once(probes_each: int) -> int:
    return power_of_two_below(PROBES_AT_ONCE * Devices.local().width // probes_each)


def quantiles(model: Filter, moment: Moment, levels: np.ndarray) -> Array | None:
    """Of the belief about the answer's log-odds; None without a belief."""
    return jax.vmap(lambda level: Checked(model).quantile(moment.params, moment.before, moment.query, level))(
        levels
    )


def emit_interval(model: Filter, moment: Moment) -> dict[str, Array]:
    """P(correct), with the belief's 90% interval if there is one."""
    p = emit_probability(model, moment)
    lower, upper = (
        Checked(model).quantile(moment.params, moment.before, moment.query, jnp.asarray(level, float))
        for level in INTERVAL.values()
    )
    if lower is None or upper is None:
        return {"p_correct": p}
    # The mean of a lopsided belief can lie outside its central interval, which then widens to hold it.
    return {
        "p_correct": p,
        "lower": jnp.minimum(probability(lower), p),
        "upper": jnp.maximum(probability(upper), p),
    }


def emit_trace(model: Filter, moment: Moment) -> tuple[dict[str, Array], list[dict[str, Array]]]:
    explained = optional(model).explain(moment.params, moment.before, moment.query, moment.correct)
    # One dictionary a column keeps their order, which JAX would sort.
    return emit_interval(model, moment), [{name: value} for name, value in explained.items()]


def emit_mastery(model: Filter, moment: Moment) -> dict[str, Array]:
    return emit_interval(model, moment) | optional(model).describe(moment.params, moment.before, moment.query)


def emit_spread(model: Filter, moment: Moment) -> dict[str, Array]:
    """As `emit_mastery`. A belief without a chance of mastery adds its quantiles at `DEVIATES`, by number."""
    values = emit_mastery(model, moment)
    if "p_mastered" in values or "lower" not in values:
        return values
    logits = quantiles(model, moment, ndtr(DEVIATES).astype(np.float32))
    return values | {str(number): p for number, p in enumerate(probability(jnp.asarray(logits)))}


def emit_latent(model: Filter, moment: Moment) -> dict[str, Array]:
    return optional(model).latent(moment.params, moment.before)
