"""Columns as ids and numbers. Text is coded while it is scanned, so each distinct cell is examined once."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

import numpy as np
import polars as pl

from jaxkt.data.assembly.codes import compact, encode, look_up, narrowest
from jaxkt.data.readers.options import option
from jaxkt.data.readers.sources.table import Table
from jaxkt.data.tables.write import FORMULA
from jaxkt.data.vocabulary import UNSEEN, WHOLE_WITH_POINT, Categories, Column, Vocabulary
from jaxkt.errors import InputError

Texts = TypeVar("Texts", pl.Expr, pl.Series)

MISSING = frozenset({"", ".", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n"})
_AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # a fraction, or thousands
MANY_COLUMNS = 64  # from here on, columns are coded together, as each would cost a millisecond


class Cells:
    """Some columns of a table, read in one pass.

    Args:
        labels: columns to read as ids.
        numbers: columns to read as floats, each with the `strptime` format of its dates, if it has one.
        hashes: columns whose cells are only ever compared.
        decimal: the decimal mark, for columns whose own cells do not tell it.
    """

    def __init__(
        self,
        table: Table,
        labels: Iterable[str] = (),
        numbers: Mapping[str, str | None] | None = None,
        hashes: Iterable[str] = (),
        decimal: str | None = None,
    ) -> None:
        self.table = table
        self._decimal = decimal
        labels = list(dict.fromkeys(labels))
        shared = _text_codes() if len(labels) > MANY_COLUMNS else None
        wanted = {("label", name): _label(table, name, shared) for name in labels}
        for name, date_format in (numbers or {}).items():
            wanted["number", name], wanted["rest", name] = _number(table, name, date_format, decimal)
        for name in hashes:
            text = _text(table, name).str.strip_suffix(".0")
            wanted["hash", name] = pl.when(text != "").then(text.hash())
        frame = table.select([cell.alias(str(place)) for place, cell in enumerate(wanted.values())])
        self.height = frame.height
        self.skipped: np.ndarray | None = None  # rows that are no answers, whose cells are not checked
        self.read_labels = [name for kind, name in wanted if kind == "label"]
        self._series = dict(zip(wanted, frame.get_columns(), strict=True))
        del frame
        self._labels: dict[str, Categories] = {}
        if shared is not None:
            self._code_together()
        with ThreadPoolExecutor(2) as pool:
            waiting = [name for name in self.read_labels if name not in self._labels]
            floats = pool.map(self._floats, numbers or {})
            coded = pool.map(self.labels, waiting)
            self._values = dict(zip(numbers or {}, floats, strict=True))
            list(coded)

    def _code_together(self) -> None:
        """Columns of one type are coded as one, and each then keeps only its own ids."""
        by_type: dict[pl.DataType, list[str]] = {}
        for name in self.read_labels:
            by_type.setdefault(self._series["label", name].dtype, []).append(name)
        for names in by_type.values():
            together = _coded(
                pl.concat([self._series.pop(("label", name)) for name in names]), self.table.escaped
            )
            for name, codes in zip(names, together.codes.reshape(len(names), self.height), strict=True):
                self._labels[name] = _without_point_zero(compact(Categories(codes, together.vocabulary)))

    def labels(self, name: str) -> Categories:
        """A column as ids. One that was read as numbers is read again, unless it held none."""
        if name not in self._labels:
            series = self._series.pop(("label", name), None)
            if series is None:
                series = self._series["rest", name]
                if not np.isnan(self._values[name]).all():
                    series = self.table.select([_label(self.table, name)]).to_series()
            self._labels[name] = _categories(series, self.table.escaped)
        return self._labels[name]

    def hashes(self, name: str) -> np.ndarray:
        """Equal for equal cells; no two blanks are equal."""
        hashes = self._series.pop(("hash", name))
        if hashes.has_nulls():
            hashes = hashes.fill_null(pl.int_range(self.height, dtype=pl.UInt64, eager=True))
        return hashes.to_numpy().view(np.int64)

    def parsed(self, name: str) -> tuple[np.ndarray, Categories | None]:
        """A column's plain numbers, NaN elsewhere; and its other filled cells, if it has any."""
        values = self._values[name]
        rest = self._series["rest", name]
        if rest.null_count() == len(rest):
            return values, None
        others = _categories(rest, escaped=False)
        texts = others.vocabulary.texts
        blank = np.array([len(text) < 5 and text.casefold() in MISSING for text in texts], bool)
        blank = look_up(blank, others.codes, True) | (False if self.skipped is None else self.skipped)
        others = compact(Categories(np.where(blank, UNSEEN, others.codes), others.vocabulary))
        return values, others if len(others.vocabulary) else None

    def _floats(self, name: str) -> np.ndarray:
        series = self._series.pop(("number", name))
        values = series.cast(pl.Float64).to_numpy(writable=True)
        if series.dtype.is_integer():
            values /= 1e6  # Only dates and times are read as integers, which count microseconds.
        endless = np.isinf(values)
        if endless.any():
            raise self.table.error(
                int(endless.argmax()), name, "this number is infinite. Correct or empty the cell."
            )
        return values

    def numbers(self, name: str, remedy: str = "Correct or empty the cell.") -> np.ndarray:
        values, others = self.parsed(name)
        if others is None:
            return values
        texts = others.vocabulary.texts
        marks = set(filter(None, map(_decimal_mark, texts)))
        points = values % 1 > 0
        told = marks | ({"."} if points.any() else set())
        decimal = self._decimal or (told.pop() if len(told) == 1 else None)
        spelled = np.array([number(text, decimal or ".") for text in texts], np.float64)
        self.refuse(name, others, np.isnan(spelled), f"is not a plain number, such as 1234.5. {remedy}")
        if "," in marks and points.any() and self._decimal is None:
            problem = (
                "this number has a point, and others have a decimal comma. "
                f"Write all of them one way, or set {option('decimal')}."
            )
            raise self.table.error(int(points.argmax()), name, problem)
        if decimal is None:
            problem = f"may be a fraction or thousands. Set {option('decimal')} to '.' or ','."
            self.refuse(name, others, np.array([bool(re.fullmatch(_AMBIGUOUS, t)) for t in texts]), problem)
        return np.where(others.codes < 0, values, look_up(spelled, others.codes))

    def is_numeric(self, name: str) -> bool:
        others = self.parsed(name)[1]
        return others is None or not any(math.isnan(number(text)) for text in others.vocabulary.texts)

    def numbers_or_labels(self, name: str) -> Column:
        """Floats if the column is numeric, else categories. A stray word among numbers is refused."""
        values, others = self.parsed(name)
        words = 0 if others is None else np.count_nonzero(others.codes >= 0)
        # Words are stray if there is one among three numbers or more, or they are under a tenth of the cells.
        stray = np.count_nonzero(~np.isnan(values)) > (2 if words == 1 else 9 * words)
        return self.numbers(name) if stray or self.is_numeric(name) else self.labels(name)

    def refuse(self, name: str, column: Categories, wrong: np.ndarray, problem: str) -> None:
        """Raise at the first row whose id is marked in `wrong`."""
        if not wrong.any():
            return
        rows = look_up(wrong, column.codes, False)
        if rows.any():
            row = int(rows.argmax())
            raise self.table.error(
                row, name, f"{column.vocabulary.texts[column.codes[row]][:60]!r} {problem}"
            )


