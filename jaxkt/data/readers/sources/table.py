"""`Source`, whose header is still to be found, and `Table`, whose columns have names."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from jaxkt.errors import InputError

HEAD_ROWS = 200
Job = Callable[[pl.LazyFrame], Any]
Query = Callable[[Job], Any]


@lru_cache(maxsize=2**16)
def name_key(name: str) -> str:
    """What is left of a column name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def name_words(name: str) -> set[str]:
    """The words of a column name, in lower case, such as `quiz` and `id` for `QuizID`."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).casefold()))


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns that are read on request.

    Attributes:
        header: the names as the source spells them; `columns` makes them distinct and never empty.
        head: the first rows, as text.
        query: runs a job on the cells, and gives its result. The job may be run twice.
        rough_height: the number of rows, if it can be told without reading them.
        scan_alike: for plain text, the cells of several files that have the same header as this one.
        first_row: the number by which the user knows the first data row.
        escaped: an apostrophe before a formula sign is a guard for spreadsheets, not part of the text.
        source_rows: for a table made from another, the row there of each row here.
        points_may_group: it was saved as it is where commas are decimal marks, so `11.622` may be 11,622.
        from_workbook: its numbers were floats before they became text, so long ones have been rounded.
        locate: for a table made from several files, the file and row of a row here.
    """

    name: str
    header: list[str]
    kinds: list[pl.DataType]
    head: list[list[str]]
    query: Query
    first_row: int = 0
    path: Path | None = None
    source_rows: np.ndarray | None = None
    escaped: bool = False
    points_may_group: bool = False
    from_workbook: bool = False
    locate: Callable[[int], str] | None = None
    rough_height: int | None = None
    scan_alike: Callable[[list[Path]], pl.LazyFrame] | None = None
    columns: list[str] = field(init=False)
    places: dict[str, int] = field(init=False)

    def __post_init__(self) -> None:
        places: dict[str, int] = {}
        for place, name in enumerate(self.header):
            places[name if name and name not in places else f"{name} (column {place + 1})".strip()] = place
        object.__setattr__(self, "places", places)
        object.__setattr__(self, "columns", list(places))

    @classmethod
    def of(cls, frame: pl.DataFrame | pl.LazyFrame, name: str, **details: Any) -> Self:
        lazy = frame.lazy()

        def query(job: Job) -> Any:
            try:
                return job(lazy)
            except (pl.exceptions.PolarsError, OSError) as error:
                raise InputError(f"Cannot read {name}: {str(error).splitlines()[0]}") from error

        schema = lazy.collect_schema()
        rows = query(lambda cells: cells.head(HEAD_ROWS).collect(engine="streaming")).rows()
        head = [["" if cell is None else str(cell) for cell in row] for row in rows]
        header = [column.strip() for column in schema.names()]
        return cls(name, header, schema.dtypes(), head, query, **details)

    def select(self, wanted: Sequence[pl.Expr]) -> pl.DataFrame:
        return self.query(lambda cells: cells.select(wanted).collect(engine="streaming"))

    def height(self) -> int:
        return self.select([pl.len()]).item()

    @cached_property
    def _places_by_key(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.header):
            places.setdefault(name_key(name), []).append(place)
        return places

    def is_named(self, column: str) -> bool:
        """Whether the source gives the column this name, and no column before it."""
        return self.header[self.places[column]] == column

    def sample(self, column: str) -> list[str]:
        """The filled cells among the first rows of a column."""
        place = self.places[column]
        return [row[place].strip() for row in self.head if place < len(row) and row[place].strip()]

    def find(self, *names: str) -> str | None:
        """The column with the first of `names` that is there, however it is spelled."""
        for name in names:
            alike = self._places_by_key.get(name_key(name), [])
            exact = [place for place in alike if self.header[place] == name]
            found = exact or (alike if name_key(name) else [])
            if len(found) > 1:
                raise InputError(f"{self.name} has {len(found)} columns called {name!r}. Rename all but one.")
            if found:
                return self.columns[found[0]]
        return next((name for name in names if name in self.places), None)

    def find_each(self, names: Iterable[Any]) -> dict[str, str]:
        """The column of each of `names` that is there."""
        found = {name: self.find(name) for name in names if isinstance(name, str)}
        return {name: column for name, column in found.items() if column}

    def texts(self, columns: Mapping[str, str]) -> pl.DataFrame:
        """The values of `columns` as columns of text, called by its keys."""
        return self.select(
            [pl.nth(self.places[column]).cast(pl.String).alias(name) for name, column in columns.items()]
        )

    def require(self, name: str, purpose: str) -> str:
        found = self.find(str(name))
        if found is None:
            close = difflib.get_close_matches(str(name), self.columns, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"Its columns are {listing(self.columns)}."
            raise InputError(f"{self.name} has no column {name!r} for {purpose}. {remedy}")
        return found

    def error(self, row: int, column: str, problem: str) -> InputError:
        row = row if self.source_rows is None else self.source_rows[row]
        place = self.locate(row) if self.locate else f"{self.name}, row {self.first_row + row}"
        return InputError(f"{place}, column {column!r}: {problem}")


@dataclass(frozen=True, eq=False)
class Source:
    """A grid of cells.

    Attributes:
        top: its first rows, as text.
        below: the table under a given row of `top`, which is its header; -1 for a table without one.
        typed: the source names its own columns, and they are the first row of `top`.
    """

    name: str
    top: list[list[str]]
    below: Callable[[int], Table]
    path: Path | None = None
    typed: bool = False

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls(table.name, [table.header, *table.head], lambda _: table, table.path, typed=True)

    @property
    def possible_headers(self) -> list[list[str]]:
        """The filled cells of each row that may be the header."""
        return [[cell.strip() for cell in row if cell.strip()] for row in self.top[: 1 if self.typed else 30]]


def text_table(name: str, path: Path, top: list[list[str]], header: int, width: int, query: Query) -> Table:
    """The table of text under row `header` of `top`."""
    names = (
        [unicodedata.normalize("NFC", cell.strip()) for cell in top[header]]
        if header >= 0
        else [f"{n + 1}" for n in range(width)]
    )
    names = (names + [""] * width)[:width]
    return Table(
        name,
        header=names,
        kinds=[pl.String()] * width,
        head=top[header + 1 :],
        query=query,
        first_row=header + 2,
        path=path,
        escaped=True,
    )
