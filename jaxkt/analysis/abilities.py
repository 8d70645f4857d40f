"""Each student's ability after all of their answers."""

from collections.abc import Iterator

import jax
import numpy as np
import polars as pl
from jax import Array

from jaxkt.analysis.states import EncodedAnswers, NamedArrays, assemble, probe_all
from jaxkt.batching.bound import BoundModel
from jaxkt.batching.jit import compiled
from jaxkt.batching.packing.lanes import CELLS_A_BATCH, gather, round_up
from jaxkt.batching.probes import emit_latent
from jaxkt.batching.threads import map_batches
from jaxkt.core.combinators.base import implements
from jaxkt.core.combinators.ensemble import state_copies
from jaxkt.core.driver.advance import first_query
from jaxkt.core.driver.lookup import Events, Lookup, answer_params, look_up
from jaxkt.core.interface import Filter
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional
from jaxkt.core.precision import float_dtype
from jaxkt.data.responses import Responses
from jaxkt.data.tables.results import number_series
from jaxkt.data.tables.skill_names import with_skill_names
from jaxkt.data.tables.write import id_series
from jaxkt.errors import InputError

NARROWEST_BATCH = 16  # answers a student


def ability_table(bound: BoundModel, data: Responses, history: Responses | None) -> pl.DataFrame:
    """A row for each student, or for each student and dimension."""
    answers = EncodedAnswers.of(bound, data, history)
    model = bound.point.model
    if optional(model).is_exchangeable and implements(model, "given_all"):
        latents = assemble(_from_all_answers_at_once(answers), data.n_students)
    else:
        latents = _from_final_states(answers, data.n_students)
    if not latents:
        raise InputError(f"{bound.name} has no scale of ability. Use mastery instead.")

    bank = answers.coding.trained_bank
    dimensions = optional(bound.model).dimensions(bank)
    rows_a_student = max(len(dimensions), 1)
    columns = [id_series("student", data.students, np.repeat(data.student[data.starts], rows_a_student))]
    if dimensions:
        columns.append(pl.Series("dimension", dimensions * data.n_students))
    for name, values in latents.items():
        by_dimension = values.reshape(data.n_students, -1)[:, :rows_a_student]
        columns.append(number_series(name, by_dimension.ravel()))
    table = pl.DataFrame(columns)
    if dimensions == bank.skills.texts:
        return with_skill_names(table, {**bound.coding.bank.skill_text, **data.bank.skill_text}, "dimension")
    return table


def _from_final_states(answers: EncodedAnswers, students: int) -> NamedArrays:
    def of_first_item(emitted: NamedArrays) -> NamedArrays:
        return {name: values[:, 0] for name, values in emitted.items()}

    states = answers.states(answers.ends_student, next_step=False)
    # A state is read by asking about an item. The ability is the same for any.
    first = np.zeros(1, np.int32)
    return probe_all(
        answers.bound, answers.coding, emit_latent, states, students, first, first, of_first_item
    )


def _from_all_answers_at_once(answers: EncodedAnswers) -> Iterator[tuple[np.ndarray, NamedArrays]]:
    """For a model in which the order of answers does not matter, which needs no scan."""
    bound = answers.bound
    params = bound.device_params
    lookup = answers.coding.device_lookup

    def latents_of_batch(batch: tuple[np.ndarray, Events]) -> tuple[np.ndarray, NamedArrays]:
        students, events = batch
        return students, _latents(bound.model, params, lookup, events)

    return map_batches(latents_of_batch, _student_batches(answers.events, state_copies(bound.model)))


def _student_batches(events: Events, copies: int) -> Iterator[tuple[np.ndarray, Events]]:
    """Students with like numbers of answers, and their `[students, answers]` events."""
    starts = np.flatnonzero(events.first)
    lengths = np.diff(starts, append=len(events.first))
    widths = 2 ** np.ceil(np.log2(lengths.clip(min=NARROWEST_BATCH))).astype(int)
    for width in np.unique(widths).tolist():
        alike = np.flatnonzero(widths == width)
        size = min(round_up(len(alike)), max(CELLS_A_BATCH // (width * copies), 1))
        # The last student is repeated to fill the last batch.
        alike = np.pad(alike, (0, -len(alike) % size), mode="edge")
        place = np.arange(width)
        for students in alike.reshape(-1, size):
            rows = np.where(place < lengths[students, None], starts[students, None] + place, -1)
            yield students, gather(events, rows)


@compiled()
def _latents(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> dict[str, Array]:
    """For `[students, answers]` events."""

    def of_student(answers: Events) -> dict[str, Array]:
        inputs = look_up(params, lookup, answers)
        params_by_answer = jax.vmap(lambda answer: answer_params(params, answer))(inputs)
        queries = jax.vmap(first_query)(inputs)
        state = optional(model).given_all(params_by_answer, queries, answers.correct.astype(float_dtype()))
        first_params = jax.tree.map(lambda leaf: leaf[0], params_by_answer)
        return optional(model).latent(first_params, state)

    return jax.vmap(of_student)(events)
