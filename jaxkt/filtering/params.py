"""Parameters, declared once with their constraint, prior, fixed mask and id axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxkt.errors import InputError
from jaxkt.filtering.constraints import Constraint, Real

ITEM, SKILL = "item", "skill"


@dataclass(frozen=True)
class Param:
    """The declaration of one parameter.

    Attributes:
        value: its starting value in natural units; with an `axis`, that of one id.
        prior_sd: the width of a Gaussian prior around the starting value, on the unconstrained scale.
        fixed: true, or a mask, where the starting value must stay.
        axis: `"item"`, `"skill"` or one of the filter's `classes`, for one value an id. The filter is handed
            the value of the current answer's id, and for several skills their mean.
        separate: hand over one value for each of the answer's skills, not their mean.
        jitter: the sd of noise added at the start, on the unconstrained scale, to break symmetry.
        labels: names for the entries of a vector, shown in place of the parameter's own.
    """

    value: Any = field(compare=False)
    constraint: Constraint = field(default_factory=Real)
    prior_sd: float | None = None
    fixed: Any = field(default=False, compare=False)
    axis: str | None = None
    separate: bool = False
    jitter: float = 0.0
    labels: tuple[str, ...] = ()


class Layout(NamedTuple):
    """The part of a parameter set that compiled code depends on."""

    tree: Any
    names: tuple[str, ...]
    specs: tuple[Param, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Params:
    """Values in natural units. One with an axis has a row for each id, and a last one for unseen ids."""

    values: tuple[Any, ...]
    layout: Layout = field(metadata={"static": True})

    def with_values(self, values: Sequence[Any]) -> Self:
        return replace(self, values=tuple(values))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Space:
    """The unconstrained space that fitters search. A point in it is a tuple of arrays, called `raw`."""

    start: Params
    fixed: tuple[Any, ...]
    centre: tuple[Any, ...]

    @classmethod
    def declared(cls, declaration: Any, sizes: Mapping[str, int]) -> Self:
        """From a pytree of `Param`s and plain arrays, given the number of ids on each axis."""
        leaves, tree = jax.tree.flatten_with_path(declaration)
        names = tuple(_name(path) for path, _ in leaves)
        specs = tuple(leaf if isinstance(leaf, Param) else Param(leaf) for _, leaf in leaves)
        values = [_tiled(name, spec, sizes) for name, spec in zip(names, specs, strict=True)]
        fixed = [np.broadcast_to(spec.fixed, v.shape) for spec, v in zip(specs, values, strict=True)]
        centre = [spec.constraint.unconstrain(v) for spec, v in zip(specs, values, strict=True)]
        start = Params(_float32(values), Layout(tree, names, specs))
        return cls(start, tuple(fixed), _float32(centre))

    @property
    def specs(self) -> tuple[Param, ...]:
        return self.start.layout.specs

    def first_point(self, seed: int) -> tuple[np.ndarray, ...]:
        rng = np.random.default_rng(seed)
        pairs = zip(self.specs, self.centre, strict=True)
        return _float32([centre + rng.normal(0, spec.jitter, centre.shape) for spec, centre in pairs])

    def params(self, raw: Sequence[Any]) -> Params:
        return self.start.with_values(
            [
                point.__array_namespace__().where(fixed, start, spec.constraint.constrain(point))
                for spec, point, fixed, start in zip(
                    self.specs, raw, self.fixed, self.start.values, strict=True
                )
            ]
        )

    def penalty(self, raw: Sequence[Any]) -> Any:
        """The negative log prior, up to a constant."""
        return sum(
            0.5 * (((point - centre) / spec.prior_sd) ** 2).sum()
            for spec, point, centre in zip(self.specs, raw, self.centre, strict=True)
            if spec.prior_sd is not None
        )

    def fitted(self, raw: Sequence[Any]) -> Params:
        """The final parameters, in which unseen ids get the mean of the fitted ones."""
        params = self.params([np.asarray(point) for point in raw])
        for spec, value in zip(self.specs, params.values, strict=True):
            if spec.axis is not None and len(value) > 1:
                value[-1] = value[:-1].mean(axis=0, dtype=np.float64)
        return params


def _name(path: Sequence[Any]) -> str:
    return jax.tree_util.keystr(tuple(path), simple=True, separator=".").removesuffix(".value")


def _tiled(name: str, spec: Param, sizes: Mapping[str, int]) -> np.ndarray:
    value = np.asarray(spec.value, np.float64)
    if spec.axis is None:
        return value
    if spec.axis not in sizes:
        raise InputError(
            f"Parameter {name!r} has the axis {spec.axis!r}. Use one of {', '.join(sizes)}, "
            "or add it to the filter's `classes`."
        )
    return np.broadcast_to(value, (sizes[spec.axis] + 1, *value.shape))


def _float32(arrays: Sequence[Any]) -> tuple[np.ndarray, ...]:
    return tuple(np.array(array, np.float32) for array in arrays)
