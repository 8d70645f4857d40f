"""Marking summaries by the rubric of Berthon and van der Schaar (2025), with a language model for a judge."""

import warnings
from typing import Any

import polars as pl

from jaxkt import InputError
from jaxkt.extension import build
from llm_bottleneck.backends.interface import Request
from llm_bottleneck.direct import Direct
from llm_bottleneck.judges.marks import SCORES, rubric, scores_in
from llm_bottleneck.judges.states import read_true_states, summaries_to_judge
from llm_bottleneck.run import ReplyWarning

_REPLY_TOKENS = 400
_TRIES = 2


def judge(summaries: object, states: object, **settings: Any) -> pl.DataFrame:
    """One row of model-labelled scores a summary. The judge is not told who wrote it.

    A reply that breaks the rubric is sent back once with the reason. If the next does too, the row has an
    `error` and no scores.

    Args:
        summaries: by student, as a mapping or a table.
        states: the arithmetic simulator's table of true states, or a `TrueState` for each student.
        settings: `model`, and those of its back end, as for `Direct`.
    """
    reader: Any = build(Direct, settings)
    truths = read_true_states(states)
    backend = reader.backends["decoder"]
    texts = summaries_to_judge(summaries, truths)
    pending = {
        student: Request((rubric(text, truths[student]),), _REPLY_TOKENS) for student, text in texts.items()
    }
    rows: dict[str, dict[str, Any]] = {}
    with reader.running(0) as run:
        if reader.cot:
            thought = run.after_reasoning(backend, list(pending.values()), "Now give the JSON object alone.")
            pending = dict(zip(pending, thought, strict=True))
        for _ in range(_TRIES):
            asked = pending
            pending = {}
            for student, reply in zip(asked, run.write(backend, list(asked.values())), strict=True):
                try:
                    rows[student] = scores_in(reply.text, truths[student])
                except ValueError as error:
                    rows[student] = {"error": str(error)}
                    again = (
                        reply.text or "...",
                        f"That cannot be used: {error}. Give the JSON object alone.",
                    )
                    pending[student] = Request((*asked[student].chat, *again), _REPLY_TOKENS)
    if len(pending) == len(texts):
        cause = rows[next(iter(pending))]["error"]
        raise InputError(
            f"No reply of the judge follows the rubric; of the first, {cause}. Choose a larger model."
        )
    if pending:
        message = f"{len(pending):,} replies of the judge broke the rubric twice, and have no scores."
        warnings.warn(message, ReplyWarning, stacklevel=2)
    name = reader.model if isinstance(reader.model, str) else type(backend).__name__
    schema: dict[str, Any] = {"student": pl.String, **dict.fromkeys(SCORES, pl.Float64)}
    schema |= dict.fromkeys(["excerpts", "error"], pl.String)
    table = pl.DataFrame([{"student": student, **row} for student, row in rows.items()], schema)
    return table.with_columns(labels=pl.lit("model-labelled"), judge=pl.lit(name))
