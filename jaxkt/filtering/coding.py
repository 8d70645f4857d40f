"""From the user's ids to the rows of a model's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxkt.data.bank import NO_SKILL, SKILL_SEPARATOR, ItemBank
from jaxkt.data.banking import set_name
from jaxkt.data.responses import BLANK, Responses
from jaxkt.data.vocabulary import UNSEEN, Categories, Vocabulary, id_text
from jaxkt.errors import InputError
from jaxkt.filtering.driver import Events, SkillTable
from jaxkt.filtering.interface import Filter
from jaxkt.filtering.packing import round_up
from jaxkt.filtering.params import ITEM, SKILL


class Coded(NamedTuple):
    """A table of answers as flat events, with the coding that also covers its new ids."""

    events: Events
    coding: "Coding"


@dataclass(frozen=True, eq=False)
class Coding:
    """What a model knows of ids.

    Attributes:
        bank: every known item and skill, answered in training or not.
        axes: for each axis, the ids that have parameters of their own. All others share the next row.
    """

    model: Filter
    bank: ItemBank
    axes: Mapping[str, Vocabulary]

    @classmethod
    def learn(cls, model: Filter, train: Responses) -> Self:
        bank = model_bank(model, train.bank)
        members = bank.combination_skills[_present(train.combination)]
        axes = {
            ITEM: bank.items.take(_present(train.item)),
            SKILL: bank.skills.take(_present(members[members >= 0])),
        }
        for name in model.classes:
            column = _class_column(train, name)
            axes[name] = column.vocabulary.take(_present(column.codes[column.codes >= 0]))
        return cls(model, bank, axes)

    @property
    def sizes(self) -> dict[str, int]:
        return {axis: len(ids) for axis, ids in self.axes.items()}

    def rows(self, axis: str, ids: Vocabulary) -> np.ndarray:
        """The parameter row of each id, and after them the fallback row, so that a code of -1 finds it."""
        codes = np.append(self.axes[axis].codes(ids), np.int32(-1))
        return np.where(codes < 0, len(self.axes[axis]), codes)

    @cached_property
    def item_rows(self) -> np.ndarray:
        return self.rows(ITEM, self.bank.items)

    @cached_property
    def table(self) -> SkillTable:
        members, rows = self.bank.combination_skills, self.rows(SKILL, self.bank.skills)
        slots = np.pad(members, ((0, round_up(len(members), 32) - len(members)), (0, 0)), mode="edge")
        return SkillTable(slots, np.pad(rows, (0, round_up(len(rows), 32) - len(rows)), mode="edge"))

    @cached_property
    def device_table(self) -> SkillTable:
        return jax.device_put(self.table)

    def row(self, axis: str, value: Any) -> np.int32:
        code = self.axes[axis].code(value)
        return np.int32(len(self.axes[axis]) if code == UNSEEN else code)

    def questions(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameter rows and the combinations of items in the bank."""
        return self.item_rows[items], self.bank.item_combination[items]

    def question(self, item: Any, skills: Any = None) -> tuple["Coding", np.int32, np.int32]:
        """A coding that covers one item id and its skills, the item's row and its combination."""
        bank, code = self.bank, self.bank.items.code(item)
        if skills is None and code != UNSEEN:
            return self, self.item_rows[code], bank.item_combination[code]
        if skills is None:
            skills = NO_SKILL if bank.has_items else item
        names = [skills] if np.isscalar(skills) else skills
        parts = frozenset(part for name in names for part in id_text(name).split(SKILL_SEPARATOR))
        name = str(set_name(parts))
        members = frozenset([name]) if self.model.combines_skills or not parts else parts
        if members in self._combinations:
            return self, self.row(ITEM, item), np.int32(self._combinations[members])
        # The source may have given that name to another set of skills.
        name = name if bank.combinations.code(name) == UNSEEN else name + SKILL_SEPARATOR
        slots, nothing = np.arange(len(members), dtype=np.int32), np.zeros(0, np.int32)
        new = ItemBank(
            Vocabulary.of([]), Vocabulary.of(sorted(members)), Vocabulary.of([name]), slots[None], nothing
        )
        return (
            Coding(self.model, bank.extended(new)[0], self.axes),
            self.row(ITEM, item),
            np.int32(len(bank.combinations)),
        )

    @cached_property
    def _combinations(self) -> dict[frozenset[str], int]:
        names, members = self.bank.skills.texts, self.bank.combination_skills.tolist()
        return {
            frozenset(names[skill] for skill in skills if skill >= 0): code
            for code, skills in enumerate(members)
        }

    def blank_event(self) -> Events:
        """One event of the right form, with nothing known of it."""
        zero, time = np.int32(0), np.zeros(2 * self.model.uses_time, np.float32)
        controls = np.zeros(len(self.model.controls), np.float32)
        classes = {name: np.int32(len(self.axes[name])) for name in self.model.classes}
        return Events(np.False_, zero, zero, zero, np.int8(BLANK), time, controls, classes)

    def counts(self, events: Events) -> dict[str | None, np.ndarray]:
        """The answers to each row of each axis, and under None the number of all answers."""
        slots, rows = self.table
        by_combination = np.bincount(events.combination, minlength=len(slots))[:, None] * (slots >= 0)
        counts = {SKILL: np.bincount(rows[slots].ravel(), by_combination.ravel(), self.sizes[SKILL] + 1)}
        for axis, codes in {ITEM: events.item, **events.classes}.items():
            counts[axis] = np.bincount(codes, minlength=self.sizes[axis] + 1)
        return {None: np.array(len(events.item))} | {axis: n.astype(np.int64) for axis, n in counts.items()}

    def covering(self, other: ItemBank) -> tuple["Coding", np.ndarray, np.ndarray]:
        """A coding that also knows the ids of `other`, and the codes there of its items and combinations."""
        other = model_bank(self.model, other)
        bank, items, combinations = self.bank.extended(other)
        same = len(bank.items) == len(self.bank.items) and len(bank.combinations) == len(
            self.bank.combinations
        )
        return self if same else Coding(self.model, bank, self.axes), items, combinations

    def encode(self, data: Responses) -> Coded:
        if self.model.uses_time and data.time is None:
            raise InputError("This model uses elapsed time, but the data has no times. Name the time column.")
        coding, items, combinations = self.covering(data.bank)
        item, combination = items[data.item], combinations[data.combination]
        if self.bank.has_skills and not data.bank.has_skills:
            combination = coding.bank.item_combination[item]
        item = coding.item_rows[item]
        # Where one side has no items, skill ids stand in for them, and must not be taken for real ones.
        if not self.bank.has_items:
            item = self.rows(ITEM, coding.bank.combinations)[combination]
        elif not data.bank.has_items:
            item = np.full_like(item, coding.item_rows[-1])
        first = np.zeros(len(data), bool)
        first[data.starts] = True
        classes = {}
        for name in self.model.classes:
            column = _class_column(data, name)
            classes[name] = self.rows(name, column.vocabulary)[column.codes]
        events = Events(
            first=first,
            item=item,
            combination=combination,
            step=data.step,
            correct=data.correct,
            time=split_time(data.time if self.model.uses_time else None, len(data)),
            controls=_controls(data, self.model.controls),
            classes=classes,
        )
        return Coded(events, coding)


