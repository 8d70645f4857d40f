"""A batch of answers by any students, run on only the stored rows that they touch.

The answers go in rounds, in which no student comes twice: everyone's first answer, then the second ones, and
so on. A round is cut into turns of so many lanes, and the turns are a loop in one compiled program, which
serves batches of any size.

Each answer has a packed carry of its own, with the rows of its skills. It starts from the rows that earlier
answers of the batch have left, or else from its own, which hold what was stored. So a turn reads from
anywhere but writes one slice, which XLA does far faster than scattered writes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.devices import Devices
from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.lanes import runs
from jaxkt.core.driver.emit import emit_probability
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.interface import Filter
from jaxkt.core.params.layout import FlatParams
from jaxkt.data.sort import latest, run_starts, stable_order
from jaxkt.live.model import LiveModel, advance_packed
from jaxkt.live.packing import CarryPacking, PackedCarry

ANSWERS_A_CALL = 1 << 14
WORDS_A_CALL = 1 << 19
TURNS_A_FULL_CALL = 64
MANY_ROUNDS = 2000
FEW_LANES = 4


class Rounds(NamedTuple):
    """The order in which a batch's answers are run.

    Attributes:
        rows: of the batch, round after round. The other fields are in this order too.
        number: of each answer's round.
        student_source: the place of the same student's answer before, or else the answer's own.
    """

    rows: np.ndarray
    number: np.ndarray
    student_source: np.ndarray


def in_rounds(student: np.ndarray, sort_keys: list[np.ndarray]) -> Rounds:
    """A student's answers follow the `sort_keys`, and where those tie, the order given."""
    by_student = stable_order([student, *sort_keys])
    number = np.arange(len(student)) - latest(run_starts([student.take(by_student)]))
    # NumPy sorts narrow integers by radix, which is several times faster.
    by_round = np.argsort(number.astype(np.min_scalar_type(number.max())), kind="stable")
    place_in_rounds = np.empty_like(by_round)
    place_in_rounds[by_round] = np.arange(len(student))
    number = number.take(by_round)
    student_source = place_in_rounds.take(by_round - (number > 0))
    return Rounds(by_student.take(by_round), number, student_source)


def one_round(count: int) -> Rounds:
    """For questions, which leave no mark, so that each starts from what was stored."""
    return Rounds(np.arange(count), np.zeros(count, int), np.arange(count))


def earlier_places(keys: np.ndarray) -> np.ndarray:
    """For each entry, the flat place of the last one before it with the same key, or else its own."""
    flat = keys.ravel()
    order = stable_order([flat])
    repeats = np.flatnonzero(np.diff(flat.take(order)) == 0)
    source = np.arange(keys.size)
    source[order[repeats + 1]] = order[repeats]
    return source.reshape(keys.shape)


class _Call(NamedTuple):
    """What one call of the compiled loop works on. Its arrays are padded to a fixed length.

    Attributes:
        sources: for each row of `carries`, the flat place of the row that it starts from.
        turn_starts: the first answer of each turn; after the last turn, the number of answers.
    """

    events: Events
    carries: PackedCarry
    sources: PackedCarry
    turn_starts: Any
    turns: Any


