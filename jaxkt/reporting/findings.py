"""The tables behind the report, which its plots take too."""

from typing import Any

import numpy as np
import polars as pl

from jaxkt.adaptive.forecasts import MASTERED_AT
from jaxkt.analysis.mastery import MasterySettings
from jaxkt.analysis.trajectories import final_table
from jaxkt.api.comparison.audits import scored
from jaxkt.batching.probes import emit_mastery
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.tables.skill_names import SKILL_NAME, with_skill_names
from jaxkt.data.tables.write import id_series

STANDINGS = ("needs help", "borderline", "too little evidence", "secure")
HELP, BORDERLINE, THIN, SECURE = STANDINGS
FEWEST_ANSWERS = 3
MANY_ANSWERS = 10
SURE = 0.8
NARROW = 0.3
ANSWERS_WITHOUT_BELIEF = 6
MARGIN = 0.1
STUDENTS_TO_JUDGE_AN_ITEM = 20
STUDENTS_A_POINT = 10
LONGEST_CURVE = 20


def mastery_kind(model: Any) -> str:
    """How a model tells mastery.

    It is "latent" if the model has a notion of mastery itself, "level" if it has a belief that can be held
    against a level of P(correct), and else "none".
    """
    described = model.live_model.emitted_shapes(emit_mastery)
    if "p_mastered" in described:
        return "latent"
    return "level" if "lower" in described else "none"


def standings(model: Any, data: Any, mastered_at: float = MASTERED_AT) -> pl.DataFrame:
    """`mastery` of each skill that each student met, with their `answers`, `right` and `standing`."""
    kind = mastery_kind(model)
    data, _ = model.read(data)
    table = final_table(
        model.bound, data, MasterySettings(mastered_at=mastered_at if kind == "level" else None)
    )
    return model.with_skill_names(table.with_columns(standing=_standing(kind, mastered_at)), data)


def _standing(kind: str, level: float) -> pl.Expr:
    if kind != "none":
        chance = pl.col("p_mastered")
        enough = pl.col("answers") >= FEWEST_ANSWERS
        # Latent mastery stays above the chance of learning from the last answer, however many are wrong.
        low = chance < 0.5 if kind == "latent" else chance <= 1 - SURE
        high = chance >= SURE
        narrow = (pl.col("upper") - pl.col("lower") <= NARROW) | (pl.col("answers") >= MANY_ANSWERS)
    else:
        low = pl.col("mean") < level - MARGIN
        high = pl.col("mean") > level + MARGIN
        narrow = pl.lit(True)
        enough = pl.col("answers") >= ANSWERS_WITHOUT_BELIEF
    return (
        pl.when(~enough)
        .then(pl.lit(THIN))
        .when(low)
        .then(pl.lit(HELP))
        .when(high)
        .then(pl.lit(SECURE))
        .when(narrow)
        .then(pl.lit(BORDERLINE))
        .otherwise(pl.lit(THIN))
    )


def class_by_skill(standings: pl.DataFrame) -> pl.DataFrame:
    """How many students have each standing. The skills with most who need help come first."""
    counts = {name: (pl.col("standing") == name).sum() for name in STANDINGS}
    table = standings.group_by(name for name in ("skill", SKILL_NAME) if name in standings).agg(
        students=pl.len(), mean=pl.col("mean").mean(), **counts
    )
    return table.sort(HELP, "students", "skill", descending=[True, True, False])


def item_quality(data: Responses) -> pl.DataFrame:
    """On first attempts: each item's `share_right`, its correlation with the other answers, and a `flag`."""
    data = data.take(data.correct != BLANK)
    data = data.take(data.first_attempts)
    frame = pl.DataFrame([id_series("item", data.bank.items, data.item)]).with_columns(
        student=data.student, correct=data.correct.astype(float)
    )
    lead = pl.col("correct") - pl.col("correct").mean().over("item")
    others = (pl.col("lead").sum().over("student") - pl.col("lead")) / (pl.len().over("student") - 1)
    table = (
        frame.with_columns(lead=lead)
        .with_columns(others=others.fill_nan(None))
        .group_by("item", maintain_order=True)
        .agg(
            students=pl.len(),
            share_right=pl.col("correct").mean(),
            correlation=pl.corr("correct", "others").fill_nan(None),
        )
    )
    judged = pl.col("students") >= STUDENTS_TO_JUDGE_AN_ITEM
    share = pl.col("share_right")
    correlation = pl.col("correlation")
    error = pl.col("students") ** -0.5  # the standard error of a correlation near 0
    signs = {
        "Stronger students do worse on it. Check its answer key.": correlation + 2.5 * error < 0,
        "Almost nobody gets it right.": share <= 0.1,
        "It hardly tells stronger students from weaker ones.": (correlation + 2 * error < 0.15)
        & (share < 0.9),
        "Almost everybody gets it right.": share >= 0.98,
    }
    flags = (pl.when(judged & sign).then(pl.lit(words)) for words, sign in signs.items())
    return table.with_columns(correlation=pl.when(judged).then(correlation), flag=pl.coalesce(flags))


def learning_curves(model: Any, data: Any) -> pl.DataFrame:
    """For each skill's first, second, ... answer, the `share_right` and what the model `expected`."""
    data, p = scored(model, data)
    names = {**getattr(model, "skill_text", {}), **data.bank.skill_text}
    return with_skill_names(curves_of(data, p), names)


def curves_of(data: Responses, p: np.ndarray) -> pl.DataFrame:
    members = data.bank.combination_skills[data.combination]
    row = np.nonzero(members >= 0)[0]
    skill = id_series("skill", data.bank.skills, members[members >= 0])
    frame = pl.DataFrame(
        {"skill": skill, "student": data.student[row], "correct": data.correct[row], "p": p[row]}
    )
    return (
        frame.with_columns(answer=pl.int_range(1, pl.len() + 1).over("student", "skill"))
        .filter(pl.col("answer") <= LONGEST_CURVE)
        .group_by("skill", "answer")
        .agg(students=pl.len(), share_right=pl.col("correct").mean(), expected=pl.col("p").mean())
        .filter(pl.col("students") >= STUDENTS_A_POINT)
        .sort("skill", "answer")
    )
