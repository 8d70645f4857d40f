import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxkt import InputError, read
from jaxkt.data.report import DataWarning
from tests.data.helpers import answers

HEADER = "student,item,skill,correct"
COLUMNS = {
    "user_id": [10, 9, 10],
    "problem": ["b", "a", "a"],
    "kc": [2, None, 1],
    "is_correct": [True, False, None],
}


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_tables_in_memory_keep_integer_ids(make):
    assert answers(read(make(COLUMNS))) == [(9, "a", None, 0), (10, "b", "2", 1), (10, "a", "1", None)]


def test_the_callers_table_is_unchanged():
    frame = pd.DataFrame({**COLUMNS, "time": [3.0, np.nan, 1.0]})
    before = frame.copy(deep=True)
    read(frame)
    pd.testing.assert_frame_equal(frame, before)


def test_pandas_index_categories_lists_and_mixed_cells():
    frame = pd.DataFrame(
        {"item": pd.Categorical(["a", "b"]), "skill": [["x", 1], ("y",)], "correct": ["TRUE", 0]},
        index=pd.Index(["s", 7], name="student"),
    )
    assert answers(read(frame)) == [("7", "b", "y", 0), ("s", "a", "1~~x", 1)]


def test_outcome_spellings(read_text):
    right, wrong = ["TRUE", "correct", "1.0", " Yes", "1"], ["false", "INCORRECT", "0.0", "n", "0"]
    data = read_text("student,item,correct", *(f"s,q,{cell}" for cell in [*right, *wrong, "", "NA"]))
    assert data.correct.tolist() == [1] * 5 + [0] * 5 + [-1, -1]
    assert data.report.flagged["answers with a blank outcome"] == 2


def test_ids_are_opaque(read_text):
    skills = ["area (cm^2)", "a+b", "aab", "x.y", "x-y"]
    data = read_text(HEADER, *(f"{s},{s}{k},{k},1" for s in ("007", "7", "7.0", "NA") for k in skills))
    assert data.students.texts == ["7", "NA", "007", "7.0"]
    assert sorted(data.bank.skills.texts) == sorted(skills)
    assert np.count_nonzero(data.combination == data.bank.combinations.code("a+b")) == 4


def test_column_names_are_never_patterns():
    frame = pl.DataFrame({"^s.*$": ["a"], "*": ["q"], "s2": ["b"], "correct": [1]})
    assert answers(read(frame, student="^s.*$", item="*")) == [("a", "q", 1)]


def test_items_or_skills_may_be_absent(read_text):
    assert not read_text("student,skill,correct", "a,x,1").bank.has_items
    assert not read_text("student,item,correct", "a,q,1").bank.has_skills


def test_partial_credit_needs_a_threshold(read_text):
    lines = ["student,item,score", "a,q,1", "a,r,0.5", "a,s,0.25", "a,t,-9"]
    with pytest.raises(InputError, match=r"answers.csv, row 3, column 'score': '0.5'.*--threshold"):
        read_text(*lines)
    assert read_text(*lines, threshold=0.5, blanks=[-9]).correct.tolist() == [1, 1, 0, -1]


def test_every_row_is_accounted_for(read_text):
    lines = [HEADER, "a,q,x,1", "a,q,y,1", "", ",q,x,1", HEADER, "Total,,,2", "a,r,,0", "a,,x,1"]
    with pytest.warns(DataWarning, match="1 of 8 rows dropped"):
        data = read_text(*lines)
    assert data.report.dropped == {
        "empty": 1,
        "no student": 1,
        "a repeat of the header": 1,
        "neither item nor skill": 1,
    }
    assert data.source_row.tolist() == [0, 6, 7]
    assert data.report.merged.total() == 1
    assert (
        data.report.flagged["answers without a skill"] == data.report.flagged["answers without an item"] == 1
    )


def test_further_columns_and_groups(read_text):
    data = read_text(
        "user,item,correct,hints,mode,school,user_answer,response_time",
        "a,q,1,2,quiz,n,B,0:01:05",
        "b,q,0,,drill,s,C,3.5",
        columns=["hints", "mode"],
        groups="school",
    )
    expected = [(2, "quiz", "n", "B", 65), (None, "drill", "s", "C", 3.5)]
    assert answers(data, "hints", "mode", "school", "answer", "duration") == expected
    assert list(data.groups) == ["school"]


