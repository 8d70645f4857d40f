"""Every table names skills as the data does."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import jaxkt
from tests.helpers import fit, learners

DATA = learners(skills=("84", "7", "7~~84", "120")).to_polars().select("student", "item", "skill", "correct")
NAMES = {"84": "Adding", "7": "Carrying", "120": "Rounding"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    fit("bkt", jaxkt.read(DATA, skill_text=NAMES)).save(folder := tmp_path_factory.mktemp("named"))
    return jaxkt.load(folder)


@pytest.mark.parametrize(
    "table",
    [
        lambda model: model.parameters(),
        lambda model: model.parameters(by="skill"),
        lambda model: model.mastery(DATA),
        lambda model: model.trace(DATA),
        lambda model: model.start(DATA.head(30)).mastery(),
        lambda model: model.start().forecast(["q0", "q2"]),
        lambda model: model.cohort(DATA).mastery(),
    ],
)
def test_a_saved_model_gives_the_datas_ids_and_their_names(model, table):
    pairs = set(table(model).select(pl.col("skill").cast(str), "skill_name").drop_nulls().rows())
    assert {("84", "Adding")} <= pairs <= {*NAMES.items(), ("7~~84", "Carrying + Adding")}


@pytest.mark.parametrize("given", [lambda files: files[0], lambda files: files[0].parent, list])
def test_skills_are_those_of_the_q_matrix_and_not_numbers_of_their_combinations(real_data, given):
    files = sorted((real_data / "assist2009_gervet").glob("*.csv.gz"))
    matrix = sparse.load_npz(files[0].with_name("q_mat.npz")).toarray()
    data = jaxkt.read(given(files))
    some = data.take(np.arange(2000))
    expected = {"~~".join(map(str, np.flatnonzero(matrix[int(item)]))) for item in some.to_polars()["item"]}
    assert set(fit("bkt", some).parameters(by="skill")["skill"].cast(str)) == expected
    assert not data.report.warnings()
