"""Columns as ids and numbers. Text is coded while it is scanned, so each distinct cell is examined once."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from jaxkt.data.coding import compact, encode, look_up
from jaxkt.data.responses import Column
from jaxkt.data.sources.table import Table
from jaxkt.data.vocabulary import UNSEEN, Categories, Vocabulary
from jaxkt.data.writing import FORMULA
from jaxkt.errors import InputError

MISSING = frozenset({"", ".", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n"})


class Cells:
    """Some columns of a table, read in one pass.

    Args:
        labels: columns to read as ids.
        numbers: columns to read as floats, each with the `strptime` format of its dates, if it has one.
        hashes: columns whose cells are only ever compared.
    """

    def __init__(
        self,
        table: Table,
        labels: Iterable[str] = (),
        numbers: Mapping[str, str | None] | None = None,
        hashes: Iterable[str] = (),
    ) -> None:
        self.table = table
        wanted = {("label", name): _label(table, name) for name in labels}
        for name, date_format in (numbers or {}).items():
            wanted["number", name], wanted["rest", name] = _number(table, name, date_format)
        for name in hashes:
            cell = pl.nth(table.places[name])
            wanted["hash", name] = pl.when(cell.is_not_null() & (_text(table, name) != "")).then(cell.hash())
        frame = table.select([cell.alias(str(place)) for place, cell in enumerate(wanted.values())])
        self.height = frame.height
        self.skipped: np.ndarray | None = None  # rows that are no answers, whose cells are not checked
        self.read_labels = [name for kind, name in wanted if kind == "label"]
        self._series = dict(zip(wanted, frame.get_columns(), strict=True))
        self._labels: dict[str, Categories] = {}

    def labels(self, name: str) -> Categories:
        if name not in self._labels:
            self._labels[name] = _categories(self._series.pop(("label", name)))
        return self._labels[name]

    def hashes(self, name: str) -> np.ndarray:
        """Equal for equal cells; no two blanks are equal."""
        hashes = self._series["hash", name]
        return (
            hashes.fill_null(pl.int_range(self.height, dtype=pl.UInt64, eager=True)).to_numpy().view(np.int64)
        )

    def parsed(self, name: str) -> tuple[np.ndarray, Categories | None]:
        """A column's plain numbers, NaN elsewhere; and its other filled cells, if it has any."""
        values, rest = self._series["number", name].to_numpy(), self._series["rest", name]
        if rest.null_count() == len(rest):
            return values, None
        others = _categories(rest)
        texts = others.vocabulary.texts
        blank = np.array([len(text) < 5 and text.casefold() in MISSING for text in texts], bool)
        blank = look_up(blank, others.codes, True) | (False if self.skipped is None else self.skipped)
        others = compact(Categories(np.where(blank, UNSEEN, others.codes), others.vocabulary))
        return values, others if len(others.vocabulary) else None

    def numbers(self, name: str, remedy: str = "Correct or empty the cell.") -> np.ndarray:
        values, others = self.parsed(name)
        if others is None:
            return values
        spelled = np.array([number(text) for text in others.vocabulary.texts], np.float64)
        self.refuse(name, others, np.isnan(spelled), f"is not a plain number. {remedy}")
        return np.where(others.codes < 0, values, look_up(spelled, others.codes))

    def numbers_or_labels(self, name: str) -> Column:
        """Floats if the column is numeric, else categories. It must have been read as both."""
        values, others = self.parsed(name)
        if others is None or not any(math.isnan(number(text)) for text in others.vocabulary.texts):
            return self.numbers(name)
        mostly_numbers = np.count_nonzero(~np.isnan(values)) > 9 * np.count_nonzero(others.codes >= 0)
        return self.numbers(name) if mostly_numbers else self.labels(name)

    def refuse(self, name: str, column: Categories, wrong: np.ndarray, problem: str) -> None:
        """Raise at the first row whose id is marked in `wrong`."""
        if wrong.any() and (rows := look_up(wrong, column.codes, False)).any():
            row = int(rows.argmax())
            raise self.table.error(
                row, name, f"{column.vocabulary.texts[column.codes[row]][:60]!r} {problem}"
            )


