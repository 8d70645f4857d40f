"""Tables out: CSV, TSV and Parquet, under the user's own ids."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from jaxkt.atomic import atomic_path
from jaxkt.data.answers import Answers
from jaxkt.data.assembly.item_bank import set_name
from jaxkt.data.bank import NO_SKILL, SKILL_SEPARATOR
from jaxkt.data.responses import BLANK, Column, Responses
from jaxkt.data.sort import occurrence, run_starts
from jaxkt.data.vocabulary import Categories, Vocabulary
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
    for source in (own.expanduser().resolve() for own in inputs):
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


def to_frames(data: Answers) -> Sequence[pl.DataFrame]:
    """Each part with one row an answer, by student and in order, in the layout that `read` takes back."""

    def needs(part: Responses) -> tuple[bool, bool]:
        together = (part.step[1:] == part.step[:-1]) & (part.student[1:] == part.student[:-1])
        retagged = (part.bank.item_combination[part.item] != part.combination).any()
        return together.any(), retagged or _has_tied_retries(part)

    steps, attempts = np.any(list(data.each(needs)), axis=0)
    return data.each(lambda part: _frame(part, steps, attempts))


def _has_tied_retries(data: Responses) -> bool:
    if data.time is None or run_starts([data.student, data.time]).all():
        return False
    return bool(occurrence([data.student, data.time, data.item]).any())


def _frame(data: Responses, steps: bool, attempts: bool) -> pl.DataFrame:
    bank = data.bank
    ids = bank.skills.ids.tolist()
    sets = [frozenset(ids[code] for code in codes if code >= 0) for codes in bank.combination_skills.tolist()]
    skills = Vocabulary.of(map(set_name, sets))
    parts = [id_series("student", data.students, data.student)]
    if bank.has_items:
        parts.append(id_series("item", bank.items, data.item))
    if bank.has_skills:
        lacking = np.array([text == NO_SKILL for text in skills.texts])
        parts.append(id_series("skill", skills, np.where(lacking[data.combination], -1, data.combination)))
    parts.append(pl.Series("correct", data.correct).replace(BLANK, None))
    if steps:
        parts.append(pl.Series("step", data.step))
    if data.time is not None:
        parts.append(pl.Series("time", data.time))
    if attempts:
        # Retries at the same time, or under another skill, would be merged on reading unless told apart.
        parts.append(pl.Series("attempt_id", np.arange(len(data))))
    if bank.item_text:
        texts = [bank.item_text.get(name) for name in bank.items.texts]
        parts.append(pl.Series("item_text", texts, pl.String).gather(data.item))
    if bank.skill_text:
        each = (
            [bank.skill_text.get(part, "") for part in name.split(SKILL_SEPARATOR)] for name in skills.texts
        )
        names = [SKILL_SEPARATOR.join(parts) or None for parts in each]
        parts.append(pl.Series("skill_text", names, pl.String).gather(data.combination))
    groups = {name: group[data.student] for name, group in data.groups.items()}
    for name, column in {**groups, **data.columns}.items():
        taken = any(name == part.name for part in parts)
        parts.append(_series(f"{name}_column" if taken else name, column))
    return pl.DataFrame(parts)


def _series(name: str, column: Column) -> pl.Series:
    if isinstance(column, Categories):
        return id_series(name, column.vocabulary, column.codes)
    return pl.Series(name, column, nan_to_null=True)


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
