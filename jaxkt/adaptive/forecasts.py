"""Looking ahead: a planned run of practice, and the practice that is still needed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import polars as pl

from jaxkt.adaptive.futures import futures
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.packing.lanes import gather, padded, round_up
from jaxkt.batching.probes import INTERVAL
from jaxkt.batching.skill_items import FEW_ITEMS_A_SKILL, SkillItems, skill_items, with_chance
from jaxkt.core.driver.lookup import Events
from jaxkt.core.params.declaration import PREVIOUS_ITEM
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.tables.results import number_series
from jaxkt.data.tables.write import id_series
from jaxkt.data.vocabulary import UNSEEN
from jaxkt.errors import InputError
from jaxkt.live.inputs import as_list
from jaxkt.live.model import LiveModel
from jaxkt.live.questions import coded_question, is_stranger
from jaxkt.live.student import LiveStudent
from jaxkt.settings import require_count, require_known, require_seed, require_share

MASTERED_AT = 0.7
MOST_STEPS = 1000
MOST_PROBES = 30_000_000
PRACTICE_COLUMNS = {
    "p_mastered": float,
    "answers_needed": int,
    "lower": int,
    "upper": int,
    "p_within_most": float,
}


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """The settings of `Student.forecast` and `Student.practice_needed`."""

    mastered_at: float = MASTERED_AT
    confidence: float = 0.9
    most: int = 30
    paths: int = 128
    seed: int = 0

    def __post_init__(self) -> None:
        require_share(self, "mastered_at", "confidence")
        require_count(self, 1, "most", "paths")
        require_seed(self.seed)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        require_known(settings, cls, "A forecast")
        return cls(**settings)

    def uniforms(self, steps: int, items: int) -> np.ndarray:
        """`[paths, steps]` random draws, spread evenly so that few suffice. The paths are a power of two."""
        if steps > MOST_STEPS or steps * self.paths * items > MOST_PROBES:
            raise InputError(
                "That forecast is too large. Plan fewer answers, or ask for fewer skills or paths."
            )
        from scipy.stats import qmc  # which takes half a second

        return qmc.Sobol(steps, seed=self.seed).random_base2((self.paths - 1).bit_length()).astype(np.float32)


class Plan(NamedTuple):
    """The items to be asked, with the arguments of `Student.forecast` that describe them."""

    items: list[Any]
    times: Any
    skills: Any
    columns: Mapping[str, Any]


def plan_table(student: LiveStudent, plan: Plan, show: Any, settings: Forecast) -> pl.DataFrame:
    """A row for each of the skills to `show`, now and after each planned item."""
    planned, coding = _planned_events(student, plan)
    if show is None:
        practised = np.unique(coding.bank.combination_skills[planned.combination])
        show = coding.bank.skills.ids[practised[practised >= 0]]
    chosen = skill_items(student.model.bound, coding, show)

    # A blank first step shows the present, and more of them at the end round up the length.
    steps = len(plan.items) + 1
    rows = np.full(round_up(steps, 8), -1)
    rows[1:steps] = np.arange(len(plan.items))
    planned = gather(planned, rows)
    planned.time[0] = student.last.event.time
    uniforms = settings.uniforms(len(rows), len(chosen.items))
    p, values = _futures(
        student.covering(coding), planned, uniforms, padded(chosen.items), padded(chosen.combinations)
    )

    means = with_chance(chosen.averaged(values), settings.mastered_at)
    shape = (*uniforms.shape, len(chosen.skills))  # paths, steps, skills
    level = means["p_correct"].reshape(shape)[:, :steps]
    chance = means["p_mastered"].reshape(shape)[:, :steps] if "p_mastered" in means else level * np.nan
    step = np.repeat(np.arange(steps), len(chosen.skills))
    figures = {
        "p_correct": np.append(np.nan, p.mean(axis=0)[1:])[step],
        "mean": level.mean(axis=0),
        **{name: np.quantile(level, share, axis=0) for name, share in INTERVAL.items()},
        "p_mastered": chance.mean(axis=0),
    }
    return pl.DataFrame(
        [
            pl.Series("answers", step),
            pl.Series("item", [None, *plan.items], strict=False).gather(step),
            id_series("skill", coding.bank.skills, np.tile(chosen.skills, steps)),
            *(number_series(name, figure.ravel()) for name, figure in figures.items()),
        ]
    )


def _planned_events(student: LiveStudent, plan: Plan) -> tuple[Events, Coding]:
    """The events that the plan would be if a live student gave its answers, and a coding that covers them."""
    now = None
    if student.model.timed:
        now = max(student.last.time, float(student.last.event.time.sum(dtype=np.float64)))
    times = [now] * len(plan.items) if plan.times is None else as_list(plan.times)
    if not 0 < len(plan.items) == len(times) <= MOST_STEPS:
        raise InputError(f"A plan has from 1 to {MOST_STEPS:,} items, and times has one for each.")
    if plan.times is not None and not student.model.timed:
        raise InputError("This model knows nothing of time. Leave out times.")

    events = []
    for item, skills, time in zip(plan.items, _skills_of_plan(student.coding, plan), times, strict=True):
        student = student.update(
            {"item": item, "correct": True, "skills": skills, "time": time, **plan.columns}
        )
        events.append(student.last.event)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *events), student.coding


def _skills_of_plan(coding: Coding, plan: Plan) -> list[Any]:
    """The plan's skills for each item that the model does not know, and None for the others."""
    for item in plan.items:
        if is_stranger(coding, item, plan.skills):
            raise InputError(f"The model does not know the item {item!r}. Check it, or give its skills=.")

    def differs_from_bank(item: Any) -> bool:
        return (
            coded_question(coding, item, plan.skills).combination != coded_question(coding, item).combination
        )

    known = [coding.bank.items.code(item) != UNSEEN for item in plan.items]
    if all(known) and any(map(differs_from_bank, plan.items)):
        raise InputError(
            "skills= gives the skills of unknown items. To choose the skills to show, use show=."
        )
    return [None if is_known else plan.skills for is_known in known]


