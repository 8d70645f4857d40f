"""A model and its training answers, ready for any fitter."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

import jax
import numpy as np

from jaxkt.batching.host_space import first_point, host_raw
from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.ids.counts import answer_counts
from jaxkt.batching.ids.nested import with_ids_met
from jaxkt.core.driver.lookup import Events
from jaxkt.core.interface import Filter
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import is_nested
from jaxkt.core.params.space import Space
from jaxkt.core.parts import optional
from jaxkt.core.sequence_model import SequenceModel
from jaxkt.data.responses import Answers, Responses
from jaxkt.data.sort import stable_order
from jaxkt.fitting.setup.earlier_ids import earlier_nested_ids, with_earlier_ids
from jaxkt.fitting.setup.histories import Histories
from jaxkt.fitting.setup.options import FitOptions
from jaxkt.fitting.setup.start import find_start


@dataclass(frozen=True)
class Problem:
    """What is to be fitted.

    Attributes:
        given: for each parameter, a mask of the starting values that the user gave.
        counts: for each table, the `[rows, outcomes]` training answers.
        valid: other students, for a model that stops early.
        notes: what the user should know about how their options were applied.
    """

    coding: Coding
    space: Space
    given: tuple[np.ndarray, ...]
    histories: Histories
    counts: dict[str, np.ndarray]
    valid: Responses | None
    options: FitOptions
    notes: Sequence[str]

    @classmethod
    def of(
        cls, model: Parametric, train: Answers, valid: Responses | None, options: FitOptions, seed: int
    ) -> Self:
        coding = Coding.learn(model, train, seed)
        if options.earlier is not None:
            coding = with_earlier_ids(coding, options.earlier)
        coding, _, _ = coding.covering(train.bank)
        events = train.each(partial(_encoded, coding))
        coding = _with_nested_ids(coding, events, options.earlier)
        counts = reduce(partial(jax.tree.map, np.add), (answer_counts(coding, part) for part in events))
        start = find_start(coding, events, _answers(counts), options)
        histories = Histories(train, events)
        return cls(coding, start.space, start.given, histories, counts, valid, options, start.notes)

    def first_point(self, seed: int) -> tuple[np.ndarray, ...]:
        """The start in the space. Jitter is only to break symmetry, so given values get none."""
        jittered = first_point(self.space, seed)
        if not self.options.start:
            return jittered
        exact = host_raw(self.space, self.space.start.values)
        return tuple(map(np.where, self.given, exact, jittered))

    @property
    def model(self) -> Filter | SequenceModel:
        assert isinstance(self.coding.model, Filter | SequenceModel)
        return self.coding.model

    @property
    def events(self) -> Sequence[Events]:
        """The encoded answers of each part of the training students."""
        return self.histories.events

    @property
    def answers(self) -> dict[str, np.ndarray]:
        """For each table, the number of answers to each row."""
        return _answers(self.counts)

    @property
    def has_nested_ids(self) -> bool:
        return any(len(ids) for ids in self.coding.nested_ids.values())

    @property
    def declares_minibatches(self) -> bool:
        return optional(self.model).minibatches is not None


def _encoded(coding: Coding, part: Responses) -> Events:
    traits = optional(coding.model)
    if traits.is_exchangeable and not traits.is_static:
        # Such a filter's updates are approximate, yet its fit must not depend on the order of the columns.
        part = part.take(stable_order([part.student, part.item, part.correct]))
    return coding.encode(part).events


def _with_nested_ids(coding: Coding, events: Sequence[Events], earlier: Coding | None) -> Coding:
    if not any(map(is_nested, coding.layout.tables)):
        return coding
    nested_ids = {} if earlier is None else earlier_nested_ids(coding, earlier)
    for part in events:
        nested_ids = dict(with_ids_met(coding, part, nested_ids).nested_ids)
    return coding.with_nested_ids(nested_ids)


def _answers(counts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {table: by_outcome.sum(axis=1) for table, by_outcome in counts.items()}
