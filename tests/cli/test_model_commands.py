import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import jaxkt
from jaxkt.cli.app import app, run_commands
from tests.helpers import CASES


@pytest.fixture
def call(monkeypatch, capsys, workspace):
    monkeypatch.chdir(workspace)

    def invoke(line):
        monkeypatch.setattr(sys, "argv", ["jaxkt", *line.split()])
        with pytest.raises(SystemExit) as stop:
            run_commands(app)
        return stop.value.code, *capsys.readouterr()

    return invoke


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    for line in (
        "simulate cdm --students 30 --set steps=12 --out a.csv",
        "fit a.csv --model bkt --set forgets=true --out run",
    ):
        environment = {
            "JAX_COMPILATION_CACHE_DIR": str(folder / "cache"),
            "JAXKT_SECRET": "for the tests",
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        subprocess.run(
            [sys.executable, "-m", "jaxkt", *line.split()], cwd=folder, check=True, env=environment
        )
    (folder / "empty.csv").touch()
    (folder / "partial.csv").write_text("student,item,correct\na,q,1\na,r,0.5\n")
    (folder / "no_outcome.csv").write_text("student,item,colour\na,q,red\n")
    (folder / "broken").mkdir()
    (folder / "broken" / "model.json").write_text("{")
    return folder


def test_simulate_keeps_the_truth_in_a_second_file(workspace):
    assert pl.read_csv(workspace / "a.csv").columns == ["student", "item", "skill", "correct", "step"]
    assert pl.read_csv(workspace / "a.states.csv").shape == (30 * 12, 8)


def test_commands_agree_with_the_library(call):
    model = call("predict run a.csv --out p.csv") and jaxkt.load("run")
    assert model.filter == jaxkt.BKT(forgets=True)
    written = pl.read_csv("p.csv")
    assert written["source_row"].to_list() == list(range(1800))
    np.testing.assert_allclose(written["p_correct"], model.predict("a.csv"))
    assert json.loads(call("evaluate run a.csv --json")[1]) == jaxkt.evaluate(model, "a.csv")
    for name, expected in [
        ("mastery", model.mastery("a.csv")),
        ("trace", model.trace("a.csv")),
        ("parameters", model.parameters()),
    ]:
        assert call(f"{name} run a.csv --out t.parquet")[:2] == (0, "")
        assert pl.read_parquet("t.parquet").equals(expected)


def test_answers_that_are_not_targets_get_an_empty_prediction(call):
    call("predict run a.csv --out p.csv --protocol holdout --seen 10 --targets 2")
    asked = pl.read_csv("p.csv").drop_nulls("p_correct")["source_row"]
    assert asked.to_list() == [60 * student + place for student in range(30) for place in (10, 11)]


@pytest.mark.slow
def test_compare_prints_results_on_stdout_and_messages_on_stderr(call):
    code, out, err = call("compare a.csv --models elo,bkt --set bkt.forgets=true --json")
    rows = json.loads(out)
    assert (
        code == 0 and [row["model"] for row in rows] == ["elo", "bkt"] and "360 answers by 6 students" in err
    )
    assert {"auc", "log_loss", "accuracy", "fit_seconds"} <= rows[0].keys()
    assert f"{rows[0]['auc']:.4f}" in call("compare a.csv --models elo,bkt")[1]


def test_compare_keeps_the_other_results_when_a_model_fails(call):
    assert call("predict run a.csv --out theirs.csv")[0] == 0
    code, out, err = call("compare a.csv --models das3h,bkt --predictions theirs.csv --table markdown")
    labels = [line.split("|")[1].strip() for line in out.splitlines()[2:5]]
    assert (code, labels) == (2, ["das3h (failed)", "bkt", "theirs"]) and "no times" in err


def test_a_users_filter_runs_from_the_current_folder(call, workspace):
    (workspace / "own_tracer.py").write_text(
        "from tests.fitting.test_fits import Coin\nclass Own(Coin): ...\n"
    )
    assert call("fit a.csv --model own_tracer:Own --out own")[0] == 0
    assert call("evaluate own a.csv")[0] == 2
    assert call("evaluate own a.csv --model own_tracer:Own")[0] == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit no_outcome.csv --model elo --out new", "correct"),
        ("fit empty.csv --model elo --out new", "empty"),
        ("fit absent.csv --model elo --out new", "absent.csv"),
        ("fit partial.csv --model elo --out new", "0.5"),
        ("fit a.csv --model eloo --out new", "Did you mean 'elo'"),
        ("fit a.csv --model no_such:Thing --out new", "no_such"),
        ("fit a.csv --model elo --set speed=2 --out new", "item_sd"),
        ("fit a.csv --model elo --set item_sd --out new", "KEY=VALUE"),
        ("fit a.csv --model elo --out a.csv", "not a saved model"),
        ("predict broken a.csv --out new.csv", "damaged"),
        ("predict nowhere a.csv --out new.csv", "nowhere"),
        ("predict run a.csv --out a.csv", "overwrite"),
        ("predict run a.csv --out new.doc", ".parquet"),
        ("compare a.csv --models elo,bkt --set irt.drift=true", "one of the models"),
        ("compare a.csv --models elo --folds 1", "at least 2"),
        ("compare a.csv --models elo --seeds 0", "at least 1"),
        ("compare a.csv --models elo --table html", "markdown"),
        ("compare a.csv --models elo --resume a.csv", "is a file"),
        ("compare a.csv --models elo --predictions a.csv", "no column of predictions"),
        ("simulate cdm --students 0 --out new.csv", "at least 1"),
        ("simulate weather --out new.csv", "cdm"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_writes_nothing(call, workspace, line, cause):
    before = {path: path.stat().st_mtime_ns for path in workspace.iterdir()}
    code, out, err = call(line)
    assert (code, out) == (2, "") and cause in err
    assert {path: path.stat().st_mtime_ns for path in workspace.iterdir()} == before


@pytest.mark.parametrize(
    ("imports", "absent"),
    [
        ("jaxkt, jaxkt.cli.app", "jax polars numpy"),
        ("jaxkt.evaluation.scores, jaxkt.data.readers.read", "jax"),
        ("jaxkt.api.fit, jaxkt.api.filter_model, jaxkt.models.lens, jaxkt.simulation", "polars torch"),
    ],
)
def test_imports_stay_light(imports, absent):
    script = f"import sys, {imports}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not set(absent.split()) & set(loaded.split())


@pytest.mark.parametrize(
    "line",
    [
        "predict run a.csv --q-matrix q.csv --out q.csv",
        "export a.csv --q-matrix q.csv --out ./q.csv",
        "split a.csv --q-matrix q.csv --train q.csv --test other.csv",
        "mastery run logs --out logs/week1.csv",
        "predict run logs --out logs/predictions.csv",
        "report run a.csv --q-matrix q.csv --out q.csv",
    ],
)
def test_no_command_writes_over_or_among_its_inputs(call, workspace, line):
    answers = pl.read_csv(workspace / "a.csv")
    answers.select("item", "skill").unique().write_csv(workspace / "q.csv")
    (workspace / "logs").mkdir(exist_ok=True)
    answers.write_csv(workspace / "logs/week1.csv")
    before = {path: path.read_bytes() for path in workspace.rglob("*.csv")}
    assert call(line)[0] == 2
    assert {path: path.read_bytes() for path in workspace.rglob("*.csv")} == before


def test_a_command_says_what_inspect_and_python_call_doubtful(call):
    with pytest.warns(jaxkt.DataWarning):
        (doubt,) = jaxkt.read(path := CASES / "newest_first.csv").report.warnings()
    assert doubt in call(f"inspect {path}")[1] and doubt in call(f"export {path} --out tidy.csv")[2]
