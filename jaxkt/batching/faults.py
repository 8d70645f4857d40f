"""Where a filter first gives a value or a gradient that is not finite."""

from collections.abc import Iterator
from enum import IntFlag
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.lanes import pack
from jaxkt.batching.runs import by_answer, cells_a_batch
from jaxkt.core.checks import Call, Checked, in_order_of_use, recording
from jaxkt.core.combinators.base import implements
from jaxkt.core.driver.advance import Moment
from jaxkt.core.driver.emit import emit_logit
from jaxkt.core.driver.empty_carry import blank_lanes
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.driver.scan import scan_lanes
from jaxkt.core.interface import Beliefs, Filter
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.responses import Answers, Responses


class Fault(IntFlag):
    """What is wrong with one call of a method."""

    NAN = 1
    INFINITE_NUMBER = 2  # from `predict` or `loss`
    NEW_INFINITY = 4  # in a state, where it may be a log weight that rules something out
    GRADIENT_BY_PARAMS = 8
    GRADIENT_BY_STATE = 16


_WORDS = {
    Fault.NAN: "returned NaN",
    Fault.INFINITE_NUMBER: "returned an infinite value",
    Fault.NEW_INFINITY: "made part of the state infinite",
    Fault.GRADIENT_BY_PARAMS: "has a gradient by the parameters that is not finite, like that of sqrt at 0",
    Fault.GRADIENT_BY_STATE: "has a gradient by the state that is not finite, like that of sqrt at 0",
}
# The faults that can break a fit, the surest first, each with those that may have led to it.
_SYMPTOMS = {
    Fault.NAN | Fault.INFINITE_NUMBER: Fault.NAN | Fault.INFINITE_NUMBER | Fault.NEW_INFINITY,
    Fault.GRADIENT_BY_PARAMS: Fault.GRADIENT_BY_PARAMS | Fault.NEW_INFINITY,
    Fault.GRADIENT_BY_STATE: Fault.GRADIENT_BY_STATE | Fault.NEW_INFINITY,
}


def first_fault(coding: Coding, params: FlatParams, train: Answers) -> str | None:
    """A sentence that names the first student, answer and method at fault; None if no method is."""
    if not isinstance(coding.model, Filter) or not all(np.isfinite(value).all() for value in params.values):
        return None
    # The user's own switches would raise at the very values that are sought.
    with jax.debug_nans(False), jax.debug_infs(False):
        sentences = [sentence for part in train.parts for sentence in _faults_in(coding, params, part)]
    return min(sentences)[1] if sentences else None


def _faults_in(coding: Coding, params: FlatParams, data: Responses) -> Iterator[tuple[tuple[int, int], str]]:
    """For each symptom that the data shows, its rank and source row, and a sentence on its first cause."""
    events, coding = coding.encode(data)
    batches = pack(events, cells_a_batch(coding.model, params, coding.lookup, events))
    by_call = by_answer(partial(_call_faults, coding.model), params, coding.lookup, batches, len(data))
    calls = sorted(by_call)
    faults = np.stack([by_call[call] for call in calls], axis=1)
    for rank, (symptom, causes) in enumerate(_SYMPTOMS.items()):
        if not (rows := np.flatnonzero((faults & symptom).any(axis=1))).size:
            continue
        earliest = rows[data.source_row[rows].argmin()]
        student = data.student[earliest]
        row, call = np.argwhere((faults & causes > 0) & (data.student == student)[:, None])[0]
        words = next(words for fault, words in _WORDS.items() if faults[row, call] & causes & fault)
        name = data.students.ids.item(student)
        item = f"item {data.bank.items.texts[data.item[row]]!r}, " if data.bank.has_items else ""
        yield (
            (rank, int(data.source_row[earliest])),
            f"The first fault is at answer {data.position[row] + 1:,} of the student {name!r} "
            f"({item}source row {data.source_row[row]}), where {calls[call][1]} {words}. "
            f"jaxkt.replay(model, data, student={name!r}, params=error.params) shows each method's "
            "inputs and outputs.",
        )


@compiled()
def _call_faults(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> dict[Any, Array]:
    """By the number and name of each call that an answer makes, its `[steps, lanes]` faults."""
    calls: list[Call] = []

    def emit(model: Filter, moment: Moment) -> dict[Any, Array]:
        logit = emit_logit(model, moment)
        if implements(model, "loss"):
            beliefs = Beliefs(logit, moment.before, moment.after, moment.after, moment.opens_step)
            Checked(model).loss(moment.params, beliefs, moment.query, moment.correct)
        with recording(None):
            faults = {
                (number, call.name): _faults_of(call) for number, call in enumerate(in_order_of_use(calls))
            }
        calls.clear()
        return faults

    carry = blank_lanes(model, params, lookup, events, jnp)
    with recording(calls):
        return scan_lanes(model, emit, params, lookup, events, carry)[1]


def _faults_of(call: Call) -> Array:
    state_name = next((name for name in ("state", "skills", "beliefs") if name in call.inputs), None)
    state = call.inputs.get(state_name or "")

    def total(params: Any, state: Any) -> Array:
        inputs = {**call.inputs, "params": params, **({state_name: state} if state_name else {})}
        output = getattr(call.filter, call.method)(*inputs.values())
        return sum((leaf.sum() for leaf in _floats(output)), jnp.zeros(()))

    by_params, by_state = jax.grad(total, argnums=(0, 1), allow_int=True)(call.inputs["params"], state)
    is_number = call.method in ("predict", "loss")
    infinities = _count(jnp.isinf, call.output)
    present = {
        Fault.NAN: _count(jnp.isnan, call.output) > 0,
        Fault.INFINITE_NUMBER: is_number & (infinities > 0),
        Fault.NEW_INFINITY: (not is_number and state_name is not None)
        & (infinities > _count(jnp.isinf, state)),
        Fault.GRADIENT_BY_PARAMS: _count(lambda leaf: ~jnp.isfinite(leaf), by_params) > 0,
        Fault.GRADIENT_BY_STATE: _count(lambda leaf: ~jnp.isfinite(leaf), by_state) > 0,
    }
    return jnp.asarray(sum(int(fault) * found for fault, found in present.items()), jnp.int8)


def _floats(tree: Any) -> list[Array]:
    return [
        jnp.asarray(leaf)
        for leaf in jax.tree.leaves(tree)
        if jnp.issubdtype(jax.typeof(leaf).dtype, jnp.floating)
    ]


def _count(test: Any, tree: Any) -> Array:
    return sum((test(leaf).sum() for leaf in _floats(tree)), jnp.zeros((), jnp.int32))