@lru_cache(maxsize=4096)
def number(text: str, decimal: str = ".") -> float:
    """A number, perhaps with a decimal comma or grouped digits, or `h:mm:ss`; NaN if it is none.

    `decimal` decides only where the text could mean a fraction or thousands.
    """
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    if clock := re.fullmatch(r"(\d{1,4}):([0-5]\d):([0-5]\d(?:\.\d+)?)", text):
        return int(clock[1]) * 3_600 + int(clock[2]) * 60 + float(clock[3])
    if re.fullmatch(_AMBIGUOUS, text):
        mark = text[-4]
        return float(text.replace(mark, "." if mark == decimal else ""))
    grouped = re.fullmatch(r"[+-]?[1-9]\d{0,2}([ ,.'])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", text)
    if grouped:
        text = text.replace(grouped[1], "")
    if not re.fullmatch(r"[+-]?(\d{1,30}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?", text):
        return math.nan
    return float(text.replace(",", "."))


def _decimal_mark(text: str) -> str | None:
    """The decimal mark that the spelling of a number gives away, if any."""
    marks = re.findall("[.,]", text)
    if not marks or re.fullmatch(_AMBIGUOUS, text):
        return None
    last = marks[-1]
    if marks.count(last) == 1:
        return last
    # A mark that recurs groups the digits, so the other one is the decimal mark.
    return "," if last == "." else "."


def _text(table: Table, name: str) -> pl.Expr:
    cell = pl.nth(table.places[name])
    kind = table.kinds[table.places[name]]
    if isinstance(kind, pl.List | pl.Array):
        return cell.cast(pl.List(pl.String)).list.join("~~")
    if kind.is_nested() or kind.is_object():
        raise InputError(f"{table.name}, column {name!r}: cannot read {kind} cells. Convert them to text.")
    return cell if kind == pl.String else cell.cast(pl.String)


