"""Matplotlib figures of the library's tables. Ids stay plain text in them, dollar signs included."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxkt.data.tables.skill_names import SKILL_NAME
from jaxkt.data.vocabulary import id_text
from jaxkt.errors import InputError
from jaxkt.reporting import findings

BLUE = "#2166ac"
ORANGE = "#d6540d"
GREY = "#8a8f98"
COLOURS = dict(zip(findings.STANDINGS, (ORANGE, "#f2c14e", "#d5d8de", BLUE), strict=True))
MOST_BARS = 25
MOST_PANELS = 12
MOST_CURVES = 8
PANELS_A_ROW = 4
WIDTH = 9


def class_by_skill(standings: pl.DataFrame) -> Figure:
    """From `jaxkt.standings`: the students of each standing, for the skills in which most need help."""
    table = findings.class_by_skill(standings).head(MOST_BARS)
    figure, (axes,) = _figure(1.1 + 0.28 * len(table))
    start = np.zeros(len(table))
    for name, colour in COLOURS.items():
        axes.barh(range(len(table)), table[name], left=start, color=colour, label=name)
        start += table[name].to_numpy()
    _name_rows(axes, _skill_labels(table))
    axes.set_xlabel("students who have worked on the skill")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=len(COLOURS), frameon=False)
    return figure


def trajectory(table: pl.DataFrame, student: object, skills: Sequence[Any] | None = None) -> Figure:
    """From `trajectories`, or `mastery` at every step: one student's mastery with its 90% band, by skill."""
    of_student = table.filter(pl.col("student").cast(pl.String) == id_text(student))
    if "step" not in table.columns or of_student.is_empty():
        raise InputError(f"The table has no steps of the student {student!r}. Pass the model's trajectories.")
    figure, panels = _panels(
        of_student, skills, "answers on the skill" if "correct" in of_student.columns else "step"
    )
    for axes, rows in panels:
        x = np.arange(1, len(rows) + 1) if "correct" in rows.columns else rows["step"].to_numpy()
        if not rows["lower"].null_count():
            axes.fill_between(x, rows["lower"], rows["upper"], color=BLUE, alpha=0.18, linewidth=0)
        axes.plot(x, rows["mean"], color=BLUE, marker="o" if len(rows) == 1 else None)
        if "correct" in rows.columns:
            axes.scatter(x, rows["correct"], s=10, c=[BLUE if right else ORANGE for right in rows["correct"]])
    figure.supylabel("chance of a right answer", fontsize="medium")
    return figure


def learning_curves(curves: pl.DataFrame, skills: Sequence[Any] | None = None) -> Figure:
    """From `jaxkt.learning_curves`; by default, for the skills with most answers."""
    order = curves.sort(pl.col("students").sum().over("skill"), descending=True, maintain_order=True)
    figure, panels = _panels(order, skills, "answers on the skill")
    for axes, rows in panels:
        lines = axes.plot(rows["answer"], rows["share_right"], "o", color=BLUE, markersize=3)
        lines += axes.plot(rows["answer"], rows["expected"], color=ORANGE)
    figure.legend(
        lines, ["share right", "what the model expected"], loc="outside upper center", ncols=2, frameon=False
    )
    return figure


def item_quality(items: pl.DataFrame) -> Figure:
    """From `jaxkt.item_quality`."""
    figure, (axes,) = _figure(4)
    judged = items.drop_nulls("correlation")
    for label, colour, flagged in ("no concern", GREY, False), ("worth a look", ORANGE, True):
        rows = judged.filter(pl.col("flag").is_not_null() == flagged)
        axes.scatter(
            rows["share_right"],
            rows["correlation"],
            s=16,
            c=colour,
            alpha=0.7,
            linewidths=0,
            label=label,
            rasterized=len(judged) > 2000,
        )
    axes.axhline(0, color=GREY, linewidth=0.7)
    axes.set(
        xlim=(-0.02, 1.02),
        xlabel="students who get the item right",
        ylabel="link with students' other answers",
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def calibration(table: pl.DataFrame) -> Figure:
    """From `jaxkt.calibration`: one reliability curve, or one a group."""
    figure, (axes,) = _figure(4.2, width=5.5)
    table = table.drop_nulls("mean_p")
    grouped = "group" in table.columns
    curves = table.partition_by("group")[:MOST_CURVES] if grouped else [table]
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=0.8)
    lines = [
        axes.errorbar(
            rows["mean_p"], rows["share_right"], _reach(rows, "share_right", ""), marker="o", markersize=4
        )
        for rows in curves
    ]
    axes.set(xlabel="chance that the model gave", ylabel="answers that were right")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    if grouped:
        _legend(axes, lines, [rows["group"][0] for rows in curves])
    return figure


