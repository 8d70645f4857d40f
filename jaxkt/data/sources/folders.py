"""Several files with the same columns, as one table."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path

import polars as pl

from jaxkt.data.options import ReadOptions
from jaxkt.data.sources.opening import as_path
from jaxkt.data.sources.table import Table, listing, name_key
from jaxkt.errors import InputError

SUFFIXES = (".csv", ".tsv", ".parquet", ".csv.gz", ".tsv.gz")


def files_in(folder: Path, options: ReadOptions) -> tuple[list[Path], list[Path]]:
    """The tables of answers, with `part-2` before `part-10`, and the other files.

    Side tables that the options name are neither, nor are empty, hidden and `_SUCCESS` files.
    """
    given = [*vars(options).values(), *(options.groups if isinstance(options.groups, list | tuple) else ())]
    named = {path.resolve() for path in map(as_path, given) if path is not None}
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
    tables, frames, heights = [], list[pl.LazyFrame](), []
    for file in files:
        tables.append(table := table_of(file))
        cells, height = table.query(lambda cells: (cells, cells.select(pl.len()).collect(engine="streaming")))
        own = {name_key(column): pl.nth(place).alias(column) for column, place in table.places.items()}
        folders = file.relative_to(path).parent.parts if file.is_relative_to(path) else ()
        for key, value in (part.split("=", 1) for part in folders if "=" in part):
            own.setdefault(name_key(key), pl.lit(value).alias(key))
        if not frames:
            columns = {key: cell.meta.output_name() for key, cell in own.items()}
        if own.keys() != columns.keys():
            raise InputError(
                f"{file} has the columns {listing(table.columns)}, unlike {files[0]}. "
                "Files that are read together need the same ones. Correct it, or move it elsewhere."
            )
        frames.append(cells.select(own[key].alias(column) for key, column in columns.items()))
        heights.append(height.item())
    starts = [0, *accumulate(heights)]

    def locate(row: int) -> str:
        place = bisect_right(starts, row) - 1
        return f"{files[place]}, row {tables[place].first_row + row - starts[place]}"

    return Table.of(
        pl.concat(frames, how="vertical_relaxed"),
        name,
        path=path,
        locate=locate,
        rough_height=starts[-1],
        escaped=all(table.escaped for table in tables),
        points_may_group=any(table.points_may_group for table in tables),
    )


def _natural(file: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.as_posix())
