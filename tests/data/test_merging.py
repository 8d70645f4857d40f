import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxkt import read
from tests.data.helpers import answers

PLAIN, TIMED, ATTEMPTS = (f"student,item,skill,correct{more}" for more in ("", ",time", ",attempt_id"))


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        (ATTEMPTS, "s,q,A,1,e1 s,r,C,0,e2 s,q,B,1,e1 s,q,A,1,e3", "A~~B C A"),
        (ATTEMPTS, "s,q,A,1,e1 s,q,B,1,e2", "A B"),
        (ATTEMPTS, "s,q,A,1,e1 s,q,A,1,e1", "A"),
        (ATTEMPTS, "s,q,A,1,quiz s,q,B,1,quiz s,r,A,0,quiz s,r,A,0,quiz", "A~~B A A"),
        (PLAIN, "s,q,A,1 s,q,B,1 s,q,B,1 s,q,A,1", "A~~B A~~B"),
        (PLAIN, "s,q,A,1 s,q,A,1", "A A"),
        (PLAIN, "s,q,A,1 s,q,B,0", "A B"),
        (PLAIN, "s,q,A,1 t,q,B,1", "A B"),
        (PLAIN, "s,q,A,1 s,r,A,0 s,q,B,1 t,q,A,1", "A A B A"),
        (PLAIN, "s,q,A,1 s,r,A,0 s,q,B,1", "A~~B A"),
        (TIMED, "s,q,A,1,5 s,q,B,1,6", "A B"),
        (TIMED, "s,q,A,1,5 s,r,C,1,5 s,q,B,1,5 s,q,A,1,6", "A~~B C A"),
        ("student,item,skill,correct,position", "s,q,A,1,1 s,q,B,1,2", "A~~B"),
        ("user_id,item,skill,correct,order_id", "s,q,A,1,1 s,q,A,1, s,q,A,1, s,q,A,1,2", "A A A A"),
        ("user_id,skill_name,correct,order_id", "s,A,1,1 s,B,1,1 s,A,1,2", "A~~B A"),
        ("user_id,skill_name,correct,order_id", "s,A,1,1 s,B,1,1 s,A,1,2 s,B,0,2", "A B A B"),
    ],
)
def test_repeats_merge_and_retries_stay(read_text, header, rows, expected):
    data = read_text(header, *rows.split())
    assert " ".join(skill for (skill,) in answers(data, "skill")) == expected
    assert len(data) + data.report.merged.total() == len(rows.split())


def test_merging_can_be_switched_off(read_text):
    assert len(read_text(PLAIN, "s,q,A,1", "s,q,B,1", merge=False)) == 2


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 14), st.integers(0, 1)), min_size=1, max_size=60),
    st.sampled_from([(), ("time",), ("attempt_id",), ("order_id",)]),
)
def test_unfolding_by_skill_is_undone(log, keys):
    whole = pl.DataFrame(
        [
            (s, q, [f"k{k}" for k in range(4) if (q + 1) >> k & 1], right, *[n] * len(keys))
            for n, (s, q, right) in enumerate(log)
        ],
        ["student", "item", "skill", "correct", *keys],
        orient="row",
    )
    expected = whole.select("student", "item", pl.col("skill").list.join("~~"), "correct")
    assert answers(read(whole.explode("skill"))) == expected.sort("student", maintain_order=True).rows()


def test_many_skills_and_combinations(read_text):
    random = np.random.default_rng(0)
    sets = [sorted(random.choice(120, size=3, replace=False).tolist()) for _ in range(400)]
    data = read_text(PLAIN, *(f"s,q{item},{skill},1" for item, skills in enumerate(sets) for skill in skills))
    assert answers(data, "skill") == [("~~".join(map(str, skills)),) for skills in sets]
