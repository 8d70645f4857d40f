"""Parameters, declared once with their constraint, prior, fixed mask and id axis."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxkt.core.params.constraints import Constraint, Real

ITEM, SKILL = "item", "skill"
PREVIOUS_ITEM = "previous_item"  # a class: the student's previous item with the same skills
SHARED = ""  # the table of the parameters that have no axis
_NESTED = "nested:"


@dataclass(frozen=True)
class Param:
    """The declaration of one parameter.

    Attributes:
        value: its starting value in natural units; with an `axis`, that of one id.
        prior_sd: the width of a Gaussian prior around the starting value, on the unconstrained scale.
        learned_prior: training by minibatches also estimates that width, starting from `prior_sd`.
        fixed: true, or a mask, where the starting value must stay.
        axis: `"item"`, `"skill"` or one of the filter's `classes`, for one value an id. The filter is handed
            the value of the current answer's id, and for several skills their mean. With `nested`, it may
            be a tuple of those, for one value for each set of ids that training meets together.
        nested: each skill has a value too. Those of the ids shrink to it, with the prior sd `nested_sd`,
            and unseen ids fall back on it.
        separate: hand over one value for each of the answer's skills, not their mean.
        jitter: the sd of noise added at the start, on the unconstrained scale, to break symmetry.
        explains: for weights on `Query.features`, the parameter by item that their product is added to.
        labels: names for the entries of a vector, shown in place of the parameter's own.
        optional: it is saved only where it differs from `value`, so models saved without it still open.
    """

    value: Any = field(compare=False)
    constraint: Constraint = field(default_factory=Real)
    prior_sd: float | None = None
    fixed: Any = field(default=False, compare=False)
    axis: str | tuple[str, ...] | None = None
    nested: bool = False
    nested_sd: float | None = None
    separate: bool = False
    jitter: float = 0.0
    labels: tuple[str, ...] = ()
    learned_prior: bool = False
    explains: str | None = None
    optional: bool = False

    @property
    def table(self) -> str:
        """Parameters with the same table have the same rows."""
        parts = (self.axis or SHARED,) if not isinstance(self.axis, tuple) else self.axis
        return _NESTED + "\t".join(parts) if self.nested else parts[0]


def is_nested(table: str) -> bool:
    return table.startswith(_NESTED)


def parts_of(table: str) -> tuple[str, ...]:
    """The kinds of id that pick a row of `table`."""
    return tuple(table.removeprefix(_NESTED).split("\t")) if table else ()


class Layout(NamedTuple):
    """The part of a parameter set that compiled code depends on."""

    tree: Any
    names: tuple[str, ...]
    specs: tuple[Param, ...]

    @classmethod
    def of(cls, declaration: Any) -> "Layout":
        """From a pytree of `Param`s and plain arrays."""
        leaves, tree = jax.tree.flatten_with_path(declaration)
        names = tuple(jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves)
        return cls(tree, names, tuple(leaf if isinstance(leaf, Param) else Param(leaf) for _, leaf in leaves))

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys(spec.table for spec in self.specs))

    def labels(self, index: int) -> Sequence[str]:
        """A name for each number that one row of a parameter holds."""
        name, spec = self.names[index], self.specs[index]
        return spec.labels or [f"{name}{list(at) or ''}" for at in np.ndindex(np.shape(spec.value))]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FlatParams:
    """Values in natural units.

    One with an axis has a row for each id, then if nested one for each skill, and a last one for unseen ids.
    """

    values: tuple[Any, ...]
    layout: Layout = field(metadata={"static": True})

    def with_values(self, values: Sequence[Any]) -> Self:
        return replace(self, values=tuple(values))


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
        return cls(FlatParams(float32(values), layout), float32(held), float32(centre), float32(precision))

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
        return float32(raw)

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
        values = float32(self.params([np.asarray(point) for point in raw]).values)
        for spec, value in self.each(values):
            if spec.table and len(value) > 1:
                value[-1] = value[:-1].mean(axis=0, dtype=np.float64)
        return self.start.with_values(values)


def natural(spec: Param, raw: Any, held: Any) -> Any:
    xp = raw.__array_namespace__()
    return xp.where(xp.isnan(held), spec.constraint.constrain(raw, held), held)


def float32(arrays: Sequence[Any]) -> tuple[np.ndarray, ...]:
    return tuple(np.array(array, np.float32) for array in arrays)


def _precision(sd: float | None) -> float:
    return sd**-2 if sd else 0.0
