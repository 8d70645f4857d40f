"""Preparing answers: steps and sittings from pauses, filters, and splits other than by student."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime

import numpy as np

from jaxkt.data.coding import encode, look_up
from jaxkt.data.options import option
from jaxkt.data.ordering import count_within
from jaxkt.data.responses import PERSON, Responses
from jaxkt.data.sorting import run_starts, stable_order
from jaxkt.data.vocabulary import Categories
from jaxkt.errors import InputError


def steps_from_gaps(data: Responses, gap: float) -> Responses:
    """Answers are one step until a pause of more than `gap` seconds."""
    pauses = _pauses(data, gap, "step_gap")
    return replace(data, step=count_within(run_starts([data.student]), pauses > gap))


def sittings(
    data: Responses,
    gap: float | None = None,
    min_duration: float | None = None,
    min_answers: int | None = None,
) -> Responses:
    """Drop hasty answers, cut histories at pauses, and drop the short pieces, in that order.

    Each sitting becomes a student, such as `ada#2`, and the group `PERSON` says whose it is, so that splits
    keep a person's sittings together.

    Args:
        gap: the longest pause in a sitting, in seconds, not counting the time spent on the answer after it.
        min_duration: the least time that an answer takes, in seconds. Answers of unknown duration stay.
        min_answers: the least length of a sitting.
    """
    if min_duration is not None:
        duration = data.columns.get("duration")
        if not isinstance(duration, np.ndarray):
            raise InputError(
                f"{option('min_duration')} needs the seconds that answers took. "
                f"Name them with {option('duration')}."
            )
        data = _without(data, duration < min_duration, f"answered in under {min_duration:g} s")
    if gap is not None:
        pauses = _pauses(data, gap, "sitting_gap")
        if isinstance(duration := data.columns.get("duration"), np.ndarray):
            pauses = pauses - np.nan_to_num(duration).clip(0)
        data = _cut(data, count_within(run_starts([data.student]), pauses > gap))
    if min_answers is not None:
        short = np.repeat(data.lengths < min_answers, data.lengths)
        data = _without(data, short, f"in a history of under {min_answers} answers")
    return replace(data, step=count_within(run_starts([data.student]), run_starts([data.step])))


def split_by_time(data: Responses, test: float | str | date = 0.2) -> tuple[Responses, Responses]:
    """Earlier and later answers. `test` is the later share, or the moment at which they start."""
    if data.time is None:
        raise InputError(f"A split by time needs times. Name their column with {option('time')}.")
    if isinstance(test, int | float) and 0 < test < 1:
        moment = float(np.quantile(data.time, 1 - test, method="higher"))
    else:
        moment = _moment(test)
    # A step that straddles the moment is tested whole, so that no training answer is later than it.
    starts = np.flatnonzero(run_starts([data.student, data.step]))
    later = np.repeat(np.maximum.reduceat(data.time, starts) >= moment, np.diff(starts, append=len(data)))
    if later.all() or not later.any():
        raise InputError(
            f"No answers fall {'before' if later.all() else 'after'} {test}. "
            "Choose a moment or share within the data."
        )
    return data.take(~later), data.take(later)


def published_split(data: Responses, test: str | int | None = None) -> tuple[Responses, Responses]:
    """The parts that the column `split` marks. `test` is the held-out label: by default test, else valid."""
    marks = data.columns.get("split")
    if not isinstance(marks, Categories):
        raise InputError(
            "These answers have no 'split' column, so no published split. Split by student or by time."
        )
    present = [marks.vocabulary.texts[code] for code in np.unique(marks.codes) if code >= 0]
    usual = [
        label
        for name in ("test", "valid", "validation", "val", "dev")
        for label in present
        if label.casefold() == name
    ]
    label = str(test) if test is not None else next(iter(usual), "test")
    if label not in present or len(present) < 2:
        raise InputError(
            f"Cannot hold out {label!r}: the parts of this data are {', '.join(present)}. "
            "Name one of several parts."
        )
    held_out = marks.codes == marks.vocabulary.code(label)
    # Test answers never become training answers because another part is held out.
    reserved = look_up(
        np.array([text.casefold() == "test" for text in marks.vocabulary.texts]), marks.codes, False
    )
    return data.take(~held_out & ~reserved), data.take(held_out)


def _pauses(data: Responses, gap: float, name: str) -> np.ndarray:
    if data.time is None:
        raise InputError(f"{option(name)} needs times. Name their column with {option('time')}.")
    if not gap >= 0:
        raise InputError(f"{option(name)} is a number of seconds, 0 or more, not {gap}.")
    return np.diff(data.time, prepend=data.time[:1])


def _cut(data: Responses, sitting: np.ndarray) -> Responses:
    new = run_starts([data.student, sitting])
    owners, texts = data.student[new], data.students.texts
    pieces = encode(
        [f"{texts[owner]}#{n + 1}" for owner, n in zip(owners.tolist(), sitting[new].tolist(), strict=True)]
    )
    owners = owners[np.argsort(pieces.codes)]
    groups = {PERSON: Categories(np.arange(len(texts), dtype=np.int32), data.students), **data.groups}
    student = pieces.codes[np.cumsum(new) - 1]
    cut = replace(
        data,
        student=student,
        students=pieces.vocabulary,
        groups={name: group[owners] for name, group in groups.items()},
    )
    return cut.take(stable_order([student]))


def _without(data: Responses, unwanted: np.ndarray, reason: str) -> Responses:
    if unwanted.all():
        raise InputError(f"No answers are left: all are {reason}. Loosen the filter.")
    report = data.report and replace(
        data.report, dropped=data.report.dropped + Counter({reason: int(unwanted.sum())})
    )
    return replace(data.take(~unwanted), report=report)


def _moment(given: float | str | date) -> float:
    # Digits alone are seconds: a date is written with dashes.
    if "-" in str(given):
        with suppress(ValueError):
            moment = datetime.fromisoformat(str(given))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    try:
        return float(str(given))
    except ValueError as error:
        raise InputError(
            f"{given!r} is neither a share, such as 0.2, nor a date, such as 2024-03-15, nor seconds."
        ) from error
