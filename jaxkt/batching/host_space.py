"""The unconstrained space in NumPy arrays: declaring it, and mapping points to and from it on the host."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from jax import Array

from jaxkt.batching.jit import small_program
from jaxkt.core.params.constraints import AnyArray, Constraint, Fixed, Real
from jaxkt.core.params.declaration import Param
from jaxkt.core.params.layout import FlatParams, Layout
from jaxkt.core.params.space import Space
from jaxkt.core.precision import as_floats, float_dtype


def declared_space(layout: Layout, rows: Mapping[str, int], skills: int) -> Space:
    """`rows` has the length of each table."""
    start = declared_start(layout, rows)
    fixed, precision = [], []
    for spec, value in zip(layout.specs, start.values, strict=True):
        fixed.append(np.full(value.shape, spec.fixed, bool))
        precision.append(np.full(value.shape, _precision(spec.prior_sd)))
        if spec.nested:
            precision[-1][: -skills - 1] = _precision(spec.nested_sd or spec.prior_sd)
    centre = _mapped_on_host("unconstrain", start, fixed, start.values)
    for spec, values in zip(layout.specs, centre, strict=True):
        if spec.prior_centre is not None:
            values[...] = spec.prior_centre
    return Space(start, tuple(fixed), centre, as_floats(precision))


def host_params(space: Space, raw: Sequence[AnyArray]) -> FlatParams:
    """`space.params`, as NumPy arrays."""
    values = _mapped_on_host("constrain", space.start, space.fixed, raw)
    triples = zip(space.fixed, space.start.values, values, strict=True)
    return space.start.with_values([np.where(fixed, start, value) for fixed, start, value in triples])


def host_raw(space: Space, values: Sequence[AnyArray]) -> tuple[np.ndarray, ...]:
    """`space.raw`, as NumPy arrays."""
    return _mapped_on_host("unconstrain", space.start, space.fixed, values)


def first_point(space: Space, seed: int, jitter: float = 0.0) -> tuple[np.ndarray, ...]:
    """The start, with each parameter's own jitter, or `jitter` if that is more."""
    rng = np.random.default_rng(seed)
    raw = []
    for spec, start in space.each(host_raw(space, space.start.values)):
        sd = max(spec.jitter, jitter)
        raw.append(start + rng.normal(0, sd, start.shape) if sd else start)
    return as_floats(raw)


def final_params(space: Space, raw: Sequence[AnyArray]) -> FlatParams:
    """The parameters of a fit that ends at `raw`."""
    return with_fallback_rows(host_params(space, raw))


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
