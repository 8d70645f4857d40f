"""Polars tables that are larger than memory."""

from collections.abc import Iterable, Iterator
from io import BytesIO

import polars as pl
from polars.io.plugins import register_io_source

from jaxkt.data.stream.spill import Lazy, dealt, spilled

# Headers are stripped of white space, so no column of the user's can have these names.
BUCKET = "\tbucket"
PLACE = "\tplace"


def by_bucket(frames: Iterable[pl.DataFrame]) -> Lazy[pl.DataFrame]:
    """A table for each number in the column `BUCKET`, from the lowest. Rows keep their order."""
    pieces = (
        (number, _packed(piece))
        for frame in frames
        for (number,), piece in frame.partition_by(BUCKET, as_dict=True, include_key=False).items()
    )
    found = list(dealt(pieces).values())
    return Lazy(
        len(found), lambda index: pl.concat(map(pl.read_parquet, found[index]), how="vertical_relaxed")
    )


def in_order(frames: Iterable[pl.DataFrame], places: int, buckets: int) -> pl.LazyFrame:
    """All rows, sorted by their column `PLACE`, which counts up to `places`, one bucket at a time."""
    bucket = (pl.col(PLACE).cast(pl.Int64) * buckets // places).alias(BUCKET)
    tables = by_bucket(frame.with_columns(bucket) for frame in frames)
    return _scanned(tables.mapped(lambda table: table.sort(PLACE, maintain_order=True).drop(PLACE)))


def on_disk(frames: Iterable[pl.DataFrame]) -> pl.LazyFrame:
    return _scanned(spilled(map(_packed, frames)).mapped(pl.read_parquet))


def _packed(frame: pl.DataFrame) -> bytes:
    buffer = BytesIO()
    frame.write_parquet(buffer, compression="lz4", statistics=False)
    return buffer.getvalue()


def _scanned(tables: Lazy[pl.DataFrame]) -> pl.LazyFrame:
    schema = tables[0].schema

    def source(
        columns: list[str] | None, condition: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for table in tables:
            if rows is not None:
                table = table.head(rows)
                rows -= len(table)
            table = table.cast(schema)
            yield (table if condition is None else table.filter(condition)).select(columns or pl.all())
            if rows == 0:
                return

    return register_io_source(source, schema=schema)
