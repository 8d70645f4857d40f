"""From parts that were read apart, each with ids of its own, to one `Stream`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxkt.data.assembly.codes import look_up, sorted_vocabulary
from jaxkt.data.bank import ItemBank
from jaxkt.data.readers.options import option
from jaxkt.data.report import ReadReport
from jaxkt.data.responses import Responses
from jaxkt.data.stream.parts import Stream
from jaxkt.data.stream.spill import spilled
from jaxkt.data.vocabulary import UNSEEN, Categories, Column, Vocabulary
from jaxkt.errors import InputError


def united(parts: Iterable[Responses]) -> Stream:
    """The ids and their order are those that reading all the answers at once would give."""
    collector = _IdCollector()
    apart = spilled(map(collector.add, parts))
    form = collector.form()
    groups = {name: np.full(len(form.students), UNSEEN, np.int32) for name in form.groups}

    def recoded() -> Iterator[list[np.ndarray]]:
        for part in apart:
            students = form.students.codes(part.students)
            for name, group in part.groups.items():
                groups[name][students] = _under(form.groups[name].vocabulary, group).codes
            columns = {name: _like(like, part.columns[name]) for name, like in form.columns.items()}
            yield replace(
                part,
                student=students.take(part.student),
                item=form.bank.items.codes(part.bank.items).take(part.item),
                combination=form.bank.combinations.codes(part.bank.combinations).take(part.combination),
                columns=columns,
            ).arrays

    stored = spilled(recoded())
    named = {name: replace(group, codes=groups[name]) for name, group in form.groups.items()}
    return Stream(replace(form, groups=named), stored)


class _IdCollector:
    """The ids, the item bank and the report of all the parts so far."""

    def __init__(self) -> None:
        self.first: Responses | None = None
        self.ids: dict[tuple[str, str], set[Any]] = {}
        # Answers by item under the combination that it was first met with, and by item and any other.
        self.usual = np.zeros(0, int)
        self.pairs: Counter[tuple[int, int]] = Counter()

    def add(self, part: Responses) -> Responses:
        assert part.report is not None
        if self.first is None:
            self.first = part.take(np.zeros(0, int))
            self.bank = part.bank
            self.report = part.report
        else:
            _require_alike(self.first, part)
            self.report = _both(self.report, part.report)
        self.bank, items, combinations = self.bank.extended(part.bank)
        self._count_pairs(items.take(part.item), combinations.take(part.combination))
        for key, ids in _vocabularies(part).items():
            self.ids.setdefault(key, set()).update(ids.ids.tolist())
        # Texts can outweigh the answers, and the bank above has them.
        return replace(part, bank=replace(part.bank, item_text={}, skill_text={}))

    def _count_pairs(self, item: np.ndarray, combination: np.ndarray) -> None:
        odd = self.bank.item_combination.take(item) != combination
        pairs, counts = np.unique(np.stack([item[odd], combination[odd]]), axis=1, return_counts=True)
        self.pairs.update(dict(zip(map(tuple, pairs.T.tolist()), counts.tolist(), strict=True)))
        usual = np.bincount(item[~odd], minlength=len(self.bank.items))
        usual[: len(self.usual)] += self.usual
        self.usual = usual

    def form(self) -> Responses:
        assert self.first is not None
        usual = self.bank.item_combination.copy()
        most = self.usual.copy()
        for (item, combination), count in sorted(self.pairs.items()):
            if count > most[item]:
                usual[item] = combination
                most[item] = count
        ids = {key: sorted_vocabulary(values) for key, values in self.ids.items()}

        def relabelled(kind: str, columns: Mapping[str, Any]) -> dict[str, Any]:
            return {
                name: replace(column, vocabulary=ids[kind, name]) if (kind, name) in ids else column
                for name, column in columns.items()
            }

        return replace(
            self.first,
            students=ids["students", ""],
            bank=_in_order(replace(self.bank, item_combination=usual)),
            columns=relabelled("column", self.first.columns),
            groups=relabelled("group", self.first.groups),
            report=self.report,
        )


def _vocabularies(part: Responses) -> dict[tuple[str, str], Vocabulary]:
    return {("students", ""): part.students} | {
        (kind, name): column.vocabulary
        for kind, columns in (("column", part.columns), ("group", part.groups))
        for name, column in columns.items()
        if isinstance(column, Categories)
    }


def _under(vocabulary: Vocabulary, column: Categories) -> Categories:
    return Categories(look_up(vocabulary.codes(column.vocabulary), column.codes), vocabulary)


def _like(model: Column, column: Column) -> Column:
    """`column`, under the vocabulary of `model` if both hold categories."""
    if isinstance(model, Categories) and isinstance(column, Categories):
        return _under(model.vocabulary, column)
    return column


def _in_order(bank: ItemBank) -> ItemBank:
    items, skills, combinations = (
        sorted_vocabulary(ids.ids.tolist()) for ids in (bank.items, bank.skills, bank.combinations)
    )
    members = look_up(
        skills.codes(bank.skills), bank.combination_skills[bank.combinations.codes(combinations)]
    )
    return replace(
        bank,
        items=items,
        skills=skills,
        combinations=combinations,
        # As unsigned numbers, the padding sorts last.
        combination_skills=np.sort(members.view(np.uint32), axis=1).view(np.int32),
        item_combination=combinations.codes(bank.combinations)[
            bank.item_combination[bank.items.codes(items)]
        ],
    )


def _require_alike(first: Responses, part: Responses) -> None:
    """The reader's guesses must hold for all of the answers."""

    def guesses(data: Responses) -> set[str]:
        assert data.report is not None
        holds = {
            "The answers name items.": data.bank.has_items,
            "The answers have an order column.": data.order is not None,
            "The answers have times.": data.time is not None,
        }
        found = {*data.report.notes, *(guess for guess, is_true in holds.items() if is_true)}
        found.update(f"{name!r} is a group." for name in data.groups)
        for name, column in data.columns.items():
            found.add(f"{name!r} holds {'text' if isinstance(column, Categories) else 'numbers'}.")
        return found

    if differing := sorted(guesses(first) ^ guesses(part)):
        assert part.report is not None
        raise InputError(
            f"{part.report.source} is read in parts, and this holds for only some: {differing[0]} "
            f"Make the column alike throughout, leave it out with {option('ignore')}, "
            f"or raise {option('part_rows')}."
        )


def _both(first: ReadReport, second: ReadReport) -> ReadReport:
    # Of doubts that differ only in their examples, one is enough.
    doubts = {re.sub(r"\d[\d,]*|'[^']*'", "", doubt): doubt for doubt in (*second.doubts, *first.doubts)}
    return replace(
        first,
        rows=first.rows + second.rows,
        merged=first.merged + second.merged,
        dropped=first.dropped + second.dropped,
        flagged=first.flagged + second.flagged,
        doubts=list(doubts.values()),
    )
