"""New values for a fitted model's parameters, and what still holds of its fit afterwards."""

from dataclasses import replace

import jax
import numpy as np

from jaxkt.analysis.parameters.estimates import NO_COVARIANCE, Estimates, has_item_rows
from jaxkt.core.interface import Params
from jaxkt.core.params.declaration import ITEM, SHARED
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.user_params import REMEDY, checked_params, leaves_of
from jaxkt.core.precision import as_floats, float_dtype
from jaxkt.errors import InputError
from jaxkt.fitting.given_values import with_derived


def with_params(estimates: Estimates, params: Params) -> Estimates:
    """With the values of a user's pytree. If none has changed, the result is `estimates` itself."""
    given = _checked(estimates.params, params)
    before = as_floats(estimates.params.values)
    changed = [new != old for new, old in zip(given.values, before, strict=True)]
    if not any(mask.any() for mask in changed):
        return estimates
    _require_in_range(given, changed)

    coding, layout = estimates.coding, given.layout
    errors = {}
    changed_items = np.zeros(coding.sizes[ITEM], bool)
    shared_changed = False
    for name, spec, mask in zip(layout.names, layout.specs, changed, strict=True):
        if name in estimates.errors:
            errors[name] = np.where(mask, np.nan, estimates.errors[name])
        if has_item_rows(spec.table):
            changed_items |= mask.reshape(len(mask), -1).any(axis=1)[: len(changed_items)]
        shared_changed |= spec.table == SHARED and bool(mask.any())

    # The errors of an item's derived values, such as its difficulty, rest on the shared parameters too.
    item_covariance = NO_COVARIANCE
    if estimates.item_covariance.size and not shared_changed:
        item_covariance = np.where(changed_items[:, None, None], np.nan, estimates.item_covariance)
    miskeyed = {
        item: slope
        for item, slope in estimates.miskeyed.items()
        if not changed_items[coding.axes[ITEM].code(item)]
    }
    return replace(
        estimates,
        params=with_derived(coding.model, given),
        errors=errors,
        item_covariance=item_covariance,
        miskeyed=miskeyed,
    )


def _checked(current: FlatParams, params: Params) -> FlatParams:
    """A copy of `params` on the host, if it is laid out as `current` and holds finite numbers."""
    layout = current.layout
    arrays = [
        _finite_array(leaf.name, given)
        for leaf, given in zip(layout.leaves, leaves_of(layout, params), strict=True)
    ]
    checked = checked_params(current, jax.tree.unflatten(layout.tree, arrays))
    return checked.with_values(as_floats(checked.values))


def _finite_array(name: str, given: object) -> np.ndarray:
    if isinstance(given, jax.core.Tracer):
        raise InputError(
            f"The parameter {name!r} is being traced, but a fitted model holds actual numbers. "
            "Under jit, vmap or grad, use the functions of jaxkt.core."
        )
    try:
        # A value that is too large for float32 becomes infinite, which is reported below.
        with np.errstate(over="ignore"):
            array = np.asarray(given).astype(float_dtype(), casting="same_kind")
    except (ValueError, TypeError) as error:
        raise InputError(f"The parameter {name!r} must be an array of real numbers. {REMEDY}") from error
    if not np.isfinite(array).all():
        index = _first(~np.isfinite(array))
        raise InputError(f"The parameter {_entry(name, index)} is {array[index]}. Give a finite number.")
    return array


def _require_in_range(params: FlatParams, changed: list[np.ndarray]) -> None:
    """Values that are as the model had them pass, as a fixed one may lie on the edge of an open range."""
    layout = params.layout
    outside = [
        mask & ~spec.constraint.contains(value)
        for spec, value, mask in zip(layout.specs, params.values, changed, strict=True)
    ]
    masks = layout.tree.flatten_up_to(layout.unflatten(outside))
    values = layout.tree.flatten_up_to(params.tree())
    for leaf, mask, value in zip(layout.leaves, masks, values, strict=True):
        if mask.any():
            index = _first(mask)
            spec = layout.specs[leaf.place]
            subject = " and ".join(spec.labels) if leaf.entry is not None else "it"
            raise InputError(
                f"The parameter {_entry(leaf.name, index)} is {value[index]:g}, outside its range: "
                f"{subject} must satisfy {spec.constraint.description}."
            )


def _first(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(np.argwhere(mask)[0].tolist())


def _entry(name: str, index: tuple[int, ...]) -> str:
    return f"{name!r} at {list(index)}" if index else repr(name)
