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
_SHARED_COUNTS = ("answers", "students", "students_also_in_train", *_CAUTIONS)
_HARD = "{} gave only hard answers, so it has no metric but accuracy."


def print_evaluation(result: Mapping[str, Any]) -> None:
    rows = [[title, _number(result[name]), _interval(result, name)] for name, title in TITLES.items()]
    references = _references(result)
    for row, name in zip(rows, TITLES, strict=True):
        row += [_number(scores.get(name)) for scores in references.values()]
    _print_table(["", "value", "95% interval", *references], rows)


def print_comparison(results: Sequence[Mapping[str, Any]]) -> None:
    header = ["model", "AUC", "95% interval", *list(TITLES.values())[1:], "fit (s)"]
    named = [(row["model"] + ("" if row["converged"] else " (not converged)"), row) for row in results]
    rows = [
        [
            label,
            _number(row.get("auc")),
            _interval(row, "auc"),
            *(_number(row.get(name)) for name in list(TITLES)[1:]),
            f"{row['fit_seconds']:.1f}" if "fit_seconds" in row else "-",
        ]
        for label, row in [*named, *_references(results[0]).items()]
    ]
    _print_table(header, rows)
    if len(results) > 1:
        typer.echo()
        _print_gaps(results)


def _print_gaps(results: Sequence[Mapping[str, Any]]) -> None:
    best = min(results, key=lambda row: (row["hard_answers"], row["log_loss"] or -row["accuracy"]))
    names = ["auc", "accuracy" if any(row["hard_answers"] for row in results) else "log_loss"]
    header, rows = [f"minus {best['model']}"], [[row["model"]] for row in results if row is not best]
    for name in names:
        header += [TITLES[name], "95% interval"]
        for cells, row in zip(rows, (row for row in results if row is not best), strict=True):
            cells += [_number(row[f"{name}_gap"], "+"), _interval(row, f"{name}_gap", "+")]
    _print_table(header, rows)


def _references(result: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The scores that a model's should be read against."""
    references: dict[str, Mapping[str, Any]] = {"majority class": {"accuracy": result["majority_rate"]}}
    if "ceiling_accuracy" in result:
        references["Bayes ceiling"] = {name: result[f"ceiling_{name}"] for name in TITLES}
    return references


def print_counts(counts: Mapping[str, Any], scoring: bool = True) -> None:
    """What was scored and what was not, on stderr."""
    _print_shared_counts(counts, scoring)
    print_own_counts("The model", counts)


def print_comparison_counts(results: Sequence[Mapping[str, Any]]) -> None:
    largest = {name: max(row.get(name) or 0 for row in results) for name in _SHARED_COUNTS}
    _print_shared_counts({**results[0], **largest}, scoring=True)
    for row in results:
        print_own_counts(row["model"], row)


def print_own_counts(label: str, counts: Mapping[str, Any]) -> None:
    """Whatever else a model counted, such as tokens, under the names that it gave."""
    own = [
        f"{name.replace('_', ' ')} {count:,}"
        for name, count in counts.items()
        if type(count) is int and count and name not in _SHARED_COUNTS
    ]
    if own:
        typer.echo(f"{label}: {'; '.join(own)}.", err=True)
    if counts.get("hard_answers"):
        typer.echo(_HARD.format(label), err=True)


def _print_shared_counts(counts: Mapping[str, Any], scoring: bool) -> None:
    lines = [text.format(counts[name]) for name, text in _CAUTIONS.items() if counts.get(name)]
    if scoring:
        scored = "Scored {answers:,} answers by {students:,} students under the {protocol} protocol."
        lines.insert(0, scored.format(**counts))
        if counts.get("students_also_in_train"):
            lines.append(_OVERLAP.format(counts["students_also_in_train"]))
    for line in lines:
        typer.echo(line, err=True)


def _number(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.4f}"


def _interval(row: Mapping[str, Any], name: str, sign: str = "") -> str:
    lower, upper = row.get(f"{name}_lower"), row.get(f"{name}_upper")
    return "-" if lower is None else f"{_number(lower, sign)} to {_number(upper, sign)}"


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for name, *cells in (header, *rows):
        typer.echo("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
