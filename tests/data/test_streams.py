import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxkt import DataWarning, InputError, Responses, Stream, read
from jaxkt.data.readers.sources import partitions
from jaxkt.data.stream import parts, spill
from jaxkt.data.tables.summary import summarize
from tests.data.test_formats import ednet

pytestmark = pytest.mark.slow


def log(rows=600, seed=0):
    """Students interleaved and out of order, some spelled with spaces, and items under changing skills."""
    rng = np.random.default_rng(seed)
    student, item = rng.integers(40, size=rows), rng.integers(15, size=rows)
    return pl.DataFrame(
        {
            "user": [f"s{code}{' ' * (row % 7 == 0)}" for row, code in enumerate(student)],
            "item": item,
            "skill": np.array(["A", "B", "A~~C"])[(item + (rng.random(rows) < 0.1)) % 3],
            "correct": rng.integers(2, size=rows),
            "time": 1.7e9 + 600 * rng.permutation(rows),
            "school": np.array(["north", "south"])[student % 2],
            "room": np.char.add("r", (item // 2).astype(str)),
            "split": np.where(student % 5, "train", "test"),
        }
    )


def assert_same(streamed, whole):
    assert isinstance(streamed, Stream) and isinstance(whole, Responses)
    loaded = streamed.load()
    assert loaded.to_polars().equals(whole.to_polars())
    assert np.array_equal(loaded.source_row, whole.source_row)
    for name in ("item_combination", "combination_skills"):
        assert np.array_equal(getattr(loaded.bank, name), getattr(whole.bank, name))
    ours, theirs = (summarize(data) | {"source": ""} for data in (streamed, whole))
    assert ours | {"flagged": 0} == theirs | {"flagged": 0}
    assert sum(part.n_students for part in streamed.parts) == whole.n_students


@given(
    st.integers(0, 100), st.integers(100, 700), st.sampled_from([{}, {"step_gap": 3e4}, {"sitting_gap": 5e4}])
)
def test_parts_together_are_the_whole(seed, part_rows, more):
    frame, options = log(seed=seed), {"groups": "school", "columns": "room", **more}
    assert_same(read(frame, stream=True, part_rows=part_rows, **options), read(frame, **options))


@pytest.mark.parametrize(
    "saving",
    [
        lambda text: text.encode(),
        lambda text: ("Term 1\n\n" + text.upper().replace(",", ";")).encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\ns7,", "\n,").replace("\ns9,", "\n\ns9,").encode(),
        lambda text: (text + text.partition("\n")[0]).encode(),
    ],
)
@pytest.mark.filterwarnings("ignore", category=DataWarning)
def test_files_as_people_save_them(save, monkeypatch, saving):
    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 0)
    path = save(saving(log().write_csv()))
    assert_same(read(path, stream=True, part_rows=150), read(path))


@pytest.mark.parametrize(
    "name",
    [
        "assist2009_gervet/preprocessed_data_test.csv.gz",
        "formats/assistments_skill_builder/assistment_test15.csv",
        "formats/datashop_student_step/ds76_student_step_export.txt.gz",
        "lsat/lsat7.csv",
    ],
)
@pytest.mark.filterwarnings("ignore", category=DataWarning)
def test_real_files(real_data, name):
    whole = read(real_data / name)
    assert_same(read(real_data / name, stream=True, part_rows=whole.report.rows // 3), whole)


@pytest.mark.filterwarnings("ignore", category=DataWarning)
def test_ednet(save, monkeypatch):
    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 0)
    folder = ednet(save)
    assert_same(read(folder, stream=True), read(folder))


def test_large_files_are_streamed_unasked(save, monkeypatch):
    path = save(log().write_csv())
    monkeypatch.setattr(partitions, "STREAMED_ABOVE", 500)
    assert isinstance(read(path), Stream) and isinstance(read(path, stream=False), Responses)
    monkeypatch.setattr(parts, "MOST_LOADED", 500)
    for attempt in (lambda: read(path, stream=False), read(path).load):
        with pytest.raises(InputError, match="in memory, and the limit"):
            attempt()


def test_splits_choose_the_same_answers(tmp_path):
    streamed, whole = read(log(), stream=True, part_rows=150), read(log())
    for split in (
        lambda data: data.split(0.3, seed=4),
        lambda data: next(data.folds(3)),
        lambda data: data.split_by_time(1.7e9 + 2e5),
        lambda data: data.published_split(),
    ):
        for ours, theirs in zip(split(streamed), split(whole), strict=True):
            assert ours.load().to_polars().equals(theirs.to_polars())
    for name in ("a.csv", "a.parquet"):
        streamed.write(tmp_path / name)
        ours, theirs = (data.to_polars().drop("attempt_id") for data in (read(tmp_path / name), whole))
        assert ours.cast(pl.String).equals(theirs.cast(pl.String))


def test_a_folder_is_its_files_in_turn(tmp_path):
    frame = log().drop("time").with_columns(skill=pl.col("item") % 3).cast({"skill": pl.String})
    (tmp_path / "term=2").mkdir()
    frame[:200].write_csv(tmp_path / "part-2.csv")
    frame[200:300].select(reversed(frame.columns)).rename(str.upper).write_csv(
        tmp_path / "part-9.tsv", separator="\t"
    )
    frame[300:].write_parquet(tmp_path / "part-10.parquet")
    (tmp_path / "_SUCCESS").write_text("done")
    expected = read(frame)
    with warnings.catch_warnings(action="error"):
        assert read(tmp_path).to_polars().cast(pl.String).equals(expected.to_polars().cast(pl.String))
    assert_same(read(tmp_path, stream=True, part_rows=150), read(tmp_path))
    assert len(read([tmp_path / "part-2.csv", tmp_path / "part-9.tsv"])) == len(read(frame[:300]))
    (tmp_path / "more.xlsx").write_text("?")
    with pytest.warns(DataWarning, match="more.xlsx"):
        read(tmp_path)
    (tmp_path / "items.csv").write_text("item,text\n1,one\n")
    with pytest.raises(InputError, match=r"items\.csv.*same ones"):
        read(tmp_path)


def test_folders_name_a_column(tmp_path):
    for (school,), part in log().partition_by("school", as_dict=True, include_key=False).items():
        (tmp_path / f"school={school}").mkdir()
        part.write_parquet(tmp_path / f"school={school}" / "0.parquet")
    ours, theirs = (read(source, groups="school").to_polars() for source in (tmp_path, log()))
    assert ours.equals(theirs)


@pytest.mark.parametrize(("cell", "cause"), [("maybe", "neither right nor wrong"), ("1,0", "fields")])
def test_a_fault_is_named_by_its_file_and_row(tmp_path, cell, cause):
    lines = log().select("user", "item", "correct").write_csv().splitlines()
    (tmp_path / "a.csv").write_text("\n".join(lines))
    (tmp_path / "b.csv").write_text("\n".join([*lines[:500], f"s1,1,{cell}", *lines[500:]]))
    for source in (tmp_path, tmp_path / "b.csv"):
        with pytest.raises(InputError, match=rf"b\.csv, row 501.*{cause}"):
            read(source, stream=True, part_rows=100)


def test_parts_that_would_be_read_differently_are_refused():
    frame = log().with_columns(time=pl.when(user="s3").then(pl.col("time") * 1000).otherwise("time"))
    with pytest.raises(InputError, match="holds for only some: 'time' is read in units"):
        read(frame.filter(pl.col("user").is_in(["s3", "s4", "s5"])), stream=True, part_rows=2)
    with pytest.raises(InputError, match="decades from the others"):
        read(frame, stream=True, part_rows=300)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize("source", ["a.csv", "."])
def test_a_header_alone_is_refused(tmp_path, source):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("student,item,correct\n")
    with pytest.raises(InputError, match="no answers"):
        read(tmp_path / source, stream=True)


def test_a_full_disk_is_named(save, monkeypatch):
    path = save(log().write_csv())
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **_: os.fdopen(os.open("/dev/full", os.O_RDWR), "r+b")
    )
    with pytest.raises(InputError, match=r"No space left.*TMPDIR"):
        read(path, stream=True)


def test_one_file_a_student_with_one_history_far_longer(tmp_path):
    for student, length in enumerate([5000] + [10] * 200):
        (tmp_path / f"{student}.csv").write_text("student,item,correct\n" + f"s{student},q,1\n" * length)
    data = read(tmp_path)
    assert (len(data), data.n_students, data.lengths.max()) == (7000, 201, 5000)
