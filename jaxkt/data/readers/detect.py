"""Finding a source's header and layout, and handing it to the reader of that layout."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxkt.data.assembly.rows import SourceRows
from jaxkt.data.readers import names
from jaxkt.data.readers.formats import ednet, sequences, wide
from jaxkt.data.readers.formats.layouts import LAYOUTS, LONG
from jaxkt.data.readers.formats.long import read_long_in_parts
from jaxkt.data.readers.formats.wide_columns import find_header, is_wide
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.sources.folders import joined_table
from jaxkt.data.readers.sources.open import open_sources
from jaxkt.data.readers.sources.table import Source, Table
from jaxkt.data.readers.sources.text import TextFile
from jaxkt.errors import InputError

_LAYOUTS = {layout.name: layout for layout in (LONG, *LAYOUTS)}
FORMATS = (*_LAYOUTS, "wide", *sequences.LINES, "pykt", "ednet")
MOST_UNSTREAMED_BYTES = 20 * 10**9
Found = SourceRows | Iterator[SourceRows]


def read_files(files: list[Any], folder: Path | None, options: ReadOptions) -> Found:
    if not files or None in files:
        raise InputError("A list to read holds the paths of files. For arrays, use from_arrays.")

    def table_of(file: Path) -> Table:
        opened = open_sources(file, options)
        source = opened.source() if isinstance(opened, TextFile) else opened[0]
        return source.below(_header(source, options))

    name = str(folder or f"{files[0]} and {len(files) - 1:,} more")
    table = joined_table(name, folder or files[0], files, table_of)
    return _read_grid(Source.of(table), replace(options, header_row=None))


def read_rows(source: object, options: ReadOptions) -> Found:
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


def _read_only_sheet(sheets: list[Source], options: ReadOptions) -> SourceRows:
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
    found[0].report.doubts += [f"Not read: {error}" for error in errors]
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
    recognised = (layout for layout in LAYOUTS if layout.fits(table.header))
    layout = _LAYOUTS.get(options.format or "") or next(recognised, LONG)
    if file is not None and layout.encodings and options.encoding is None:
        table = replace(file, encoding=file.likeliest_encoding(layout.encodings)).source().below(header)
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
