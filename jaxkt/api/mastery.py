"""What students know, skill by skill."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxkt.api.model import number_series
from jaxkt.data.joining import join
from jaxkt.data.responses import Responses
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError
from jaxkt.filtering.coding import Coding
from jaxkt.filtering.driver import Emit, emit_probability
from jaxkt.filtering.lookup import Events
from jaxkt.filtering.packing import gather, padded
from jaxkt.filtering.params import ITEM
from jaxkt.filtering.probing import emit_latent, emit_mastery, probe
from jaxkt.filtering.running import states_after

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.fitted_filter import FittedFilter

MOST_ITEMS_A_SKILL = 32
MOST_ROWS = 100_000_000


class SkillItems(NamedTuple):
    """The items that stand for each of `skills`, laid end to end from `starts`, and its place in each."""

    skills: np.ndarray
    starts: np.ndarray
    items: np.ndarray
    combinations: np.ndarray
    places: np.ndarray

    def averaged(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From `[students, items]` or `[students, items, their skills]` to `[students, skills]`."""
        sizes, items, means = np.diff(self.starts, append=len(self.items)), np.arange(len(self.items)), {}
        for name, value in values.items():
            own = value[:, items, self.places] if value.ndim == 3 else value[:, : len(items)]
            mean = np.add.reduceat(own, self.starts, axis=1, dtype=np.float64) / sizes
            means[name] = mean == 1 if own.dtype == bool else mean.astype(np.float32)
        return means


def skill_items(fitted: "FittedFilter", coding: Coding, skills: Sequence[Any] | None = None) -> SkillItems:
    """A skill's trained items, or an unseen one if it has none. Of many, a sample spread over difficulty."""
    bank, unseen = coding.bank, coding.sizes[ITEM]
    item, combination = coding.questions(np.flatnonzero(coding.item_rows[:-1] < unseen))
    ease = fitted.start().ask(emit_probability, item, combination)
    every = np.arange(len(bank.combinations), dtype=np.int32)
    item, combination = np.append(item, np.full_like(every, unseen)), np.append(combination, every)
    candidate, place = np.nonzero(bank.combination_skills[combination] >= 0)
    skill = bank.combination_skills[combination[candidate], place]
    trained = item[candidate] != unseen
    usable = trained | ~np.isin(skill, skill[trained])
    if skills is not None:
        usable &= np.isin(skill, _skill_codes(bank.skills, skills))
    candidate, skill, place = candidate[usable], skill[usable], place[usable]
    order = np.lexsort([np.append(ease, 0 * every)[candidate], skill])
    listed, first, count = np.unique(skill[order], return_index=True, return_counts=True)
    size = np.minimum(count, MOST_ITEMS_A_SKILL)
    starts = np.cumsum(size) - size
    rank = np.arange(size.sum()) - np.repeat(starts, size)
    picked = order[np.repeat(first, size) + ((rank + 0.5) * np.repeat(count / size, size)).astype(int)]
    return SkillItems(listed, starts, item[candidate[picked]], combination[candidate[picked]], place[picked])


def mastery_table(
    fitted: "FittedFilter",
    data: Responses,
    history: Responses | None,
    every_step: bool,
    skills: Sequence[Any] | None,
) -> "pl.DataFrame":
    import polars as pl

    from jaxkt.data.writing import id_series

    both, is_data = join(history, data)
    events, coding = fitted.coding.encode(both)
    ends = np.append(events.first[1:], True)
    wanted = is_data & (ends | np.append(np.diff(events.step) != 0, True)) if every_step else ends
    chosen = skill_items(fitted, coding, skills)
    rows, count = np.flatnonzero(wanted[is_data]), len(chosen.skills)
    if len(rows) * count > MOST_ROWS:
        raise InputError(
            f"That table would have {len(rows) * count:,} rows; the limit is {MOST_ROWS:,}. "
            "Ask for fewer students or skills at a time."
        )
    values = _probed(
        fitted,
        coding,
        events,
        wanted,
        emit_mastery,
        (chosen.items, chosen.combinations),
        chosen.averaged,
        next_step=True,
    )
    leading = [id_series("student", data.students, np.repeat(data.student[rows], count))]
    if every_step:
        leading.append(pl.Series("step", np.repeat(data.step[rows], count)))
    return pl.DataFrame(leading + skill_columns(coding, chosen, values))


def skill_columns(coding: Coding, chosen: SkillItems, values: dict[str, np.ndarray]) -> list["pl.Series"]:
    """From `[students, skills]` values to the columns that every mastery table ends with."""
    from jaxkt.data.writing import id_series

    mean = values.pop("p_correct")
    columns = {"mean": mean, "lower": mean * np.nan, "upper": mean * np.nan} | values
    skill = id_series("skill", coding.bank.skills, np.tile(chosen.skills, len(mean)))
    return [skill, *(number_series(name, column.ravel()) for name, column in columns.items())]


def ability_table(fitted: "FittedFilter", data: Responses, history: Responses | None) -> "pl.DataFrame":
    import polars as pl

    from jaxkt.data.writing import id_series

    events, coding = fitted.coding.encode(join(history, data)[0])
    names, zero = fitted.filter.dimensions(coding.trained_bank), np.zeros(1, np.int32)
    count, ends = max(len(names), 1), np.append(events.first[1:], True)

    def of_first_item(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: value[:, 0].reshape(len(value), -1)[:, :count] for name, value in values.items()}

    values = _probed(fitted, coding, events, ends, emit_latent, (zero, zero), of_first_item, next_step=False)
    if not values:
        raise InputError(f"{type(fitted.filter).__name__} has no scale of ability. Use mastery instead.")
    leading = [id_series("student", data.students, np.repeat(data.student[data.starts], count))]
    leading += [pl.Series("dimension", names * data.n_students)] if names else []
    return pl.DataFrame([*leading, *(number_series(name, column.ravel()) for name, column in values.items())])


def _probed(
    fitted: "FittedFilter",
    coding: Coding,
    events: Events,
    wanted: np.ndarray,
    emit: Emit,
    asked: tuple[np.ndarray, np.ndarray],
    reduce: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]],
    next_step: bool,
) -> dict[str, np.ndarray]:
    """For each of the `wanted` rows, what `emit` says of the `asked` items just after it, reduced."""
    model, params, table = fitted.filter, fitted.device_params, coding.device_table
    questions = jax.device_put(tuple(map(padded, asked)))
    place = np.cumsum(wanted) - 1
    results: dict[str, np.ndarray] = {}
    for rows, carries in states_after(model, params, table, events, wanted):
        contexts = gather(events, rows)._replace(step=np.asarray(carries.step) + np.int32(next_step))
        emitted = jax.device_get(probe(model, emit, params, table, carries, contexts, *questions))
        real = rows >= 0
        for name, values in reduce({name: value[real] for name, value in emitted.items()}).items():
            if name not in results:
                results[name] = np.empty((place[-1] + 1, *values.shape[1:]), values.dtype)
            results[name][place[rows[real]]] = values
    return results


def _skill_codes(known: Vocabulary, skills: Sequence[Any]) -> list[int]:
    skills = [skills] if isinstance(skills, str | int) else list(skills)
    codes = [known.code(skill) for skill in skills]
    if not codes or min(codes) < 0:
        missing = f"There is no skill {skills[codes.index(-1)]!r}" if codes else "No skill was named"
        raise InputError(f"{missing}. The skills begin {', '.join(map(repr, known.texts[:8]))}.")
    return codes
