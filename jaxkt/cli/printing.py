"""Scores as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

import typer

TITLES = {"auc": "AUC", "log_loss": "log-loss", "brier": "Brier", "accuracy": "accuracy", "ece": "ECE"}
_CAUTIONS = {
    "students_left_out": "{:,} student(s) were left out, having too few answers.",
    "blank_answers": "{:,} answer(s) have no outcome, and were not scored.",
    "unseen_item_answers": "{:,} answer(s) are to items unseen in training, which get fallback parameters.",
    "unseen_skill_answers": "{:,} answer(s) are on skills unseen in training, which get fallback parameters.",
}
_OVERLAP = (
    "{:,} of these students' ids are also in the training data. If they are the same people, scores flatter."
)


def print_evaluation(result: Mapping[str, Any]) -> None:
    rows = [[title, _number(result[name]), _interval(result, name)] for name, title in TITLES.items()]
    _print_table(["", "value", "95% interval"], rows)


def print_comparison(results: Sequence[Mapping[str, Any]]) -> None:
    header = ["model", "AUC", "95% interval", *list(TITLES.values())[1:], "fit (s)"]
    rows = [
        [
            row["model"] + ("" if row["converged"] else " (not converged)"),
            _number(row["auc"]),
            _interval(row, "auc"),
            *(_number(row[name]) for name in list(TITLES)[1:]),
            f"{row['fit_seconds']:.1f}",
        ]
        for row in results
    ]
    _print_table(header, rows)
    if len(results) > 1:
        best = min(results, key=lambda row: row["log_loss"])
        gaps = [
            [row["model"]]
            + [
                text
                for name in ("auc_gap", "log_loss_gap")
                for text in (_number(row[name], "+"), _interval(row, name, "+"))
            ]
            for row in results
            if row is not best
        ]
        typer.echo()
        _print_table([f"minus {best['model']}", "AUC", "95% interval", "log-loss", "95% interval"], gaps)


def print_counts(counts: Mapping[str, Any], scoring: bool = True) -> None:
    """What was scored and what was not, on stderr."""
    lines = [text.format(counts[name]) for name, text in _CAUTIONS.items() if counts.get(name)]
    if scoring:
        lines.insert(
            0,
            "Scored {answers:,} answers by {students:,} students under the {protocol} protocol.".format(
                **counts
            ),
        )
        if counts.get("students_also_in_train"):
            lines.append(_OVERLAP.format(counts["students_also_in_train"]))
    for line in lines:
        typer.echo(line, err=True)


def _number(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.4f}"


def _interval(row: Mapping[str, Any], name: str, sign: str = "") -> str:
    lower, upper = row[f"{name}_lower"], row[f"{name}_upper"]
    return "-" if lower is None else f"{_number(lower, sign)} to {_number(upper, sign)}"


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for name, *cells in (header, *rows):
        typer.echo("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
