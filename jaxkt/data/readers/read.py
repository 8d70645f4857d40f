"""`read`: from a file or table of any known layout to `Responses`."""

import os
from pathlib import Path
from typing import Any

from jaxkt.background import ahead
from jaxkt.data.assembly import pauses
from jaxkt.data.assembly.rows import SourceRows
from jaxkt.data.building import assemble
from jaxkt.data.readers.detect import FORMATS, read_files, read_rows
from jaxkt.data.readers.formats import ednet
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.side_tables.companions import attach_side_tables
from jaxkt.data.readers.side_tables.features import with_item_features
from jaxkt.data.readers.sources.folders import files_in, named_files
from jaxkt.data.readers.sources.open import as_path
from jaxkt.data.readers.sources.table import listing
from jaxkt.data.report import ReadReport, warn
from jaxkt.data.responses import Answers, Responses
from jaxkt.data.stream.parts import Stream
from jaxkt.data.stream.shared_ids import united
from jaxkt.errors import InputError

_PREPARATIONS = ("step_gap", "sitting_gap", "min_duration", "min_answers")


def read(source: object, **options: Any) -> Any:
    """Read answers from a path, or from a pandas, Polars or Arrow table, which is never changed.

    The format is told from the header. `data.report` says what each column was taken for, and counts every
    row that was merged or dropped. Dropped rows, copies and doubtful guesses also give a `DataWarning`.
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
    if not isinstance(source, Answers) and data.report is not None:
        data.report.inputs += _inputs(source, chosen, data.report)
        for message in data.report.warnings():
            warn(f"{data.report.source}: {message}")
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


def _read_answers(source: object, options: ReadOptions) -> Responses | Stream:
    path = as_path(source)
    others: list[Path] = []
    if path is not None and (options.format == "ednet" or (path.is_dir() and ednet.is_ednet(path, options))):
        found = ednet.read_ednet(path, options)
    elif path is not None and path.is_dir():
        files, others = files_in(path, options)
        found = read_files(files, path, options)
    elif isinstance(source, list | tuple):
        found = read_files(list(map(as_path, source)), None, options)
        path = as_path(source[0])  # side tables are looked for beside it
    else:
        found = read_rows(source, options)

    def assembled(rows: SourceRows) -> Responses:
        attach_side_tables(rows, path, options)
        if unread := [file for file in others if str(file) not in rows.report.side_tables.values()]:
            rows.report.doubts.append(
                f"{len(unread):,} other file(s), such as {unread[0].name}, are not read."
            )
        return assemble(rows, options.merge)

    if isinstance(found, SourceRows):
        return _prepared(assembled(found), options)
    return united(_prepared(assembled(rows), options) for rows in ahead(found))


def _inputs(source: object, options: ReadOptions, report: ReadReport) -> list[Path]:
    sources = source if isinstance(source, list | tuple) else [source]
    given = [*filter(None, map(as_path, [*sources, *report.side_tables.values()])), *named_files(options)]
    return [path.resolve() for path in given if os.path.exists(path)]  # noqa: PTH110  (never raises)


def _prepared(data: Responses, options: ReadOptions) -> Responses:
    if (options.sitting_gap, options.min_duration, options.min_answers) != (None, None, None):
        data = pauses.sittings(data, options.sitting_gap, options.min_duration, options.min_answers)
    return data if options.step_gap is None else pauses.steps_from_gaps(data, options.step_gap)
