"""Columns of students, items and skills."""

import re
from itertools import product

import numpy as np
import polars as pl

from jaxkt.data.bank import SKILL_SEPARATOR
from jaxkt.data.coding import recode
from jaxkt.data.options import option
from jaxkt.data.report import ReadReport
from jaxkt.data.rows import SkillSets
from jaxkt.data.sources.cells import Cells
from jaxkt.data.sources.table import listing
from jaxkt.data.vocabulary import Categories

_NO_SKILL_SPELLINGS = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "."}


def skill_sets(cells: Categories, separator: str | None) -> SkillSets:
    """Cells that hold one skill, several joined by the separator, or a list such as `[3, 71]`."""

    def parts(cell: str) -> list[str]:
        found = cell.split(separator or SKILL_SEPARATOR)
        if re.fullmatch(r"\[\s*(\d+\s*,?\s*)*+\]", cell):
            found = re.findall(r"\d+", cell)
        elif re.fullmatch(r"""\[\s*(("[^"\\]*"|'[^'\\]*')\s*,?\s*)++\]""", cell):
            found = [quoted[1:-1] for quoted in re.findall(r""""[^"]*"|'[^']*'""", cell)]
        return [part.strip() for part in found if part.strip() not in _NO_SKILL_SPELLINGS]

    return SkillSets.split(cells, parts)


def joined_ids(first: Categories, second: Categories) -> Categories:
    """One id from two columns."""
    width = len(second.vocabulary) + 1
    pairs, codes = np.unique(
        (first.codes.astype(np.int64) + 1) * width + second.codes + 1, return_inverse=True
    )
    left, right = ["", *first.vocabulary.texts], ["", *second.vocabulary.texts]
    return recode(
        codes, [f"{left[pair // width]} :: {right[pair % width]}" if pair else "" for pair in pairs.tolist()]
    )


def student_ids(cells: Cells, column: str) -> Categories:
    student = cells.labels(column)
    rounded = pl.Series(student.vocabulary.texts, dtype=pl.String).str.contains(r"^\d[.,]\d+E\+\d\d$")
    problem = "is an id that a spreadsheet has rounded, so students may be confused. Export the ids as text."
    cells.refuse(column, student, rounded.to_numpy(), problem)
    return student


def doubt_lookalikes(report: ReadReport, column: str, ids: Categories) -> None:
    """Ids are opaque, so `Ann` and `ann` stay two; but that is more often a slip of the hand."""
    texts = pl.Series(ids.vocabulary.texts, dtype=pl.String)
    plain = texts.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if (plain != texts).any() and (alike := plain.is_duplicated()).any():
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
