"""Text that the user gives: notes, true states, summaries edited by hand, questions to ask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from jaxkt import InputError
from jaxkt.extension import SideTable, id_text, read_item_texts
from llm_bottleneck.encoders.language_model import Summary
from llm_bottleneck.language.cases import History
from llm_bottleneck.language.prompts import Question
from llm_bottleneck.run import LanguageRun

_TEXT_COLUMNS = ("summary", "description", "note", "notes", "text")


def read_by_student(source: object, what: str) -> dict[str, Summary]:
    """From a mapping, or from a table with a `student` column, a column of text and perhaps `answers`."""
    if source is None or isinstance(source, Mapping):
        return {id_text(student): Summary(str(text or "")) for student, text in (source or {}).items()}
    table = SideTable(source, f"the table of {what}")
    key = table.student_column
    text = table.find(what, what.removesuffix("s"), *_TEXT_COLUMNS)
    if key is None or text is None:
        raise InputError(f"{table.name} needs a column 'student', and one of {', '.join(_TEXT_COLUMNS)}.")
    students = table.texts(key)
    texts = table.texts(text)
    count = table.find("answers")
    counts = table.numbers(count) if count else np.full(len(students), np.nan)
    found: dict[str, Summary] = {}
    for row, (student, words, answers) in enumerate(zip(students, texts, counts, strict=True)):
        if student in found:
            raise table.error(row, key, "an earlier row is about this student too. Keep one.")
        if student:
            found[student] = Summary(words, None if np.isnan(answers) else int(answers))
        elif words:
            raise table.error(row, key, "this text is about no student. Give the id, or delete the row.")
    if not any(texts):
        raise InputError(
            f"{table.name} has no text in its column {text!r}. Fill it in, or leave the table out."
        )
    return found


def read_texts(source: object, what: str) -> dict[str, str]:
    return {student: given.text for student, given in read_by_student(source, what).items()}


def read_questions(path: Path, skills: bool) -> dict[str, Question]:
    """By item, from a table of items and their text. With `skills`, any skill column is read too."""
    texts = read_item_texts(path)
    if not texts:
        raise InputError(f"{path} holds no question. Give a table with the columns item and text.")
    if path.suffix.lower() == ".json":
        return {item: Question(text) for item, text in texts.items()}
    table = SideTable(path, "the table of questions")
    items = table.texts(table.item_column)
    for row, item in enumerate(items):
        if item and item not in texts:
            raise table.error(row, table.item_column, "this item has no text. Fill it in, or delete the row.")
    named: dict[str, list[str]] = {}
    if skills and table.skill_column:
        for item, name in zip(items, table.texts(table.skill_column), strict=True):
            if name and name not in named.setdefault(item, []):
                named[item].append(name)
    return {item: Question(text, ", ".join(named.get(item, ()))) for item, text in texts.items()}


def with_absent_students(table: pl.DataFrame, earlier: Mapping[str, Summary]) -> pl.DataFrame:
    """Add the earlier summaries that `table` does not replace, so that a week's absence loses none."""
    present = set(table["student"].cast(pl.String))
    rows = [(student, *summary) for student, summary in earlier.items() if student not in present]
    absent = pl.DataFrame(rows, {**table.schema, "student": pl.String}, orient="row")
    ids = absent["student"].cast(table["student"].dtype, strict=False)
    if ids.cast(pl.String).equals(absent["student"]):
        absent = absent.with_columns(ids)
    return pl.concat([table, absent], how="vertical_relaxed")


@dataclass(frozen=True)
class GivenSummaries:
    """An encoder that looks its summaries up. With true states for summaries, it is the oracle."""

    summaries: Mapping[str, Summary]

    def summarize(self, run: LanguageRun, histories: Sequence[History]) -> list[str]:
        for history in histories:
            given = self.summaries.get(history.student)
            seen = len(history.answers)
            if given is None:
                raise InputError(f"summaries has none for student {history.student!r}. Give one for each.")
            if given.answers is not None and given.answers > seen:
                raise InputError(
                    f"The summary of student {history.student!r} was written from {given.answers} answers, "
                    f"but only {seen} come before those to predict, so it may give them away. "
                    f"Summarize with seen={seen} (--seen {seen}), and score under the holdout protocol."
                )
        texts = [self.summaries[history.student].text for history in histories]
        run.count_blank(texts)
        return texts
