"""Scores as text, Markdown, LaTeX or JSON."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jaxkt.errors import InputError

if TYPE_CHECKING:
    import polars as pl

TITLES = {"auc": "AUC", "log_loss": "log-loss", "brier": "Brier", "accuracy": "accuracy", "ece": "ECE"}
FORMATS = ("text", "json", "markdown", "latex")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}

Scores = Mapping[str, Any]
Cells = list[list[str]]


def require_format(name: str) -> None:
    if name not in FORMATS:
        raise InputError(f"There is no table format {name!r}. Choose from {', '.join(FORMATS)}.")


def format_comparison(comparison: "pl.DataFrame", format: str = "text") -> str:
    """The table from `compare` as `"text"`, `"json"`, `"markdown"` or `"latex"`."""
    require_format(format)
    results = comparison.to_dicts()
    if format == "json":
        return json.dumps(results, indent=2)
    return "\n\n".join(laid_out(cells, format) for cells in comparison_cells(results))


def comparison_cells(results: Sequence[Scores]) -> list[Cells]:
    """The scores, and then any differences from the best model."""
    scored = [row for row in results if row["error"] is None]
    blocks = [_scores(results, _references(scored[0]))]
    if len(scored) > 1:
        blocks.append(_gaps(scored))
    return blocks


def format_evaluation(result: Scores) -> str:
    references = _references(result)
    rows = [
        [
            title,
            _number(result[name]),
            _interval(result, name),
            *(_number(other.get(name)) for other in references.values()),
        ]
        for name, title in TITLES.items()
    ]
    return laid_out([["", "value", "95% interval", *references], *rows], "text")


def laid_out(cells: Cells, format: str) -> str:
    """The first row is the header. Whatever the cells hold stays text."""
    cells = [[" ".join(cell.split()) for cell in row] for row in cells]
    numbers = len(cells[0]) - 1
    if format == "markdown":
        lines = [[re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", cell) for cell in row] for row in cells]
        lines.insert(1, ["---", *["--:"] * numbers])
        return "\n".join(f"| {' | '.join(row)} |" for row in lines)
    if format == "latex":
        header, *body = (
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in cells
        )
        begin = rf"\begin{{tabular}}{{l{'r' * numbers}}}"
        return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for name, *rest in cells
    )


def _scores(results: Sequence[Scores], references: Mapping[str, Scores]) -> Cells:
    others = dict(list(TITLES.items())[1:])
    if "auc_seed_sd" in results[0]:
        others = {"auc_seed_sd": "sd over seeds", **others}
    rows = [["model", "AUC", "95% interval", *others.values(), "fit (s)"]]
    for label, row in [*((row["model"] + _remark(row), row) for row in results), *references.items()]:
        seconds = "-" if row.get("fit_seconds") is None else f"{row['fit_seconds']:.1f}"
        rows.append(
            [
                label,
                _number(row.get("auc")),
                _interval(row, "auc"),
                *(_number(row.get(name)) for name in others),
                seconds,
            ]
        )
    return rows


def _remark(row: Scores) -> str:
    if row["error"] is not None:
        return " (failed)"
    return " (not converged)" if row["converged"] is False else ""


def _gaps(results: Sequence[Scores]) -> Cells:
    best = min(results, key=lambda row: (row["hard_answers"], row["log_loss"] or -row["accuracy"]))
    names = ["auc", "accuracy" if any(row["hard_answers"] for row in results) else "log_loss"]
    others = [row for row in results if row is not best]
    header = [f"minus {best['model']}"]
    rows = [[row["model"]] for row in others]
    for name in names:
        header += [TITLES[name], "95% interval"]
        for cells, row in zip(rows, others, strict=True):
            cells += [_number(row[f"{name}_gap"], "+"), _interval(row, f"{name}_gap", "+")]
    return [header, *rows]


def _references(result: Scores) -> dict[str, Scores]:
    """The scores that a model's should be read against."""
    references: dict[str, Scores] = {"majority class": {"accuracy": result["majority_rate"]}}
    if "ceiling_accuracy" in result:
        references["Bayes ceiling"] = {name: result[f"ceiling_{name}"] for name in TITLES}
    return references


def _number(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.4f}"


def _interval(row: Scores, name: str, sign: str = "") -> str:
    lower = row.get(f"{name}_lower")
    upper = row.get(f"{name}_upper")
    return "-" if lower is None else f"{_number(lower, sign)} to {_number(upper, sign)}"
