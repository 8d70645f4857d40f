"""The training answers in batches of whole histories, for the fitters that make full passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxkt.batching.ids.coding import Coding
from jaxkt.batching.packing.chains import Chains
from jaxkt.batching.packing.lanes import pack
from jaxkt.batching.runs import cells_a_batch
from jaxkt.core.combinators.per_skill import chain_of
from jaxkt.core.driver.lookup import Events, Lookup, Packed, rows_of
from jaxkt.core.params.layout import FlatParams
from jaxkt.core.sequence_model import SequenceModel
from jaxkt.data.responses import Answers


@dataclass(frozen=True)
class Histories:
    """`events` has the encoded answers of each part of `train`."""

    train: Answers
    events: Sequence[Events]

    def batches(self, coding: Coding, params: FlatParams, width: int) -> Iterator[Events]:
        """Every answer once. Where the model's skills are independent, a history is one skill's chain."""
        return (batch.events for batch in self._packed(coding, params, width))

    def chain_batches(self, lookup: Lookup, width: int, skills: np.ndarray, one_in: int) -> Iterator[Events]:
        """The chains of the `skills` in a mask, for one student in so many."""
        for chains, student in self._chains:
            # The sample goes by the students' codes, so that it is the same however they are stored.
            wanted = skills[lookup.rows][chains.combinations] & (student % one_in == 0)
            yield from (batch.events for batch in chains.batches(wanted, width))

    def _packed(self, coding: Coding, params: FlatParams, width: int) -> Iterator[Packed]:
        model = coding.model
        if chain_of(model) is not None:
            for chains, _ in self._chains:
                yield from chains._replace(events=_with_nested_rows(chains.events, coding)).batches(
                    width=width
                )
            return
        for part, encoded in zip(self.train.parts, self.events, strict=True):
            events = _with_nested_rows(encoded, coding)
            if isinstance(model, SequenceModel):
                yield from model.batches(part, events, coding.lookup)
            else:
                yield from pack(events, cells_a_batch(model, params, coding.lookup, events), width=width)

    @cached_property
    def _chains(self) -> Sequence[tuple[Chains, np.ndarray]]:
        """The chains of each part, with each chain's student."""
        by_part = zip(map(Chains.of, self.events), self.train.parts, strict=True)
        return self.train.keep((chains, part.student[chains.first_rows]) for chains, part in by_part)


def _with_nested_rows(events: Events, coding: Coding) -> Events:
    """Each answer's rows in the nested tables are looked up once here, and not in every pass."""
    rows = {table: rows_of(table, coding.lookup, events) for table in coding.nested_ids}
    return events._replace(classes={**events.classes, **rows})
