"""Which answers a split holds out: by student, by time, or as published."""

from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np

from jaxkt.data.readers.options import option
from jaxkt.data.sort import run_starts
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError

TEST_LABELS = ("test", "valid", "validation", "val", "dev")  # The first that the data has is held out.


def random_ranks(person: np.ndarray, seed: int, parts: int) -> np.ndarray:
    """A random rank for each entry of `person`. Equal entries share theirs."""
    people, place = np.unique(person, return_inverse=True)
    if len(people) < parts:
        raise InputError(
            f"Cannot split {len(people)} student(s) into {parts} parts. "
            "Bring more students, or a separate test file."
        )
    return np.random.default_rng(seed).permutation(len(people))[place]


def starting_moment(time: np.ndarray | None, test: float | str | date) -> float:
    """The second at which the test answers start. `test` is their share of `time`, a date or a second."""
    if time is None:
        raise InputError(f"A split by time needs times. Name their column with {option('time')}.")
    if isinstance(test, int | float) and 0 < test < 1:
        return float(np.quantile(time, 1 - test, method="higher"))
    return _in_seconds(test)


def later_steps(student: np.ndarray, step: np.ndarray, time: np.ndarray, moment: float) -> np.ndarray:
    """A mask of the answers whose step ends at `moment` or after it.

    A step that straddles the moment is tested whole, so that no training answer is later than the moment.
    """
    starts = np.flatnonzero(run_starts([student, step]))
    sizes = np.diff(starts, append=len(student))
    return np.repeat(np.maximum.reduceat(time, starts) >= moment, sizes)


def published_parts(
    labels: Vocabulary, present: np.ndarray, test: str | int | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each code of `labels`, whether it marks training answers, and whether it marks test answers.

    `present` has the codes that occur. The masks have one more entry, for the code of a blank, which trains.
    """
    texts = labels.take(present).texts
    usual = (text for name in TEST_LABELS for text in texts if text.casefold() == name)
    held_out = next(usual, "test") if test is None else str(test)
    if held_out not in texts or len(texts) < 2:
        raise InputError(
            f"Cannot hold out {held_out!r}: the parts of this data are {', '.join(texts)}. "
            "Name one of several parts."
        )
    is_test = [text == held_out for text in labels.texts]
    # Test answers never become training answers because another part is held out.
    is_train = [text != held_out and text.casefold() != "test" for text in labels.texts]
    return np.array([*is_train, True]), np.array([*is_test, False])


def _in_seconds(given: float | str | date) -> float:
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