def run_rounds(
    model: LiveModel,
    events: Events,
    carries: PackedCarry,
    sources: PackedCarry,
    round_numbers: np.ndarray,
    meanwhile: Callable[[], None] | None = None,
) -> np.ndarray:
    """P(correct) before each answer. Each answer's row of `carries` is replaced by its state after it.

    Args:
        carries: `[answers, words]` and `[answers, skills of an item, words]`, as they were stored.
        sources: for each of those rows, the flat place of the row that it starts from.
        meanwhile: work for the host while the device runs the last answers.
    """
    count = len(round_numbers)
    size = _answers_a_call(carries)
    # A few long histories would leave most lanes empty, and are worth a program of their own.
    few_students = round_numbers[-1] > max(MANY_ROUNDS, count // FEW_LANES)
    lanes = FEW_LANES if few_students else max(size // TURNS_A_FULL_CALL, 1)
    # A turn may begin at the last answer, and reaches so many lanes beyond it.
    padded = partial(_padded, length=size + lanes)
    bound = model.bound

    p = np.empty(count)
    for start in range(0, count, size):
        part = slice(start, min(start + size, count))
        student_rows, student_sources = _part_of(carries.student, sources.student, part)
        skill_rows, skill_sources = _part_of(carries.skills, sources.skills, part)
        turn_starts = _turn_starts(round_numbers[part], lanes)
        call = _Call(
            events=jax.tree.map(padded, jax.tree.map(lambda column, part=part: column[part], events)),
            carries=PackedCarry(padded(student_rows), padded(skill_rows)),
            sources=PackedCarry(padded(student_sources), padded(skill_sources)),
            turn_starts=np.append(
                turn_starts, np.full(size + 2 - len(turn_starts), len(student_rows), np.int32)
            ),
            turns=len(turn_starts),
        )
        results = _run_turns(
            bound.model, model.packing, lanes, bound.device_params, model.coding.device_lookup, call
        )
        if meanwhile is not None and part.stop == count:
            meanwhile()
        for whole, result in zip(jax.tree.leaves((carries, p)), jax.tree.leaves(results), strict=True):
            whole[part] = np.asarray(result)[: len(student_rows)]
    return p


def _answers_a_call(carries: PackedCarry) -> int:
    """A power of two, which is smaller for a large state."""
    words_an_answer = carries.student[0].size + carries.skills[0].size
    most = max(min(ANSWERS_A_CALL, WORDS_A_CALL // words_an_answer), 1)
    return Devices.local().width * 2 ** (most.bit_length() - 1)


def _part_of(rows: np.ndarray, sources: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a part of the batch, and their sources within the part.

    A row whose source was run in an earlier part is given that result, and becomes its own source.
    """
    if part.start == 0:
        return rows[part], sources[part].astype(np.int32)
    starting = rows.reshape(-1, rows.shape[-1]).take(sources[part], axis=0)
    within = sources[part] - sources[: part.start].size
    itself = np.arange(within.size).reshape(within.shape)
    return starting, np.where(within < 0, itself, within).astype(np.int32)


def _turn_starts(round_numbers: np.ndarray, lanes: int) -> np.ndarray:
    sizes = np.bincount(round_numbers - round_numbers[0])
    turns = -(-sizes // lanes)
    round_starts = np.cumsum(sizes) - sizes
    turn_in_round = runs(np.zeros_like(turns), turns)
    return (np.repeat(round_starts, turns) + turn_in_round * lanes).astype(np.int32)


def _padded(column: np.ndarray, length: int) -> np.ndarray:
    whole = np.zeros((length, *column.shape[1:]), column.dtype)
    whole[: len(column)] = column
    return whole


@compiled(static=3)
def _run_turns(
    model: Filter, packing: CarryPacking, lanes: int, params: FlatParams, lookup: Lookup, call: _Call
) -> tuple[PackedCarry, Array]:
    """The carry after each answer, and P(correct) before it."""

    def of_turn(tree: Any, turn: Array) -> Any:
        start = call.turn_starts[turn]
        return jax.tree.map(lambda column: jax.lax.dynamic_slice_in_dim(column, start, lanes), tree)

    def starting_carries(carries: PackedCarry, turn: Any) -> PackedCarry:
        return jax.tree.map(
            lambda rows, sources: rows.reshape(-1, rows.shape[-1])[sources],
            carries,
            of_turn(call.sources, turn),
        )

    def one_answer(carry: PackedCarry, event: Events) -> tuple[PackedCarry, Array]:
        after, moment = advance_packed(model, packing, params, lookup, carry, event)
        return after, emit_probability(model, moment)

    def take_turn(turn: Array, loop: tuple[Any, PackedCarry]) -> tuple[Any, PackedCarry]:
        results, starting = loop
        start = call.turn_starts[turn]
        in_turn = jnp.arange(lanes) < call.turn_starts[turn + 1] - start

        def written(whole: Array, new: Array, old: Array) -> Array:
            # A lane past the turn's end writes back what it read, as a later turn may start from that row.
            kept = jnp.where(jnp.expand_dims(in_turn, range(1, new.ndim)), new.astype(old.dtype), old)
            return jax.lax.dynamic_update_slice_in_dim(whole, kept, start, axis=0)

        new = jax.vmap(one_answer)(starting, of_turn(call.events, turn))
        carries, p = jax.tree.map(written, results, new, (starting, jnp.zeros(lanes)))
        # As in the driver, a turn reads the next one's rows after its own write, or XLA would copy them all.
        return (carries, p), starting_carries(carries, turn + 1)

    first = (call.carries, jnp.zeros(len(call.events.item))), starting_carries(call.carries, 0)
    results, _ = jax.lax.fori_loop(0, call.turns, take_turn, first)
    return results
