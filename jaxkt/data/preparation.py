"""Preparing answers: steps and sittings from pauses, filters, and splits other than by student."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import TypeVar

import numpy as np

from jaxkt.data.answers import PERSON, Answers
from jaxkt.data.assembly.answer_order import count_within
from jaxkt.data.assembly.codes import encode, look_up
from jaxkt.data.assembly.rows import comparable
from jaxkt.data.readers.options import option
from jaxkt.data.responses import Responses
from jaxkt.data.sort import run_starts, stable_order
from jaxkt.data.vocabulary import Categories
from jaxkt.errors import InputError

A = TypeVar("A", bound=Answers)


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


def split_by_time(data: A, test: float | str | date = 0.2) -> tuple[A, A]:
    """Earlier and later answers. `test` is the later share, or the moment at which they start.

    In a stream, the share is that of the first part.
    """
    if (time := data.parts[0].time) is None:
        raise InputError(f"A split by time needs times. Name their column with {option('time')}.")
    if isinstance(test, int | float) and 0 < test < 1:
        moment = float(np.quantile(time, 1 - test, method="higher"))
    else:
        moment = _moment(test)

    def is_later(part: Responses) -> np.ndarray:
        # A step that straddles the moment is tested whole, so that no training answer is later than it.
        assert part.time is not None
        starts = np.flatnonzero(run_starts([part.student, part.step]))
        return np.repeat(np.maximum.reduceat(part.time, starts) >= moment, np.diff(starts, append=len(part)))

    earlier, later = data.where(lambda part: ~is_later(part)), data.where(is_later)
    if not len(earlier) or not len(later):
        raise InputError(
            f"No answers fall {'before' if len(later) else 'after'} {test}. "
            "Choose a moment or share within the data."
        )
    return earlier, later


def published_split(data: A, test: str | int | None = None) -> tuple[A, A]:
    """The parts that the column `split` marks. `test` is the held-out label: by default test, else valid."""
    marks = data.parts[0].columns.get("split")
    if not isinstance(marks, Categories):
        raise InputError(
            "These answers have no 'split' column, so no published split. Split by student or by time."
        )

    def codes_of(part: Responses) -> np.ndarray:
        return comparable(part.columns["split"])

    present = marks.vocabulary.take(data.used(codes_of, len(marks.vocabulary))).texts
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
    held_out = marks.vocabulary.code(label)
    # Test answers never become training answers because another part is held out.
    trains = np.array([text != label and text.casefold() != "test" for text in marks.vocabulary.texts])
    return (
        data.where(lambda part: look_up(trains, codes_of(part), True)),
        data.where(lambda part: codes_of(part) == held_out),
    )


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
