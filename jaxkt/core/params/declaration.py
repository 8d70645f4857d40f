"""Parameters, declared once with their constraint, prior, fixed mask and id axis."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.core.params.constraints import Constraint, Interval, Positive, Real, SumBelow
from jaxkt.core.params.contents import contents
from jaxkt.core.params.distributions import constraint_under, is_traced, require_distribution
from jaxkt.core.params.modules import as_weights, is_module
from jaxkt.core.params.supports import as_constraint
from jaxkt.errors import InputError

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

ITEM = "item"
SKILL = "skill"
PREVIOUS_ITEM = "previous_item"  # a class: the student's previous item with the same skills
SHARED = ""  # the table of the parameters that have no axis
_NESTED = "nested:"


@dataclass(frozen=True)
class Param:
    """The declaration of one parameter.

    Attributes:
        value: its starting value in natural units; with an `axis`, that of one id. Of a Flax NNX module,
            each weight becomes a parameter with these settings, and the matrices' `prior_centre` is 0.
        constraint: its range: one from `jaxkt.beliefs`, or from `numpyro.distributions.constraints`.
        prior_sd: the width of a Gaussian prior around the starting value, on the unconstrained scale.
        prior_centre: where that prior is centred on the unconstrained scale, if not at the starting value.
        learned_prior: training by minibatches also estimates that width, starting from `prior_sd`.
        fixed: true, or a mask, where the starting value must stay.
        axis: `"item"`, `"skill"` or one of the filter's `classes`, for one value an id. The filter is handed
            the value of the current answer's id, and for several skills their mean. With `nested`, it may
            be a tuple of those, for one value for each set of ids that training meets together.
        nested: each skill has a value too. Those of the ids shrink to it, with the prior sd `nested_sd`,
            which is `prior_sd` by default. Unseen ids fall back on it.
        separate: hand over one value for each of the answer's skills, not their mean.
        jitter: the sd of noise added at the start, on the unconstrained scale, to break symmetry.
        explains: for weights on `Query.features`, the parameter by item that their product is added to.
        labels: names for the entries of a vector, shown in place of the parameter's own.
        optional: it is saved only where it differs from `value`, so models saved without it still open.
        entry: set by `entries`.
        prior: a NumPyro distribution over the value in natural units, in place of `prior_sd`. Each id has
            the same one. Its support is the constraint, unless a narrower one is given. A fit finds the
            posterior's mode on the unconstrained scale, where `Beta(a, b)` weighs as `a` successes and `b`
            failures do.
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
    entry: tuple[str, int] | None = None
    prior: "Distribution | None" = field(default=None, compare=False)
    prior_centre: float | None = None
    # Declarations are compared by this, as two distributions are never equal themselves.
    _prior_contents: Hashable = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if is_module(self.value):
            return  # each of its weights is checked in `with_module_weights`
        constraint = as_constraint(self.constraint)
        if self.prior is not None:
            self._require_one_prior()
            require_distribution(self.prior, np.shape(self.value), "a Param")
            constraint = constraint_under(self.prior, constraint, np.shape(self.value))
            object.__setattr__(self, "_prior_contents", contents(self.prior))
        object.__setattr__(self, "constraint", constraint)
        # These constraints move a start that is out of range into it. A prior's start is always checked.
        clips_start = self.prior is None and isinstance(constraint, Real | Positive | Interval | SumBelow)
        if not clips_start and not is_traced((self.value, self.prior)):
            self._require_valid_start()

    def _require_one_prior(self) -> None:
        if self.nested:
            raise InputError(
                "A nested Param shrinks to its skill's value, so it cannot have a prior distribution too. "
                "Under per_skill, one by item or class is nested. Give prior_sd and nested_sd instead."
            )
        if self.learned_prior:
            raise InputError(
                "learned_prior estimates a prior_sd, not a distribution. Give prior_sd, or leave it out."
            )
        if self.prior_sd is not None or self.nested_sd is not None:
            raise InputError("A Param has either a prior or a prior_sd or nested_sd. Leave one out.")

    def _require_valid_start(self) -> None:
        start = np.asarray(self.value, np.float64)
        too_few_axes = start.ndim < self.constraint.event_ndim
        if too_few_axes or not self.constraint.contains(start).all():
            of_prior = "" if self.prior is None else f" with a {type(self.prior).__name__} prior"
            raise InputError(
                f"The start {start.tolist()} of a Param{of_prior} must satisfy "
                f"{self.constraint.description}. Give a start inside that range."
            )
        self.constraint.require_fixable(np.asarray(self.fixed, bool) | np.zeros(start.shape, bool))

    def entries(self, name: str) -> dict[str, "Param"]:
        """This vector's entries as leaves of their own, under its `labels`.

        That lets a constraint tie together values that the equations use apart, such as guess and slip.
        The vector is saved under `name`.
        """
        return {label: replace(self, entry=(name, index)) for index, label in enumerate(self.labels)}

    @property
    def table(self) -> str:
        """Parameters with the same table have the same rows."""
        parts = self.axis if isinstance(self.axis, tuple) else (self.axis or SHARED,)
        return _NESTED + "\t".join(parts) if self.nested else parts[0]


def is_nested(table: str) -> bool:
    return table.startswith(_NESTED)


def parts_of(table: str) -> tuple[str, ...]:
    """The kinds of id that pick a row of `table`."""
    return tuple(table.removeprefix(_NESTED).split("\t")) if table else ()


def as_param(leaf: Any) -> Param:
    """A plain array counts as a parameter without a constraint, a prior or an axis."""
    return leaf if isinstance(leaf, Param) else Param(leaf)


def map_declared(change: Callable[[Param], Param], declaration: Any) -> Any:
    """What `init_params` gave, with each of its parameters changed."""
    return jax.tree.map(lambda leaf: change(as_param(leaf)), with_module_weights(declaration))


def with_module_weights(declaration: Any) -> Any:
    """The declaration, with a `Param` in place of each value in its modules."""

    def expanded(node: Any) -> Any:
        is_wrapped = isinstance(node, Param) and is_module(node.value)
        if not is_wrapped and not is_module(node):
            return node
        spec = as_param(node)
        weights, trained = as_weights(spec.value)
        values, tree = jax.tree.flatten(weights)
        specs = [_weight(spec, value, is_trained) for value, is_trained in zip(values, trained, strict=True)]
        return jax.tree.unflatten(tree, specs)

    return jax.tree.map(expanded, declaration, is_leaf=is_module)


def _weight(of_module: Param, value: Any, is_trained: bool) -> Param:
    if isinstance(value, Param):
        return value
    if not is_trained:
        return Param(
            value, fixed=True, axis=of_module.axis, nested=of_module.nested, separate=of_module.separate
        )
    # A matrix starts at random, so its start says nothing about where it belongs.
    is_matrix = np.ndim(value) > 1
    centre = 0.0 if is_matrix and of_module.prior_centre is None else of_module.prior_centre
    return replace(of_module, value=value, prior_centre=centre)
