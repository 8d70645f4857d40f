"""What live calls are given, read by the rules of `read`: names of columns, ids, outcomes and times."""

import difflib
import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from functools import cache
from typing import Any

import numpy as np

from jaxkt.batching.coding import Coding
from jaxkt.data.bank import NO_SKILL
from jaxkt.data.report import warn
from jaxkt.data.responses import BLANK
from jaxkt.data.vocabulary import EXACT_IN_A_FLOAT, UNSEEN, id_text, tidy_id
from jaxkt.errors import InputError
from jaxkt.live.questions import coded_question
from jaxkt.live.single_step import Stepper

_WRONG_OR_RIGHT = np.int8(0), np.int8(1)
_ARGUMENTS = ("student", "item", "correct", "skills", "time", "step", "order", "time_unit", "time_format")
_SURELY_SECONDS = 1e11


@cache
def _roles() -> dict[str, tuple[str, int]]:
    """For each usual name of a column, its role, and its rank among the names of that role."""
    from jaxkt.data.readers import names

    roles: dict[str, tuple[str, int]] = {}
    for role, usual in names.ALIASES.items():
        for rank, name in enumerate([*usual, *names.VAGUE_STUDENT] if role == "student" else usual):
            roles.setdefault(names.name_key(name), ("skills" if role == "skill" else role, rank))
    return roles


def by_role(given: Mapping[str, Any], columns: Sequence[str], is_table: bool = False) -> dict[str, Any]:
    """`given`, under the names of a live call's own arguments and of the model's `columns`.

    Times become seconds. What `read` knows but no model uses, such as a duration, is passed over. Any other
    name is refused, except in a table, which may have more columns.
    """
    found = {name: value for name, value in given.items() if name in columns or name in _ARGUMENTS}
    found = {name: value for name, value in found.items() if value is not None or name == "correct"}
    spelled = dict[str, str]()
    if others := [name for name in given if name not in columns and name not in _ARGUMENTS]:
        from jaxkt.data.readers.sources.table import name_key

        roles = _roles() | {name_key(name): (name, 0) for name in columns}
        if not is_table and (strangers := [name for name in others if name_key(name) not in roles]):
            known = ["skills", "time", "step", *columns]
            close = difflib.get_close_matches(strangers[0], known, n=1)
            remedy = f"Did you mean {close[0]}=?" if close else f"It takes {', '.join(known)}."
            raise InputError(f"This model has no use for {strangers[0]}=. {remedy}")
        usable = [name for name in others if name_key(name) in roles]
        for name in sorted(usable, key=lambda name: roles[name_key(name)][1]):
            role = roles[name_key(name)][0]
            if role == "time" and role in found:
                found[role] = _date_and_clock({spelled.get(role, role): found[role], name: given[name]})
            elif role not in found and (role in _ARGUMENTS or role in columns):
                found[role], spelled[role] = given[name], name
    unit, spelling = found.pop("time_unit", None), found.pop("time_format", None)
    if found.get("time") is not None:
        found["time"] = seconds(found["time"], spelled.get("time", "time"), unit, spelling)
    return found


def knows_all(names: Iterable[str], columns: Sequence[str]) -> bool:
    """Whether `by_role` finds a role for each of the `names`."""
    if not (others := [name for name in names if name not in columns and name not in _ARGUMENTS]):
        return True
    from jaxkt.data.readers.sources.table import name_key

    return all(name_key(name) in _roles() for name in others)


def _date_and_clock(given: dict[str, Any]) -> Any:
    """Two columns of times are one if the first holds dates and the second times of day, or the reverse."""
    dates, clocks = sorted((np.asarray(own).astype(str) for own in given.values()), key=_are_clock_times)
    if _are_clock_times(dates) or not _are_clock_times(clocks):
        raise InputError(f"Both {' and '.join(given)} give the time. Keep one.")
    return np.char.add(np.char.add(dates, " "), clocks)


def _are_clock_times(values: np.ndarray) -> bool:
    return all(re.match(r"\d\d?:\d\d", value) for value in values.flat)


def is_blank(value: Any) -> bool:
    """None, NaN, or the missing value of pandas, which cannot be compared."""
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return is_nan or value is None or type(value).__name__ in ("NAType", "NaTType")


def require_id(value: Any, kind: str) -> None:
    if is_blank(value) or (isinstance(value, str) and not tidy_id(value)):
        raise InputError(f"An answer's {kind} is blank. Give every answer one.")
    if isinstance(value, float | np.floating) and abs(float(value)) >= EXACT_IN_A_FLOAT:
        raise InputError(
            f"The {kind} {value!r} is a float too large to tell ids apart. Give an integer or text."
        )
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise InputError(f"An answer has one {kind}, a number or text, and not {value!r}.")


