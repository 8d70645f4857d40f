import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxkt import InputError
from jaxkt.data.report import DataWarning
from tests.data.helpers import answers

LOG = ["user,item,correct,step", "a,q1,1,1", "a,q2,0,2", "b,q1,0,1"]
Q_MATRICES = {
    "long": "item,skill\nq1,A\nq1,B\nq2,B\nq3,C\n",
    "long, other names": "Frage;Thema\nq1;A\nq1;B\nq2;B\nq3;C\n",
    "lists": "question_id,skills\nq1,\"['A', 'B']\"\nq2,B\nq3,C\n",
    "wide": "item,A,B,C\nq1,1,1,0\nq2,0,1,0\nq3,0,0,1\n",
    "wide, with ticks": "Skills of the test\n\n,A,B,C\nq1,x,x,\nq2,,x,\nq3,,,X\n",
    "wide, with remarks": "item,A,B,C,note\nq1,1,1,0,new\nq2,0,1,0,\nq3,0,0,1,\n",
    "mapping": {"q1": ["A", "B"], "q2": "B", "q3": ["C"]},
    "pandas": pd.DataFrame({"A": [1, 0, 0], "B": [1, 1, 0], "C": [0, 0, 1]}, index=["q1", "q2", "q3"]),
}


@pytest.mark.parametrize("kind", Q_MATRICES)
def test_q_matrices(read_text, save, kind):
    given = Q_MATRICES[kind]
    data = read_text(*LOG, q_matrix=save(given, "side.csv") if isinstance(given, str) else given)
    assert answers(data, "skill") == [("A~~B",), ("B",), ("A~~B",)]
    assert data.bank.items.texts == ["q1", "q2", "q3"]
    assert data.bank.combinations.ids[data.bank.item_combination].tolist() == ["A~~B", "B", "C"]


def test_a_matrix_without_ids_follows_the_item_columns(read_text):
    data = read_text("id,Q9,Q1", "a,1,0", q_matrix=np.array([[1, 0], [1, 1]]))
    assert answers(data, "item", "skill") == [("Q9", "0"), ("Q1", "0~~1")]


def test_items_that_the_q_matrix_lacks_are_counted(read_text):
    with pytest.warns(DataWarning, match="no skill to 1 answered item.*'q1'"):
        report = read_text(*LOG, q_matrix={"q2": "B"}).report
    assert report.flagged["answers to items that the Q-matrix does not list"] == 2
    assert report.flagged["answers without a skill"] == 2


def test_a_q_matrix_beside_the_file_must_list_every_item(read_text, save):
    save("item,skill\nq1,A\n", "q_matrix.csv")
    assert not read_text(*LOG).bank.has_skills
    save("item,skill\nq1,A\nq2,B\n", "q_matrix.csv")
    assert read_text(*LOG).n_skills == 2
    assert not read_text(*LOG, companions=False).bank.has_skills


def test_texts_groups_and_controls(read_text, save):
    data = read_text(
        *LOG,
        q_matrix={"q1": "A", "q2": "A"},
        item_text=save('id,plain,rich\nq1,one,"<b>one\n</b>"\n', "texts.csv"),
        text_column="rich",
        skill_text=save('{"A": "Adding"}', "names.json"),
        groups=save("student,school\nb,south\nz,north\n", "groups.csv"),
        controls=pl.DataFrame({"student": ["b", "a"], "step": [1, 2], "taught": [0.5, 2.0]}),
    )
    assert (data.bank.item_text, data.bank.skill_text) == ({"q1": "<b>one\n</b>"}, {"A": "Adding"})
    assert answers(data, "school", "taught") == [(None, None), (None, 2), ("south", 0.5)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q_matrix", "item,skill\n1,A\n", "lists '1', but the items"),
        ("q_matrix", "item,A,B\nq1,1,2\n", "row 2, column 'B'"),
        ("q_matrix", "1,0\n0,1\n", "no item ids"),
        ("item_text", "item,text\nz,hello\n", "No item of"),
        ("groups", "student,school\na,n\na,s\n", "row 3.*another group"),
        ("groups", "student,school\nz,n\n", "No student of"),
        ("controls", "student,taught\na,1\na,2\n", "row 3.*same keys"),
        ("controls", "when,taught\n1,2\n", "has no key"),
    ],
)
def test_side_tables_that_do_not_fit_are_refused(read_text, save, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_text(*LOG, **{name: save(content, "side.csv")})


def test_a_q_matrix_without_skills_is_refused(read_text, save):
    with pytest.raises(InputError, match="gives no item a skill"):
        read_text("user,item,correct", "a,q,1", q_matrix=save("item,skill\nq,\n", "q.csv"))