def practice_table(student: LiveStudent, skills: Any, settings: Forecast) -> pl.DataFrame:
    """A row for each of the `skills`, or for all."""
    chosen = skill_items(student.model.bound, student.coding, skills, FEW_ITEMS_A_SKILL)
    return _practice_table(student, chosen, np.arange(len(chosen.skills)), settings)


def cohort_practice_table(model: LiveModel, data: Responses, skills: Any, settings: Forecast) -> pl.DataFrame:
    """A row for each student and each of the `skills`; by default, those that the student met."""
    if not (data.correct != BLANK).any():
        raise InputError("The data holds no answer with an outcome.")
    coding, _, combinations = model.coding.covering(data.bank)
    model = model.covering(coding)
    chosen = skill_items(model.bound, coding, skills, FEW_ITEMS_A_SKILL)
    tables = []
    for start, length in zip(data.starts, data.lengths, strict=True):
        history = data.take(np.arange(start, start + length))
        if not (history.correct != BLANK).any():
            continue
        met = np.isin(chosen.skills, coding.bank.combination_skills[combinations[history.combination]])
        wanted = np.flatnonzero(met) if skills is None else np.arange(len(chosen.skills))
        table = _practice_table(LiveStudent.after(model, history), chosen, wanted, settings)
        student = id_series("student", data.students, history.student[:1].repeat(len(table)))
        tables.append(table.insert_column(0, student))
    return pl.concat(tables)


def _practice_table(
    student: LiveStudent, chosen: SkillItems, wanted: np.ndarray, settings: Forecast
) -> pl.DataFrame:
    """For the skills at the `wanted` places of `chosen`. Each is practised on its items, shuffled."""
    places, shares = chosen.rows()
    steps = settings.most + 1
    uniforms = settings.uniforms(steps, places.shape[1])
    rng = np.random.default_rng(settings.seed)
    rows = []
    for skill in wanted:
        practised = np.resize(rng.permutation(places[skill][shares[skill] > 0]), steps)
        plan = _practice_events(student, chosen.items[practised], chosen.combinations[practised])
        asked = places[skill]
        _, values = _futures(student, plan, uniforms, chosen.items[asked], chosen.combinations[asked])
        means = with_chance(chosen.by_row(np.full(uniforms.size, skill), values), settings.mastered_at)
        if "p_mastered" not in means:
            raise InputError(
                "This model holds no belief, so it cannot tell mastery. Use one such as bkt or kalman."
            )
        rows.append(_practice_row(means["p_mastered"].reshape(uniforms.shape), settings.confidence))
    table = pl.DataFrame(rows, PRACTICE_COLUMNS, orient="row")
    return table.insert_column(0, id_series("skill", student.coding.bank.skills, chosen.skills[wanted]))


def _practice_events(student: LiveStudent, items: np.ndarray, combinations: np.ndarray) -> Events:
    """A step for each item, with no time in between. The first is blank, and shows the present."""
    step = np.arange(len(items), dtype=np.int32)
    last = jax.tree.map(lambda leaf: np.asarray(leaf)[None].repeat(len(items), axis=0), student.last.event)
    classes = dict(last.classes)
    if PREVIOUS_ITEM in classes:
        classes[PREVIOUS_ITEM] = np.roll(items, 1)
    correct = np.where(step == 0, BLANK, 1).astype(np.int8)
    return last._replace(
        item=items, combination=combinations, step=last.step + step, correct=correct, classes=classes
    )


def _practice_row(p_mastered: np.ndarray, confidence: float) -> list[float | int | None]:
    """The `PRACTICE_COLUMNS`, from the `[paths, steps]` chances of mastery."""
    sure = p_mastered >= confidence
    ever_sure = sure.any(axis=1)
    needed = np.where(ever_sure, sure.argmax(axis=1), np.inf)
    quantiles = np.quantile(needed, [0.5, *INTERVAL.values()], method="inverted_cdf")
    counts = [int(count) if np.isfinite(count) else None for count in quantiles]
    return [float(p_mastered[0, 0]), *counts, float(ever_sure.mean())]


def _futures(
    student: LiveStudent, plan: Events, uniforms: np.ndarray, items: np.ndarray, combinations: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """As `futures`, with the paths and steps of what is said of the `items` flattened into one axis."""
    bound = student.model.bound
    lookup = student.coding.device_lookup
    p, values = jax.device_get(
        futures(bound.model, bound.device_params, lookup, student.carry, plan, uniforms, items, combinations)
    )
    return p, {name: value.reshape(-1, *value.shape[2:]) for name, value in values.items()}
