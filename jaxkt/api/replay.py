"""`replay`, for looking inside a filter."""

from typing import Any

import numpy as np

from jaxkt.analysis.replay import Replay, replayed
from jaxkt.api.encode import anchored_space, coding_and_answers
from jaxkt.api.fitted.filter import FittedFilter
from jaxkt.core.interface import Params
from jaxkt.core.params.user_params import checked_params
from jaxkt.errors import InputError


def replay(
    model: Any, data: Any, student: Any = None, *, params: Params = None, answers: int | None = None
) -> Replay:
    """Run one student through a filter without compiling, and keep each method's inputs and outputs.

    The methods are handed real arrays, so `print` and `breakpoint` work inside them.

    Args:
        model: a fitted filter; or an unfitted one or its name, which runs at its declared start.
        student: an id in `data`; by default the first.
        params: values in place of the model's, such as the `params` of the `FitError` of a diverged fit.
        answers: replay only so many.
    """
    coding, table = coding_and_answers(model, data)
    flat = model.point.flat_params if isinstance(model, FittedFilter) else anchored_space(coding).start
    if params is not None:
        flat = checked_params(flat, params)
    code = table.student[0] if student is None else table.students.code(student)
    rows = np.flatnonzero(table.student == code)
    if not len(rows):
        known = table.students.ids[table.student[table.starts[:3]]].tolist()
        raise InputError(f"The data has no answer of the student {student!r}. Its students begin {known}.")
    if answers is not None and not (isinstance(answers, int) and answers >= 1):
        raise InputError(f"answers must be a whole number of at least 1, not {answers!r}.")
    return replayed(coding, flat, table.take(rows[:answers]))
