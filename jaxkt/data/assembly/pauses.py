"""Steps and sittings from the pauses between answers, and the filters that go with them."""

from collections import Counter
from dataclasses import replace

import numpy as np

from jaxkt.data.assembly.answer_order import count_within
from jaxkt.data.assembly.codes import encode
from jaxkt.data.readers.options import option
from jaxkt.data.responses import PERSON, Responses
from jaxkt.data.sort import run_starts, stable_order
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
        duration = data.columns.get("duration")
        if isinstance(duration, np.ndarray):
            pauses = pauses - np.nan_to_num(duration).clip(0)
        data = _cut(data, count_within(run_starts([data.student]), pauses > gap))
    if min_answers is not None:
        short = np.repeat(data.lengths < min_answers, data.lengths)
        data = _without(data, short, f"in a history of under {min_answers} answers")
    return replace(data, step=count_within(run_starts([data.student]), run_starts([data.step])))


def _pauses(data: Responses, gap: float, name: str) -> np.ndarray:
    if data.time is None:
        raise InputError(f"{option(name)} needs times. Name their column with {option('time')}.")
    if not gap >= 0:
        raise InputError(f"{option(name)} is a number of seconds, 0 or more, not {gap}.")
    return np.diff(data.time, prepend=data.time[:1])


def _cut(data: Responses, sitting: np.ndarray) -> Responses:
    new = run_starts([data.student, sitting])
    owners = data.student[new]
    texts = data.students.texts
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
