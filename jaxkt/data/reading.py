"""`read`: from a file or table of any known layout to `Responses`."""

import warnings
from dataclasses import replace
from typing import Any

from jaxkt.data import names, preparation
from jaxkt.data.building import assemble
from jaxkt.data.companions import attach_side_tables
from jaxkt.data.feature_tables import with_item_features
from jaxkt.data.formats import ednet, sequences, wide
from jaxkt.data.formats.layouts import LAYOUTS, LONG
from jaxkt.data.formats.long import read_long
from jaxkt.data.formats.wide_columns import find_header, is_wide
from jaxkt.data.options import ReadOptions, option
from jaxkt.data.report import DataWarning
from jaxkt.data.responses import Responses
from jaxkt.data.rows import Rows
from jaxkt.data.sources.opening import as_path, open_sources
from jaxkt.data.sources.table import Source, listing
from jaxkt.data.sources.text import TextFile
from jaxkt.errors import InputError

_LAYOUTS = {layout.name: layout for layout in (LONG, *LAYOUTS)}
FORMATS = (*_LAYOUTS, "wide", *sequences.LINES, "pykt", "ednet")


def read(source: Any, **options: Any) -> Responses:
    """Read answers from a path, or from a pandas, Polars or Arrow table, which is never changed.

    The format is told from the header. `data.report` says what each column was taken for, and counts every
    row that was merged or dropped. Dropped answers and doubtful guesses also give a `DataWarning`.

    Args:
        source: CSV, TSV (both also gzipped), Parquet, `.xlsx`, a file of sequences or an EdNet folder.
            `Responses` pass through.
        options: the fields of `ReadOptions`. `student=`, `item=`, `skill=`, `correct=`, `time=`, `order=` and
            `step=` name columns; `columns=` keeps further ones; `q_matrix=`, `item_text=` and `groups=` give
            side tables; `threshold=` turns scores into right and wrong.

    Raises:
        InputError: naming the file, row, column and remedy.
    """
    chosen = ReadOptions.of(options)
    if chosen.format not in (None, *FORMATS):
        raise InputError(f"{option('format')} is one of {', '.join(FORMATS)}; not {chosen.format!r}.")
    if isinstance(source, Responses):
        data = source
    else:
        rows = _read_rows(source, chosen)
        attach_side_tables(rows, as_path(source), chosen)
        data = assemble(rows, chosen.merge)
        for message in rows.report.warnings():
            warnings.warn(f"{rows.report.source}: {message}", DataWarning, stacklevel=2)
    if chosen.item_features is not None:
        data = with_item_features(data, chosen)
    for name in chosen.columns:
        if name not in data.columns and name not in data.groups:
            known = [*(data.report.roles if data.report else ()), *data.columns, *data.groups]
            where = data.report.source if data.report else "the data"
            raise InputError(
                f"There is no column {name!r} in {where}. It has {listing(list(dict.fromkeys(known)), 30)}."
            )
    if (chosen.sitting_gap, chosen.min_duration, chosen.min_answers) != (None, None, None):
        data = preparation.sittings(data, chosen.sitting_gap, chosen.min_duration, chosen.min_answers)
    return data if chosen.step_gap is None else preparation.steps_from_gaps(data, chosen.step_gap)


def _read_rows(source: Any, options: ReadOptions) -> Rows:
    path = as_path(source)
    if path is not None and (path.is_dir() or options.format == "ednet"):
        return ednet.read_ednet(path, options)
    opened = open_sources(source, options)
    if isinstance(opened, TextFile):
        layout = options.format or sequences.line_layout(opened)
        if layout in sequences.LINES:
            return sequences.read_lines(opened, layout, options)
        return _read_grid(opened.source(), options, opened)
    if options.format in (*sequences.LINES, "ednet"):
        raise InputError(
            f"The {options.format} format is read from text files only. Leave out {option('format')}."
        )
    return _read_grid(opened[0], options) if len(opened) == 1 else _read_only_sheet(opened, options)


def _read_only_sheet(sheets: list[Source], options: ReadOptions) -> Rows:
    """The one sheet of a workbook that holds answers."""
    found, errors = [], []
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


def _read_grid(source: Source, options: ReadOptions, file: TextFile | None = None) -> Rows:
    header = _named_header(source, options)
    if options.header_row is not None:
        header = options.header_row - 1
        if not -1 <= header < len(source.top):
            raise InputError(f"{option('header_row')} must be from 0 to {len(source.top)} for {source.name}.")
    if header is None:
        header = find_header(source)
    table = source.below(header)
    if options.format == "pykt" or (options.format is None and sequences.is_pykt(table.header)):
        return sequences.read_pykt(table, options)
    if options.format is None and table.path and names.keys(ednet.SIGNATURE) <= names.keys(table.header):
        return ednet.read_ednet(table.path, options)
    if options.format == "wide" or (options.format is None and is_wide(table, options)):
        return wide.read_wide(table, options)
    layout = _LAYOUTS.get(options.format or "") or next(
        (layout for layout in LAYOUTS if layout.fits(table.header)), LONG
    )
    if file is not None and layout.encodings and options.encoding is None:
        table = file.in_one_of(layout.encodings).source().below(header)
    defaults: dict[str, Any] = {
        name: value for name, value in layout.defaults.items() if not getattr(options, name)
    }
    return read_long(table, layout, replace(options, **defaults))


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
