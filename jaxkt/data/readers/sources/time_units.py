"""The units in which times may be given as numbers. Live calls use them too, so they need no Polars."""

from typing import Any

from jaxkt.data.clock import DAY, HOUR
from jaxkt.data.readers.options import option
from jaxkt.errors import InputError

UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": HOUR, "d": DAY}


def unit_of(time: float) -> str:
    """The unit that puts a time in recent years."""
    for unit, least in (("ns", 1e17), ("us", 1e14), ("ms", 1e11)):
        if time > least:
            return unit
    return "s"


def in_seconds(values: Any, unit: str) -> Any:
    if unit not in UNITS:
        raise InputError(f"{option('time_unit')} is one of {', '.join(UNITS)}, not {unit!r}.")
    if unit == "s":
        return values
    return values * UNITS[unit] if UNITS[unit] > 1 else values / round(1 / UNITS[unit])
