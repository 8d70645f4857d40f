"""Columns of students, items and skills."""

from functools import partial
from itertools import product

import numpy as np
import polars as pl

from jaxkt.data.assembly.codes import recode
from jaxkt.data.assembly.rows import SkillSets
from jaxkt.data.bank import skills_in
from jaxkt.data.readers.options import option
from jaxkt.data.readers.sources.cells import Cells
from jaxkt.data.readers.sources.table import listing
from jaxkt.data.report import ReadReport
from jaxkt.data.vocabulary import EXACT_IN_A_FLOAT, UNSEEN, Categories, rounded_floats


def skill_sets(cells: Categories, separator: str | None) -> SkillSets:
    return SkillSets.split(cells, partial(skills_in, separator=separator))


def joined_ids(first: Categories, second: Categories, between: str = " :: ") -> Categories:
    """One id from two columns."""
    width = len(second.vocabulary) + 1
    pairs, codes = np.unique(
        (first.codes.astype(np.int64) + 1) * width + second.codes + 1, return_inverse=True
    )
    left = ["", *first.vocabulary.texts]
    right = ["", *second.vocabulary.texts]
    return recode(
        codes,
        [f"{left[pair // width]}{between}{right[pair % width]}" if pair else "" for pair in pairs.tolist()],
    )


def exact_ids(cells: Cells, column: str, within: str | None = None) -> Categories:
    """A column of ids, led by those of the column `within`. Numbers that have lost digits are refused."""
    ids = cells.labels(column)
    table = cells.table
    kind = table.kinds[table.places[column]]
    texts = pl.Series(
        ids.vocabulary.ids, dtype=pl.Int64 if ids.vocabulary.ids.dtype.kind == "i" else pl.String
    )
    if kind.is_float():
        rounded = rounded_floats(texts.cast(kind, strict=False).to_numpy())
    elif kind.is_numeric():
        rounded = np.zeros(len(texts), bool)
    else:
        rounded = texts.cast(pl.String).str.contains(r"^\d([.,]\d+)?[eE]\+\d\d$").to_numpy()
        if table.from_workbook:
            rounded = rounded | _once_floats(texts)
    problem = (
        "is an id that a spreadsheet has rounded, or that was held as a float, so several may have become "
        "one. Export the ids as text."
    )
    cells.refuse(column, ids, rounded, problem)
    if within is None:
        return ids
    joined = joined_ids(cells.labels(within), ids)
    return Categories(np.where(ids.codes < 0, UNSEEN, joined.codes), joined.vocabulary)


def _once_floats(texts: pl.Series) -> np.ndarray:
    """A mask of the long numbers, if a float holds each of them exactly. Ids kept as text seldom are so."""
    long = texts.str.contains(r"^\d+$") & (texts.cast(pl.Float64, strict=False) >= EXACT_IN_A_FLOAT)
    printed = all(float(text) == int(text) for text in texts.filter(long))
    return long.fill_null(False).to_numpy() & printed


def doubt_lookalikes(report: ReadReport, column: str, ids: Categories) -> None:
    """Ids are opaque, so `Ann` and `ann` stay two; but that is more often a slip of the hand."""
    texts = pl.Series(ids.vocabulary.texts, dtype=pl.String)
    plain = texts.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if (plain == texts).all():
        return
    alike = plain.is_duplicated()
    if alike.any():
        pair = texts.filter(plain == plain.filter(alike)[0]).to_list()
        report.doubts.append(
            f"Column {column!r}: {listing(pair)} count as different ids. If they are one, spell them alike."
        )


def doubt_unsplit(report: ReadReport, column: str, skills: SkillSets) -> None:
    """A skill's name may hold any punctuation, so `a;b` is split only on request."""
    known = {str(skill) for members in skills.sets for skill in members}
    for name, separator in product(sorted(known), ";|,"):
        if separator in name and all(part.strip() in known for part in name.split(separator)):
            report.doubts.append(
                f"Column {column!r}: {name!r} counts as one skill. "
                f"To split it, set {option('skill_separator')} to {separator!r}."
            )
            return
