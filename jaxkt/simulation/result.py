"""What a simulator returns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxkt.atomic import atomic_path
from jaxkt.data.responses import Responses

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Simulation:
    """Answers, and the truth that no model gets to read.

    Attributes:
        p_correct: the true chance of each answer, in the order of `data`.
        states: the columns of the table of true states.
    """

    data: Responses
    p_correct: np.ndarray
    states: Mapping[str, np.ndarray]

    def true_states(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame(dict(self.states))

    def write(self, path: str | os.PathLike[str]) -> Path:
        """Write the answers to `path`, and the true states beside it. Returns the second path."""
        from jaxkt.data.writing import write_table

        answers = Path(path)
        states = answers.with_name(f"{answers.stem}.states{answers.suffix}")
        # The answers come into place only once the states have been written too.
        with atomic_path(answers) as scratch:
            write_table(self.data.to_polars(), scratch)
            write_table(self.true_states(), states)
        return states
