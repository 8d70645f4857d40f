import numpy as np
import pandas as pd
import pytest

from jaxkt import InputError, read
from jaxkt.data.report import DataWarning
from tests.data.helpers import answers

HOLES = [[1, np.nan, 0], [np.nan, np.nan, 1], [0, 1, np.nan]]


@pytest.mark.parametrize("make", [pd.DataFrame, np.array])
def test_holes_are_no_answers(make):
    data = read(make(HOLES))
    assert [(item, right) for _, item, right in answers(data)] == [
        ("0", 1),
        ("2", 0),
        ("2", 1),
        ("0", 0),
        ("1", 1),
    ]
    assert data.student.tolist() == data.source_row.tolist() == [0, 0, 1, 2, 2]
    assert not data.step.any()


def test_each_columns_role(read_text):
    data = read_text("Name,Q1,Q2,Q3,gender,room,total,score", "ann,1,0,1,1,x,2,1", "bob,0,,1,0,x,1,0")
    roles = ["student", "item", "item", "item", "group", "group", "unused", "unused"]
    assert list(data.report.roles.values()) == roles
    assert answers(data, "student", "gender")[-1] == ("bob", "0")


def test_an_unknown_flag_among_numbered_items_is_reported(read_text):
    lines = ["Q1,Q2,Q3,Q4,late", "1,0,1,1,0", "0,0,1,1,1"]
    with pytest.warns(DataWarning, match="Not taken for items: 'late'"):
        assert read_text(*lines).n_items == 4
    assert read_text(*lines, items=lines[0].split(",")).n_items == 5


def test_a_group_is_known_by_a_word_of_its_name(read_text):
    with pytest.warns(DataWarning, match="is_female"):
        assert read_text("add,take,share,is_female", "1,0,1,1", "0,0,1,0").n_items == 3


@pytest.mark.parametrize("first", ["", "Unnamed: 0", "code"])
def test_a_leading_column_of_numbers_holds_the_students(read_text, first):
    data = read_text(f"{first},101,102", "0,1,1", "1,0,1", "2,1,0")
    assert (data.students.texts, data.bank.items.texts) == (["0", "1", "2"], ["101", "102"])


def test_pattern_counts(read_text):
    data = read_text("A,B,sex,Freq", "0,1,f,11", "0,0,f,0", "1,1,m,2")
    assert data.n_students == 13
    assert sorted(answers(data, "sex", "item", "correct")) == sorted(
        [("f", "A", 0), ("f", "B", 1)] * 11 + [("m", "A", 1), ("m", "B", 1)] * 2
    )


def test_a_matrix_without_a_header(save):
    first, second = (read(save("1 0  0.5\n 0 1 1\n", name), threshold=1) for name in ("a.txt", "b.txt"))
    assert first.correct.tolist() == [1, 0, 0, 0, 1, 1]
    assert not set(first.students.texts) & set(second.students.texts)


def test_rows_as_occasions(read_text):
    data = read_text("id,wave,Q1,Q2", "a,2,1,1", "a,1,0,0", step="wave")
    assert answers(data, "step", "correct") == [(0, 0), (0, 0), (1, 1), (1, 1)]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["id,Q1,Q2,Q3", "a,1,0,3", "b,1,0,2"], "row 2, column 'Q3'.*--threshold"),
        (["id,Q1,Q2,Q3", "a,1,0,x", "b,1,0,y"], "row 2, column 'Q3': 'x'"),
        (["id,Q1,Q2", "a,1,0", "a,1,1"], "row 3.*earlier row"),
        (["id,Q1,Q2", "a,1,0", ",1,1"], "row 3.*blank"),
        (["id,Q1,Q1", "a,1,0"], "several columns called 'Q1'"),
        (["Q1,Q2,freq", "1,0,2.5"], "whole number"),
        (["Q1,Q2,freq", "1,0,1e12"], "over 200,000,000 answers"),
    ],
)
def test_refusals_name_their_cause(read_text, lines, cause):
    with pytest.raises(InputError, match=cause):
        read_text(*lines)
