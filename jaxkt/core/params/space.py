"""The unconstrained space of a model's parameters, with their prior."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from jaxkt.core.params.declaration import Param
from jaxkt.core.params.layout import FlatParams, Layout
from jaxkt.core.precision import as_floats


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Space:
    """The unconstrained space that fitters search. A point in it is a tuple of arrays, called `raw`.

    Attributes:
        held: the values that are fixed, and NaN for those that are free.
        centre, precision: of the Gaussian prior.
    """

    start: FlatParams
    held: tuple[Any, ...]
    centre: tuple[Any, ...]
    precision: tuple[Any, ...]

    @classmethod
    def declared(cls, layout: Layout, rows: Mapping[str, int], skills: int) -> Self:
        """`rows` has the length of each table."""
        values, held, centre, precision = [], [], [], []
        for spec in layout.specs:
            shape = (*([rows[spec.table]] if spec.table else []), *np.shape(spec.value))
            values.append(np.broadcast_to(np.asarray(spec.value, np.float64), shape))
            held.append(np.where(spec.fixed, values[-1], np.nan))
            centre.append(spec.constraint.unconstrain(values[-1], held[-1]))
            precision.append(np.full(shape, _precision(spec.prior_sd)))
            if spec.nested:
                precision[-1][: -skills - 1] = _precision(spec.nested_sd)
        return cls(
            FlatParams(as_floats(values), layout), as_floats(held), as_floats(centre), as_floats(precision)
        )

    @property
    def specs(self) -> tuple[Param, ...]:
        return self.start.layout.specs

    def each(self, *columns: Sequence[Any]) -> Iterator[Any]:
        return zip(self.specs, *columns, strict=True)

    def first_point(self, seed: int, jitter: float = 0.0) -> tuple[np.ndarray, ...]:
        """The start, with each parameter's own jitter, or `jitter` if that is more."""
        rng, raw = np.random.default_rng(seed), []
        for spec, value, held in self.each(self.start.values, self.held):
            noise = max(spec.jitter, jitter)
            raw.append(spec.constraint.unconstrain(value.astype(np.float64), held))
            raw[-1] = raw[-1] + (rng.normal(0, noise, value.shape) if noise else 0)
        return as_floats(raw)

    def params(self, raw: Sequence[Any]) -> FlatParams:
        return self.start.with_values([natural(*parts) for parts in self.each(raw, self.held)])

    def penalty(self, raw: Sequence[Any]) -> Any:
        """The negative log prior, up to a constant."""
        terms = (
            0.5 * (precision * (point - centre) ** 2).sum()
            for spec, point, centre, precision in self.each(raw, self.centre, self.precision)
            if spec.prior_sd or spec.nested_sd
        )
        return sum(terms, 0.0)

    def fitted(self, raw: Sequence[Any]) -> FlatParams:
        """The final parameters, in which unseen ids get the mean of the fitted ones."""
        values = as_floats(self.params([np.asarray(point) for point in raw]).values)
        for spec, value in self.each(values):
            if spec.table and len(value) > 1:
                value[-1] = value[:-1].mean(axis=0, dtype=np.float64)
        return self.start.with_values(values)


def natural(spec: Param, raw: Any, held: Any) -> Any:
    xp = raw.__array_namespace__()
    return xp.where(xp.isnan(held), spec.constraint.constrain(raw, held), held)


def _precision(sd: float | None) -> float:
    return sd**-2 if sd else 0.0
