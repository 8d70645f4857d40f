import json

import pytest
import typer
from typer.testing import CliRunner

from jaxkt import InputError, read
from jaxkt.cli.commands.data import register

LOG = "kid,item,skill,correct,time,school\n" + "".join(
    f"s{student},q,{skill},1,{student},n\n" for student in range(5) for skill in "AB"
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    app = typer.Typer()
    register(app)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text(LOG)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False)


def test_inspect(run):
    facts = json.loads(run("inspect log.csv --student kid --groups school --json").stdout)
    assert [facts[name] for name in ("students", "items", "skills", "responses", "rows")] == [5, 1, 2, 5, 10]
    assert (facts["roles"]["kid"], facts["groups"]) == ("student", ["school"])
    assert "5   merged: the same answer" in run("inspect log.csv --student kid").stdout
    assert json.loads(run("inspect log.csv --student kid --no-merge --json").stdout)["responses"] == 10


def test_export_says_what_was_merged(run):
    result = run("export log.csv --student kid --columns school,time --out tidy.parquet")
    assert (result.stdout, "of 10 rows, 5 merged" in result.stderr) == ("", True)
    assert read("tidy.parquet").to_polars()["skill"].to_list() == ["A~~B"] * 5


def test_split(run):
    run("split log.csv --student kid --train a.csv --test b.csv --share 0.4")
    assert (read("a.csv").n_students, read("b.csv").n_students) == (3, 2)
    run("split log.csv --student kid --train a.csv --test b.csv --by time")
    assert read("b.csv").students.texts == ["s4"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("export log.csv --out ./log.csv", "named twice"),
        ("split log.csv --train a.csv --test a.csv", "named twice"),
        ("split log.csv --train a.csv --test b.xls", "End its name"),
        ("split log.csv --train a.csv --test log.csv/b.csv", "Cannot write"),
        ("split log.csv --train a.csv --test b.csv --at 2024-01-01", "--by time"),
    ],
)
def test_bad_outputs_change_nothing(run, tmp_path, line, cause):
    with pytest.raises(InputError, match=cause):
        run(f"{line} --student kid")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("log.csv", LOG)]


def test_datasets_are_listed_with_credit_and_terms(run):
    listed = run("datasets").stdout
    assert listed.count("Credit:") == listed.count("Terms:") == 6
