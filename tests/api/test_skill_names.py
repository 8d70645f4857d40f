"""Every table names skills as the data does."""

import polars as pl
import pytest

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


def test_the_skills_of_a_prepared_data_set_keep_their_numbers(real_data):
    data = jaxkt.read(real_data / "assist2009_gervet")
    some = data.take(data.student < 40)
    skills = fit("bkt", some).parameters(by="skill")["skill"].cast(str)
    assert set(some.to_polars()["skill"].cast(str)) <= set(skills)
