"""A fitted filter made ready for live use, and the compiled step that students and cohorts share."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.bound import BoundModel
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.jit import compiled, jitted
from jaxkt.batching.probes import ask
from jaxkt.core.driver.advance import FIXED_SEED, Moment, advance
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import Emit
from jaxkt.core.driver.empty_carry import blank_lanes
from jaxkt.core.driver.lookup import Events, Lookup, look_up
from jaxkt.core.driver.states import filter_state
from jaxkt.core.interface import Filter, State
from jaxkt.core.params.declaration import PREVIOUS_ITEM
from jaxkt.core.params.layout import FlatParams
from jaxkt.live.packing import CarryPacking, PackedCarry, Packing, Words


class LiveModel:
    """What live calls need of a model, worked out once.

    Attributes:
        coding: the model's, extended by any ids that have been met since the fit.
        empty: the carry of a student with no answers.
        skill_rows: how many rows for skills a carry has; 0 if the filter keeps no state by skill.
        columns: the names of the controls and classes that a call may give.
    """

    def __init__(self, bound: BoundModel, coding: Coding) -> None:
        self.bound = bound
        self.coding = coding
        self.blank_event = coding.blank_event()
        one_lane = jax.tree.map(lambda leaf: leaf[None, None], self.blank_event)
        lanes = blank_lanes(bound.model, bound.device_params, coding.lookup, one_lane)
        self.empty: Carry = jax.tree.map(lambda leaf: leaf[0], lanes)
        self.packing = CarryPacking.like(self.empty)
        self.skill_rows = len(self.empty.skill_clock)

        # These are read once, as a filter that wraps another takes microseconds to pass them on.
        self.needs_time = bool(bound.model.uses_time)
        self.timed = coding.timed
        self.controls: tuple[str, ...] = tuple(bound.model.controls)
        self.classes = tuple(name for name in bound.model.classes if name != PREVIOUS_ITEM)
        self.uses_previous_item = PREVIOUS_ITEM in bound.model.classes
        self.columns = (*self.controls, *self.classes)

    def covering(self, coding: Coding) -> "LiveModel":
        """The same model under a `coding` that may know more ids."""
        return self if coding is self.coding else LiveModel(self.bound, coding)

    def with_skill_rows(self, source: Carry, slots: np.ndarray) -> Carry:
        """`source` with a row for each of this model's skills. Its own first rows go to the `slots`."""

        def placed(empty: np.ndarray, given: np.ndarray) -> np.ndarray:
            rows = empty.copy()
            if self.skill_rows:
                rows[slots] = given[: len(slots)]
            return rows

        return source._replace(**jax.tree.map(placed, self.empty.skill_arrays(), source.skill_arrays()))

    def emitted_shapes(self, emit: Emit) -> Any:
        """The shapes of what `emit` says of one item, which take no compiling."""
        question = np.zeros(1, np.int32)
        asked = partial(ask, self.bound.model, emit, self.bound.device_params, self.coding.device_lookup)
        return jax.eval_shape(asked, self.empty, self.blank_event, question, question)

    def state(self, carry: Carry, context: Events) -> State:
        """The filter's own state in one student's carry, for the classes in their `context`."""
        skills = len(self.coding.bank.skills)
        return _state(
            self.bound.model, skills, self.bound.device_params, self.coding.device_lookup, carry, context
        )

    def pack(self, carry: Carry) -> Array:
        """One student's carry as `step` takes it: the student's words, and then each skill's."""
        student, skills = self.packing.pack(carry)
        return jax.device_put(np.append(student, skills))

    def unpack(self, words: Array) -> Carry:
        """The inverse of `pack`, in NumPy's arrays."""
        return self.packing.unpack(_split(self.packing, np.asarray(words)))

    def step(self, words: Array, event: Events) -> Array:
        """One student's packed carry after one more answer."""
        # Each array costs a transfer to the device, so the event goes as one, or as two if it has floats.
        codes = [event.item, event.combination, event.step, event.correct]
        for name in self.blank_event.classes:
            codes.append(event.classes[name])
        floats = np.concatenate([event.time, event.controls]) if self.timed or self.controls else None
        program, constants = self._compiled_step
        return program(constants, words, np.array(codes, np.int32), floats)

    @cached_property
    def _compiled_step(self) -> tuple[Callable[..., Array], Array]:
        # The parameters go as one array too, which saves a tenth of an update.
        constants = jax.device_get((self.bound.device_params, self.coding.device_lookup))
        constants_packing = Packing.like(constants)
        program = _step_program(
            self.bound.model, self.packing, constants_packing, tuple(self.blank_event.classes)
        )
        return program, jax.device_put(constants_packing.pack(constants))


@compiled(static=2)
def _state(
    model: Filter, skills: int, params: FlatParams, lookup: Lookup, carry: Carry, context: Events
) -> State:
    return filter_state(model, params, lookup, carry, context, skills)


def advance_packed(
    model: Filter,
    packing: CarryPacking,
    params: FlatParams,
    lookup: Lookup,
    carry: PackedCarry,
    event: Events,
) -> tuple[PackedCarry, Moment]:
    """The driver's step, on a carry that holds only the rows of the event's own skills, in their order."""
    inputs = look_up(params, lookup, event)
    inputs = inputs._replace(slots=jnp.where(inputs.slots >= 0, jnp.arange(len(inputs.slots)), -1))
    # The driver wants a spare row for each of those, for the writes that must not count.
    with_spares = carry._replace(skills=jnp.tile(carry.skills, (2, 1)))
    after, moment = advance(model, params, FIXED_SEED, packing.unpack(with_spares), inputs)
    packed = packing.pack(after)
    return packed._replace(skills=packed.skills[: len(carry.skills)]), moment


def _split(packing: CarryPacking, words: Words) -> PackedCarry:
    start = packing.student.words
    return PackedCarry(words[:start], words[start:].reshape(-1, packing.skill.words))


@lru_cache(maxsize=64)
def _step_program(
    model: Filter, packing: CarryPacking, constants_packing: Packing, classes: tuple[str, ...]
) -> Any:
    """A program for each filter, as static arguments would be hashed and compared at every call."""

    def step(constants: Array, words: Array, codes: Array, floats: Array | None) -> Array:
        params, lookup = constants_packing.unpack(constants)
        item, combination, step_number, correct, *class_rows = codes
        floats = jnp.zeros(0, jnp.float32) if floats is None else floats
        time_size = len(floats) - len(model.controls)
        event = Events(
            first=np.False_,
            item=item,
            combination=combination,
            step=step_number,
            correct=correct.astype(jnp.int8),
            time=floats[:time_size].astype(jnp.float32),
            controls=floats[time_size:],
            classes=dict(zip(classes, class_rows, strict=True)),
        )
        carry = _split(packing, words)
        skill_rows = len(carry.skills)
        # A slot of padding is -1, and so reads and writes the last row, which is spare.
        slots = lookup.slots[combination] % skill_rows if skill_rows else np.zeros(0, np.int32)
        touched = carry._replace(skills=carry.skills[slots])
        after, _ = advance_packed(model, packing, params, lookup, touched, event)
        words = jax.lax.dynamic_update_slice_in_dim(words, after.student, 0, axis=0)
        for slot, row in zip(slots, after.skills, strict=True):
            start = packing.student.words + slot * packing.skill.words
            words = jax.lax.dynamic_update_slice_in_dim(words, row, start, axis=0)
        return words

    return jitted(step)
