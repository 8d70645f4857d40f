"""Looking ahead: a planned run of practice, and the practice that is still needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import polars as pl

from jaxkt.adaptive.futures import futures
from jaxkt.batching.coding import Coding
from jaxkt.batching.lanes import gather, padded, round_up
from jaxkt.batching.probes import INTERVAL
from jaxkt.batching.skill_items import FEW_ITEMS_A_SKILL, SkillItems, skill_items, with_chance
from jaxkt.core.lookup import Events
from jaxkt.core.params.declaration import PREVIOUS_ITEM
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.tables.results import number_series
from jaxkt.data.tables.write import id_series
from jaxkt.data.vocabulary import UNSEEN
from jaxkt.errors import InputError
from jaxkt.live.inputs import as_list, is_stranger
from jaxkt.live.questions import coded_question
from jaxkt.live.student import Student
from jaxkt.settings import require_count, require_known, require_seed, require_share

if TYPE_CHECKING:
    from jaxkt.api.fitted_filter import FittedFilter

MASTERED_AT = 0.7
MOST_STEPS, MOST_PROBES = 1000, 30_000_000


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """See `Student.forecast` and `Student.practice_needed`."""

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
    def of(cls, settings: Mapping[str, Any]) -> "Forecast":
        require_known(settings, cls, "A forecast")
        return cls(**settings)

    def uniforms(self, steps: int, items: int) -> np.ndarray:
        """Spread evenly over the paths, so that few suffice."""
        if steps > MOST_STEPS or steps * self.paths * items > MOST_PROBES:
            raise InputError(
                "That forecast is too large. Plan fewer answers, or ask for fewer skills or paths."
            )
        from scipy.stats import qmc  # which takes half a second

        return qmc.Sobol(steps, seed=self.seed).random_base2((self.paths - 1).bit_length()).astype(np.float32)


def _futures(student: Student, carry: Any, plan: Events, uniforms: np.ndarray, *asked: np.ndarray) -> Any:
    fitted = student.fitted
    p, values = jax.device_get(
        futures(
            fitted.filter, fitted.device_params, student.coding.device_lookup, carry, plan, uniforms, *asked
        )
    )
    return p, {name: value.reshape(-1, *value.shape[2:]) for name, value in values.items()}


def plan_table(
    student: Student, plan: Any, times: Any, skills: Any, show: Any, columns: Any, how: Forecast
) -> pl.DataFrame:
    items, end, events = as_list(plan), student, []
    now = max(student.time, float(student.last.time.sum(dtype=np.float64))) if student.coding.timed else None
    moments = [now] * len(items) if times is None else as_list(times)
    if not 0 < len(items) == len(moments) <= MOST_STEPS:
        raise InputError(f"A plan has from 1 to {MOST_STEPS:,} items, and times has one for each.")
    if times is not None and now is None:
        raise InputError("This model knows nothing of time. Leave out times.")
    for item, own, time in zip(items, _skills_of_plan(student.coding, items, skills), moments, strict=True):
        end = end.update(item, True, skills=own, time=time, **columns)
        events.append(end.last)
    planned, bank = jax.tree.map(lambda *leaves: np.stack(leaves), *events), end.coding.bank
    practised = np.unique(bank.combination_skills[planned.combination])
    chosen = skill_items(
        end.fitted.bound, end.coding, bank.skills.ids[practised[practised >= 0]] if show is None else show
    )

    # A blank first step shows the present.
    rows = np.full(round_up(len(items) + 1, 8), -1)
    rows[1 : len(items) + 1] = np.arange(len(items))
    planned, shown = gather(planned, rows), slice(len(items) + 1)
    planned.time[0] = student.last.time
    uniforms, asked = (
        how.uniforms(len(rows), len(chosen.items)),
        map(padded, (chosen.items, chosen.combinations)),
    )
    p, values = _futures(end, student.under(end.coding).carry, planned, uniforms, *asked)
    means = with_chance(chosen.averaged(values), how.mastered_at)
    level, chance = (
        means.get(name, means["p_correct"] * np.nan).reshape(*uniforms.shape, -1)[:, shown]
        for name in ("p_correct", "p_mastered")
    )
    step = np.repeat(np.arange(len(items) + 1), len(chosen.skills))
    figures = {
        "p_correct": np.append(np.nan, p.mean(axis=0)[1:])[step],
        "mean": level.mean(axis=0),
        **{name: np.quantile(level, share, axis=0) for name, share in INTERVAL.items()},
        "p_mastered": chance.mean(axis=0),
    }
    return pl.DataFrame(
        [
            pl.Series("answers", step),
            pl.Series("item", [None, *items], strict=False).gather(step),
            id_series("skill", bank.skills, np.resize(chosen.skills, len(step))),
            *(number_series(name, values.ravel()) for name, values in figures.items()),
        ]
    )


def _skills_of_plan(coding: Coding, items: list[Any], skills: Any) -> list[Any]:
    """`skills` for each item that the model does not know, and None for the others."""
    known = [coding.bank.items.code(item) != UNSEEN for item in items]
    if strangers := [item for item in items if is_stranger(coding, item, skills)]:
        raise InputError(f"The model does not know the item {strangers[0]!r}. Check it, or give its skills=.")
    if all(known) and any(
        coded_question(coding, item, skills)[2] != coded_question(coding, item)[2] for item in items
    ):
        raise InputError(
            "skills= gives the skills of unknown items. To choose the skills to show, use show=."
        )
    return [None if is_known else skills for is_known in known]


def practice_table(
    student: Student, chosen: SkillItems, skills: Sequence[int], how: Forecast
) -> pl.DataFrame:
    """For the `skills` at those places of `chosen`."""
    places, shares = chosen.rows()
    uniforms, rng, rows = how.uniforms(how.most + 1, places.shape[1]), np.random.default_rng(how.seed), []
    plan = gather(
        jax.tree.map(lambda leaf: np.asarray(leaf)[None], student.last), np.zeros(how.most + 1, int)
    )
    counted = np.arange(how.most + 1, dtype=np.int32)
    plan = plan._replace(step=plan.step + counted, correct=np.where(counted, 1, BLANK).astype(np.int8))
    for skill in skills:
        turn = np.resize(rng.permutation(places[skill][shares[skill] > 0]), len(counted))
        own = plan._replace(item=chosen.items[turn], combination=chosen.combinations[turn])
        if PREVIOUS_ITEM in own.classes:
            own = own._replace(classes={**own.classes, PREVIOUS_ITEM: np.roll(own.item, 1)})
        _, values = _futures(
            student,
            student.carry,
            own,
            uniforms,
            chosen.items[places[skill]],
            chosen.combinations[places[skill]],
        )
        means = with_chance(chosen.by_row(np.full(uniforms.size, skill), values), how.mastered_at)
        if "p_mastered" not in means:
            raise InputError(
                "This model holds no belief, so it cannot tell mastery. Use one such as bkt or kalman."
            )
        chance = means["p_mastered"].reshape(uniforms.shape)
        reached = chance >= how.confidence
        needed = np.where(reached.any(axis=1), reached.argmax(axis=1), np.inf)
        ends = np.quantile(needed, [0.5, *INTERVAL.values()], method="inverted_cdf")
        rows.append(
            [
                float(chance[0, 0]),
                *(int(end) if end < np.inf else None for end in ends),
                float(reached.any(axis=1).mean()),
            ]
        )
    schema = {"p_mastered": float, "answers_needed": int, "lower": int, "upper": int, "p_within_most": float}
    table = pl.DataFrame(rows, schema, orient="row")
    return table.insert_column(0, id_series("skill", student.coding.bank.skills, chosen.skills[list(skills)]))


def cohort_practice_table(
    fitted: "FittedFilter", data: Responses, skills: Any, how: Forecast
) -> pl.DataFrame:
    if not (data.correct != BLANK).any():
        raise InputError("The data holds no answer with an outcome.")
    coding, _, combinations = fitted.coding.covering(data.bank)
    chosen, tables = skill_items(fitted.bound, coding, skills, FEW_ITEMS_A_SKILL), []
    for start, length in zip(data.starts, data.lengths, strict=True):
        own = data.take(np.arange(start, start + length))
        if not (own.correct != BLANK).any():
            continue
        student = Student.begin(fitted, own, {})
        met = np.isin(chosen.skills, coding.bank.combination_skills[combinations[own.combination]])
        table = practice_table(student, chosen, np.flatnonzero(met | (skills is not None)).tolist(), how)
        tables.append(
            table.insert_column(0, id_series("student", data.students, own.student[:1].repeat(len(table))))
        )
    return pl.concat(tables)
