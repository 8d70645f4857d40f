"""Each student's ability after all of their answers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.analysis.mastery import Histories, Mastery, Values, assembled
from jaxkt.batching.jit import compiled
from jaxkt.batching.lanes import CELLS_A_BATCH, gather, round_up
from jaxkt.batching.probes import emit_latent
from jaxkt.batching.threads import map_batches
from jaxkt.core.combinators.base import implements
from jaxkt.core.combinators.ensemble import state_copies
from jaxkt.core.driver import first_query
from jaxkt.core.interface import Filter
from jaxkt.core.lookup import Events, Lookup, answer_params, look_up
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional
from jaxkt.data.responses import Responses
from jaxkt.data.tables.results import number_series
from jaxkt.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.fitted_filter import FittedFilter


def ability_table(fitted: "FittedFilter", data: Responses, history: Responses | None) -> "pl.DataFrame":
    import polars as pl

    from jaxkt.data.tables.write import id_series

    run = Histories.of(fitted, data, history)
    names = optional(fitted.filter).dimensions(run.coding.trained_bank)
    count, model = max(len(names), 1), fitted.point.filter
    at_once = optional(model).is_exchangeable and implements(model, "given_all")
    values = assembled(_at_once(run), data.n_students) if at_once else _filtered(run)
    if not values:
        raise InputError(
            f"{type(fitted.model.filter).__name__} has no scale of ability. Use mastery instead."
        )
    leading = [id_series("student", data.students, np.repeat(data.student[data.starts], count))]
    leading += [pl.Series("dimension", names * data.n_students)] if names else []
    numbers = (
        number_series(name, own.reshape(len(own), -1)[:, :count].ravel()) for name, own in values.items()
    )
    table = pl.DataFrame([*leading, *numbers])
    return fitted.named(table, data, "dimension") if names == run.coding.trained_bank.skills.texts else table


def _filtered(run: Histories) -> Values:
    def of_first_item(values: Values) -> Values:
        return {name: value[:, 0] for name, value in values.items()}

    states, zero = run.states(run.ends, Mastery(), next_step=False), np.zeros(1, np.int32)
    return run.asked_alike(states, run.ends, emit_latent, (zero, zero), of_first_item)


def _at_once(run: Histories) -> Iterator[tuple[np.ndarray, Values]]:
    """Students with like numbers of answers share a batch."""
    fitted, starts = run.fitted, np.flatnonzero(run.events.first)
    lengths = np.diff(starts, append=len(run.events.first))
    widths = 2 ** np.ceil(np.log2(lengths.clip(min=16))).astype(int)

    def batches() -> Iterator[tuple[np.ndarray, Events]]:
        for width in np.unique(widths).tolist():
            alike = np.flatnonzero(widths == width)
            lanes = min(round_up(len(alike)), max(CELLS_A_BATCH // (width * state_copies(fitted.filter)), 1))
            for students in np.append(alike, np.repeat(alike[-1], -len(alike) % lanes)).reshape(-1, lanes):
                place = np.arange(width)
                rows = np.where(place < lengths[students, None], starts[students, None] + place, -1)
                yield students, gather(run.events, rows)

    constants = fitted.filter, fitted.device_params, run.coding.device_lookup
    return map_batches(lambda batch: (batch[0], _latents(*constants, batch[1])), batches())


@compiled()
def _latents(model: Filter, params: FlatParams, lookup: Lookup, events: Events) -> Any:
    """For `[students, answers]` events."""

    def of_student(own: Events) -> Any:
        inputs = look_up(params, lookup, own)
        values, queries = jax.vmap(lambda one: (answer_params(params, one), first_query(one)))(inputs)
        state = optional(model).given_all(values, queries, own.correct.astype(np.float32))
        return optional(model).latent(jax.tree.map(lambda value: value[0], values), state)

    return jax.vmap(of_student)(events)
