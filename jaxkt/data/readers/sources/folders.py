"""Several files with the same columns, as one table."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

import polars as pl

from jaxkt.data.readers.options import ReadOptions
from jaxkt.data.readers.sources.open import as_path
from jaxkt.data.readers.sources.table import Table, listing, name_key
from jaxkt.data.readers.sources.text import TextFile
from jaxkt.errors import InputError

SUFFIXES = (".csv", ".tsv", ".parquet", ".csv.gz", ".tsv.gz")


def named_files(options: ReadOptions) -> list[Path]:
    """The paths among the options for side tables."""
    groups = options.groups if isinstance(options.groups, list | tuple) else [options.groups]
    tables = [
        options.q_matrix,
        options.item_text,
        options.skill_text,
        options.item_features,
        options.controls,
    ]
    return list(filter(None, map(as_path, [*tables, *groups])))


def files_in(folder: Path, options: ReadOptions) -> tuple[list[Path], list[Path]]:
    """The tables of answers, with `part-2` before `part-10`, and the other files.

    Side tables that the options name are neither, nor are empty, hidden and `_SUCCESS` files.
    """
    named = {path.resolve() for path in named_files(options)}
    files = [
        file
        for file in sorted(folder.rglob("*"), key=_natural)
        if not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
        and file.is_file()
        and file.stat().st_size
        and file.resolve() not in named
    ]
    tables = [file for file in files if file.name.lower().endswith(SUFFIXES)]
    if not tables:
        raise InputError(f"{folder} is a folder without CSV, TSV or Parquet files. Give the path of a file.")
    return tables, sorted(set(files) - set(tables))


def joined_table(name: str, path: Path, files: Sequence[Path], table_of: Callable[[Path], Table]) -> Table:
    """The rows of one file after another's. A folder such as `year=2024` below `path` adds that column."""
    pieces = [piece for _, alike in groupby(files, _opening) for piece in _pieces(list(alike), table_of)]
    cells = [_cells_by_name(piece, path) for piece in pieces]
    columns = {key: cell.meta.output_name() for key, cell in cells[0].items()}
    for piece, by_key in zip(pieces, cells, strict=True):
        if by_key.keys() != columns.keys():
            raise InputError(
                f"{piece.files[0]} has the columns {listing(piece.table.columns)}, unlike {files[0]}. "
                "Files that are read together need the same ones. Correct it, or move it elsewhere."
            )
    starts = [0, *accumulate(piece.height for piece in pieces)]

    def locate(row: int) -> str:
        place = bisect_right(starts, row) - 1
        row -= starts[place]
        for file in pieces[place].files:
            height = table_of(file).height()
            if row < height:
                break
            row -= height
        return f"{file}, row {pieces[place].table.first_row + row}"

    frames = (
        piece.cells.select(by_key[key].alias(column) for key, column in columns.items())
        for piece, by_key in zip(pieces, cells, strict=True)
    )
    return Table.of(
        pl.concat(frames, how="vertical_relaxed"),
        name,
        path=path,
        locate=locate,
        rough_height=starts[-1],
        escaped=all(piece.table.escaped for piece in pieces),
        points_may_group=any(piece.table.points_may_group for piece in pieces),
    )


class _Piece(NamedTuple):
    """Files that have been read through once, without fault. `table` is the first one's."""

    files: Sequence[Path]
    table: Table
    cells: pl.LazyFrame
    height: int


def _pieces(files: Sequence[Path], table_of: Callable[[Path], Table]) -> list[_Piece]:
    """Files that open alike are scanned as one if they can be, which is far quicker where they are many."""

    def counted(cells: pl.LazyFrame) -> tuple[pl.LazyFrame, int]:
        return cells, cells.select(pl.len()).collect(engine="streaming").item()

    table = table_of(files[0])
    if len(files) == 1:
        cells, height = table.query(counted)
        return [_Piece(files, table, cells, height)]
    if table.scan_alike is not None:
        with suppress(pl.exceptions.PolarsError, OSError):
            cells, height = counted(table.scan_alike(list(files)))
            return [_Piece(files, table, cells, height)]
    return [piece for file in files for piece in _pieces([file], table_of)]


def _opening(file: Path) -> Path | tuple[Path, bytes]:
    """Equal for files in one folder that have the same first line, and no odd quotes or line ends."""
    with suppress(OSError), file.open("rb") as stream:
        start = stream.read(1 << 14)
        plain = b' "' not in start and b"\r" not in start[:-1].replace(b"\r\n", b"")
        if plain and not start.startswith(b"PAR1") and not TextFile(file).quotes_span_lines:
            return file.parent, start.partition(b"\n")[0]
    return file


def _cells_by_name(piece: _Piece, path: Path) -> dict[str, pl.Expr]:
    cells = {name_key(column): pl.nth(place).alias(column) for column, place in piece.table.places.items()}
    file = piece.files[0]
    folders = file.relative_to(path).parent.parts if file.is_relative_to(path) else ()
    for key, value in (part.split("=", 1) for part in folders if "=" in part):
        cells.setdefault(name_key(key), pl.lit(value).alias(key))
    return cells


def _natural(file: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.as_posix())
