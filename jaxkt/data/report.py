"""The account of one reading: what each column was taken for, and what became of every row."""

import sys
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

EMPTY = "empty"
SUMMARY = "a summary, not a student"
PER_SKILL = "the same answer, repeated for another skill"
BLANK_OUTCOMES = "answers with a blank outcome"
BLANK_CELLS = "blank cells, which are not answers"
TIES = "answers tied in time with the one before"
SORTED = "breaks with the file's order, made by sorting"
ROUTINE = (EMPTY, PER_SKILL, BLANK_OUTCOMES, BLANK_CELLS, TIES, SORTED)  # counted, but no cause for doubt


class DataWarning(UserWarning):
    """The data was read, but some of it was dropped, or a guess was made that should be checked."""


def warn(message: str) -> None:
    """Give a `DataWarning` at the user's own line, however deep in the package it arose."""
    frame = sys._getframe()
    level = 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("jaxkt."):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


@dataclass
class ReadReport:
    """Always, `rows` = answers + merged + dropped.

    Attributes:
        rows: rows of a long table; filled cells of a matrix; entries of a file of sequences.
        roles: what each column of the source was taken for.
        side_tables: where the Q-matrix, texts, groups and control inputs came from.
        merged, dropped: rows by reason.
        flagged: what was kept but is worth knowing about, such as answers without a skill.
        notes: assumptions that were made.
        doubts: guesses that change the result, which the user should check.
        inputs: the files and folders that were read, side tables included.
        constant_time: the time that all the answers share, in which case the table has no times.
    """

    source: str = "the table"
    format: str = "long"
    rows: int = 0
    roles: dict[str, str] = field(default_factory=dict)
    side_tables: dict[str, str] = field(default_factory=dict)
    merged: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    flagged: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    inputs: list[Path] = field(default_factory=list)
    constant_time: float | None = None

    def losses(self) -> str:
        """One line on the rows merged or dropped; empty if there are none."""
        return "; ".join(
            f"{count:,} {fate} ({reason})"
            for fate, counts in (("merged", self.merged), ("dropped", self.dropped))
            for reason, count in (+counts).items()
        )

    def warnings(self) -> list[str]:
        """All that is doubtful. Python and every command say the same."""
        lost = [
            f"{count:,} of {self.rows:,} rows {fate} ({why})."
            for fate, counts in (("merged", self.merged), ("dropped", self.dropped))
            for why, count in (+counts).items()
            if why not in ROUTINE
        ]
        kept = [
            f"Worth checking: {what} ({count:,})."
            for what, count in (+self.flagged).items()
            if what not in ROUTINE
        ]
        return lost + kept + self.doubts