def question(coding: Coding, item: Any, skills: Any) -> tuple[Coding, np.int32, np.int32]:
    """As `coded_question`, for an id that may be blank or mistyped."""
    if type(item) not in (str, int) or coding.bank.items.code(item) == UNSEEN:
        require_id(item, "item")
        if is_stranger(coding, item, skills):
            warn(f"The model knows nothing of {id_text(item)!r}, so uses fallback parameters. Check the id.")
    return coded_question(coding, item, None if skills is None or is_blank(skills) else skills)


def is_stranger(coding: Coding, item: Any, skills: Any) -> bool:
    """Whether the model has neither the item, nor its features, nor any skills for it."""
    bank = coding.bank
    described = bank.item_features is not None and bank.item_features.items.code(item) != UNSEEN
    return (
        skills is None
        and not described
        and bank.items.code(item) == UNSEEN
        and bank.items.texts != [NO_SKILL]
    )


def outcome(correct: Any) -> np.int8:
    if type(correct) in (bool, int) and 0 <= correct <= 1:  # NumPy would take a tenth of a whole update
        return _WRONG_OR_RIGHT[correct]
    value = correct
    if isinstance(correct, str):
        from jaxkt.data.readers.outcomes import MISSING, score

        if correct.strip().casefold() in MISSING:
            value = None
        elif not math.isnan(score(correct)):
            value = score(correct)
    if is_blank(value):
        return np.int8(BLANK)
    if np.ndim(value) or value not in (0, 1):
        raise InputError(
            f"correct must be True, False, 1, 0, a word such as 'right', or None, not {correct!r}."
        )
    return np.int8(value)


def seconds(time: Any, name: str = "time", unit: str | None = None, spelling: str | None = None) -> Any:
    """Since 1970, for one time or several. A date and time without a zone counts as UTC."""
    plain = unit is None and name == "time"
    if plain and type(time) in (float, int) and abs(time) <= _SURELY_SECONDS:
        return float(time)
    values = np.atleast_1d(time)
    if values.dtype.kind == "M":
        found = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif values.dtype.kind in "iuf" and spelling is None and "date" not in name.lower():
        found = _from_numbers(values.astype(np.float64), unit)
    else:
        found = None if spelling else _from_iso(values.tolist())
        found = _as_read(values.tolist(), name, unit, spelling) if found is None else found
    if not np.isfinite(found).all():
        raise InputError(f"{name} must be a date or a number for each answer. Fill it in.")
    return found if np.ndim(time) else float(found[0])


def _from_numbers(values: np.ndarray, unit: str | None) -> np.ndarray:
    """Each has the unit that its own size suggests, as a call may bring only one."""
    if unit is None and not (values > _SURELY_SECONDS).any():
        return values
    from jaxkt.data.readers.sources.times import in_seconds, unit_of

    if unit is not None or unit_of(values.min()) == unit_of(values.max()):
        return in_seconds(values, unit or unit_of(values.max()))
    return np.array([in_seconds(value, unit_of(value)) for value in values.tolist()])


def _from_iso(values: list[Any]) -> np.ndarray | None:
    if not all(isinstance(value, date) or (isinstance(value, str) and "-" in value) for value in values):
        return None
    try:
        moments = [datetime.fromisoformat(str(value)) for value in values]
    except ValueError:
        return None
    return np.array([moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments])


def _as_read(values: list[Any], name: str, unit: str | None, spelling: str | None) -> np.ndarray:
    import polars as pl

    from jaxkt.data.readers.options import ReadOptions
    from jaxkt.data.readers.sources import times
    from jaxkt.data.readers.sources.cells import Cells
    from jaxkt.data.readers.sources.table import Table
    from jaxkt.data.report import ReadReport

    table = Table.of(pl.DataFrame({name: list(map(id_text, values))}), "the answers")
    options, report = ReadOptions(time_unit=unit, time_format=spelling), ReadReport()
    try:
        cells = Cells(table, numbers={name: times.date_format(table, name, options)})
        found = times.seconds(cells, name, options, report)
    except InputError as error:
        report.doubts.append(str(error))
    if report.doubts:
        raise InputError(f"{name} must be a date or a number that can be read one way: {report.doubts[0]}")
    return found


def require_inputs(stepper: Stepper, time: Any, columns: Container[str]) -> None:
    missing = [name for name in stepper.controls if name not in columns]
    if missing or (stepper.needs_time and time is None):
        raise InputError(f"This model needs {missing[0] if missing else 'time'}= with each answer.")


def as_list(ids: Any) -> list[Any]:
    """Several ids, or one alone."""
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
