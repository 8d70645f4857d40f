"""The answers' likelihood with the students' states summed out, as a JAX function of the parameters."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxkt.batching.chains import Chains
from jaxkt.batching.coding import Coding
from jaxkt.batching.lanes import CELLS_A_BATCH, gather, pack
from jaxkt.batching.runs import cells_a_batch
from jaxkt.core.combinators.per_skill import chain_of
from jaxkt.core.driver import emit_logit, first_query, scan_lanes
from jaxkt.core.interface import Filter, log_loss
from jaxkt.core.lookup import Events, Inputs, Lookup, Packed, answer_params, look_up
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.parts import optional
from jaxkt.fitting.em.marginal import Matrix, population_of


def histories(
    coding: Coding, params: FlatParams, events: Events, most_cells: int = CELLS_A_BATCH
) -> tuple[Filter, list[Packed]]:
    """The filter to scan and its batches. Where skills are independent, each is a history of its own."""
    model = chain_of(coding.model) or coding.model
    if model is not coding.model:
        chains = Chains.of(events)
        events = gather(chains.events, chains.order)
    cells = min(cells_a_batch(model, params, coding.lookup, events), most_cells)
    # These are scanned thousands of times, so a tight fit counts for more than reusing compiled code.
    return model, list(pack(events, cells, fewest_steps=1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Likelihood:
    """Attributes:
    stacks: batches of one shape, along a first axis. With `questions`, they are matrices of answers.
    """

    model: Filter = field(metadata={"static": True})
    lookup: Lookup
    stacks: list[Any]
    questions: Events | None = None

    @classmethod
    def of(cls, coding: Coding, params: FlatParams, events: Events) -> "Likelihood":
        if optional(coding.model).is_static:
            matrix = Matrix.of(coding, [events], len(population_of(coding.model, params, coarse=True)[0]))
            if isinstance(matrix.sheets[0].right, np.ndarray):
                return cls(
                    coding.model,
                    coding.lookup,
                    _stacked(sheet[:2] for sheet in matrix.sheets),
                    matrix.questions,
                )
        model, batches = histories(coding, params, events)
        return cls(model, coding.lookup, _stacked(batch.events for batch in batches))

    def surprises(self, params: FlatParams) -> Array:
        """The negative log-likelihood in many parts, as float32 would round their sum too coarsely."""
        of_batch = self._scanned(params) if self.questions is None else self._marginal(params)
        return jnp.concatenate(
            [
                jax.lax.map(jax.checkpoint(of_batch), stack).ravel()
                if len(jax.tree.leaves(stack)[0]) > 1
                else of_batch(jax.tree.map(lambda leaf: leaf[0], stack))
                for stack in self.stacks
            ]
        )

    def _scanned(self, params: FlatParams) -> Any:
        def of_batch(events: Events) -> Array:
            logits = scan_lanes(self.model, emit_logit, params, self.lookup, events)[1]
            return jnp.where(events.correct >= 0, log_loss(logits, events.correct), 0).sum(axis=0)

        return of_batch

    def _marginal(self, params: FlatParams) -> Any:
        points, log_prior = optional(self.model).population(params.tree(), True)

        def emitted(inputs: Inputs) -> Array:
            return optional(self.model).emission(answer_params(params, inputs), points, first_query(inputs))

        assert self.questions is not None
        logits = jax.vmap(emitted)(look_up(params, self.lookup, self.questions))
        log_wrong, log_prior = -jax.nn.softplus(logits), jax.nn.log_softmax(log_prior)

        def of_sheet(sheet: tuple[Array, Array | None]) -> Array:
            right, asked = sheet
            if_wrong = log_wrong.sum(axis=0)[None] if asked is None else asked @ log_wrong
            return -jax.nn.logsumexp(right @ logits + if_wrong + log_prior[None], axis=1)

        return of_sheet


def _stacked(batches: Iterable[Any]) -> list[Any]:
    alike = defaultdict(list)
    for batch in batches:
        alike[tuple(leaf.shape for leaf in jax.tree.leaves(batch))].append(batch)
    return [jax.tree.map(lambda *leaves: np.stack(leaves), *group) for group in alike.values()]
