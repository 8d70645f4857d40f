"""A long table, in any row order, cut into tables of whole students."""

import math
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.sources.cells import id_key
from jaxkt.data.readers.sources.table import Table
from jaxkt.data.stream.lazy_tables import BUCKET, PLACE, by_bucket
from jaxkt.data.stream.parts import require_loadable
from jaxkt.errors import InputError

STREAMED_ABOVE = 20_000_000  # rows
MOST_ROWS = 4_000_000_000  # Polars counts rows in 32 bits.
MOST_PARTS = 10_000


def parts_wanted(table: Table, options: ReadOptions) -> int:
    """How many parts to stream the table in; 0 to read it whole."""
    if table.path is None and not options.stream:
        return 0
    rows = table.rough_height or table.height()
    if options.stream is False:
        require_loadable(rows)
    if not (rows > STREAMED_ABOVE if options.stream is None else options.stream):
        return 0
    if rows > MOST_ROWS:
        raise InputError(f"{table.name} has over {MOST_ROWS:,} rows. Use a share of the students.")
    if rows > MOST_PARTS * options.part_rows:
        raise InputError(f"{table.name} would have over {MOST_PARTS:,} parts. Raise {option('part_rows')}.")
    return max(math.ceil(rows / options.part_rows), 1)


def by_student(table: Table, student: str, wanted: set[str], count: int, chunk: int) -> Iterator[Table]:
    """About `count` tables, each with a random share of the students. Only `wanted` columns have cells."""
    places = sorted(table.places[name] for name in wanted)
    key = id_key(table, student)
    row = pl.col(PLACE)
    # Rows without a student are dropped later. Here they must not all end up together.
    bucket = (pl.when(key.is_null()).then(row).otherwise(key.hash()) % count).cast(pl.UInt16).alias(BUCKET)

    def partition(cells: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        numbered = cells.with_row_index(PLACE).select(pl.exclude(PLACE), row)
        chosen = numbered.select(*(pl.nth(place).alias(str(place)) for place in places), row, bucket)
        return iter(by_bucket(chosen.collect_batches(chunk_size=chunk, engine="streaming")))

    frame = None
    for frame in table.query(partition):
        cells = frame.lazy().select(
            pl.col(str(place)) if place in places else pl.lit(None, pl.String).alias(str(place))
            for place in range(len(table.header))
        )
        rows = frame[PLACE].cast(pl.Int64).to_numpy()
        yield replace(table, query=Table.of(cells, table.name).query, source_rows=rows)
    if frame is None:
        yield table  # the ordinary reader says that it is empty