def id_key(table: Table, name: str) -> pl.Expr:
    """Equal at least for the cells that are read as one id, and null for blanks."""
    if table.kinds[table.places[name]].is_numeric():
        return pl.nth(table.places[name])
    key = _trimmed(_text(table, name)).str.strip_suffix(".0").str.strip_chars_start("'")
    return pl.when(key != "").then(key)


def _trimmed(texts: Texts) -> Texts:
    plain = texts.str.strip_chars().str.strip_chars("\0\ufeff\u200b").str.normalize("NFC")
    return plain.str.replace_all("\xa0", " ", literal=True)


def _text_codes() -> pl.Categorical:
    return pl.Categorical(pl.Categories.random())


def _label(table: Table, name: str, shared: pl.Categorical | None = None) -> pl.Expr:
    cell = pl.nth(table.places[name])
    kind = table.kinds[table.places[name]]
    if kind == pl.Boolean:
        return cell.cast(pl.Int8)
    plain = kind.is_float() or (kind.is_integer() and kind not in (pl.Int128, pl.UInt128))
    return cell if plain else _text(table, name).cast(shared or _text_codes())


def _number(table: Table, name: str, date_format: str | None, decimal: str | None) -> tuple[pl.Expr, pl.Expr]:
    """The cells that Polars can parse, and the others as coded text. Dates are microseconds."""
    cell = pl.nth(table.places[name])
    kind = table.kinds[table.places[name]]
    if isinstance(kind, pl.Datetime | pl.Date):
        value = cell.dt.epoch("us")
    elif isinstance(kind, pl.Duration | pl.Time):
        value = cell.cast(pl.Duration("us")).dt.total_microseconds()
    elif (kind.is_numeric() and not date_format) or kind == pl.Boolean:
        value = cell.cast(pl.Float64)
    elif date_format:
        value = _text(table, name).str.to_datetime(date_format, time_unit="us", strict=False, cache=False)
        value = value.dt.epoch("us")
    else:
        value = _text(table, name).cast(pl.Float64, strict=False)
        if decimal == "," or (table.points_may_group and "." not in map(_decimal_mark, table.sample(name))):
            value = pl.when(~_text(table, name).str.contains(f"^{_AMBIGUOUS}$")).then(value)
    if kind.is_temporal() or (kind.is_numeric() and not date_format):
        return value, pl.when(value.is_null()).then(pl.lit(None, pl.Int8))
    return value, pl.when(value.is_null()).then(_text(table, name)).cast(_text_codes())


def _categories(series: pl.Series, escaped: bool) -> Categories:
    return _without_point_zero(_coded(series, escaped))


def _coded(series: pl.Series, escaped: bool) -> Categories:
    """Codes in `id_order`. Spaces around an id, and the way its accents are composed, do not count."""
    if not isinstance(series.dtype, pl.Categorical):
        filled = encode(series.drop_nulls().to_numpy())
        if not series.has_nulls():
            return filled
        codes = np.full(len(series), UNSEEN, np.int32)
        codes[series.is_not_null().to_numpy()] = filled.codes
        return Categories(codes, filled.vocabulary)
    return _under(_ids_of(series.dtype.categories.to_series(), escaped), series)


def _ids_of(raw: pl.Series, escaped: bool) -> Categories:
    """The id of each of the distinct `raw` texts, followed by a blank."""
    texts = _trimmed(raw)
    if escaped:
        texts = texts.str.replace(f"^'({FORMULA})", "${1}")
    distinct = texts.filter(texts != "").unique().to_frame("id").sort(pl.col("id").str.len_chars(), "id")
    places = texts.to_frame("id").join(distinct.with_row_index(), "id", "left", maintain_order="left")
    codes = places["index"].cast(pl.Int32).extend_constant(None, 1).fill_null(UNSEEN).to_numpy()
    vocabulary = Vocabulary(distinct["id"].to_numpy().astype(object))
    return Categories(codes.astype(narrowest(len(distinct))), vocabulary)


def _under(ids: Categories, series: pl.Series) -> Categories:
    """A categorical column, given the `ids` of its categories."""
    codes = np.empty(len(series), ids.codes.dtype)
    done = 0
    for chunk in series.to_physical().fill_null(len(ids.codes) - 1).get_chunks():
        ids.codes.take(chunk.to_numpy(), out=codes[done : done + len(chunk)], mode="clip")
        done += len(chunk)
    return Categories(codes, ids.vocabulary)


def _without_point_zero(column: Categories) -> Categories:
    """pandas writes whole numbers with `.0` in a column that has blanks."""
    texts = column.vocabulary.ids
    if texts.dtype != object or not len(texts) or not all(map(WHOLE_WITH_POINT.fullmatch, texts)):
        return column
    return replace(column, vocabulary=Vocabulary(np.array([text[:-2] for text in texts], object)))
