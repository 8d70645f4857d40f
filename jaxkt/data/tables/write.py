"""Tables out: CSV, TSV and Parquet, under the user's own ids."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from jaxkt.atomic import atomic_path
from jaxkt.data.vocabulary import Vocabulary
from jaxkt.errors import InputError

SEPARATORS = {".csv": ",", ".tsv": "\t"}
# Text that already has apostrophes before the sign gets one more, so that reading can always take one off.
FORMULA = r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001
NEGATIVE_NUMBER = r"^-\d+(\.\d+)?([eE][+-]?\d+)?$"


def write_table(frame: pl.DataFrame | pl.LazyFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV, TSV or Parquet, by the suffix of `path`. Text that looks like a formula stays text."""
    suffix = table_suffix(path)
    with atomic_path(path) as scratch, scratch.open("wb") as stream:
        try:
            if suffix == ".parquet":
                frame.lazy().sink_parquet(stream)
            else:
                _without_formulas(frame.lazy()).sink_csv(stream, separator=SEPARATORS[suffix])
        except pl.exceptions.ComputeError as error:  # how Polars reports a full disk under Parquet
            raise OSError(str(error)) from error


def table_suffix(path: str | os.PathLike[str]) -> str:
    """The suffix of `path`, if a table can be written to it."""
    suffix = Path(path).suffix.lower()
    if suffix not in (*SEPARATORS, ".parquet"):
        raise InputError(f"Cannot tell what to write to {path}. End its name with .csv, .tsv or .parquet.")
    return suffix


def require_other_file(path: str | os.PathLike[str], inputs: Iterable[Path]) -> None:
    """Refuse to write a table over a file that was read, or among those of a folder that was."""
    target = Path(path).expanduser().resolve()
    for source in (given.expanduser().resolve() for given in inputs):
        if target.exists() and source.exists() and target.samefile(source):
            raise InputError(f"Writing {path} would overwrite data that is being read. Choose another file.")
        is_table = target.suffix.lower() in (*SEPARATORS, ".parquet")
        if source.is_dir() and target.is_relative_to(source) and (is_table or target.is_file()):
            raise InputError(f"{path} lies in {source}, whose files are read as answers. Write elsewhere.")


def id_series(name: str, vocabulary: Vocabulary, codes: np.ndarray) -> pl.Series:
    """The ids behind `codes`, as integers or strings; null where a code is `UNSEEN`."""
    if vocabulary.ids.dtype.kind == "i":
        ids = pl.Series(name, vocabulary.ids)
    else:
        ids = pl.Series(name, vocabulary.texts, pl.String)
    return ids.extend_constant(None, 1).gather(np.where(codes < 0, len(vocabulary), codes))


def _without_formulas(frame: pl.LazyFrame) -> pl.LazyFrame:
    def as_text(cells: pl.Expr) -> pl.Expr:
        risky = cells.str.contains(f"^{FORMULA}") & ~cells.str.contains(NEGATIVE_NUMBER)
        return pl.when(risky).then("'" + cells).otherwise(cells)

    schema = frame.collect_schema()
    names = pl.DataFrame({"name": schema.names()}, {"name": pl.String}).select(as_text(pl.col("name")))
    return frame.select(
        (as_text(pl.nth(place).cast(pl.String)) if is_text(kind) else pl.nth(place)).alias(name)
        for place, (name, kind) in enumerate(zip(names.to_series(), schema.dtypes(), strict=True))
    )


def is_text(kind: pl.DataType) -> bool:
    return isinstance(kind, pl.String | pl.Categorical | pl.Enum)
