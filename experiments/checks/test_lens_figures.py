"""Each figure of the LENS paper, at its quick size."""

import importlib
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "lens"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("figures")


@pytest.fixture
def run(out, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return lambda name: importlib.import_module(name).main(["--out", str(out), "--quick"])


def test_no_briefly_trained_model_beats_the_exact_filter(run, out):
    table = run("cdm")
    assert len(table) == 7 and table.sort("log_loss")["model"][0] == "Exact filter"
    assert (out / "cdm.png").stat().st_size > 10_000


def test_the_posterior_narrows_as_history_grows(run, out):
    widths = run("history")["LENS, our default"]
    assert widths[0] > widths[-1] > 0 and (out / "history.png").stat().st_size > 10_000


def test_the_stand_in_says_that_it_is_simulated(run, capsys):
    assert run("interim_tests")["auc"].is_finite().all()
    assert "not real data" in capsys.readouterr().out


def test_the_intervals_are_measured_and_drawn(run, out):
    assert run("intervals")["kalman"].is_between(0.3, 1).all() and (out / "intervals.png").exists()
