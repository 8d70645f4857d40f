"""The driver's step for live use, on only the words of a state that one answer touches."""

import struct
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.batching.jit import jitted
from jaxkt.core.driver import FIXED_SEED, Carry, Moment, advance, blank_lanes
from jaxkt.core.interface import Filter
from jaxkt.core.lookup import Events, Lookup, look_up
from jaxkt.core.params.layout import FlatParams
from jaxkt.live.words import Words


class Rows(NamedTuple):
    """The words of a carry without its tables, and `[skills, size]` of some skills' rows in them."""

    student: Any
    skills: Any


class Forms(NamedTuple):
    student: Words
    skill: Words

    @classmethod
    def of(cls, empty: Carry) -> "Forms":
        row = jax.tree.map(
            lambda table: jax.ShapeDtypeStruct(table.shape[1:], table.dtype), empty.skill_arrays()
        )
        return cls(Words.of(empty._replace(**dict.fromkeys(row))), Words.of(row))

    def carry(self, rows: Rows) -> Carry:
        return self.student.unpack(rows.student)._replace(**self.skill.unpack(rows.skills))

    def rows(self, carry: Carry, xp: Any = np) -> Rows:
        tables = carry.skill_arrays()
        return Rows(
            self.student.pack(carry._replace(**dict.fromkeys(tables)), xp), self.skill.pack(tables, xp)
        )


def stepped(
    model: Filter, forms: Forms, params: FlatParams, lookup: Lookup, event: Events, rows: Rows
) -> tuple[Rows, Moment]:
    """`rows` has one for each place in the event's combination, if the filter keeps any."""
    inputs = look_up(params, lookup, event)
    inputs = inputs._replace(slots=jnp.where(inputs.slots >= 0, jnp.arange(len(inputs.slots)), -1))
    with_spares = forms.carry(rows._replace(skills=jnp.tile(rows.skills, (2, 1))))
    after, moment = advance(model, params, FIXED_SEED, with_spares, inputs)
    student, skills = forms.rows(after, jnp)
    return Rows(student, skills[: len(rows.skills)]), moment


class Stepper:
    """Moves one student through one answer. Their state is `Rows` of bytes, which are quickest to join."""

    def __init__(self, model: Filter, params: FlatParams, coding: Coding) -> None:
        blank = coding.blank_event()
        lanes = blank_lanes(model, params, coding.lookup, jax.tree.map(lambda leaf: leaf[None, None], blank))
        self.coding, self.empty = coding, jax.tree.map(lambda leaf: leaf[0], lanes)
        self.forms, self.skill_rows = Forms.of(self.empty), len(self.empty.skill_clock)
        # Read once, as a filter that wraps another takes microseconds to pass these on.
        self.controls, self.classes, self.needs_time = model.controls, sorted(model.classes), model.uses_time
        self.columns = [*self.controls, *self.classes]
        form = Words.of(constants := (params, coding.device_lookup))
        self._constants = jax.device_put(form.pack(jax.device_get(constants)))
        self._program = _program(model, self.forms, Words.of(blank), form)
        self._floats, self._row = len(blank.time) + len(blank.controls), 4 * self.forms.skill.size
        # Where each combination's rows begin. Padding reads and writes the last row, which is spare.
        slots = coding.lookup.slots[:, : None if self.skill_rows else 0]
        self._starts = (slots.astype(int) % max(self.skill_rows, 1) * self._row).tolist()
        self._packed = struct.Struct(f"5i{self._floats}f{len(self.classes)}i").pack

    def __call__(self, state: Rows, event: Events) -> Rows:
        (student, skills), size = state, self._row
        floats = [*event.time.tolist(), *event.controls.tolist()] if self._floats else ()
        classes = map(event.classes.__getitem__, self.classes)
        words = self._packed(0, *event[1:5], *floats, *classes) + student
        for start in (starts := self._starts[event.combination]):
            words += skills[start : start + size]
        after = np.asarray(self._program(np.frombuffer(words, np.int32), self._constants)).tobytes()
        skills, end = bytearray(skills), len(student)
        for start in starts:
            skills[start : start + size] = after[end : (end := end + size)]
        return Rows(after[: len(student)], skills)

    def state(self, carry: Carry) -> Rows:
        return Rows(*(words.tobytes() for words in self.forms.rows(carry)))

    def carry(self, state: Rows) -> Carry:
        student, skills = (np.frombuffer(own, np.int32) for own in state)
        return self.forms.carry(Rows(student, skills.reshape(-1, self.forms.skill.size)))

    def with_skill_rows(self, source: Carry, slots: np.ndarray) -> Carry:
        """`source` with this coding's tables, whose `slots` it fills from its own first rows."""

        def placed(empty: np.ndarray, rows: np.ndarray) -> np.ndarray:
            if len(table := empty.copy()):
                table[slots] = rows[: len(slots)]
            return table

        return source._replace(**jax.tree.map(placed, self.empty.skill_arrays(), source.skill_arrays()))


@lru_cache(maxsize=64)
def _program(model: Filter, forms: Forms, event: Words, constants: Words) -> Any:
    def step(words: Any, fixed: Any) -> Any:
        answer, student, skills = jnp.split(words, [event.size, event.size + forms.student.size])
        rows = Rows(student, skills.reshape(-1, forms.skill.size))
        params, lookup = constants.unpack(fixed)
        student, skills = stepped(model, forms, params, lookup, event.unpack(answer), rows)[0]
        return jnp.concatenate([student, skills.ravel()])

    return jitted(step)
