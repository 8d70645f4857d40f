"""What was scored and what was not, on stderr."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from jaxkt.api.model import FittedModel
    from jaxkt.data.responses import Answers

_CAUTIONS = {
    "students_left_out": "{:,} student(s) were left out, having too few answers.",
    "blank_answers": "{:,} answer(s) have no outcome, and were not scored.",
    "unseen_item_answers": "{:,} answer(s) are to items unseen in training, which get fallback parameters.",
    "unseen_skill_answers": "{:,} answer(s) are on skills unseen in training, which get fallback parameters.",
}
_OVERLAP = (
    "{:,} of these students' ids are also in the training data. If they are the same people, scores flatter."
)
_UNKNOWN_OVERLAP = (
    "Whether these students are also in the training data cannot be told, as another user or machine saved "
    "the model. To share that check, set JAXKT_SECRET alike on both."
)
_SHARED_COUNTS = ("answers", "students", "students_also_in_train", *_CAUTIONS)
_HARD = "{} gave only hard answers, so it has no metric but accuracy."


def print_counts(counts: Mapping[str, Any], scoring: bool = True) -> None:
    _print_shared_counts(counts, scoring)
    print_model_counts("The model", counts)


def print_audit(fitted: "FittedModel", data: "Answers") -> None:
    from jaxkt.api.streams import sum_of_counts

    print_counts(reduce(sum_of_counts, data.each(fitted.audit)), scoring=False)


def print_comparison_counts(results: Sequence[Mapping[str, Any]]) -> None:
    largest = {name: max(row.get(name) or 0 for row in results) for name in _SHARED_COUNTS}
    _print_shared_counts({**results[0], **largest}, scoring=True)
    for row in results:
        print_model_counts(row["model"], row)
        if row.get("tuned"):
            typer.echo(
                f"{row['model']}: the settings changed by tuning, for each fold: {row['tuned']}", err=True
            )


def print_model_counts(label: str, counts: Mapping[str, Any]) -> None:
    """Print what else a model counted, such as tokens, under the names that it gave."""
    figures = [
        f"{name.replace('_', ' ')} {count:,}"
        for name, count in counts.items()
        if type(count) is int and count and name not in _SHARED_COUNTS
    ]
    if figures:
        typer.echo(f"{label}: {'; '.join(figures)}.", err=True)
    if counts.get("hard_answers"):
        typer.echo(_HARD.format(label), err=True)


def _print_shared_counts(counts: Mapping[str, Any], scoring: bool) -> None:
    lines = [text.format(counts[name]) for name, text in _CAUTIONS.items() if counts.get(name)]
    if scoring:
        scored = "Scored {answers:,} answers by {students:,} students under the {protocol} protocol."
        lines.insert(0, scored.format(**counts))
        if "auc_error" in counts:
            lines.append(
                "As these were streamed, the AUC may be off by {auc_error:.1e} at most.".format(**counts)
            )
        if counts.get("students_also_in_train"):
            lines.append(_OVERLAP.format(counts["students_also_in_train"]))
        elif counts.get("students_also_in_train", 0) is None:
            lines.append(_UNKNOWN_OVERLAP)
    for line in lines:
        typer.echo(line, err=True)
