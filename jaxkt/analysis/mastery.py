"""What students know, skill by skill. A live student needs this file, so it imports without Polars."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.analysis.states import EncodedAnswers, LaneStates, NamedArrays, probe_all
from jaxkt.batching.bound import BoundModel
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.probes import emit_mastery, emit_spread
from jaxkt.batching.skill_items import MOST_ITEMS_A_SKILL, skill_items, with_chance
from jaxkt.core.driver.carry import Carry
from jaxkt.core.driver.emit import Emit
from jaxkt.core.driver.lookup import Events
from jaxkt.core.interface import DAY
from jaxkt.data.responses import Responses
from jaxkt.data.tables.results import number_series
from jaxkt.errors import InputError
from jaxkt.settings import require_at_least, require_share

if TYPE_CHECKING:
    import polars as pl

MOST_ROWS = 100_000_000


@dataclass(frozen=True, kw_only=True)
class MasterySettings:
    """The arguments of `FittedFilter.mastery`, and how many items at most stand for one skill."""

    skills: Sequence[Any] | None = None
    smoothed: bool = False
    after_days: float = 0.0
    mastered_at: float | None = None
    most_items: int = MOST_ITEMS_A_SKILL

    def __post_init__(self) -> None:
        require_at_least(self, 0, "after_days")
        if self.mastered_at is not None:
            require_share(self, "mastered_at")

    @property
    def emit(self) -> Emit:
        return emit_mastery if self.mastered_at is None else emit_spread


def mastery_table(
    bound: BoundModel, data: Responses, history: Responses | None, every_step: bool, settings: MasterySettings
) -> "pl.DataFrame":
    """A row for each student and skill, after the student's last answer or after every step."""
    import polars as pl

    from jaxkt.data.tables.write import id_series

    if settings.smoothed and not every_step:
        raise InputError("Smoothing changes only earlier steps. Ask for every step, or for trajectories.")
    answers = EncodedAnswers.of(bound, data, history)
    wanted = answers.is_data & answers.ends_step if every_step else answers.ends_student
    rows = np.flatnonzero(wanted[answers.is_data])
    labels = [id_series("student", data.students, data.student[rows])]
    if every_step:
        labels.append(pl.Series("step", data.step[rows]))
    states = answers.states(wanted, smoothed=settings.smoothed)
    return mastery_of_states(bound, answers.coding, states, settings, labels)


def mastery_of_student(
    bound: BoundModel, coding: Coding, carry: Carry, context: Events, settings: MasterySettings
) -> "pl.DataFrame":
    """A row for each skill, from one student's carry and the context of their next answer."""
    carries, contexts = jax.tree.map(lambda leaf: np.asarray(leaf)[None], (carry, context))
    return mastery_of_states(bound, coding, [LaneStates(np.zeros(1, int), carries, contexts)], settings)


def mastery_of_states(
    bound: BoundModel,
    coding: Coding,
    states: Iterable[LaneStates],
    settings: MasterySettings,
    labels: Sequence["pl.Series"] = (),
) -> "pl.DataFrame":
    """A row for each of the `states` and each skill.

    Args:
        labels: the table's first columns, with one entry for each state. A single state needs none.
    """
    import polars as pl

    chosen = skill_items(bound, coding, settings.skills, settings.most_items)
    n_states = len(labels[0]) if labels else 1
    n_rows = n_states * len(chosen.skills)
    if n_rows > MOST_ROWS:
        raise InputError(
            f"That table would have {n_rows:,} rows; the limit is {MOST_ROWS:,}. "
            "Ask for fewer students or skills at a time."
        )
    later = (_after_gap(batch, coding, settings.after_days) for batch in states)
    with jax.debug_nans(False):  # In a table, NaN is no fault: it marks an empty cell.
        means = probe_all(
            bound, coding, settings.emit, later, n_states, chosen.items, chosen.combinations, chosen.averaged
        )
    state_of_row = np.arange(n_rows) // len(chosen.skills)
    leading = [label.gather(state_of_row) for label in labels]
    skills = np.tile(chosen.skills, n_states)
    return pl.DataFrame(leading + mastery_columns(coding, skills, means, settings.mastered_at))


def mastery_columns(
    coding: Coding, skills: np.ndarray, means: NamedArrays, mastered_at: float | None
) -> list["pl.Series"]:
    """The columns that every table of mastery ends with. Flattened, `means` has a value for each skill."""
    from jaxkt.data.tables.write import id_series

    values = dict(with_chance(means, mastered_at))
    if mastered_at is not None and "p_mastered" not in values:
        raise InputError(
            "This model holds no belief, so it has no chance of mastery. Use one such as kalman."
        )
    mean = values.pop("p_correct")
    missing = np.full_like(mean, np.nan)
    columns = {"mean": mean, "lower": missing, "upper": missing} | values
    numbers = [number_series(name, column.ravel()) for name, column in columns.items()]
    return [id_series("skill", coding.bank.skills, skills), *numbers]


def _after_gap(states: LaneStates, coding: Coding, days: float) -> LaneStates:
    """The same states, to be asked so many days later."""
    if not days:
        return states
    if not coding.timed:
        raise InputError(
            "This model knows nothing of time, so a gap would change nothing. Fit kalman or lens on data "
            "with times, or bkt with decays=true."
        )
    # A time is a large number and a small one, which add up. The gap goes to the small one, to stay exact.
    time = states.contexts.time + np.array([0, days * DAY], np.float32)
    return states._replace(contexts=states.contexts._replace(time=time))
