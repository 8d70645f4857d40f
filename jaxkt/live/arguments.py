"""The arguments of a live call, which may have any name that `read` knows their column by."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from jaxkt.errors import InputError
from jaxkt.live.times import date_with_clock, seconds

TIME_OPTIONS = frozenset({"time_unit", "time_format"})
ARGUMENTS = TIME_OPTIONS | {"student", "item", "correct", "skills", "time", "step", "order"}


class Role(NamedTuple):
    """The argument that a name stands for. Of two names for one argument, that of the lower rank counts."""

    argument: str
    rank: int


def by_role(given: dict[str, Any], columns: Sequence[str], allow_unknown: bool = False) -> dict[str, Any]:
    """`given`, under the names in `ARGUMENTS` and in the model's `columns`, with times in seconds.

    What `read` knows but no model uses, such as a duration, is passed over. Any other name is refused,
    unless `allow_unknown`. An argument of None counts as left out.
    """
    time_name = "time"
    if not given.keys() <= ARGUMENTS:
        given, time_name = _renamed(given, columns, allow_unknown)
    if given.get("time") is None:
        return given
    time = seconds(given["time"], time_name, given.get("time_unit"), given.get("time_format"))
    return given | {"time": time}


def knows_all(names: Iterable[str], columns: Sequence[str]) -> bool:
    """Whether `by_role` finds a role for each of the `names`."""
    return all(_role(name, columns) is not None for name in _other_names(names, columns))


def _renamed(
    given: Mapping[str, Any], columns: Sequence[str], allow_unknown: bool
) -> tuple[dict[str, Any], str]:
    """The arguments, and the name that the time came under."""
    others = _other_names(given, columns)
    found = {name: value for name, value in given.items() if name not in others}
    roles = {}
    for name in others:
        role = _role(name, columns)
        if role is not None:
            roles[name] = role
        elif not allow_unknown:
            raise _unknown_argument(name, columns)

    time_name = "time"
    for name in sorted(roles, key=lambda name: roles[name].rank):
        argument = roles[name].argument
        if found.get(argument) is None:
            if argument in ARGUMENTS or argument in columns:
                found[argument] = given[name]
            if argument == "time":
                time_name = name
        elif argument == "time":
            found["time"] = date_with_clock({time_name: found["time"], name: given[name]})
    return found, time_name


def _other_names(names: Iterable[str], columns: Sequence[str]) -> list[str]:
    return [name for name in names if name not in ARGUMENTS and name not in columns]


def _role(name: str, columns: Sequence[str]) -> Role | None:
    from jaxkt.data.readers.names import name_key  # the readers need Polars

    for column in columns:
        if name_key(column) == name_key(name):
            return Role(column, 0)
    return _usual_roles().get(name_key(name))


@cache
def _usual_roles() -> dict[str, Role]:
    """By the key of each name that `read` knows."""
    from jaxkt.data.readers.names import ALIASES, VAGUE_STUDENT, name_key

    roles: dict[str, Role] = {}
    for column, usual in ALIASES.items():
        argument = "skills" if column == "skill" else column
        for rank, name in enumerate([*usual, *VAGUE_STUDENT] if column == "student" else usual):
            roles.setdefault(name_key(name), Role(argument, rank))
    return roles


def _unknown_argument(name: str, columns: Sequence[str]) -> InputError:
    known = ["skills", "time", "step", *columns]
    close = difflib.get_close_matches(name, known, n=1)
    remedy = f"Did you mean {close[0]}=?" if close else f"It takes {', '.join(known)}."
    return InputError(f"This model has no use for {name}=. {remedy}")
