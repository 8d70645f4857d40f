import csv

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxkt import InputError, read
from jaxkt.data.building import from_arrays
from jaxkt.data.tables.write import write_table
from tests.data.helpers import answers


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    ids = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "-7", "a=b"]
    write_table(
        pl.DataFrame({"=name": pl.Series(ids, dtype=pl.Categorical), "value": -1.5}), tmp_path / "a.csv"
    )
    with (tmp_path / "a.csv").open(newline="") as stream:
        first, second = zip(*csv.reader(stream), strict=True)
    assert first == ("'=name", "'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "'\t=1", "-7", "a=b")
    assert set(second[1:]) == {"-1.5"}


@pytest.mark.filterwarnings("ignore::jaxkt.data.report.DataWarning")
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
@given(
    st.lists(
        st.text("=+-@'\",;\t\n a07é", min_size=1, max_size=5).map(str.strip).filter(bool),
        min_size=1,
        max_size=8,
    )
)
def test_any_id_comes_back(tmp_path_factory, suffix, ids):
    path = tmp_path_factory.mktemp("ids") / f"a{suffix}"
    data = from_arrays(student=ids, item=ids[::-1], skill=ids, correct=[1] * len(ids))
    data.write(path)
    assert answers(read(path)) == answers(data)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_everything_comes_back(tmp_path, suffix):
    data = from_arrays(
        student=["a", "a", "a", "b"],
        item=["q", "q", "r", "r"],
        skill=["x", "y", "x~~y", None],
        correct=[1, 1, np.nan, 0],
        step=[0, 0, 1, 0],
        time=[1.5, 1.5, 1e9, 3],
        columns={"taught": [1, 1, 1, 0.5], "mode": ["quiz", "drill", None, "quiz"], "answer": list("abcd")},
        groups={"school": ["007", "007", "007", "7"]},
        item_text={"q": '-3 + 4,\n"exactly"'},
    )
    data.write(tmp_path / f"a{suffix}")
    again = read(tmp_path / f"a{suffix}")
    assert answers(again, *data.to_polars().columns) == data.to_polars().rows()
    assert (set(again.groups), set(again.columns)) == (set(data.groups), set(data.columns))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(frame, stream, **options):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "a.csv").write_text("old")
    monkeypatch.setattr(pl.LazyFrame, "sink_csv", fail)
    with pytest.raises(InputError, match="No space left"):
        write_table(pl.DataFrame({"a": [1]}), tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"\.csv, \.tsv or \.parquet"):
        write_table(pl.DataFrame({"a": [1]}), tmp_path / "a.xls")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]