@pytest.mark.parametrize(
    ("lines", "options", "cause"),
    [
        (["student,item", "a,q"], {}, "no column of right and wrong.*--correct"),
        (["kid,item,correct", "a,q,1"], {}, "no column of student ids.*'kid'.*--student"),
        (["kid,ex,ok,hint", "a,q,1,0", "a,r,0,0"], {}, "no column of right and wrong"),
        (["id,kid,item,correct", *(f"{n},a,q,1" for n in range(9))], {}, "numbers rows.*--student"),
        ([HEADER, "a,q,x,maybe"], {}, "row 2, column 'correct': 'maybe'"),
        ([HEADER, "a,q,x,1", "a,q,x, y,1"], {}, "row 3: there are 5 fields"),
        ([HEADER, "a,q,x,1", 'a,"q,x,1', "a,q,x,1"], {}, "row 3: a quotation mark"),
        ([HEADER, "a,q,x,1", ",r,x,1", ",s,x,1"], {}, "row 3.*Unmerge"),
        ([HEADER, "1.23457E+15,q,x,1"], {}, "spreadsheet has rounded"),
        ([HEADER + ",correct", "a,q,x,1,0"], {}, "2 columns called 'correct'"),
        ([HEADER], {}, "no answers"),
        ([""], {}, "is empty"),
        ([HEADER, "a,q,x,1"], {"skill": "skil"}, "Did you mean 'skill'"),
        ([HEADER, "a,q,x,1"], {"columns": ["hints"]}, "no column 'hints'"),
        ([HEADER, "a,q,x,1"], {"studnet": "a"}, "Did you mean student="),
        ([HEADER, "a,q,x,1"], {"format": "tall"}, "is one of long"),
        ([HEADER, "a,q,x,1"], {"encoding": "klingon"}, "unknown encoding"),
        ([HEADER, "a,q,x,1", "a,r,y,1"], {"groups": "skill"}, "row 3.*another group"),
    ],
)
def test_refusals_name_their_cause(read_text, lines, options, cause):
    with pytest.raises(InputError, match=cause):
        read_text(*lines, **options)


@pytest.mark.parametrize(
    ("lines", "doubt"),
    [
        ([HEADER, "Ann,q,x,1", "ann,q,x,1"], "'Ann', 'ann' count as different ids"),
        ([HEADER, "a,q,x,1", "a,r,y,1", "a,s,x;y,1"], "--skill-separator"),
        (["student,ex,correct", "a,q,1"], "No items or skills"),
        (["student,item,wave,correct", "a,q,1,1", "a,q,2,1", "a,r,1,1"], "sorted by 'wave'"),
        (["user,item,correct,duration", "a,q,1,ages"], "Durations are not read"),
    ],
)
def test_doubtful_guesses_warn(read_text, lines, doubt):
    with pytest.warns(DataWarning, match=doubt):
        read_text(*lines)


@given(
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300), st.booleans()), min_size=2, max_size=300),
    st.randoms(),
)
def test_row_order_and_file_format_change_nothing(tmp_path_factory, rows, random):
    folder = tmp_path_factory.mktemp("orders")
    rows = [(student, item, item % 7, int(right), time) for time, (student, item, right) in enumerate(rows)]
    pl.DataFrame(rows, [*HEADER.split(","), "time"], orient="row").write_parquet(folder / "a.parquet")
    expected = sorted(rows, key=lambda row: row[0])
    random.shuffle(rows)
    pl.DataFrame(rows, [*HEADER.split(","), "time"], orient="row").write_csv(folder / "b.csv")
    typed, text = read(folder / "a.parquet"), read(folder / "b.csv")
    assert answers(typed, *HEADER.split(","), "time") == expected == [rows[row] for row in text.source_row]
    for name in ("student", "item", "combination", "step"):
        np.testing.assert_array_equal(getattr(typed, name), getattr(text, name), strict=True)
        assert getattr(text, name).dtype == np.int32


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threshold": "50"}, "takes a number"),
        ({"threshold": float("nan")}, "takes a number"),
        ({"header_row": 1.5}, "takes a whole number"),
        ({"decimal": "comma"}, "--decimal"),
        ({"groups": {"a": "north"}}, "As a mapping"),
        ({"skill_text": {"z": "Sums"}}, "No skill of"),
    ],
)
def test_unusable_options_are_refused(read_text, options, cause):
    with pytest.raises(InputError, match=cause):
        read_text("user,skill,correct", "a,k,1", **options)


def test_a_footer_is_no_student(read_text):
    with pytest.warns(UserWarning, match="1 of 2 rows dropped"):
        assert read_text("user,skill,correct", "a,k,1", "Exported by the office").n_students == 1
