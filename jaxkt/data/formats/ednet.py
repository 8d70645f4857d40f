"""EdNet KT1: a folder with one file a student, marked against the question table."""

import codecs
import io
from dataclasses import replace
from pathlib import Path

import polars as pl

from jaxkt.data.formats.layouts import LONG
from jaxkt.data.formats.long import read_long
from jaxkt.data.options import ReadOptions, option
from jaxkt.data.q_matrix import read_q_matrix
from jaxkt.data.rows import Rows
from jaxkt.data.side_tables import open_side_table
from jaxkt.data.sources.opening import as_path
from jaxkt.data.sources.table import Table
from jaxkt.errors import InputError

SIGNATURE = ("timestamp", "solving_id", "question_id", "user_answer", "elapsed_time")
_QUESTION_TABLES = ("questions.csv", "contents/questions.csv", "EdNet-Contents/contents/questions.csv")


def read_ednet(path: Path, options: ReadOptions) -> Rows:
    """Read the folder at `path`, or one student's file. The questions of one bundle are one step."""
    folder = path if path.is_dir() else path.parent
    if (folder / "KT1").is_dir() and path.is_dir():
        path = folder = folder / "KT1"
    files = [path]
    if path.is_dir():
        files = sorted(
            file
            for file in path.glob("*.csv")
            if file.name.lower() != "questions.csv" and file.name[0] != "."
        )
    if not files:
        raise InputError(f"{path} is a folder without students' CSV files. Give the path of a file in it.")
    log = _log(files)
    found = [place / name for place in (folder, *folder.resolve().parents[:2]) for name in _QUESTION_TABLES]
    questions = options.q_matrix if options.q_matrix is not None else next(filter(Path.is_file, found), None)
    if questions is None:
        raise InputError(
            f"{path} needs EdNet's questions.csv, for the answer key. Name it with {option('q_matrix')}."
        )
    table = open_side_table(questions, options, "the question table")
    wanted = {
        name: table.require(name, "EdNet's question table")
        for name in ("question_id", "correct_answer", "tags")
    }
    keys = table.select(
        [pl.nth(table.places[column]).cast(pl.String).alias(name) for name, column in wanted.items()]
    )
    keys = keys.unique("question_id", keep="first", maintain_order=True)

    answers = log.join(keys.lazy(), "question_id", "left", maintain_order="left").select(
        student="student",
        item="question_id",
        correct=pl.col("user_answer").str.strip_chars() == pl.col("correct_answer").str.strip_chars(),
        step="solving_id",
        time="timestamp",
        answer="user_answer",
        duration="elapsed_time",
    )
    layout = replace(LONG, name="ednet", duration_unit=1e-3)
    rows = read_long(Table.of(answers, str(path), path=path), layout, replace(options, time_unit="ms"))
    tags = keys.select("question_id", pl.col("tags").replace("-1", None))
    rows.q_matrix = read_q_matrix(tags, replace(options, skill_separator=";"), rows)
    rows.report.side_tables["q_matrix"] = str(as_path(questions) or "the question table")
    return rows


def _log(files: list[Path]) -> pl.LazyFrame:
    """All the files as one table. They are small and many, so their bytes are joined and parsed at once."""
    log = io.BytesIO()
    log.write(",".join(["student", *SIGNATURE]).encode())
    for file in files:
        try:
            header, *lines = file.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines() or [b""]
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}. Check its permissions.") from error
        if header.replace(b'"', b"").replace(b" ", b"").lower() != ",".join(SIGNATURE).encode():
            raise InputError(
                f"{file} does not start with {','.join(SIGNATURE)}. A folder is read as EdNet KT1, "
                "with one such file a student; for other data, give the path of a file."
            )
        for number, line in enumerate(lines, 2):
            if line.count(b",") != len(SIGNATURE) - 1 and line.strip():
                raise InputError(
                    f"{file}, row {number}: there should be {len(SIGNATURE)} fields. Correct the row."
                )
        start = b'\n"' + file.stem.replace('"', '""').encode(errors="replace") + b'",'
        log.write(start.join([b"", *filter(bytes.strip, lines)]))
    return pl.scan_csv(log.getvalue(), infer_schema=False)
