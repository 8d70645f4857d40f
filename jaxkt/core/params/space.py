"""The unconstrained space of a model's parameters, with their prior."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxkt.core.params.constraints import AnyArray, Fixed
from jaxkt.core.params.declaration import Param
from jaxkt.core.params.distributions import log_density_terms
from jaxkt.core.params.layout import FlatParams


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Space:
    """The unconstrained space that fitters search. A point in it is a tuple of arrays, called `raw`.

    Each array has the shape of its parameter. `params` and `penalty` are for compiled code. Outside it, each
    of their operations would compile a program, so the host uses `batching.host_space`.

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

    def fixed_values(self, index: int) -> Fixed:
        return Fixed(self.fixed[index], self.start.values[index])


def _sum_by_row(spec: Param, terms: Array) -> Array:
    return terms.sum(axis=tuple(range(1, terms.ndim))) if spec.table else terms.sum()[None]
