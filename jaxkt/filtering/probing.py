"""Questions put to a state without changing it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkt.data.responses import BLANK
from jaxkt.filtering.compiling import compiled
from jaxkt.filtering.driver import FIXED_SEED, Carry, Emit, Moment, advance, emit_probability, probability
from jaxkt.filtering.interface import Filter
from jaxkt.filtering.lookup import Events, SkillTable, look_up
from jaxkt.filtering.params import Params

INTERVAL = {"lower": 0.05, "upper": 0.95}
PROBES_AT_ONCE = 4096


@compiled()
def absorb(model: Filter, params: Params, table: SkillTable, carry: Carry, event: Events) -> Carry:
    """One lane after one more answer."""
    return advance(model, params, FIXED_SEED, carry, look_up(params, table, event))[0]


@compiled(static=2)
def probe(
    model: Filter,
    emit: Emit,
    params: Params,
    table: SkillTable,
    carries: Carry,
    contexts: Events,
    items: Array,
    combinations: Array,
) -> Any:
    """`[lanes, items]` of what `emit` says of each item, put to each lane in place of its context's item."""

    def ask(carry: Carry, context: Events, item: Array, combination: Array) -> Any:
        event = context._replace(first=np.False_, item=item, combination=combination, correct=np.int8(BLANK))
        return emit(model, advance(model, params, FIXED_SEED, carry, look_up(params, table, event))[1])

    def lane(carry_and_context: tuple[Carry, Events]) -> Any:
        return jax.vmap(ask, in_axes=(None, None, 0, 0))(*carry_and_context, items, combinations)

    together = 1 << max(PROBES_AT_ONCE // len(items), 1).bit_length() - 1
    return jax.lax.map(lane, (carries, contexts), batch_size=together)


def emit_interval(model: Filter, moment: Moment) -> dict[str, Array]:
    """P(correct), with the belief's 90% interval if there is one."""
    p = emit_probability(model, moment)
    lower, upper = (
        model.quantile(moment.params, moment.before, moment.query, jnp.float32(level))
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
    explained = model.explain(moment.params, moment.before, moment.query, moment.correct)
    # One dictionary a column keeps their order, which JAX would sort.
    return emit_interval(model, moment), [{name: value} for name, value in explained.items()]


def emit_mastery(model: Filter, moment: Moment) -> dict[str, Array]:
    return emit_interval(model, moment) | model.describe(moment.params, moment.before, moment.query)


def emit_latent(model: Filter, moment: Moment) -> dict[str, Array]:
    return model.latent(moment.params, moment.before)
