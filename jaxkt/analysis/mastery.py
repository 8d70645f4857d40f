"""What students know, skill by skill."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.batching.lanes import gather, padded
from jaxkt.batching.probes import emit_mastery, emit_spread, probe
from jaxkt.batching.runs import states_after
from jaxkt.batching.skill_items import MOST_ITEMS_A_SKILL, SkillItems, skill_items, with_chance
from jaxkt.core.driver import Carry, Emit
from jaxkt.core.interface import DAY
from jaxkt.core.lookup import Events
from jaxkt.data.history import join
from jaxkt.data.responses import Responses
from jaxkt.data.tables.results import number_series
from jaxkt.errors import InputError
from jaxkt.settings import require_at_least, require_share

if TYPE_CHECKING:
    import polars as pl

    from jaxkt.api.fitted_filter import FittedFilter

MOST_ROWS = 100_000_000
Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Mastery:
    """How mastery is asked for. See `FittedFilter.mastery`."""

    skills: Sequence[Any] | None = None
    smoothed: bool = False
    after_days: float = 0.0
    mastered_at: float | None = None
    most_items: int = MOST_ITEMS_A_SKILL

    def __post_init__(self) -> None:
        require_at_least(self, 0, "after_days")
        require_share(self, *["mastered_at"] * (self.mastered_at is not None))

    @property
    def emit(self) -> Emit:
        return emit_mastery if self.mastered_at is None else emit_spread

    def later(self, coding: Coding, context: Events) -> Events:
        if not self.after_days:
            return context
        if not coding.timed:
            raise InputError(
                "This model knows nothing of time, so a gap would change nothing. Fit kalman or lens on data "
                "with times, or bkt with decays=true."
            )
        return context._replace(time=context.time + np.array([0, self.after_days * DAY], np.float32))

    def columns(self, coding: Coding, skills: np.ndarray, means: Values) -> list["pl.Series"]:
        """Those that every mastery table ends with. `means` are flattened, and `skills` repeated to match."""
        from jaxkt.data.tables.write import id_series

        values = dict(with_chance(means, self.mastered_at))
        if self.mastered_at is not None and "p_mastered" not in values:
            raise InputError(
                "This model holds no belief, so it has no chance of mastery. Use one such as kalman."
            )
        mean = values.pop("p_correct")
        columns = {"mean": mean, "lower": mean * np.nan, "upper": mean * np.nan} | values
        skill = id_series("skill", coding.bank.skills, np.resize(skills, mean.size))
        return [skill, *(number_series(name, column.ravel()) for name, column in columns.items())]


@dataclass(frozen=True)
class Asker:
    """Puts questions to `states`: a row for each lane or -1, the lanes, and the contexts for asking them."""

    fitted: "FittedFilter"
    coding: Coding

    def ask(self, emit: Emit, real: np.ndarray, *lanes_and_questions: Any) -> Values:
        fitted = self.fitted
        emitted = probe(
            fitted.filter, emit, fitted.device_params, self.coding.device_lookup, *lanes_and_questions
        )
        return {name: value[real] for name, value in jax.device_get(emitted).items()}

    def asked_alike(
        self,
        states: Iterator[Any],
        wanted: np.ndarray,
        emit: Emit,
        asked: Any,
        reduce: Callable[[Values], Values],
    ) -> Values:
        """For each of the `wanted` rows, what `emit` says of the `asked` items, reduced."""
        questions, place = jax.device_put(tuple(map(padded, asked))), np.cumsum(wanted) - 1
        parts = (
            (place[rows[rows >= 0]], reduce(self.ask(emit, rows >= 0, *lanes, *questions)))
            for rows, *lanes in states
        )
        return assembled(parts, place[-1] + 1)

    def mastery(
        self,
        labels: list["pl.Series"],
        states: Iterator[Any],
        wanted: np.ndarray,
        chosen: SkillItems,
        how: Mastery,
    ) -> "pl.DataFrame":
        """A row for each skill of each of the `wanted` rows, which have those `labels`."""
        import polars as pl

        if (count := len(labels[0]) * len(chosen.skills)) > MOST_ROWS:
            raise InputError(
                f"That table would have {count:,} rows; the limit is {MOST_ROWS:,}. "
                "Ask for fewer students or skills at a time."
            )
        means = self.asked_alike(
            states, wanted, how.emit, (chosen.items, chosen.combinations), chosen.averaged
        )
        leading = [label.gather(np.arange(count) // len(chosen.skills)) for label in labels]
        return pl.DataFrame(leading + how.columns(self.coding, chosen.skills, means))


@dataclass(frozen=True)
class Histories(Asker):
    events: Events
    is_data: np.ndarray

    @classmethod
    def of(cls, fitted: "FittedFilter", data: Responses, history: Responses | None) -> "Histories":
        if not len(data):
            raise InputError("The data holds no answers.")
        both, is_data = join(history, data)
        events, coding = fitted.coding.encode(both)
        return cls(fitted, coding, events, is_data)

    @property
    def ends(self) -> np.ndarray:
        return np.append(self.events.first[1:], True)

    def states(
        self, wanted: np.ndarray, how: Mastery, next_step: bool = True
    ) -> Iterator[tuple[np.ndarray, Carry, Events]]:
        """Those just after the `wanted` rows."""
        from jaxkt.batching.smoothing import smoothed_after

        fitted, after = self.fitted, smoothed_after if how.smoothed else states_after
        for rows, carries in after(
            fitted.filter, fitted.device_params, self.coding.device_lookup, self.events, wanted
        ):
            contexts = gather(self.events, rows)._replace(step=np.asarray(carries.step) + np.int32(next_step))
            yield rows, carries, how.later(self.coding, contexts)


def assembled(parts: Iterator[tuple[np.ndarray, Values]], count: int) -> Values:
    results: Values = {}
    for places, part in parts:
        for name, values in part.items():
            if name not in results:
                results[name] = np.empty((count, *values.shape[1:]), values.dtype)
            results[name][places] = values
    return results


def mastery_table(
    fitted: "FittedFilter", data: Responses, history: Responses | None, every_step: bool, how: Mastery
) -> "pl.DataFrame":
    import polars as pl

    from jaxkt.data.tables.write import id_series

    if how.smoothed and not every_step:
        raise InputError("Smoothing changes only earlier steps. Ask for every step, or for trajectories.")
    run = Histories.of(fitted, data, history)
    wanted = (
        run.is_data & (run.ends | np.append(np.diff(run.events.step) != 0, True)) if every_step else run.ends
    )
    chosen = skill_items(fitted.bound, run.coding, how.skills, how.most_items)
    rows = np.flatnonzero(wanted[run.is_data])
    labels = [id_series("student", data.students, data.student[rows]), pl.Series("step", data.step[rows])]
    return run.mastery(labels[: 1 + every_step], run.states(wanted, how), wanted, chosen, how)
