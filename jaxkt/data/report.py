"""The account of one reading: what each column was taken for, and what became of every row."""

from collections import Counter
from dataclasses import dataclass, field

EMPTY = "empty"


class DataWarning(UserWarning):
    """The data was read, but some of it was dropped, or a guess was made that should be checked."""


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

    def losses(self) -> str:
        """One line on the rows merged or dropped; empty if there are none."""
        return "; ".join(
            f"{count:,} {fate} ({reason})"
            for fate, counts in (("merged", self.merged), ("dropped", self.dropped))
            for reason, count in (+counts).items()
        )

    def warnings(self) -> list[str]:
        lost = [
            f"{count:,} of {self.rows:,} rows dropped ({why})."
            for why, count in (+self.dropped).items()
            if why != EMPTY
        ]
        return lost + self.doubts
