"""The students and the language model that an experiment runs on."""

import argparse
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from results import Exam, plot, show

import jaxkt
from jaxkt.api import factory, registry
from jaxkt.cli.model_options import parse_settings
from jaxkt.data.readers.options import ReadOptions
from jaxkt.data.responses import Responses
from jaxkt.errors import InputError
from jaxkt.evaluation.protocols import Protocol
from jaxkt.simulation import Arithmetic, Simulation


@dataclass(frozen=True)
class Setting:
    options: argparse.Namespace

    def size(self, full: Any, quick: Any) -> Any:
        return quick if self.options.quick else full

    @cached_property
    def simulation(self) -> Simulation:
        if self.options.data:
            raise InputError(
                "This experiment needs true states, which only simulated students have. Drop --data."
            )
        return Arithmetic(students=self.size(2000, 30)).simulate(self.options.seed)

    @cached_property
    def states(self) -> pl.DataFrame:
        return self.simulation.true_states()

    @cached_property
    def parts(self) -> tuple[Responses, Responses]:
        if not self.options.data:
            return self.simulation.data.split(0.2, self.options.seed)
        read = registry.converted_settings(ReadOptions, parse_settings(self.options.read))
        return jaxkt.read(self.options.data, **read).split(0.2, self.options.seed)

    @property
    def train(self) -> Responses:
        return self.parts[0]

    @cached_property
    def rule(self) -> Protocol:
        return Protocol.of("holdout", self.size(self.options.seen, 4), self.options.targets)

    @cached_property
    def exam(self) -> Exam:
        return Exam(self.some(self.parts[1], self.size(self.options.students, 3)), self.rule)

    def some(self, data: Responses, count: int, targets: int | None = None) -> Responses:
        """`count` of the students who have enough answers."""
        asked = Protocol("holdout", self.rule.seen, targets or self.rule.targets).asked(data)
        chosen = np.random.default_rng(self.options.seed).permutation(np.unique(data.student[asked]))[:count]
        return data.take(np.isin(data.student, chosen))

    def language_model(self, name: str = "lbm", model: str | None = None, **changes: Any) -> Any:
        """`lbm` or `direct`, under those of the user's settings that it has."""
        model = model or self.options.model
        given = parse_settings(self.options.set) | ({"model": model} if model else {})
        bottleneck = factory.build("lbm", self.size({}, {"budget": 8}) | given)
        if name == "lbm":
            return factory.build(bottleneck, changes)
        kind = registry.find(name)
        return kind(**{field.name: getattr(bottleneck, field.name) for field in fields(kind)} | changes)

    def oracle(self, summaries: Any) -> Any:
        """The decoder, given these summaries."""
        idle = {"encoder": None, "instruction": "", "examples": (), "chunk": None, "candidates": 1}
        return self.language_model(summaries=summaries, **idle)

    def fitted(self, model: Any, train: Responses | None = None) -> Any:
        return jaxkt.fit(
            model, self.train if train is None else train, seed=self.options.seed, progress=False
        )

    def predictions(self, models: Mapping[Any, Any]) -> dict[Any, np.ndarray]:
        return {name: self.exam.predictions(self.fitted(model)) for name, model in models.items()}

    def baselines(self, usual: list[str]) -> list[str]:
        return self.options.baselines or self.size(usual, ["elo"])

    def show(self, name: str, rows: Any, *axes: str, **style: Any) -> None:
        show(self.options.out, name, rows)
        if axes:
            plot(self.options.out, name, rows, *axes, **style)


def exit_on_bad_input(main: Callable[[], None]) -> None:
    try:
        main()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
