"""The answers' likelihood with the students' states summed out, as a JAX function of the parameters."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.packing.answer_matrix import AnswerMatrix
from jaxkt.batching.packing.chains import Chains
from jaxkt.batching.packing.lanes import CELLS_A_BATCH, gather, pack
from jaxkt.batching.runs import cells_a_batch
from jaxkt.core.combinators.per_skill import chain_of
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.inference.likelihood import lane_log_likelihoods
from jaxkt.core.inference.marginal import Sheet, marginal_log_likelihoods, response_curves
from jaxkt.core.interface import Filter
from jaxkt.core.params.layout import FlatParams
from jaxkt.fitting.information.static_model import count_points, has_marginal_form

Part = TypeVar("Part", bound=Events | Sheet)


def histories(
    coding: Coding, params: FlatParams, events: Events, most_cells: int = CELLS_A_BATCH
) -> tuple[Filter, list[Events]]:
    """The filter to scan and its batches. Where skills are independent, each is a history of its own."""
    model = chain_of(coding.model) or coding.model
    if model is not coding.model:
        chains = Chains.of(events)
        events = gather(chains.events, chains.order)
    cells = min(cells_a_batch(model, params, coding.lookup, events), most_cells)
    # These are scanned thousands of times, so a tight fit counts for more than reusing compiled code.
    return model, [batch.events for batch in pack(events, cells, fewest_steps=1)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Likelihood:
    """A model with its answers.

    Attributes:
        stacks: batches of one shape, along a first axis. For a static model they are sheets.
        questions: those of the sheets; None for batches.
    """

    model: Filter = field(metadata={"static": True})
    lookup: Lookup
    stacks: list[Events] | list[Sheet]
    questions: Events | None = None

    @classmethod
    def of(cls, coding: Coding, params: FlatParams, events: Events) -> Self:
        if has_marginal_form(coding, params):
            matrix = AnswerMatrix.of(coding, [events])
            sheets = matrix.sheets(count_points(coding.model, params))
            return cls(coding.model, coding.lookup, _stacked(sheets), matrix.questions)
        model, batches = histories(coding, params, events)
        return cls(model, coding.lookup, _stacked(batches))

    def log_terms(self, params: FlatParams) -> Array:
        """The log-likelihood in many terms, as float32 would round their sum too coarsely."""
        if self.questions is None:
            of_part = partial(lane_log_likelihoods, self.model, params, self.lookup)
        else:
            _, curves = response_curves(self.model, params, self.lookup, self.questions)
            of_part = partial(marginal_log_likelihoods, curves)
        return jnp.concatenate([_over_stack(of_part, stack) for stack in self.stacks])


def _stacked(parts: Iterable[Part]) -> list[Part]:
    alike = defaultdict(list)
    for part in parts:
        alike[tuple(leaf.shape for leaf in jax.tree.leaves(part))].append(part)
    return [jax.tree.map(lambda *leaves: np.stack(leaves), *group) for group in alike.values()]


def _over_stack(of_part: Callable[..., Array], stack: Events | Sheet) -> Array:
    """A gradient keeps the intermediate values of only one part at a time."""
    if len(jax.tree.leaves(stack)[0]) == 1:
        return of_part(jax.tree.map(lambda leaf: leaf[0], stack))
    return jax.lax.map(jax.checkpoint(of_part), stack).ravel()
