"""The counts of the public files. Parts of one data set are counted together, by id."""

import pytest

from jaxkt import InputError, read

pytestmark = pytest.mark.filterwarnings("ignore::jaxkt.data.report.DataWarning")
PYKT = "formats/pykt/algebra2005_sample"


@pytest.mark.parametrize(
    ("files", "students", "items", "skills", "rows", "responses"),
    [
        ("assist2009_akt/*.gz", 4151, 16891, 110, 325_637, 274_590),
        ("assist2015_akt/*.gz", 19840, 0, 100, 683_801, 683_801),
        ("statics2011_akt/*.gz", 333, 1223, 98, 189_297, 189_297),
        ("assist2009_gervet/*.gz", 3114, 17708, 123, 278_336, 278_336),
        ("statics2011_gervet/*.gz", 282, 1223, 98, 189_297, 189_297),
        ("algebra2005_gervet/*.gz", 114, 48080, 111, 129_998, 129_998),
        ("dbe_kt22/responses.csv.gz", 1264, 208, 93, 161_632, 158_916),
        ("eedi2020/*.gz", 1230, 942, 57, 126_190, 126_190),
        ("msatb/*.csv", 1407, 20, 0, 28_140, 28_140),
        ("fraction_subtraction/responses.csv", 536, 20, 8, 10_720, 10_720),
        ("lsat/lsat6.csv", 1000, 5, 0, 5000, 5000),
        ("lsat/lsat7.csv", 1000, 5, 0, 5000, 5000),
        ("formats/assistments_skill_builder/*.csv", 15, 1442, 74, 1887, 1548),
        ("formats/kddcup2010/*master*", 575, 3239, 98, 3967, 3967),
        ("formats/datashop_student_step/ds96*", 7, 253, 20, 951, 951),
        ("formats/datashop_student_step/ds76*", 4, 113, 15, 230, 230),
        ("formats/educdm/*.gz", 2493, 17671, 123, 267_415, 267_415),
        ("formats/pykt/assist2015/*.csv", 1000, 0, 99, 34_841, 34_841),
        (f"{PYKT}/data.txt.gz", 551, 2384, 98, 2954, 2954),
        (f"{PYKT}/*quelevel.csv.gz", 347, 2174, 98, 2644, 2644),
        (f"{PYKT}/*sequences.csv.gz", 347, 2174, 98, 3902, 2644),
    ],
)
def test_counts(real_data, files, students, items, skills, rows, responses):
    parts = [read(path) for path in real_data.glob(files)]
    frames = [part.to_polars() for part in parts]

    def distinct(name):
        return {cell for frame in frames if name in frame for cell in frame[name].drop_nulls().unique()}

    assert (len(distinct("student")), len(distinct("item"))) == (students, items)
    assert len({skill for cell in distinct("skill") for skill in cell.split("~~")}) == skills
    assert (sum(part.report.rows for part in parts), sum(map(len, parts))) == (rows, responses)


@pytest.mark.parametrize(
    ("file", "threshold", "counts"),
    [
        ("math2015/Math1/data.txt", 1, (4209, 20, 11, 84_180)),
        ("math2015/Math2/data.txt", 1, (3911, 20, 16, 78_220)),
        ("math2015/Math1/rawdata.txt", 4, (4209, 20, 11, 84_180)),
        ("formats/irw/swmd_mokken.csv", 3, (30, 7, 0, 4557)),
    ],
)
def test_scores_need_a_threshold(real_data, file, threshold, counts):
    with pytest.raises(InputError, match="--threshold"):
        read(real_data / file)
    data = read(real_data / file, threshold=threshold)
    assert (data.n_students, data.n_items, data.n_skills, len(data)) == counts


def test_groups_texts_and_published_splits(real_data):
    def sizes(file, group):
        counts = read(real_data / file).to_polars().unique("student")[group].value_counts()
        return dict(counts.rows())

    assert sizes("msatb/msatb.csv", "gender") == {"0": 484, "1": 923}
    eedi = [sizes(file, "PremiumPupil") for file in real_data.glob("eedi2020/*.gz")]
    assert [sum(part[label] for part in eedi) for label in ("1", "0", None)] == [132, 296, 802]
    databases = read(real_data / "dbe_kt22/responses.csv.gz")
    assert [part.n_students for part in databases.published_split()] == [1012, 252]
    assert len(databases.bank.item_text) == 212


def test_gervets_combinations_are_named_by_their_skills(real_data, tmp_path):
    train, test = (
        read(real_data / f"assist2009_gervet/preprocessed_data_{part}.csv.gz") for part in ("train", "test")
    )
    assert train.bank.combinations.texts == test.bank.combinations.texts
    assert test.bank.combinations.ids[test.combination].tolist() == test.to_polars()["skill"].to_list()
    test.write(tmp_path / "test.parquet")
    assert read(tmp_path / "test.parquet").to_polars().equals(test.to_polars())
