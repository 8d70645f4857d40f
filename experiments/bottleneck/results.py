"""Tables and plots of predictions, with intervals from one paired bootstrap over students."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from jaxkt.atomic import atomic_path
from jaxkt.data.responses import Responses
from jaxkt.data.tables.write import write_table
from jaxkt.evaluation.metrics import Bootstrap, with_interval
from jaxkt.evaluation.protocols import Protocol
from jaxkt.evaluation.scores import score
from jaxkt.reporting.tables import laid_out
from jaxkt.simulation.ceilings import ceiling_predictions

Row = Mapping[str, Any]
_SHOWN = ("accuracy", "accuracy_lower", "accuracy_upper", "auc", "log_loss")


@dataclass(frozen=True)
class Exam:
    """Students to score, and which of their answers. Predictions are in the order of `data`."""

    data: Responses
    rule: Protocol

    @cached_property
    def asked(self) -> np.ndarray:
        return self.rule.asked(self.data)

    def predictions(self, fitted: Any) -> np.ndarray:
        return self.rule.predict(fitted, self.data)

    def rows(self, predictions: Mapping[str, np.ndarray], label: str = "model") -> list[dict[str, Any]]:
        scores = score(self.data, predictions, self.rule)
        return [{label: name, **{key: row[key] for key in _SHOWN}} for name, row in scores.items()]

    def references(self) -> dict[str, np.ndarray]:
        """The majority class of these very answers, and the Bayes ceiling where it is known."""
        usual = {"majority class": np.full(len(self.data), self.data.correct[self.asked].mean().round())}
        ceiling = ceiling_predictions(self.data, None, self.rule)
        return usual if ceiling is None else usual | {"Bayes ceiling": ceiling}

    def accuracy_gaps(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The first's accuracy less the second's: as it is, and then on each resample."""
        bootstrap = Bootstrap(self.data.student[self.asked], self.data.correct[self.asked])
        ours, theirs = (bootstrap.metrics(p[self.asked])["accuracy"] for p in (first, second))
        return ours - theirs

    def gap(self, predictions: Mapping[str, np.ndarray], first: str, second: str) -> dict[str, Any]:
        gaps = self.accuracy_gaps(predictions[first], predictions[second])
        return {"paired": f"{first} minus {second}", **with_interval("accuracy", gaps)}

    def among(self, students: Sequence[Any]) -> tuple["Exam", np.ndarray]:
        """The exam of some students, and the mask of their rows."""
        rows = np.isin(self.data.student, [self.data.students.code(student) for student in students])
        return replace(self, data=self.data.take(rows)), rows


def show(folder: Path, name: str, rows: Sequence[Row]) -> None:
    """Print a Markdown table, and write it to NAME.csv."""
    table = pl.DataFrame(rows, infer_schema_length=None)
    write_table(table, folder / f"{name}.csv")
    cells = [
        [column.replace("_", " ") for column in table.columns],
        *([*map(_cell, row)] for row in table.rows()),
    ]
    print(f"\n## {name.replace('_', ' ').capitalize()}\n\n{laid_out(cells, 'markdown')}", flush=True)


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


def plot(
    folder: Path, name: str, rows: Sequence[Row], x: str, y: str, by: str = "model", log: bool = False
) -> None:
    """Write NAME.png, with a line for each value of `by` and a band wherever `y` has an interval."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": x.replace("_", " "), "ylabel": y.replace("_", " ")})
    for label in dict.fromkeys(row.get(by, y) for row in rows):
        own = [row for row in rows if row.get(by, y) == label]
        places = [row[x] for row in own]
        axes.plot(places, [row[y] for row in own], marker="o", label=label)
        if all(row.get(f"{y}_lower") is not None for row in own):
            axes.fill_between(
                places, *([row[f"{y}_{end}"] for row in own] for end in ("lower", "upper")), alpha=0.15
            )
    if log:
        axes.set_xscale("log")
    axes.legend()
    with atomic_path(folder / f"{name}.png") as scratch:
        figure.savefig(scratch, dpi=150)
