"""Parameters by item that shrink towards their skills' values."""

from numpy.typing import ArrayLike

from jaxkt.core.params.constraints import Constraint, Real
from jaxkt.core.params.declaration import ITEM, Param

# A skill's value has a prior this many times as wide as that of an item around its skill.
SKILL_SD_RATIO = 2


def item_param(
    start: ArrayLike,
    shrink: bool,
    item_sd: float,
    constraint: Constraint | None = None,
    labels: tuple[str, ...] = (),
) -> Param:
    """One value an item. Without `shrink` it has no prior."""
    return Param(
        start,
        constraint or Real(),
        axis=ITEM,
        nested=True,
        prior_sd=SKILL_SD_RATIO * item_sd if shrink else None,
        nested_sd=item_sd if shrink else None,
        labels=labels,
    )
