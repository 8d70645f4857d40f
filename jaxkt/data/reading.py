"""`read`: from a file or table of any known layout to `Responses`."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxkt.background import ahead
from jaxkt.data import names, preparation
from jaxkt.data.answers import Answers
from jaxkt.data.building import assemble
from jaxkt.data.companions import attach_side_tables
from jaxkt.data.feature_tables import with_item_features
from jaxkt.data.formats import ednet, sequences, wide
from jaxkt.data.formats.layouts import LAYOUTS, LONG
from jaxkt.data.formats.long import read_long_in_parts
from jaxkt.data.formats.wide_columns import find_header, is_wide
from jaxkt.data.options import ReadOptions, option
from jaxkt.data.report import DataWarning
from jaxkt.data.responses import Responses
from jaxkt.data.rows import Rows
from jaxkt.data.sources.folders import files_in, joined_table
from jaxkt.data.sources.opening import as_path, open_sources
from jaxkt.data.sources.table import Source, Table, listing
from jaxkt.data.sources.text import TextFile
from jaxkt.data.stream import Stream
from jaxkt.data.uniting import united
from jaxkt.errors import InputError

_LAYOUTS = {layout.name: layout for layout in (LONG, *LAYOUTS)}
FORMATS = (*_LAYOUTS, "wide", *sequences.LINES, "pykt", "ednet")
_PREPARATIONS = ("step_gap", "sitting_gap", "min_duration", "min_answers")
MOST_UNSTREAMED_BYTES = 20 * 10**9
Found = Rows | Iterator[Rows]


def read(source: Any, **options: Any) -> Any:
    """Read answers from a path, or from a pandas, Polars or Arrow table, which is never changed.

    The format is told from the header. `data.report` says what each column was taken for, and counts every
    row that was merged or dropped. Dropped answers and doubtful guesses also give a `DataWarning`.
    The result is `Responses`; for files of over 20 million rows, or with `stream=True`, it is a `Stream`.

    Args:
        source: CSV, TSV (both also gzipped), Parquet, `.xlsx`, a file of sequences, or a folder or list
            of files with the same columns. `Responses` and a `Stream` pass through.
        options: the fields of `ReadOptions`. `student=`, `item=`, `skill=`, `correct=`, `time=`, `order=` and
            `step=` name columns; `columns=` keeps further ones; `q_matrix=`, `item_text=` and `groups=` give
            side tables; `threshold=` turns scores into right and wrong.

    Raises:
        InputError: naming the file, row, column and remedy.
    """
    chosen = ReadOptions.of(options)
    if chosen.format not in (None, *FORMATS):
        raise InputError(f"{option('format')} is one of {', '.join(FORMATS)}; not {chosen.format!r}.")
    if isinstance(source, Stream) and any(getattr(chosen, name) is not None for name in _PREPARATIONS):
        raise InputError(
            "A stream is cut into steps and sittings as its file is read. Give these options then."
        )
    data = source if isinstance(source, Responses | Stream) else _read_answers(source, chosen)
    if isinstance(source, Responses):
        data = _prepared(source, chosen)
    if chosen.item_features is not None:
        data = with_item_features(data, chosen)
    form = data.form if isinstance(data, Stream) else data
    for name in chosen.columns:
        if name not in form.columns and name not in form.groups:
            known = [*(form.report.roles if form.report else ()), *form.columns, *form.groups]
            where = form.report.source if form.report else "the data"
            raise InputError(
                f"There is no column {name!r} in {where}. It has {listing(list(dict.fromkeys(known)), 30)}."
            )
    if chosen.stream is False:
        return data.load()
    return Stream.of(data) if chosen.stream and isinstance(data, Responses) else data


def _read_answers(source: Any, options: ReadOptions) -> Responses | Stream:
    path, others = as_path(source), list[Path]()
    if path is not None and (options.format == "ednet" or (path.is_dir() and ednet.is_ednet(path, options))):
        found = ednet.read_ednet(path, options)
    elif path is not None and path.is_dir():
        files, others = files_in(path, options)
        found = _read_files(files, path, options)
    elif isinstance(source, list | tuple):
        found = _read_files(list(map(as_path, source)), None, options)
    else:
        found = _read_rows(source, options)

    def assembled(rows: Rows) -> Responses:
        if others:
            rows.report.doubts.append(
                f"{len(others):,} other file(s), such as {others[0].name}, are not read."
            )
        attach_side_tables(rows, path, options)
        return assemble(rows, options.merge)

    def warn(data: Answers) -> None:
        for message in data.report.warnings() if data.report else ():
            warnings.warn(f"{data.report and data.report.source}: {message}", DataWarning, stacklevel=4)

    if isinstance(found, Rows):
        warn(whole := assembled(found))
        return _prepared(whole, options)
    warn(stream := united(_prepared(assembled(rows), options) for rows in ahead(found)))
    return stream


def _prepared(data: Responses, options: ReadOptions) -> Responses:
    if (options.sitting_gap, options.min_duration, options.min_answers) != (None, None, None):
        data = preparation.sittings(data, options.sitting_gap, options.min_duration, options.min_answers)
    return data if options.step_gap is None else preparation.steps_from_gaps(data, options.step_gap)


def _read_files(files: list[Any], folder: Path | None, options: ReadOptions) -> Found:
    if not files or None in files:
        raise InputError("A list to read holds the paths of files. For arrays, use from_arrays.")

    def table_of(file: Path) -> Table:
        opened = open_sources(file, options)
        source = opened.source() if isinstance(opened, TextFile) else opened[0]
        return source.below(_header(source, options))

    name = str(folder or f"{files[0]} and {len(files) - 1:,} more")
    table = joined_table(name, folder or files[0], files, table_of)
    return _read_grid(Source.of(table), replace(options, header_row=None))


def _read_rows(source: Any, options: ReadOptions) -> Found:
    opened = open_sources(source, options)
    if isinstance(opened, TextFile):
        layout = options.format or sequences.line_layout(opened)
        if layout in sequences.LINES:
            _require_small(opened.path)
            return sequences.read_lines(opened, layout, options)
        return _read_grid(opened.source(), options, opened)
    if options.format in (*sequences.LINES, "ednet"):
        raise InputError(
            f"The {options.format} format is read from text files only. Leave out {option('format')}."
        )
    if len(opened) == 1:
        return _read_grid(opened[0], options)
    return _read_only_sheet(opened, replace(options, stream=False))


def _read_only_sheet(sheets: list[Source], options: ReadOptions) -> Rows:
    """The one sheet of a workbook that holds answers."""
    found: list[Any] = []
    errors = []
    for sheet in sheets:
        try:
            found.append(_read_grid(sheet, options))
        except InputError as error:
            if _named_header(sheet, options) is not None:
                raise
            errors.append(error)
    if len(found) > 1:
        raise InputError(
            f"Several sheets may hold answers: {'; '.join(rows.report.source for rows in found)}. "
            f"Choose with {option('sheet')}."
        )
    if not found:
        raise InputError(
            f"{errors[0]} No other sheet could be read either; choose one with {option('sheet')}."
        )
    found[0].report.notes += [f"Not read: {error}" for error in errors]
    return found[0]


def _header(source: Source, options: ReadOptions) -> int:
    if options.header_row is None:
        named = _named_header(source, options)
        return find_header(source) if named is None else named
    if not 0 <= options.header_row <= len(source.top):
        raise InputError(f"{option('header_row')} must be from 0 to {len(source.top)} for {source.name}.")
    return options.header_row - 1


def _read_grid(source: Source, options: ReadOptions, file: TextFile | None = None) -> Found:
    header = _header(source, options)
    table = source.below(header)
    if options.format == "pykt" or (options.format is None and sequences.is_pykt(table.header)):
        _require_small(table.path)
        return sequences.read_pykt(table, options)
    if options.format is None and table.path and names.keys(ednet.SIGNATURE) <= names.keys(table.header):
        return ednet.read_ednet(table.path, options)
    if options.format == "wide" or (options.format is None and is_wide(table, options)):
        _require_small(table.path)
        return wide.read_wide(table, options)
    layout = _LAYOUTS.get(options.format or "") or next(
        (layout for layout in LAYOUTS if layout.fits(table.header)), LONG
    )
    if file is not None and layout.encodings and options.encoding is None:
        table = file.in_one_of(layout.encodings).source().below(header)
    defaults: dict[str, Any] = {
        name: value for name, value in layout.defaults.items() if not getattr(options, name)
    }
    return read_long_in_parts(table, layout, replace(options, **defaults))


def _require_small(path: Path | None) -> None:
    if path is not None and path.stat().st_size > MOST_UNSTREAMED_BYTES:
        raise InputError(
            f"{path} is over {MOST_UNSTREAMED_BYTES // 10**9} GB. Save it with one row an answer."
        )


def _named_header(source: Source, options: ReadOptions) -> int | None:
    """The row that names the columns of most roles, if one names at least two."""
    usual = {
        **names.ALIASES,
        "student": (*names.STUDENT, *names.VAGUE_STUDENT),
        "correct": (*names.CORRECT, "responses"),
    }
    roles = [
        names.keys([*usual[role], *filter(None, [getattr(options, role)])])
        for role in ("student", "item", "skill", "correct")
    ]
    counts = [sum(bool(role & found) for role in roles) for found in map(names.keys, source.possible_headers)]
    return counts.index(max(counts)) if max(counts) >= 2 else None
