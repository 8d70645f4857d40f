"""What a simulator returns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
        states, parameters: the columns of the tables of true states and of true parameters, if it has any.
            `from_parameters` makes the exact filter of these students from the second.
    """

    data: Responses
    p_correct: np.ndarray
    states: Mapping[str, np.ndarray]
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def true_states(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame(dict(self.states))

    def write(self, path: str | os.PathLike[str]) -> Path:
        """Write the answers, and beside them the true parameters and states, whose path is returned."""
        import polars as pl

        from jaxkt.data.tables.write import write_table

        answers = Path(path)
        states = answers.with_name(f"{answers.stem}.states{answers.suffix}")
        # The answers come into place only once the states have been written too.
        with atomic_path(answers) as scratch:
            write_table(self.data.to_polars(), scratch)
            write_table(self.true_states(), states)
            if self.parameters:
                write_table(
                    pl.DataFrame(dict(self.parameters)),
                    answers.with_name(f"{answers.stem}.parameters{answers.suffix}"),
                )
        return states