def number(text: str) -> float:
    """A finite number, perhaps with a decimal comma or grouped digits; NaN if it is none, or is ambiguous."""
    text = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        return math.nan
    if grouped := re.fullmatch(r"[+-]?[1-9]\d{0,2}([ ,.'])\d{3}(\1\d{3})*(?!\1)([.,]\d+)?", text):
        text = (
            text
            if text.count(".") == 1 and grouped[1] == "." and not grouped[3]
            else text.replace(grouped[1], "")
        )
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", text):
        return math.nan
    return float(text.replace(",", "."))


def _text(table: Table, name: str) -> pl.Expr:
    cell, kind = pl.nth(table.places[name]), table.kinds[table.places[name]]
    if isinstance(kind, pl.List | pl.Array):
        return cell.cast(pl.List(pl.String)).list.join("~~")
    if kind.is_nested() or kind.is_object():
        raise InputError(f"{table.name}, column {name!r}: cannot read {kind} cells. Convert them to text.")
    return cell.cast(pl.String)


def _coded(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Categorical(pl.Categories.random()))


def _label(table: Table, name: str) -> pl.Expr:
    cell, kind = pl.nth(table.places[name]), table.kinds[table.places[name]]
    if kind == pl.Boolean:
        return cell.cast(pl.Int8)
    plain = kind.is_float() or (kind.is_integer() and kind not in (pl.Int128, pl.UInt128))
    return cell if plain else _coded(_text(table, name))


def _number(table: Table, name: str, date_format: str | None) -> tuple[pl.Expr, pl.Expr]:
    cell, kind = pl.nth(table.places[name]), table.kinds[table.places[name]]
    if isinstance(kind, pl.Datetime | pl.Date):
        value = _seconds(cell.dt.epoch("us"))
    elif isinstance(kind, pl.Duration | pl.Time):
        value = cell.cast(pl.Duration("ns")).dt.total_nanoseconds() / 1e9
    elif kind.is_numeric() or kind == pl.Boolean:
        value = cell.cast(pl.Float64)
    elif date_format:
        value = _seconds(
            _text(table, name)
            .str.to_datetime(date_format, time_unit="us", strict=False, cache=False)
            .dt.epoch("us")
        )
    else:
        value = _text(table, name).cast(pl.Float64, strict=False)
    if kind.is_temporal() or kind.is_integer():
        return value, pl.when(value.is_null()).then(pl.lit(None, pl.Int8))
    finite = value.is_finite().fill_null(False)
    return pl.when(finite).then(value), _coded(pl.when(~finite).then(_text(table, name)))


def _seconds(microseconds: pl.Expr) -> pl.Expr:
    # Polars divides by multiplying with the reciprocal, which would turn whole seconds into fractions.
    return microseconds // 10**6 + microseconds % 10**6 / 1e6


def _categories(series: pl.Series) -> Categories:
    """Codes in `id_order`. Spaces around an id, and the way its accents are composed, do not count."""
    if not isinstance(series.dtype, pl.Categorical):
        filled = encode(series.drop_nulls().to_numpy())
        if not series.has_nulls():
            return filled
        codes = np.full(len(series), UNSEEN, np.int32)
        codes[series.is_not_null().to_numpy()] = filled.codes
        return Categories(codes, filled.vocabulary)
    raw = series.dtype.categories.to_series()
    texts = raw.str.strip_chars().str.strip_chars("\0\ufeff\u200b").str.normalize("NFC")
    texts = texts.str.replace(f"^'({FORMULA})", "${1}")
    distinct = texts.filter(texts != "").unique().to_frame("id").sort(pl.col("id").str.len_chars(), "id")
    places = texts.to_frame("id").join(distinct.with_row_index(), "id", "left", maintain_order="left")
    code_of = places["index"].cast(pl.Int32).extend_constant(None, 1).fill_null(UNSEEN).to_numpy()
    codes = code_of[series.to_physical().fill_null(len(raw)).to_numpy()]
    return Categories(codes, Vocabulary(distinct["id"].to_numpy().astype(object)))
