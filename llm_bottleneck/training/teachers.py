"""Where the summaries for supervised training come from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxkt.api import registry
from jaxkt.api.model import FittedModel, Model
from jaxkt.api.storage import models as storage
from jaxkt.data.responses import Responses
from jaxkt.errors import InputError
from jaxkt.simulation.arithmetic.checklists import posterior_checklists
from llm_bottleneck.bottleneck import LanguageBottleneck
from llm_bottleneck.fitted_bottleneck import FittedBottleneck
from llm_bottleneck.settings import is_saved_model
from llm_bottleneck.training.stage import Stage, TrainingCase

EXACT_POSTERIOR = "arithmetic"


def teachers_summaries(
    teacher: Any, stage: Stage[Any], parts: Sequence[Sequence[TrainingCase]]
) -> list[list[str]]:
    """For each part's students. The teacher sees the histories, and no answer after them."""
    tables = list(map(_histories, parts))
    if isinstance(teacher, str) and teacher == EXACT_POSTERIOR:
        return [list(posterior_checklists(table).values()) for table in tables]
    fitted = _fitted(teacher, stage)
    # The other processes then find the replies in the cache.
    with stage.processes.main_process_first(), fitted.running() as run:
        fitted.count_notes(run, tables[0])
        return [
            fitted.summaries_of(run, list(fitted.model.transcript(table).histories())) for table in tables
        ]


def _histories(students: Sequence[TrainingCase]) -> Responses:
    histories = [student.case.history for student in students]
    return histories[0].table.take(np.concatenate([history.rows for history in histories]))


def _fitted(teacher: Any, stage: Stage[Any]) -> FittedBottleneck:
    if is_saved_model(teacher):
        teacher = storage.load(teacher)
    if isinstance(teacher, FittedBottleneck):
        return teacher
    if not isinstance(teacher, LanguageBottleneck):
        named = isinstance(teacher, str) and teacher in registry.registered()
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
