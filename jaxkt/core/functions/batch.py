"""Students' answers as one pytree, and the check that parameters fit it."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxkt.core.combinators.ensemble import Ensemble
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.interface import Filter, Params, require_filter
from jaxkt.core.params.declaration import PREVIOUS_ITEM
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.params.space import Space
from jaxkt.core.params.user_params import checked_params
from jaxkt.data.bank import ItemBank
from jaxkt.data.responses import BLANK
from jaxkt.errors import InputError

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Declared(ABC):
    """What follows from the ids of a batch. It is no array, so compiled code takes it as a constant."""

    @property
    @abstractmethod
    def bank(self) -> ItemBank:
        """The items and skills that have parameters, in the order of their rows."""

    @property
    @abstractmethod
    def skills(self) -> list[Any]:
        """The id of each skill that a state has a row for, whether or not it has parameters."""

    @abstractmethod
    def space(self, tracer: Filter) -> Space:
        """The parameters that `tracer` declares for these ids, with its anchors held."""

    @abstractmethod
    def parents(self, tracer: Filter) -> Mapping[str, tuple[np.ndarray, np.ndarray]]:
        """For each nested table, the `[rows, skills]` rows and weights of the skills that it shrinks to."""

    @abstractmethod
    def param_ids(self, name: str) -> Any:
        """See `Batch.param_ids`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Batch:
    """Answers, in the order of the table that `encode` was given. It is a pytree.

    Attributes:
        correct: each outcome, as a float. NaN is blank: that answer is predicted, and leaves no mark.
        controls: each answer's values in the filter's `controls` columns.
        student: the place of each answer's student in results that have one entry a student.
        n_students: how many those are.
    """

    correct: Float[Array, " answers"]
    controls: Float[Array, "answers controls"]
    student: Int[Array, " answers"]
    questions: Events  # all else that is known of each answer
    earlier_in_skill: Int[Array, " answers"] | None  # for filters with the class `previous_item`
    lanes: Int[Array, "windows steps lanes"]  # the answer in each cell of the scan; -1 is padding
    cell: Int[Array, " answers"]  # the inverse, as a place in the flattened lanes
    first_answer: Int[Array, " students"]
    item_combination: Int[Array, " items"]
    lookup: Lookup
    n_students: int = field(metadata={"static": True})
    declared: Declared = field(metadata={"static": True})

    def __repr__(self) -> str:
        return f"<Batch of {self.cell.shape[-1]:,} answers by {self.n_students:,} students>"

    @property
    def item(self) -> Int[Array, " answers"]:
        """Each answer's item, as its place in `item_ids`. An item that training never met is past the end."""
        return self.questions.item

    @property
    def item_ids(self) -> list[Any]:
        """The ids of the items that have parameters. `step` and `predict` take places in this list."""
        return self.declared.bank.items.ids.tolist()

    @property
    def skill_ids(self) -> list[Any]:
        """The ids of the skills, in the order of a state's rows."""
        return self.declared.skills

    def param_ids(self, name: str) -> Any:
        """A table with the ids that each row of the parameter `name` belongs to."""
        return self.declared.param_ids(name)

    def replace(self, *, correct: ArrayLike | None = None, controls: ArrayLike | None = None) -> Batch:
        """The same questions, with other outcomes or controls. An outcome may lie between 0 and 1."""
        changes: dict[str, Any] = {}
        for name, given in {"correct": correct, "controls": controls}.items():
            if given is None:
                continue
            changes[name], expected = jnp.asarray(given, float), getattr(self, name).shape
            if changes[name].shape != expected:
                raise InputError(
                    f"The batch's {name} has shape {expected}, not {changes[name].shape}. "
                    "For several versions of a batch, call replace inside jax.vmap."
                )
        if correct is not None and not isinstance(changes["correct"], jax.core.Tracer):
            _require_outcomes(np.asarray(changes["correct"]))
        return dataclasses.replace(self, **changes)

    def events(self) -> Events:
        """The answers as the driver takes them."""
        correct = jnp.asarray(self.correct, float)
        known = ~jnp.isnan(correct)
        events = self.questions._replace(correct=jnp.where(known, correct, BLANK), controls=self.controls)
        events = jax.tree.map(jnp.asarray, events)
        if self.earlier_in_skill is None:
            return events
        earlier = _skipping_blanks(jnp.asarray(self.earlier_in_skill), known)
        previous_item = jnp.where(earlier >= 0, events.item[earlier], len(self.item_combination))
        return events._replace(classes={**events.classes, PREVIOUS_ITEM: previous_item})


def _require_outcomes(correct: np.ndarray) -> None:
    """A finite difference may step a little past 0 or 1."""
    if (far := np.abs(correct - 0.5) >= 1).any():
        raise InputError(
            f"An outcome lies between 0 and 1, or is NaN for a blank, unlike {correct[far][0]:g}."
        )


def _skipping_blanks(earlier: Array, known: Array) -> Array:
    """Follow each answer's link to an earlier one, until that has an outcome or there is none."""

    def at_blank(links: Array) -> Array:
        return (links >= 0) & ~known[links]

    return jax.lax.while_loop(
        lambda links: at_blank(links).any(),
        lambda links: jnp.where(at_blank(links), links[links], links),
        earlier,
    )


def require_filter_and_batch(tracer: object, batch: object) -> None:
    require_filter(tracer, "jaxkt.core")
    if not isinstance(batch, Batch):
        raise InputError(f"Expected a batch, not a {type(batch).__name__}. Make one with core.encode.")


def flat_params(tracer: Filter, params: Params, batch: Batch) -> FlatParams:
    """A user's pytree of parameters, checked against what `tracer` declares for the ids of `batch`."""
    require_filter_and_batch(tracer, batch)
    draws = tuple(tracer.draws * drawn for drawn in tracer.drawn) if isinstance(tracer, Ensemble) else ()
    return checked_params(batch.declared.space(tracer).start, params, draws)
