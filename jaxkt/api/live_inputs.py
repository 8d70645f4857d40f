"""The single values that a live student is given."""

import math
from collections.abc import Container, Iterable
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from jaxkt.data.responses import BLANK
from jaxkt.errors import InputError
from jaxkt.filtering.stepping import Stepper

_WRONG_OR_RIGHT = np.int8(0), np.int8(1)


def outcome(correct: Any) -> np.int8:
    if type(correct) in (bool, int) and 0 <= correct <= 1:  # NumPy would take a tenth of a whole update
        return _WRONG_OR_RIGHT[correct]
    if correct is None or (isinstance(correct, float | np.floating) and math.isnan(correct)):
        return np.int8(BLANK)
    if np.ndim(correct) or correct not in (0, 1):
        raise InputError(f"correct must be True, False, 1, 0 or None, not {correct!r}.")
    return np.int8(correct)


def seconds(time: Any) -> float:
    """Since 1970. A date and time without a zone counts as UTC, as it does in a file."""
    try:
        if isinstance(time, np.datetime64 | date):
            time = str(time)
        if isinstance(time, str):
            moment = datetime.fromisoformat(time)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if math.isfinite(time):
            return float(time)
    except (TypeError, ValueError):
        pass
    raise InputError(f"time must be a datetime, an ISO date or seconds, not {time!r}.")


def require_inputs(stepper: Stepper, time: Any, columns: Container[str]) -> None:
    missing = [name for name in stepper.controls if name not in columns]
    if missing or (stepper.needs_time and time is None):
        raise InputError(f"This model needs {missing[0] if missing else 'time'}= with each answer.")


def as_list(ids: Any) -> list[Any]:
    """Several ids, or one alone."""
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