def model_bank(model: Filter, bank: ItemBank) -> ItemBank:
    return bank.with_combinations_as_skills() if model.combines_skills else bank


def split_time(seconds: np.ndarray | None, count: int) -> np.ndarray:
    """Seconds as pairs of float32s that add up to them; without times, as no columns at all."""
    if seconds is None:
        return np.zeros((count, 0), np.float32)
    coarse = seconds.astype(np.float32)
    return np.stack([coarse, (seconds - coarse).astype(np.float32)], axis=-1)


def _present(codes: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(codes))


def _missing_column(name: str) -> InputError:
    return InputError(
        f"The model needs the column {name!r}, which the data lacks. Read the data with columns=[{name!r}]."
    )


def _class_column(data: Responses, name: str) -> Categories:
    if name in data.groups:
        return data.groups[name][data.student]
    if name not in data.columns:
        raise _missing_column(name)
    column = data.columns[name]
    if isinstance(column, Categories):
        return column
    values, codes = np.unique(column, return_inverse=True)
    return Categories(np.where(np.isnan(column), -1, codes), Vocabulary.of(values))


def _controls(data: Responses, names: tuple[str, ...]) -> np.ndarray:
    controls = np.empty((len(data), len(names)), np.float32)
    for index, name in enumerate(names):
        if name not in data.columns:
            raise _missing_column(name)
        column = data.columns[name]
        if isinstance(column, Categories):
            raise InputError(f"The control column {name!r} holds text. Give it as numbers.")
        unusable = np.flatnonzero(~np.isfinite(column))
        if len(unusable):
            raise InputError(
                f"The control column {name!r} has no number in source row {data.source_row[unusable[0]]}. "
                "Fill it in, for instance with 0."
            )
        controls[:, index] = column
    return controls
