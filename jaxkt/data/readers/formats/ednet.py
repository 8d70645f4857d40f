"""EdNet KT1: a folder with one file a student, marked against the question table."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from jaxkt.data.assembly.rows import SourceRows
from jaxkt.data.readers.formats.layouts import LONG
from jaxkt.data.readers.formats.long import read_long_in_parts
from jaxkt.data.readers.options import ReadOptions, option
from jaxkt.data.readers.side_tables.q_matrix import read_q_matrix
from jaxkt.data.readers.side_tables.tables import open_side_table
from jaxkt.data.readers.sources.cells import number
from jaxkt.data.readers.sources.open import as_path
from jaxkt.data.readers.sources.table import Table, listing
from jaxkt.data.stream.spill import scratch_file, writing_scratch
from jaxkt.errors import InputError

SIGNATURE = ("timestamp", "solving_id", "question_id", "user_answer", "elapsed_time")
_HEADER = ",".join(SIGNATURE).encode()
_STUDENT_FILES = "[!.]*.[cC][sS][vV]"
_QUESTION_TABLES = ("questions.csv", "contents/questions.csv", "EdNet-Contents/contents/questions.csv")


def read_ednet(path: Path, options: ReadOptions) -> SourceRows | Iterator[SourceRows]:
    """Read the folder at `path`, or one student's file. The questions of one bundle are one step."""
    path = path / "KT1" if (path / "KT1").is_dir() else path
    folder, files = (path, _student_files(path)) if path.is_dir() else (path.parent, [path])
    log, height, locate = _log(files, options)
    found = [place / name for place in (folder, *folder.resolve().parents[:2]) for name in _QUESTION_TABLES]
    questions = options.q_matrix if options.q_matrix is not None else next(filter(Path.is_file, found), None)
    if questions is None:
        raise InputError(
            f"{path} needs EdNet's questions.csv, for the answer key. Name it with {option('q_matrix')}."
        )
    keys = _answer_key(questions, options)
    answers = log.join(keys.lazy(), "question_id", "left", maintain_order="left").select(
        student=pl.when(pl.any_horizontal(pl.col(SIGNATURE).is_not_null())).then("student"),
        item="question_id",
        correct=pl.col("user_answer").str.to_lowercase() == pl.col("correct_answer").str.to_lowercase(),
        step="solving_id",
        time="timestamp",
        answer="user_answer",
        duration="elapsed_time",
    )
    table = Table.of(answers, str(path), path=path, locate=locate, rough_height=height, points_may_group=True)
    # As milliseconds, times of ten digits would all fall in January 1970.
    are_seconds = all(1e9 <= number(cell) < 1e10 for cell in table.sample("time"))
    unit = options.time_unit or ("s" if are_seconds else "ms")
    layout = replace(LONG, name="ednet", duration_unit=1e-3)
    tags = keys.select("question_id", pl.col("tags").replace("-1", None))

    def tagged(rows: SourceRows) -> SourceRows:
        rows.q_matrix = read_q_matrix(tags, replace(options, skill_separator=";"), rows)
        name = str(as_path(questions) or "the question table")
        rows.report.side_tables["q_matrix"] = name
        unlisted = set(rows.item.vocabulary.texts if rows.item else ()) - set(keys["question_id"])
        if unlisted:
            rows.report.doubts.append(
                f"{name} lacks {len(unlisted):,} of the questions, such as {min(unlisted)!r}. "
                "Their outcomes are blank."
            )
        return rows

    found_rows = read_long_in_parts(table, layout, replace(options, time_unit=unit))
    return tagged(found_rows) if isinstance(found_rows, SourceRows) else map(tagged, found_rows)


def is_ednet(folder: Path, options: ReadOptions) -> bool:
    if (folder / "KT1").is_dir():
        return True
    file = next((file for file in folder.glob(_STUDENT_FILES) if file.stem.lower() != "questions"), None)
    return file is not None and bool(open_side_table(file, options, "a student's answers").find("solving_id"))


def _student_files(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.glob(_STUDENT_FILES) if file.stem.lower() != "questions")
    if not files:
        raise InputError(f"{folder} is a folder without students' CSV files. Give the path of a file in it.")
    return files


def _answer_key(source: object, options: ReadOptions) -> pl.DataFrame:
    table = open_side_table(source, options, "the question table")
    names = ("question_id", "correct_answer", "tags")
    keys = table.texts({name: table.require(name, "EdNet's question table") for name in names})
    keys = keys.select(_stripped(pl.all())).drop_nulls("question_id").unique(maintain_order=True)
    repeated = keys["question_id"].filter(keys["question_id"].is_duplicated())
    if len(repeated):
        raise InputError(f"{table.name} has different rows for the question {repeated[0]!r}. Keep one.")
    return keys


def _log(files: list[Path], options: ReadOptions) -> tuple[pl.LazyFrame, int, Callable[[int], str]]:
    """All the files as one table, its height, and the file and row of each of its rows.

    The files are small and many, so their bytes are joined and parsed at once.
    """
    log = scratch_file(sum(file.stat().st_size for file in files))
    log.write(b"student," + _HEADER)
    starts = [0]
    first_rows = []
    for file in files:
        lines, first_row = _lines(file, options)
        start = b'\n"' + file.stem.replace('"', '""').encode(errors="replace") + b'",'
        with writing_scratch():
            log.write(start.join([b"", *lines]))
            log.flush()
        starts.append(starts[-1] + len(lines))
        first_rows.append(first_row)

    def locate(row: int) -> str:
        place = bisect_right(starts, row) - 1
        return f"{files[place]}, row {first_rows[place] + row - starts[place]}"

    log.seek(0)
    return pl.scan_csv(log, infer_schema=False).select(_stripped(pl.all())), starts[-1], locate


def _lines(file: Path, options: ReadOptions) -> tuple[list[bytes], int]:
    """A student's rows as EdNet writes them, and the number of the first."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check its permissions.") from error
    header, *lines = content.splitlines() or [b""]
    if header != _HEADER or b'"' in content:
        table = open_side_table(file, options, "a student's answers")
        found = table.find_each(SIGNATURE)
        if missing := [name for name in SIGNATURE if name not in found]:
            raise InputError(
                f"{file} lacks {listing(missing)}. In a folder of EdNet KT1, each student's file needs these "
                "columns. Correct the file, or move it elsewhere."
            )
        frame = table.texts(found)
        tidy = frame.select(pl.all().str.replace_all(r"[\r\n]", " ")).write_csv(include_header=False)
        return tidy.encode().splitlines(), table.first_row
    commas = len(SIGNATURE) - 1
    for row, line in enumerate(lines, 2):
        if line.count(b",") != commas:
            lines[row - 2] = line = line.rstrip(b", \t")
            if line and line.count(b",") != commas:
                raise InputError(f"{file}, row {row}: there should be {commas + 1} fields. Correct the row.")
    return lines, 2


def _stripped(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().replace("", None)
