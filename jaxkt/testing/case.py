"""The small simulated data on which the contract is checked."""

import warnings
from dataclasses import dataclass
from typing import Any
from unittest import SkipTest

import numpy as np
from numpy.testing import assert_allclose

from jaxkt.api.factory import build
from jaxkt.api.fit import fit
from jaxkt.api.fitted.filter import FittedFilter
from jaxkt.api.model import FittedModel
from jaxkt.data.building import from_arrays
from jaxkt.data.responses import Responses
from jaxkt.errors import FitWarning

TOLERANCE = 2e-5


@dataclass(frozen=True)
class Case:
    """A model fitted on small simulated data, and the columns of a table of other students."""

    fitted: FittedModel
    columns: dict[str, Any]

    @classmethod
    def of(cls, model: Any) -> "Case":
        """`model` is anything that `fit` takes."""
        built = build(model)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)
            fitted = fit(built, table_of(training_columns(built.needed_columns)), progress=False)
        return cls(fitted, simulated_columns([1, 3, 8, 30, 45, 20], built.needed_columns, seed=1))

    @property
    def data(self) -> Responses:
        return table_of(self.columns)

    @property
    def fitted_filter(self) -> FittedFilter:
        """The fitted model. For one that keeps no state, the check that asks for this is skipped."""
        if not isinstance(self.fitted, FittedFilter):
            raise SkipTest("Only a filter keeps a state.")
        return self.fitted

    def rows(self, mask: np.ndarray) -> dict[str, Any]:
        return {name: column[mask] for name, column in self.columns.items()}

    def predict(
        self, columns: dict[str, Any], history: dict[str, Any] | None = None, **rule: Any
    ) -> np.ndarray:
        return self.fitted.predict(
            table_of(columns), history and table_of(history), **{"protocol": "next", **rule}
        )


def assert_same(actual: np.ndarray, expected: np.ndarray, who: str) -> None:
    assert_allclose(
        actual, expected, atol=TOLERANCE, equal_nan=False, err_msg=f"{who} is predicted differently."
    )


def training_columns(extra_columns: tuple[str, ...]) -> dict[str, Any]:
    return simulated_columns([40] * 60, extra_columns, seed=0)


def simulated_columns(lengths: list[int], extra_columns: tuple[str, ...], seed: int) -> dict[str, Any]:
    """Students who learn, with steps of one or more answers, times, and items of one or two skills."""
    rng, count = np.random.default_rng(seed), sum(lengths)
    student = np.repeat(np.arange(len(lengths)), lengths)
    position = np.concatenate([np.arange(length) for length in lengths])
    item = rng.integers(12, size=count)
    step = position * 2 // 3
    logit = rng.normal(size=len(lengths))[student] + np.minimum(position / 20, 2) - item / 5
    return {
        "student": np.char.add("student-", student.astype(str)),
        "item": np.char.add("item-", item.astype(str)),
        "skill": np.array(["add", "carry", "add~~carry", "round"])[item % 4],
        "correct": (rng.logistic(size=count) < logit).astype(int),
        "step": step,
        "time": 1.7e9 + 3600.5 * step + 20.0 * step**1.5 // 1,
        **{name: rng.integers(3, size=count) for name in extra_columns},
    }


def table_of(columns: dict[str, Any]) -> Responses:
    roles = {name: columns[name] for name in ("student", "item", "skill", "correct", "step", "time")}
    others = {name: column for name, column in columns.items() if name not in roles}
    return from_arrays(**roles, columns=others)
