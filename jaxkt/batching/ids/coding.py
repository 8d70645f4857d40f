"""From the user's ids to the rows of a model's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxkt.batching.host_space import declared_space
from jaxkt.batching.ids.columns import class_column, class_ids, control_columns, previous_items, split_time
from jaxkt.batching.ids.numbered_combinations import renumbered
from jaxkt.batching.packing.lanes import round_up
from jaxkt.core.driver.lookup import Events, Lookup
from jaxkt.core.parametric import Parametric
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM, SHARED, SKILL, is_nested, parts_of
from jaxkt.core.params.layout import Layout
from jaxkt.core.params.space import Space
from jaxkt.core.precision import float_dtype
from jaxkt.data.bank import NO_ITEM, ItemBank
from jaxkt.data.responses import BLANK, Answers, Responses, times_of
from jaxkt.data.vocabulary import UNSEEN, Vocabulary
from jaxkt.errors import InputError

AFTER_THE_ANSWER = {"correct", "answer", "duration"}
FEWEST_ROWS = 32  # in the arrays of a lookup


class Coded(NamedTuple):
    """A table of answers as flat events, with the coding that also covers its new ids."""

    events: Events
    coding: "Coding"


@dataclass(frozen=True, eq=False)
class Coding:
    """What a model knows of ids.

    Attributes:
        model: a `Filter` or a `SequenceModel`.
        bank: every known item and skill, answered in training or not.
        axes: for each axis, the ids that have parameters of their own. All others share the next row.
        nested_ids: for each nested table, the sorted rows of `axes` that make up each of its own rows.
        trained_on_times: whether training had times, which matters if the model's `uses_time` is None.
        numbered_combinations: see the module of that name.
    """

    model: Any
    bank: ItemBank
    axes: Mapping[str, Vocabulary]
    nested_ids: Mapping[str, np.ndarray] = field(default_factory=dict)
    seed: int = 0
    trained_on_times: bool = True
    numbered_combinations: bool = False

    @classmethod
    def learn(cls, model: Parametric, train: Answers, seed: int = 0) -> Self:
        """The ids of `train`. The `nested_ids` are added by `with_ids_met`."""
        for name in {*model.classes, *model.controls} & AFTER_THE_ANSWER:
            raise InputError(
                f"The column {name!r} is known only after the answer, so a model may not use it."
            )
        bank, first = model_bank(model, train.bank), train.parts[0]
        members = bank.combination_skills[train.used(lambda part: part.combination, len(bank.combinations))]
        axes = {
            ITEM: bank.items.take(train.used(lambda part: part.item, len(bank.items))),
            SKILL: bank.skills.take(np.unique(members[members >= 0])),
        }
        for name in model.classes:
            axes[name] = axes[ITEM] if name == PREVIOUS_ITEM else class_ids(train, name)
        return cls(model, bank, axes, seed=seed, trained_on_times=first.time is not None)

    @property
    def timed(self) -> bool:
        return self.trained_on_times if self.model.uses_time is None else self.model.uses_time

    @cached_property
    def trained_bank(self) -> ItemBank:
        """The bank of the ids that have parameters, in the order of their rows."""
        members = self.rows(SKILL, self.bank.skills)[self.bank.combination_skills]
        return replace(
            self.bank,
            items=self.axes[ITEM],
            skills=self.axes[SKILL],
            combination_skills=np.where(members < self.sizes[SKILL], members, -1),
            item_combination=self.bank.item_combination[self.bank.items.codes(self.axes[ITEM])],
        )

    @cached_property
    def layout(self) -> Layout:
        # `jax.random.key` gives the same key, but compiles a program for it.
        key = jax.random.wrap_key_data(
            jax.device_put(np.array([0, self.seed], np.uint32)), impl="threefry2x32"
        )
        layout = Layout.of(self.model.init_params(key, self.trained_bank))
        for name, spec in zip(layout.names, layout.specs, strict=True):
            if not set(parts_of(spec.table)) <= self.axes.keys():
                raise InputError(
                    f"Parameter {name!r} has the axis {spec.axis!r}. Use {', '.join(self.axes)}, "
                    "or add it to the filter's `classes`."
                )
        return layout

    @property
    def table_sizes(self) -> dict[str, int]:
        nested = {
            name: len(nested_ids) + self.sizes[SKILL] + 1 for name, nested_ids in self.nested_ids.items()
        }
        return {SHARED: 1, **{axis: size + 1 for axis, size in self.sizes.items()}, **nested}

    def space(self) -> Space:
        return declared_space(self.layout, self.table_sizes, self.sizes[SKILL])

    def with_nested_ids(self, nested_ids: Mapping[str, np.ndarray]) -> "Coding":
        """With these ids in its nested tables, and none in the others."""
        nested = [name for name in self.layout.tables if is_nested(name)]
        complete = {
            name: nested_ids.get(name, np.zeros((0, len(parts_of(name))), np.int32)) for name in nested
        }
        changed = replace(self, nested_ids=complete) if nested else self
        # These do not depend on the nested ids, and take time to work out again.
        changed.__dict__.update(layout=self.layout, item_rows=self.item_rows, trained_bank=self.trained_bank)
        return changed

    @property
    def sizes(self) -> dict[str, int]:
        return {axis: len(ids) for axis, ids in self.axes.items()}

    def rows(self, axis: str, ids: Vocabulary) -> np.ndarray:
        """The parameter row of each id, and after them the fallback row, so that a code of -1 finds it."""
        codes = np.append(self.axes[axis].codes(ids), np.int32(-1))
        return np.where(codes < 0, len(self.axes[axis]), codes)

    @cached_property
    def item_rows(self) -> np.ndarray:
        rows, features = self.rows(ITEM, self.bank.items), self.bank.item_features
        if features is None:
            return rows
        described = np.append(features.items.codes(self.bank.items), np.int32(UNSEEN))
        return np.where(rows < self.sizes[ITEM], rows, rows + 1 + described)

    @cached_property
    def real_trained_items(self) -> np.ndarray:
        """A mask over the bank, without the items that stand in for answers that named none."""
        named = [not text.startswith(NO_ITEM) for text in self.bank.items.texts]
        return (self.item_rows[:-1] < self.sizes[ITEM]) & named

    @cached_property
    def lookup(self) -> Lookup:
        slots = np.pad(self.bank.combination_skills, (_padding(self.bank.combination_skills), (0, 0)), "edge")
        rows = self.rows(SKILL, self.bank.skills)
        rows = np.pad(rows, _padding(rows), "edge")
        trained_items = np.int32(self.sizes[ITEM] if self.bank.has_items else 0)
        return Lookup(slots, rows, dict(self.nested_ids), self._feature_rows(), trained_items)

    def _feature_rows(self) -> np.ndarray | None:
        """The trained items', then zeros for an unseen item without any, then those of all that have some."""
        if (features := self.bank.item_features) is None:
            return None
        values = np.pad(features.standardised(self.axes[ITEM]), ((0, 1), (0, 0)))
        rows = np.concatenate([features.items.codes(self.axes[ITEM]), [-1], np.arange(len(features.items))])
        return values[np.pad(rows, _padding(rows), constant_values=-1)]

    @cached_property
    def device_lookup(self) -> Lookup:
        return jax.device_put(self.lookup)

    def row(self, axis: str, value: Any) -> np.int32:
        """The parameter row of one id."""
        code = self.axes[axis].code(value)
        if code == UNSEEN and axis == ITEM and (features := self.bank.item_features):
            return np.int32(self.sizes[ITEM] + 1 + features.items.code(value))
        return np.int32(len(self.axes[axis]) if code == UNSEEN else code)

    def questions(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameter rows and the combinations of items in the bank."""
        return self.item_rows[items], self.bank.item_combination[items]

    def blank_event(self) -> Events:
        """One event of the right form, with nothing known of it."""
        zero = np.int32(0)
        time = np.zeros(2 if self.timed else 0, np.float32)
        controls = np.zeros(len(self.model.controls), float_dtype())
        classes = {name: np.int32(len(self.axes[name])) for name in self.model.classes}
        return Events(np.False_, zero, zero, zero, np.int8(BLANK), time, controls, classes)

    def asking(self, items: np.ndarray, combinations: np.ndarray) -> Events:
        """Blank events for items, given by their rows, under combinations."""
        events = jax.tree.map(
            lambda leaf: np.broadcast_to(leaf, (len(items), *np.shape(leaf))), self.blank_event()
        )
        return events._replace(item=items.astype(np.int32), combination=combinations.astype(np.int32))

    def covering(self, other: ItemBank) -> tuple["Coding", np.ndarray, np.ndarray]:
        """A coding that also knows the ids of `other`, and the codes there of its items and combinations."""
        other = model_bank(self.model, renumbered(other, self.bank) if self.numbered_combinations else other)
        bank, items, combinations = self.bank.extended(other)
        same = len(bank.items) == len(self.bank.items) and bank.item_features is self.bank.item_features
        same &= len(bank.combinations) == len(self.bank.combinations)
        return self if same else replace(self, bank=bank), items, combinations

    def encode(self, data: Responses) -> Coded:
        """The answers as numbers, in the order of `data`."""
        times = times_of(data) if self.timed else None
        if self.timed and times is None:
            remedy = ", or set uses_time=False" if self.model.uses_time is None else ""
            raise InputError(
                f"This model uses elapsed time, but the data has no times. Name the time column{remedy}."
            )
        coding, items, combinations = self.covering(data.bank)
        item = _recoded(data.item, coding.item_rows[items])
        combination = _recoded(data.combination, combinations)
        if self.bank.has_skills and not data.bank.has_skills:
            combination = coding.bank.item_combination[items][data.item]
        # Where one side has no items, skill ids stand in for them, and must not be taken for real ones.
        if not self.bank.has_items:
            item = self.rows(ITEM, coding.bank.combinations)[combination]
        elif not data.bank.has_items:
            item = np.full_like(item, coding.item_rows[-1])
        first = np.zeros(len(data), bool)
        first[data.starts] = True
        classes = {}
        for name in (name for name in self.model.classes if name != PREVIOUS_ITEM):
            column = class_column(data, name)
            classes[name] = self.rows(name, column.vocabulary)[column.codes]
        events = Events(
            first=first,
            item=item,
            combination=combination,
            step=data.step,
            correct=data.correct,
            time=split_time(times, len(data)),
            controls=control_columns(data, self.model.controls),
            classes=classes,
        )
        if PREVIOUS_ITEM in self.model.classes:
            classes[PREVIOUS_ITEM] = previous_items(data.student, events, self.sizes[ITEM])
        return Coded(events, coding)


def model_bank(model: Parametric, bank: ItemBank) -> ItemBank:
    """The bank as the model sees it."""
    if bank.item_features and not model.uses_features:
        bank = replace(bank, item_features=None)
    return bank.with_combinations_as_skills() if model.combines_skills else bank


def _recoded(codes: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Most data has the model's own codes, and is then not copied."""
    return codes if np.array_equal(new, np.arange(len(new))) else new.take(codes)


def _padding(array: np.ndarray) -> tuple[int, int]:
    """Rows to add after those of `array`, so that a few new ids need no new compilation."""
    return 0, round_up(len(array), FEWEST_ROWS) - len(array)
