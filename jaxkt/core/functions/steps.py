"""One student, one answer at a time. For many students, use `jax.vmap`."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxkt.core.driver.advance import FIXED_SEED, advance
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import emit_logit
from jaxkt.core.driver.empty_carry import carry_shapes
from jaxkt.core.driver.lookup import Events, look_up
from jaxkt.core.driver.states import filter_state
from jaxkt.core.functions.batch import Batch, flat_params
from jaxkt.core.functions.windows import student_seeds
from jaxkt.core.interface import Filter, Logit, Params, State
from jaxkt.data.responses import BLANK
from jaxkt.errors import InputError


def start(tracer: Filter, params: Params, batch: Batch) -> Carry:
    """A new student's carry: the pytree that holds their state, and when they last practised each skill.

    Here and in `step`, the batch supplies only the items and their skills. Its answers play no part.
    """
    shapes = carry_shapes(tracer, flat_params(tracer, params, batch), batch.lookup, batch.events())
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


def step(
    tracer: Filter,
    params: Params,
    batch: Batch,
    carry: Carry,
    item: ArrayLike,
    correct: ArrayLike,
    *,
    elapsed: ArrayLike = 0.0,
    new_step: ArrayLike = True,
    controls: Mapping[str, ArrayLike] | None = None,
    classes: Mapping[str, ArrayLike] | None = None,
    key: Array | None = None,
) -> tuple[Carry, Logit]:
    """The carry after one answer, and the log-odds of a right answer before it.

    Args:
        item: a place in `batch.item_ids`. Any other is refused, or in compiled code gives a logit of NaN
            and leaves the carry as it was.
        correct: 1, 0, or a number between. NaN is blank, and leaves the carry as it was.
        elapsed: seconds since the student's previous answer.
        new_step: false for an answer that is given together with the previous one.
        controls: by name, the value of each of the filter's `controls`.
        classes: by name, the code of each of the filter's `classes`: a place among that class's ids.
        key: for a filter that uses `query.key`.
    """
    flat = flat_params(tracer, params, batch)
    if np.ndim(carry.position) or np.ndim(item) or np.ndim(correct):
        raise InputError("A step takes one carry, one item and one outcome. For several, use jax.vmap.")
    _require_item(item, len(batch.item_combination))
    item, correct = jnp.asarray(item, jnp.int32), jnp.asarray(correct, float)
    is_known = (item >= 0) & (item < len(batch.item_combination))
    values = _named("controls", tracer.controls, controls)
    event = Events(
        first=jnp.asarray(False),
        item=item,
        combination=jnp.asarray(batch.item_combination)[item],
        step=carry.step + jnp.asarray(new_step, jnp.int32),
        correct=jnp.where(jnp.isnan(correct) | ~is_known, BLANK, correct),
        # A time is a pair that adds up to the seconds, or is empty if the model uses none.
        time=jnp.asarray(carry.time).at[1:].add(jnp.asarray(elapsed, carry.time.dtype)),
        controls=jnp.array(list(values.values()), float),
        classes=_codes(tracer, classes),
    )
    seed = FIXED_SEED if key is None else student_seeds(key, 1)[0]
    lookup, carry = jax.tree.map(jnp.asarray, (batch.lookup, carry))
    carry, moment = advance(tracer, flat, seed, carry, look_up(flat, lookup, event))
    logit = emit_logit(tracer, moment)
    return carry, jnp.where(is_known, logit, jnp.nan) if isinstance(item, jax.core.Tracer) else logit


def predict(
    tracer: Filter, params: Params, batch: Batch, carry: Carry, item: ArrayLike, **options: Any
) -> Logit:
    """The log-odds of a right answer to `item`, or to each of an array of items. The options are `step`'s."""
    _require_item(item, len(batch.item_combination))

    def of_item(item: Array) -> Logit:
        return step(tracer, params, batch, carry, item, BLANK, **options)[1]

    return jnp.vectorize(of_item)(jnp.asarray(item))


def state_of(
    tracer: Filter, params: Params, batch: Batch, carry: Carry, classes: Mapping[str, ArrayLike] | None = None
) -> State:
    """The filter's own state within one student's carry, laid out as in `Filtered.states`."""
    context = jax.tree.map(lambda column: column[0], batch.events())._replace(classes=_codes(tracer, classes))
    flat, carry = flat_params(tracer, params, batch), jax.tree.map(jnp.asarray, carry)
    return filter_state(tracer, flat, batch.lookup, carry, context, len(batch.skill_ids))


def _require_item(item: ArrayLike, items: int) -> None:
    """JAX would take an index past the end for the last one. A traced value cannot be checked."""
    if isinstance(item, str) or not jnp.issubdtype(jnp.asarray(item).dtype, jnp.integer):
        raise InputError(f"An item is a whole number, its place in batch.item_ids, and not {item!r}.")
    if isinstance(item, jax.core.Tracer):
        return
    places = np.asarray(item)
    if ((places < 0) | (places >= items)).any():
        raise InputError(f"An item is a place in batch.item_ids, from 0 to {items - 1}, and not {item}.")


def _codes(tracer: Filter, classes: Mapping[str, ArrayLike] | None) -> dict[str, Array]:
    return {
        name: jnp.asarray(code, jnp.int32)
        for name, code in _named("classes", tracer.classes, classes).items()
    }


def _named(kind: str, names: tuple[str, ...], given: Mapping[str, ArrayLike] | None) -> dict[str, ArrayLike]:
    given = given or {}
    if given.keys() != set(names):
        raise InputError(f"This filter's {kind} are {list(names)}, but {kind}= gives {list(given)}.")
    return {name: given[name] for name in names}