def fairness(table: pl.DataFrame) -> Figure:
    """From `jaxkt.fairness`: each group's AUC, and its gaps from the reference beside those of chance."""
    table = table.filter(pl.col("note").is_null()).head(MOST_BARS)
    figure, (first, *others) = _figure(1.4 + 0.3 * len(table), columns=3, sharey=True)
    first.errorbar(table["auc"], range(len(table)), xerr=_reach(table, "auc"), fmt="o", color=BLUE)
    first.set_xlabel("accuracy of ranking (AUC)")
    _name_rows(first, table["group"])
    for axes, name, label in zip(
        others, ("abroca", "madd"), ("gap in accuracy", "gap in predictions"), strict=True
    ):
        marks: list[Any] = [
            axes.barh(range(len(table)), table[f"{name}_by_chance"].to_numpy(), 0.6, color="#d5d8de"),
            axes.scatter(table[name].to_numpy(), range(len(table)), color=ORANGE),
        ]
        axes.set_xlabel(f"{label} ({name.upper()})")
        axes.xaxis.set_major_locator(MaxNLocator(4))
    figure.legend(
        marks,
        ["within chance", "gap from the first group"],
        loc="outside upper right",
        ncols=2,
        frameon=False,
    )
    return figure


def comparison(table: pl.DataFrame) -> Figure:
    """From `jaxkt.compare`: each model's scores with their 95% intervals."""
    table = table.filter(pl.col("error").is_null())
    titles = {
        "auc": "AUC (higher is better)",
        "log_loss": "log-loss (lower is better)",
        "accuracy": "accuracy",
    }
    figure, panels = _figure(1.1 + 0.3 * len(table), columns=3, sharey=True)
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        axes.errorbar(
            table[name].cast(float).to_numpy(),
            range(len(table)),
            xerr=_reach(table, name),
            fmt="o",
            color=BLUE,
        )
        axes.set_xlabel(title)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    _name_rows(panels[0], table["model"])
    return figure


def adaptive_tests(tests: dict[str, pl.DataFrame], measure: str = "rmse") -> Figure:
    """From `simulate_tests`, by label: the root mean square of a column over the students, by test length."""
    figure, (axes,) = _figure(4, width=6)
    lines = []
    for table in tests.values():
        if measure not in table.columns:
            raise InputError(f"These tests have no {measure!r}. Choose from {', '.join(table.columns)}.")
        curve = table.group_by("answers").agg((pl.col(measure) ** 2).mean().sqrt()).sort("answers")
        lines += axes.plot(curve["answers"], curve[measure])
    axes.set(xlabel="items answered", ylabel=measure, ylim=(0, None))
    _legend(axes, lines, list(tests))
    return figure


def _figure(
    height: float, rows: int = 1, columns: int = 1, width: float = WIDTH, **shared: Any
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _panels(
    table: pl.DataFrame, skills: Sequence[Any] | None, across: str
) -> tuple[Figure, list[tuple[Axes, pl.DataFrame]]]:
    """A panel of shares for each of the first skills, with its rows."""
    parts = {str(skill): rows for (skill,), rows in table.partition_by("skill", as_dict=True).items()}
    names = list(parts)[:MOST_PANELS] if skills is None else list(map(id_text, skills))
    if not names or not parts.keys() >= set(names):
        raise InputError(f"Cannot plot these skills. The table has {', '.join(list(parts)[:8]) or 'none'}.")
    rows = math.ceil(len(names) / PANELS_A_ROW)
    columns = min(len(names), PANELS_A_ROW)
    figure, panels = _figure(0.9 + 1.7 * rows, rows, columns, min(WIDTH, 2 + 2.5 * columns), sharey=True)
    for axes, name in zip(panels, names, strict=False):
        axes.set_title(_short(_skill_labels(parts[name])[0], 26), parse_math=False, fontsize="medium")
        axes.set(ylim=(-0.05, 1.05), yticks=[0, 0.5, 1], yticklabels=["0%", "50%", "100%"])
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    for axes in panels[len(names) :]:
        axes.remove()
    figure.supxlabel(across, fontsize="medium")
    return figure, [(axes, parts[name]) for axes, name in zip(panels, names, strict=False)]


def _skill_labels(table: pl.DataFrame) -> pl.Series:
    return table[SKILL_NAME if SKILL_NAME in table.columns else "skill"]


def _name_rows(axes: Axes, names: pl.Series) -> None:
    axes.set_yticks(range(len(names)), [_short(name, 40) for name in names], parse_math=False)
    axes.set_ylim(len(names) - 0.4, -0.6)


def _legend(axes: Axes, lines: Sequence[Any], names: Sequence[Any]) -> None:
    for text, name in zip(axes.legend(lines, ["-"] * len(lines), frameon=False).texts, names, strict=True):
        text.set(text=_short(name, 40), parse_math=False)


def _short(name: object, most: int) -> str:
    text = " ".join("".join(mark if mark.isprintable() else " " for mark in str(name)).split())
    return text if len(text) <= most else text[: most - 1] + "…"


def _reach(table: pl.DataFrame, name: str, prefix: str | None = None) -> np.ndarray:
    """How far each interval reaches below and above its value."""
    prefix = f"{name}_" if prefix is None else prefix
    return np.abs(
        table.select(f"{prefix}lower", f"{prefix}upper").cast(pl.Float64).to_numpy().T
        - table[name].cast(float).to_numpy()
    )
