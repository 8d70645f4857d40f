import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxkt.batching.devices import Devices
from jaxkt.batching.packing.lanes import pack
from jaxkt.core.parts import Minibatches
from jaxkt.fitting.minibatch.feed import WindowFeed
from tests.devices_run import results
from tests.helpers import fit, learners

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    return results(tmp_path_factory.mktemp("one"))


def run_apart(folder, devices, *processes):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    command = [sys.executable, "-m", "tests.devices_run", folder]
    running = [subprocess.Popen([*command, *own], cwd=ROOT, env=environment) for own in processes or [()]]
    try:
        assert [process.wait(300) for process in running] == [0] * len(running)
    finally:
        for process in running:
            process.kill()
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]


def assert_agree(found, expected):
    for name in expected.keys() - {"device"}:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)


def test_four_devices_agree_with_one_and_exchange_nothing_within_a_scan(on_one_device, tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={tmp_path / 'programs'}")
    (found,) = run_apart(tmp_path, 4)
    programs = "".join(path.read_text() for path in tmp_path.glob("programs/*after_optimizations.txt"))
    exchanges = re.findall(r" (?:all-reduce|all-gather|all-to-all|collective-permute)\(.*", programs)
    assert exchanges and not [line for line in exchanges if "while/body" in line]
    assert found["device"] == "4 CPU devices"
    assert_agree(found, on_one_device)


def test_two_processes_agree_with_one(on_one_device, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    first, second = run_apart(tmp_path, 1, (address, "0"), (address, "1"))
    assert first["device"] == "2 CPU devices in 2 processes"
    np.testing.assert_equal(first, second)
    assert_agree(first, on_one_device)


def test_lanes_that_the_devices_do_not_divide_are_filled_with_blanks():
    data = learners()
    (batch,) = pack(fit("bkt", data).coding.encode(data).events)
    lanes = batch.rows.shape[1]
    wider = Devices((None,) * 7).padded(batch.events)
    assert wider.item.shape[1] % 7 == 0 and lanes % 7 and (wider.correct[:, lanes:] == -1).all()
    np.testing.assert_array_equal(wider.correct[:, :lanes], batch.events.correct)


def test_an_accelerators_wider_batches_change_no_result(monkeypatch):
    data = learners(students=3000)
    model = fit("bkt", data)
    expected = model.predict(data), model.mastery(data)["mean"]
    monkeypatch.setattr(Devices, "width", 32)
    wide = fit("bkt", data)
    for found, narrow in zip((wide.predict(data), wide.mastery(data)["mean"]), expected, strict=True):
        np.testing.assert_allclose(found, narrow, atol=1e-5)
    lanes = [
        WindowFeed(None, Minibatches(), [], [answers], 0, 32).lanes for answers in (10**6, 10**8, 10**10)
    ]
    assert lanes == [128, 2048, 4096]


def test_the_benchmark_needs_no_tables_and_no_command_line_library():
    absent = ["polars", "typer", "rich", "jaxtyping", "distrax", "matplotlib", "jinja2", "platformdirs"]
    script = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); "
    script += "runpy.run_module('jaxkt.benchmark', run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script, "bkt", "--answers", "1000"], capture_output=True, text=True
    )
    rows = [line.split(" | ") for line in done.stdout.splitlines()[2:]]
    assert [row[0] for row in rows] == ["| bkt", "| bkt, 1,000 draws"], done.stderr
    assert all("device" in row[1] and int(row[5].replace(",", "")) > 0 for row in rows)
