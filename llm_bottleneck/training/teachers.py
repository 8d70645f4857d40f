"""Where the summaries for supervised training come from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jaxkt
from jaxkt import InputError
from jaxkt.extension import FittedModel, Model, Responses, is_saved_model, registered
from jaxkt.simulation.arithmetic import posterior_checklists
from llm_bottleneck.bottleneck import FittedBottleneck, LanguageBottleneck
from llm_bottleneck.training.stage import Stage, TrainingCase

EXACT_POSTERIOR = "arithmetic"


def teachers_summaries(
    teacher: Any, stage: Stage[Any], parts: Sequence[Sequence[TrainingCase]]
) -> list[list[str]]:
    """For each part's students. The teacher sees the histories, and no answer after them."""
    shown = list(map(_histories, parts))
    if isinstance(teacher, str) and teacher == EXACT_POSTERIOR:
        return [list(posterior_checklists(data).values()) for data in shown]
    fitted = _fitted(teacher, stage)
    # The other processes then find the replies in the cache.
    with stage.processes.main_process_first(), fitted.running() as run:
        fitted.count_notes(run, shown[0])
        return [fitted.summaries_of(run, list(fitted.model.transcript(data).histories())) for data in shown]


def _histories(students: Sequence[TrainingCase]) -> Responses:
    histories = [student.case.history for student in students]
    return histories[0].data.take(np.concatenate([history.rows for history in histories]))


def _fitted(teacher: Any, stage: Stage[Any]) -> FittedBottleneck:
    if is_saved_model(teacher):
        teacher = jaxkt.load(teacher)
    if isinstance(teacher, FittedBottleneck):
        return teacher
    if not isinstance(teacher, LanguageBottleneck):
        named = isinstance(teacher, str) and teacher in registered()
        if isinstance(teacher, str | Path) and not named and not Path(teacher).expanduser().exists():
            raise InputError(
                f"There is no teacher {str(teacher)!r}. Give a table of summaries, as summarize writes for "
                f"any language model; a saved model; a filter such as bkt; or {EXACT_POSTERIOR}."
            )
        is_filter = named or isinstance(teacher, Model | FittedModel) or hasattr(teacher, "init_params")
        source: dict[str, Any] = {"belief" if is_filter else "summaries": teacher}
        # The encoder is there only to count the tokens of a belief.
        teacher = LanguageBottleneck(stage.model, budget=stage.start.budget, cache="off", **source)
    return teacher.prepared(stage.train, stage.valid, stage.settings.seed)
