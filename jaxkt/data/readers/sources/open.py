"""Opening a path or a table, by what it holds rather than by its name."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.sources import archives
from jaxkt.data.readers.sources.table import Source, Table, listing
from jaxkt.data.readers.sources.text import TextFile
from jaxkt.data.vocabulary import EXACT_IN_A_FLOAT, id_text
from jaxkt.errors import InputError

MOST_FILE_BYTES = 10**12
ROW_LABELS = "(index)"
_UNREAD_SUFFIXES = {".rda", ".rdata", ".rds", ".sav", ".dta", ".json", ".jsonl", ".pkl", ".bz2", ".xz", ".7z"}


def as_path(source: object) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


def file_stem(path: Path) -> str:
    """The name that stands in front of the made-up ids of a file's students."""
    return Path(path.name.removesuffix(".gz")).stem


def open_sources(source: object, options: ReadOptions, name: str = "the table") -> list[Source] | TextFile:
    """A text file, or else the grids that `source` holds: one, or a workbook's sheets."""
    path = as_path(source)
    if path is None:
        return [Source.of(Table.of(_frame(source), name))]
    start = _first_bytes(path)
    if start.startswith(b"PAR1"):
        try:
            return [Source.of(Table.of(pl.scan_parquet(path, glob=False), str(path), path=path))]
        except (pl.exceptions.PolarsError, OSError) as error:
            raise InputError(f"{path} is a damaged Parquet file ({error}). Export it again.") from error
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return archives.sheets(path, options.sheet)
    unread = _UNREAD_SUFFIXES.intersection(suffix.lower() for suffix in path.suffixes[-2:])
    if unread and path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{path}: {unread.pop()} files are not read. Export it as CSV, Parquet or .xlsx.")
    try:
        "a".encode(options.encoding or "utf-8")
    except LookupError as error:
        raise InputError(f"{option('encoding')}: {error}. Try utf-8, cp1252, latin-1 or utf-16.") from error
    file = TextFile(path, options.encoding, options.separator, zipped=start.startswith(b"\x1f\x8b"))
    if file.zipped and file.unpacks_to_over(archives.MOST_UNPACKED_BYTES):
        raise archives.too_packed(path, "Unpack it first.")
    return file


def _first_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError(
                f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path."
            )
        if path.stat().st_size > MOST_FILE_BYTES:
            raise InputError(f"{path} is over {MOST_FILE_BYTES // 10**9} GB. Use a share of the students.")
        with path.open("rb") as stream:
            return stream.read(4)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from error


def _frame(source: object) -> pl.DataFrame | pl.LazyFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(source, pandas.DataFrame):
        return _from_pandas(source)
    if isinstance(source, np.ndarray) and source.ndim == 2 and source.dtype != object:
        return pl.DataFrame(source, [str(place) for place in range(source.shape[1])], orient="row")
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        return pl.DataFrame(source)
    raise InputError(
        f"Cannot read a {type(source).__name__}. Give a path, or a pandas, Polars or Arrow table."
    )


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Column by column, since pandas allows mixed cells and any names, and Arrow may not be installed."""
    columns = [(str(name), values) for name, values in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name not in frame.columns and (name is not None or frame.index.nlevels == 1):
            columns.append((ROW_LABELS if name is None else str(name), frame.index.get_level_values(level)))
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise InputError(f"The table has several columns called {listing(repeated)}. Rename all but one.")
    return pl.DataFrame([_from_pandas_column(name, values) for name, values in columns])


def _from_pandas_column(name: str, values: Any) -> pl.Series:
    try:
        if values.dtype != object:
            return pl.Series(name, values).alias(name)
    except (ImportError, TypeError, ValueError):
        pass
    cells = [None if blank else cell for cell, blank in zip(values.tolist(), values.isna(), strict=True)]
    if all(cell is None or (type(cell) is int and abs(cell) < 2**63) for cell in cells):
        return pl.Series(name, cells, pl.Int64)

    def text(cell: object) -> str:
        if isinstance(cell, float) and abs(cell) >= EXACT_IN_A_FLOAT:
            return f"{cell:.16e}"  # as digits, it would pass for an exact id
        if isinstance(cell, Iterable) and not isinstance(cell, str | bytes):
            return "~~".join(map(id_text, cell))
        return id_text(cell)

    return pl.Series(name, [None if cell is None else text(cell) for cell in cells], pl.String)
