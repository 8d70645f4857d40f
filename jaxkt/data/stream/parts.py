"""`Stream`: answers that stay on disk, in parts of whole students."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

import numpy as np

from jaxkt.data.leaks import require_shared_students
from jaxkt.data.responses import Answers, Responses
from jaxkt.data.sort import stable_order
from jaxkt.data.stream.spill import Lazy, dealt, spilled
from jaxkt.errors import InputError

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")
MOST_LOADED = 200_000_000  # answers


class _Census(NamedTuple):
    """What one pass over a stream counts.

    Attributes:
        lengths: for each id of `students`, the number of answers.
        homes: for each id of `students`, the place of their part among those with answers, or -1.
        sizes: for each stored part, the number of answers.
    """

    lengths: np.ndarray
    homes: np.ndarray
    sizes: np.ndarray


class Stream(Answers):
    """Answers that need not fit in memory. `jaxkt.read` makes one, and it serves where `Responses` do.

    Each of its `parts` is a random sample of the students. Tables made from it are Polars lazy frames.
    """

    def __init__(self, form: Responses, stored: Lazy[list[np.ndarray]]) -> None:
        """`form` has the ids and no rows. `stored` has the `arrays` of each part."""
        self.form = form
        self.stored = stored
        self.students = form.students
        self.bank = form.bank
        self.groups = form.groups
        self.report = form.report

    @classmethod
    def of(cls, data: Responses) -> Self:
        """A stream of one part."""
        return cls(data.take(np.zeros(0, int)), spilled([data.arrays]))

    @cached_property
    def _census(self) -> _Census:
        lengths = np.zeros(len(self.students), int)
        homes = np.full(len(self.students), -1)
        sizes: list[int] = []
        for part in self.stored.mapped(self.form.with_arrays):
            lengths[part.present] = part.lengths
            homes[part.present] = np.count_nonzero(sizes)
            sizes.append(len(part))
        return _Census(lengths, homes, np.array(sizes))

    def __len__(self) -> int:
        return int(self._census.sizes.sum())

    @cached_property
    def present(self) -> np.ndarray:
        return np.flatnonzero(self._census.lengths)

    @property
    def lengths(self) -> np.ndarray:
        return self._census.lengths[self.present]

    @property
    def part_sizes(self) -> list[int]:
        return [size for size in self._census.sizes.tolist() if size]

    def each(self, function: Callable[[Responses], T]) -> Lazy[T]:
        filled = self.stored.only(np.flatnonzero(self._census.sizes).tolist())
        return filled.mapped(self.form.with_arrays).mapped(function)

    def where(self, choose: Callable[[Responses], np.ndarray]) -> Self:
        return type(self)(self.form, self.each(lambda part: part.take(choose(part)).arrays))

    def keep(self, values: Iterable[T]) -> Lazy[T]:
        return spilled(values)

    def load(self) -> Responses:
        require_loadable(len(self))
        return _together(self.form, self.each(lambda part: part.arrays))

    def to_polars(self) -> "pl.LazyFrame":
        """One row an answer, under the user's own ids, part after part."""
        from jaxkt.data.stream.lazy_tables import on_disk

        return on_disk(self._tables())

    def histories(self, history: Answers) -> Sequence[Responses]:
        """For each part, the `history` of its students."""
        homes = np.append(self._census.homes, -1)[self.students.codes(history.students)]

        def pieces() -> Iterator[tuple[int, list[np.ndarray]]]:
            for part in history.parts:
                home = homes[part.student]
                order = stable_order([home])
                for rows in np.split(order, np.flatnonzero(np.diff(home[order])) + 1):
                    if len(rows) and home[rows[0]] >= 0:
                        yield int(home[rows[0]]), part.take(rows).arrays

        form = history.form if isinstance(history, Stream) else history.load().take(np.zeros(0, int))
        found = dealt(pieces())
        return Lazy(len(self.part_sizes), lambda number: _together(form, found.get(number, ())))


def require_loadable(answers: int) -> None:
    if answers > MOST_LOADED:
        raise InputError(
            f"This needs all of about {answers:,} answers in memory, and the limit is {MOST_LOADED:,}. "
            "Use a share of the students, as split gives it."
        )


def beside(data: Answers, history: Answers | None) -> Iterable[tuple[Responses, Responses | None]]:
    """Each part of `data`, with a history that holds the earlier answers of its students."""
    if history is None:
        return data.each(lambda part: (part, None))
    require_shared_students(history, data)
    if isinstance(data, Stream):
        return zip(data.parts, data.histories(history), strict=True)
    if isinstance(history, Stream):
        wanted = np.isin(data.students.codes(history.students), data.present)
        history = history.where(lambda part: wanted[part.student])
    return [(data.load(), history.load())]


def _together(form: Responses, pieces: Iterable[list[np.ndarray]]) -> Responses:
    """One table, from the arrays of several that share no student."""
    joined = form.with_arrays([np.concatenate(column) for column in zip(form.arrays, *pieces, strict=True)])
    return joined.take(stable_order([joined.student]))
