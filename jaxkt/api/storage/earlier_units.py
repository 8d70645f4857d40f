"""Kalman tracers from releases that kept some values divided by their scale.

Those releases also saved a count of items among the parameters, by which their files are known.
"""

from jaxkt.core.params.layout import Layout
from jaxkt.documents import Saved
from jaxkt.models.kalman.scales import Scaled

ITEM_COUNT = "_trained_items"


def has_earlier_units(saved: Saved, layout: Layout) -> bool:
    names = [name.removeprefix("params/") for name in saved.arrays if name.startswith("params/")]
    return any(name.endswith(ITEM_COUNT) and name not in layout.names for name in names)


def in_current_units(saved: Saved, layout: Layout) -> Saved:
    """The priors stay as they are, since the unconstrained scale is the same."""
    arrays = {name: array for name, array in saved.arrays.items() if not name.endswith(ITEM_COUNT)}
    for name, spec in zip(layout.names, layout.specs, strict=True):
        if not isinstance(spec.constraint, Scaled):
            continue
        for key in arrays.keys() & {f"params/{name}", f"errors/{name}", f"draws/{name}"}:
            arrays[key] = arrays[key] * spec.constraint.scales_like(arrays[key])
    return Saved(saved.details, arrays)
