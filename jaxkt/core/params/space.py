"""The unconstrained space of a model's parameters, with their prior."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.core.params.constraints import AnyArray, Constraint, Fixed, Real
from jaxkt.core.params.declaration import Param
from jaxkt.core.params.distributions import log_density_terms
from jaxkt.core.params.layout import FlatParams, Layout
from jaxkt.core.params.small_programs import small_program
from jaxkt.core.precision import as_floats, float_dtype


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Space:
    """The unconstrained space that fitters search. A point in it is a tuple of arrays, called `raw`.

    Each array has the shape of its parameter. `params` and `penalty` are for compiled code. Outside it, each
    of their operations would compile a program, so use `host_params`, and a `Block` for derivatives.

    Attributes:
        start: the starting values, in natural units.
        fixed: masks of the values that stay at their start. To know what a fitter can move, use `free`.
        centre, precision: of the Gaussian priors on `raw`. Where the precision is 0 there is none, and
            the parameter's NumPyro distribution counts in its place, if it declares one.
    """

    start: FlatParams
    fixed: tuple[Any, ...]
    centre: tuple[Any, ...]
    precision: tuple[Any, ...]

    @classmethod
    def declared(cls, layout: Layout, rows: Mapping[str, int], skills: int) -> Self:
        """`rows` has the length of each table."""
        start = declared_start(layout, rows)
        fixed, precision = [], []
        for spec, value in zip(layout.specs, start.values, strict=True):
            fixed.append(np.full(value.shape, spec.fixed, bool))
            precision.append(np.full(value.shape, _precision(spec.prior_sd)))
            if spec.nested:
                precision[-1][: -skills - 1] = _precision(spec.nested_sd)
        centre = _mapped_on_host("unconstrain", start, fixed, start.values)
        for spec, values in zip(layout.specs, centre, strict=True):
            if spec.prior_centre is not None:
                values[...] = spec.prior_centre
        return cls(start, tuple(fixed), centre, as_floats(precision))

    @property
    def specs(self) -> tuple[Param, ...]:
        return self.start.layout.specs

    @property
    def free(self) -> tuple[Any, ...]:
        """Masks of the entries of `raw` that move a value.

        They leave out what is fixed, and what a constraint determines, such as the last entry of a simplex.
        """
        return tuple(spec.constraint.free(fixed) for spec, fixed in self.each(self.fixed))

    def each(self, *columns: Sequence[Any]) -> Iterator[Any]:
        """Each parameter's declaration, with its item of each of `columns`."""
        return zip(self.specs, *columns, strict=True)

    def params(self, raw: Sequence[AnyArray]) -> FlatParams:
        """The parameters at a point, in natural units."""
        return self.start.with_values([self.value(index, part) for index, part in enumerate(raw)])

    def value(self, index: int, raw: AnyArray) -> Array:
        """The parameter at `index` in natural units. `raw` may have further leading axes, as of draws."""
        fixed = self.fixed_values(index)
        value = self.specs[index].constraint.constrain(jnp.asarray(raw), fixed)
        return jnp.where(fixed.mask, fixed.values, value)

    def raw(self, values: Sequence[AnyArray]) -> tuple[Array, ...]:
        """The point that has these values in natural units."""
        return tuple(
            spec.constraint.unconstrain(jnp.asarray(value), self.fixed_values(index))
            for index, (spec, value) in enumerate(self.each(values))
        )

    def penalty(self, raw: Sequence[AnyArray]) -> Array:
        """The negative log density of the prior on the unconstrained space, up to a constant."""
        terms = [self.row_penalties(index, part).sum() for index, part in enumerate(raw)]
        return sum(terms, jnp.zeros(()))

    def row_penalties(self, index: int, raw: AnyArray) -> Array:
        """`[rows]`: the penalty of the parameter at `index`. One without an axis counts as one row."""
        spec = self.specs[index]
        penalties = jnp.zeros(len(raw) if spec.table else 1)
        if spec.prior is not None:
            counted = ~self.fixed[index] & (self.precision[index] == 0)
            terms = log_density_terms(
                spec.prior, spec.constraint, jnp.asarray(raw), self.fixed_values(index), counted
            )
            penalties -= sum(_sum_by_row(spec, part) for part in terms)
        precision = jnp.where(spec.constraint.free(self.fixed[index]), self.precision[index], 0)
        return penalties + _sum_by_row(spec, 0.5 * precision * (raw - self.centre[index]) ** 2)

    def host_params(self, raw: Sequence[AnyArray]) -> FlatParams:
        """`params`, as NumPy arrays."""
        values = _mapped_on_host("constrain", self.start, self.fixed, raw)
        triples = zip(self.fixed, self.start.values, values, strict=True)
        return self.start.with_values([np.where(fixed, start, value) for fixed, start, value in triples])

    def host_raw(self, values: Sequence[AnyArray]) -> tuple[np.ndarray, ...]:
        """`raw`, as NumPy arrays."""
        return _mapped_on_host("unconstrain", self.start, self.fixed, values)

    def first_point(self, seed: int, jitter: float = 0.0) -> tuple[np.ndarray, ...]:
        """The start, with each parameter's own jitter, or `jitter` if that is more."""
        rng = np.random.default_rng(seed)
        raw = []
        for spec, start in self.each(self.host_raw(self.start.values)):
            sd = max(spec.jitter, jitter)
            raw.append(start + rng.normal(0, sd, start.shape) if sd else start)
        return as_floats(raw)

    def fitted(self, raw: Sequence[AnyArray]) -> FlatParams:
        """The parameters of a fit that ends at `raw`."""
        return with_fallback_rows(self.host_params(raw))

    def fixed_values(self, index: int) -> Fixed:
        return Fixed(self.fixed[index], self.start.values[index])


