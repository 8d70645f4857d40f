"""The `fit` command is killed at random moments, over a saved model, until it gets through."""

import subprocess
import sys
import time

import numpy as np
import pytest

import jaxkt
from jaxkt.simulation import BKTStudents


@pytest.mark.parametrize(("model", "students"), [("kalman", 500), ("elo", 3000)])
def test_the_last_model_always_loads_and_the_resumed_fit_matches(model, students, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "compiled"))
    rng = np.random.default_rng(0)
    data = BKTStudents(students).simulate().data
    data.write("log.parquet")
    earlier = jaxkt.fit("bkt", data)
    earlier.save("run")
    arguments = f"-m jaxkt fit log.parquet --stream --part-rows 25000 --model {model}"
    command = [sys.executable, *arguments.split()]
    subprocess.run([*command, "--out", "whole"], check=True)
    expected = jaxkt.load("whole").fingerprint
    progress = tmp_path / "run.checkpoint/checkpoint.json"
    kills = 0

    def written():
        return progress.exists() and progress.stat().st_mtime_ns

    while kills < 6:
        before = written()
        with subprocess.Popen([*command, "--out", "run", "--checkpoint-every", "0"]) as fitting:
            while written() == before and fitting.poll() is None:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.6))
            fitting.kill()
        assert jaxkt.load("run").fingerprint in (earlier.fingerprint, expected)
        if fitting.returncode == 0:
            break
        kills += 1
    last = subprocess.run([*command, "--out", "run"], check=True, capture_output=True, text=True)
    assert kills >= 3 and ("Resuming" in last.stderr or kills < 6)
    assert jaxkt.load("run").fingerprint == expected and not progress.parent.exists()
