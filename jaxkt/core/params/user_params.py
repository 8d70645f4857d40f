"""A user's pytree of parameters, checked against what the model declared."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxkt.core.interface import Params
from jaxkt.core.params.layout import FlatParams, Layout, path_name
from jaxkt.errors import InputError

REMEDY = "Start from the model's params or from core.init, and change their values only."


def checked_params(declared: FlatParams, params: Params, draws: tuple[int, ...] = ()) -> FlatParams:
    """`params`, flattened like `declared`. A value of the shape of one row holds for every row.

    Args:
        draws: for each leaf, the length of a last axis of draws, or 0 if it has none.
    """
    layout = declared.layout
    arrays = []
    for index, given in enumerate(leaves_of(layout, params)):
        name, place, entry = layout.leaves[index]
        shape, row_shape = declared.values[place].shape, np.shape(layout.specs[place].value)
        if entry is not None:
            shape, row_shape = shape[:-1], ()
        if draws and draws[index]:
            shape, row_shape = (*shape, draws[index]), (*row_shape, draws[index])
        array = jnp.asarray(given, float)
        if array.shape not in (shape, row_shape):
            for_all = f", or {row_shape} for one value in all of its rows" if row_shape != shape else ""
            raise InputError(
                f"The parameter {name!r} must have the shape {shape}{for_all}, not {array.shape}. {REMEDY} "
                "For stacked parameters, use jax.vmap."
            )
        arrays.append(jnp.broadcast_to(array, shape))
    return declared.with_values(layout.flatten(jax.tree.unflatten(layout.tree, arrays)))


def leaves_of(layout: Layout, params: Params) -> list[Any]:
    """What `params` holds for each leaf of the layout."""
    try:
        return layout.tree.flatten_up_to(params)
    except (ValueError, TypeError) as error:
        raise InputError(f"{_misfit(layout, params)} {REMEDY}") from error


def _misfit(layout: Layout, params: Params) -> str:
    """How the structure of `params` differs from the declared one."""
    declared = [leaf.name for leaf in layout.leaves]
    given = [path_name(path) for path, _ in jax.tree.leaves_with_path(params)]
    if given == [""]:
        return f"The parameters must be a pytree, not a {type(params).__name__}."
    # A parameter that is given as a list has a leaf for each of its numbers.
    missing = [name for name in declared if not any(_is_under(path, name) for path in given)]
    unknown = [path for path in given if not any(_is_under(path, name) for name in declared)]
    problems = []
    if missing:
        problems.append(f"The parameter {missing[0]!r} is missing.")
    if unknown:
        problems.append(f"The model has no parameter {unknown[0]!r}.")
    return " ".join(problems) or "The parameters are not in the containers that the model declared."


def _is_under(path: str, name: str) -> bool:
    return path == name or path.startswith(f"{name}.")