def with_fallback_rows(params: FlatParams) -> FlatParams:
    """`params`, in which unseen ids get the mean of the fitted ones."""
    values = as_floats(params.values)
    for spec, value in zip(params.layout.specs, values, strict=True):
        if spec.table and len(value) > 1:
            value[-1] = value[:-1].mean(axis=0, dtype=np.float64)
    return params.with_values(values)


def declared_start(layout: Layout, rows: Mapping[str, int]) -> FlatParams:
    """The declared values, repeated for the `rows` of each table."""
    values = [np.broadcast_to(spec.value, declared_shape(spec, rows)) for spec in layout.specs]
    return FlatParams(as_floats(values), layout)


def optional_starts(layout: Layout, rows: Mapping[str, int]) -> dict[str, np.ndarray]:
    """The declared values of the `optional` parameters alone, as a module's are slow to compute."""
    return {
        name: np.full(declared_shape(spec, rows), spec.value, float_dtype())
        for name, spec in zip(layout.names, layout.specs, strict=True)
        if spec.optional
    }


def declared_shape(spec: Param, rows: Mapping[str, int]) -> tuple[int, ...]:
    leading = (rows[spec.table],) if spec.table else ()
    return (*leading, *np.shape(spec.value))


def _precision(sd: float | None) -> float:
    return sd**-2 if sd else 0.0


def _sum_by_row(spec: Param, terms: Array) -> Array:
    return terms.sum(axis=tuple(range(1, terms.ndim))) if spec.table else terms.sum()[None]


def _mapped_on_host(
    method: Literal["constrain", "unconstrain"],
    start: FlatParams,
    masks: Sequence[np.ndarray],
    arrays: Sequence[AnyArray],
) -> tuple[np.ndarray, ...]:
    """Each array after that method of its constraint. Those without one stay out of the compiled program."""
    results = list(as_floats(arrays))
    specs = start.layout.specs
    indices = [index for index, spec in enumerate(specs) if spec.constraint != Real()]
    if indices:
        maps = tuple((specs[index].constraint, method) for index in indices)
        fixed = [Fixed(masks[index], start.values[index]) for index in indices]
        mapped = _mapped(maps, [results[index] for index in indices], fixed)
        for index, array in zip(indices, mapped, strict=True):
            results[index] = np.array(array)
    return tuple(results)


@small_program
def _mapped(
    maps: Sequence[tuple[Constraint, str]], arrays: Sequence[Array], fixed: Sequence[Fixed]
) -> list[Array]:
    results = []
    for (constraint, method), array, its_fixed in zip(maps, arrays, fixed, strict=True):
        results.append(getattr(constraint, method)(array, its_fixed))
    return results
