"""Delimited text. Polars reads regular UTF-8; the `csv` module first tidies anything else."""

import codecs
import csv
import gzip
import io
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from jaxkt.data.readers.options import option
from jaxkt.data.readers.sources.table import HEAD_ROWS, Job, Source, Table, text_table
from jaxkt.data.stream.spill import scratch_file, writing_scratch
from jaxkt.errors import InputError

SEPARATORS = ("\t", ";", ",", "|")
MOST_LINE_CHARACTERS = 2**25
MOST_COLUMNS = 50_000
USUAL_PACKING = 5  # how many times smaller gzip makes a table
_OTHER_BYTES = bytes(set(range(256)) - set(b'"\n'))  # All but quotation marks and line ends.


@dataclass(frozen=True)
class TextFile:
    """A text file, gzipped or not, in UTF-8 unless `encoding` names another."""

    path: Path
    encoding: str | None = None
    separator: str | None = None
    zipped: bool = False

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        try:
            with gzip.open(self.path) if self.zipped else self.path.open("rb") as stream:
                yield stream
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"Cannot read {self.path}: {error}. Get a complete, readable copy.") from error

    @contextmanager
    def lines(self, errors: str = "strict") -> Iterator[Iterator[str]]:
        """The file's lines, with their ends. Failures to read them become `InputError`."""
        field_limit = csv.field_size_limit(MOST_LINE_CHARACTERS)
        try:
            encoding = "utf-8-sig" if self._is_utf8 else self.encoding
            with self._bytes() as stream, io.TextIOWrapper(stream, encoding, errors, newline="") as text:
                yield self._bounded(text)
        except UnicodeError as error:
            raise self._wrong_encoding(str(error)) from error
        finally:
            csv.field_size_limit(field_limit)

    def likeliest_encoding(self, among: Sequence[str]) -> str:
        """For a format that is published in several encodings."""
        import charset_normalizer

        with self._bytes() as stream:
            return charset_normalizer.from_fp(stream, cp_isolation=[*among], threshold=math.inf)[0].encoding

    def unpacks_to_over(self, size: int) -> bool:
        """Counted, not kept: a gzip file states its size only modulo 4 GB."""
        with self._bytes() as stream:
            while size >= 0 and (block := stream.read(2**20)):
                size -= len(block)
        return size < 0

    @cached_property
    def first_lines(self) -> list[str]:
        found: list[str] = []
        size = 0
        with self.lines(errors="replace") as lines:
            for line in lines:
                found.append(line)
                size += len(line)
                if len(found) > HEAD_ROWS or (size > 2**18 and len(found) > 36):
                    break
        if not any(line.strip() for line in found):
            raise InputError(f"{self.path} is empty. Export the data again.")
        if "\0" in found[0].strip("\0\r\n"):
            raise self._wrong_encoding("it holds null bytes")
        return found

    @cached_property
    def delimiter(self) -> str:
        """The separator that cuts most of the first rows into the same number of fields."""

        def evenness(separator: str) -> tuple[float, int]:
            widths = Counter(len(row) for row in self._top(separator) if row)
            return max(
                ((count / widths.total(), width) for width, count in widths.items() if width > 1),
                default=(0, 0),
            )

        if self.separator is None:
            best = max(SEPARATORS, key=evenness)
            return best if evenness(best)[0] else " "
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator, self.separator)
        if len(separator.encode()) != 1:
            raise InputError(f"{option('separator')} takes one character, 'tab' or 'space'.")
        return separator

    def source(self) -> Source:
        top = self._top(self.delimiter)
        if max(map(len, top)) > MOST_COLUMNS:
            raise InputError(
                f"{self.path} has over {MOST_COLUMNS:,} columns. Save it with one row an answer."
            )
        return Source(str(self.path), top, lambda header: self._table(top, header), self.path)

    def _table(self, top: list[list[str]], header: int) -> Table:
        width = len(top[header]) if header >= 0 else max(map(len, top))
        tidied: list[IO[bytes]] = []

        def scan(source: Path | list[Path] | IO[bytes], separator: str, skip: int) -> pl.LazyFrame:
            cells = pl.scan_csv(
                source,
                has_header=False,
                separator=separator,
                skip_rows=skip,
                schema={f"cell {place}": pl.String for place in range(width + 1)},
                missing_columns="insert",
                extra_columns="ignore",
                truncate_ragged_lines=True,
                raise_if_empty=False,
                glob=False,
            )
            # Polars ignores surplus fields when only some columns are read. This cast fails on any.
            surplus = f"cell {width}"
            return cells.filter(pl.col(surplus).cast(pl.Enum([])).is_null()).drop(surplus)

        def query(job: Job) -> Any:
            if not tidied and self._is_regular(top[: header + 1]):
                # Tidying reads what is merely irregular, and gives the row of what is wrong.
                with suppress(pl.exceptions.PolarsError, OSError):
                    return job(scan(self.path, self.delimiter, header + 1))
            if not tidied:
                tidied.append(self._tidy(top, header, width))
            tidied[0].seek(0)
            return job(scan(tidied[0], ",", 1))

        table = text_table(str(self.path), self.path, top, header, width, query)
        rows = self._rough_size * len(self.first_lines) // sum(map(len, self.first_lines))
        plain = header == 0 and not self.zipped and self._is_regular(top[:1])
        alike = partial(scan, separator=self.delimiter, skip=1) if plain else None
        return replace(table, points_may_group=self.delimiter != ",", rough_height=rows, scan_alike=alike)

    @property
    def _rough_size(self) -> int:
        return self.path.stat().st_size * (USUAL_PACKING if self.zipped else 1)

    def _is_regular(self, above: list[list[str]]) -> bool:
        start = "".join(self.first_lines)
        return (
            self._is_utf8
            and self.delimiter != " "
            and f'{self.delimiter} "' not in start
            and "\r" not in start.replace("\r\n", "")
            and not any('"' in cell or "\ufffd" in cell for row in above for cell in row)
            and not self.quotes_span_lines
        )

    @cached_property
    def quotes_span_lines(self) -> bool:
        """Whether some line leaves a quotation mark open, so that a cell may have swallowed rows."""
        with self._bytes() as stream:
            while block := stream.read(2**22) + stream.readline(MOST_LINE_CHARACTERS):
                if b'"' in block and b'"' in block.translate(None, _OTHER_BYTES).replace(b'""', b""):
                    return True
        return False

    def _tidy(self, top: list[list[str]], header: int, width: int) -> IO[bytes]:
        """The rows under the header as regular CSV, after one line of filler."""
        tidy = io.TextIOWrapper(scratch_file(self._rough_size), "utf-8", newline="")
        writer = csv.writer(tidy)
        writer.writerow(["cell"] * width)
        number = -1
        usual = {cell for row in top[header + 1 :] for cell in enumerate(row) if cell[1]}
        with self.lines() as lines, writing_scratch():
            try:
                for number, row in enumerate(_records(lines, self.delimiter, strict=True)):
                    if number <= header:
                        continue
                    if _holds_rows(self.delimiter.join(row), self.delimiter, width, usual):
                        raise InputError(
                            f"{self.path}, row {number + 1}: a quotation mark opens a cell that swallows "
                            "the rows below it. Remove it, or close the quotes."
                        )
                    if len(row) > width and "".join(row[width:]).strip():
                        raise InputError(
                            f"{self.path}, row {number + 1}: "
                            f"there are {len(row)} fields, but {width} columns. "
                            f"Put quotes around cells that hold {self.delimiter!r}, or name every column."
                        )
                    writer.writerow(row[:width])
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, row {number + 2}: a quotation mark is out of place ({error}). "
                    "Close the quotes, and double any that belong to the text."
                ) from error
        with writing_scratch():
            return tidy.detach()

    def _top(self, separator: str) -> list[list[str]]:
        with self.lines():  # for its limit on the size of a field
            return list(_records(self.first_lines, separator, strict=False))

    @property
    def _is_utf8(self) -> bool:
        return codecs.lookup(self.encoding or "utf-8").name in ("utf-8", "utf-8-sig")

    def _wrong_encoding(self, sign: str) -> InputError:
        return InputError(
            f"{self.path} is not {self.encoding or 'UTF-8'} text ({sign}). Save it as CSV in UTF-8, or name "
            f"its encoding with {option('encoding')}: Excel's plain CSV is usually cp1252, and its "
            "Unicode Text is utf-16."
        )

    def _bounded(self, text: io.TextIOWrapper) -> Iterator[str]:
        while line := text.readline(MOST_LINE_CHARACTERS):
            if len(line) == MOST_LINE_CHARACTERS:
                raise InputError(
                    f"{self.path} has a line of over {MOST_LINE_CHARACTERS:,} characters. "
                    "Save it with one row an answer."
                )
            yield line


def _holds_rows(record: str, separator: str, width: int, usual: set[tuple[int, str]]) -> bool:
    """Whether the lines of one record are each a whole row, with a cell that is `usual` in its column."""
    if "\n" not in record and "\r" not in record:
        return False
    rows = [line.split(separator) for line in record.splitlines() if line.strip()]
    whole = len(rows) > 1 and all(len(row) == width for row in rows)
    return whole and not any(usual.isdisjoint(enumerate(row)) for row in rows)


def _records(lines: Iterable[str], separator: str, strict: bool) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
