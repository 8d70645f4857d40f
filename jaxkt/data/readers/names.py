"""The usual names of columns, the most telling first. Letter case, spaces and punctuation do not count."""

from collections.abc import Iterable

from jaxkt.data.readers.sources.table import name_key, name_words


def _with_ids(nouns: str) -> tuple[str, ...]:
    return tuple(name for noun in nouns.split() for name in (f"{noun}_id", noun))


STUDENT = (
    *_with_ids("student user learner anon_student person examinee pupil respondent participant candidate"),
    *("uid", "stu_id", "student_number", "student_no", "student_name", "user_name", "student_code"),
    *("learner_name", "email"),
)
ITEM = (
    *_with_ids("item question problem exercise task card"),
    *("qid", "exer_id", "item_name", "problem_name", "item_code", "content_id", "item_number"),
    "question_number",
)
SKILL = (
    *_with_ids("skill kc concept knowledge_component construct topic"),
    *("skills", "skill_ids", "kcs", "concepts", "knowledge_code", "skill_name", "kc_name", "kc_default"),
    *("skill_code", "kc_ids", "concept_ids", "knowledge_point", "tag", "tags"),
)
CORRECT = (
    *("correct", "is_correct", "answered_correctly", "correctness", "correct_first_attempt", "first_attempt"),
    *("outcome", "resp", "right", "success", "score", "result", "response", "label"),
)
ALIASES = {
    "student": STUDENT,
    "item": ITEM,
    "skill": SKILL,
    "correct": CORRECT,
    "time": (
        *("timestamp", "datetime", "answered_at", "date_answered", "submitted_at", "submit_time"),
        *("start_time", "created_at", "timestamp_ms", "date", "time", "ts"),
    ),
    "order": ("order_id", "order", "position", "sequence_number", "seq", "trial"),
    "step": ("step", "time_step", "wave", "occasion"),
    "attempt": ("attempt_id", "order_id", "event_id", "interaction_id", "log_id"),
    "answer": ("answer", "answer_given", "student_answer", "user_answer"),
    "duration": ("duration", "response_time", "time_taken", "time_spent", "rt"),
    "item_text": ("item_text", "question_text", "problem_text"),
    "skill_text": ("skill_text", "skill_name", "kc_name", "concept_name", "construct_name"),
    "split": ("split",),
}
# These name the student only where nothing better does.
VAGUE_STUDENT = ("subject_id", "subject", "sid", "id", "name")

COUNT = ("freq", "frequency", "count", "counts", "n", "n_students", "pattern_count", "observed")
TOTALS = (
    *("total", "sum", "score", "total_score", "sum_score", "raw_score", "mean", "average", "percent"),
    *("percentage", "passed", "pass", "theta", "weight"),
)
GROUPS = (
    *_with_ids("group class school teacher cohort site"),
    *("gender", "sex", "male", "female", "age", "grade", "year", "race", "ethnicity", "country", "language"),
    *("condition", "treatment", "treat", "treated", "control", "form", "booklet", "section", "major"),
    *("minority", "ses", "ell", "iep", "frl", "premium_pupil"),
)
ROW_NUMBERS = ("row", "index", "line", "row_number", "row_id", "Unnamed: 0", "")

# Words of names. Questions are often numbered within the first kind, and students within the second.
ITEM_SETS = {
    *("quiz", "test", "exam", "assessment", "assignment", "homework", "worksheet", "sheet", "paper"),
    *("form", "booklet", "lesson", "unit", "chapter", "module", "week", "set", "activity"),
}
STUDENT_SETS = {"class", "classroom", "homeroom", "school", "section", "cohort", "group", "site", "teacher"}
VAGUE_STUDENT_SETS = {"period", "room", "team", "course"}  # one student may well be in several
# Of names and values that say that the same questions were asked again.
RETAKES = {"attempt", "try", "retake", "retest", "sitting", "pre", "post", "pretest", "posttest"}
MEASURES = {
    *("time", "timestamp", "date", "duration", "latency", "elapsed", "seconds", "ms", "interval", "rt"),
    *("state", "type", "rating", "ease", "score", "hints", "count", "attempts", "difficulty"),
}
_SUMMARY_WORDS = {
    *("total", "totals", "sum", "mean", "average", "avg", "median", "maximum", "minimum", "points", "key"),
    *("possible", "answerkey", "grandtotal", "pointspossible", "maxpoints", "stdev", "solution"),
}
_SUMMARY_QUALIFIERS = {
    *("max", "min", "mark", "marks", "score", "scores", "pts", "class", "overall", "grand", "answer"),
    *("answers", "correct", "percent", "out", "of", "full", "available", "item", "question", "per"),
    "perfect",
}


def is_summary(label: str) -> bool:
    """Whether a row's label, such as `Max points`, names no student or item. `Max` alone is a name."""
    words = name_words(label)
    if not words <= _SUMMARY_WORDS | _SUMMARY_QUALIFIERS or any(map(str.isdigit, label)):
        return False
    return len(words) > 1 or bool(words & _SUMMARY_WORDS)


def keys(names: Iterable[str]) -> set[str]:
    return {name_key(name) for name in names}
