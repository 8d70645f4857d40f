import contextlib
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
import optax
import pytest

import jaxkt
from jaxkt.api import filter_model
from jaxkt.core.parts import Minibatches
from jaxkt.fitting import checkpoints, context
from jaxkt.fitting.em import steps
from jaxkt.fitting.minibatch import train
from tests.helpers import fit, learners, raw_parameters

pytestmark = pytest.mark.slow
DATA = learners()


@dataclass(frozen=True)
class Stochastic(jaxkt.Elo):
    """It stops early, and then trains again on all students."""

    minibatches = Minibatches(max_epochs=4, window=8, curriculum=4)


@contextlib.contextmanager
def interrupted(monkeypatch, after):
    def progress(*_):
        if next(left, None) is None:
            raise KeyboardInterrupt

    left = iter(range(after))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(filter_model, "report_progress", progress)
        yield


@pytest.mark.parametrize(
    ("model", "data", "work", "stops"),
    [
        (jaxkt.BKT(restarts=1), DATA, (context, "map_batches"), [3, 6]),
        ("irt", DATA, (steps, "sheet_counts"), [4]),
        ("elo", DATA, (context, "map_batches"), [4]),
        (Stochastic(), DATA, (train, "train_step"), [3, 6]),
        (
            Stochastic(),
            jaxkt.read(DATA.to_polars(), stream=True, part_rows=600),
            (train, "train_step"),
            [5],
        ),
    ],
)
def test_a_resumed_fit_is_the_uninterrupted_one(model, data, work, stops, tmp_path, monkeypatch):
    calls, original = [], getattr(*work)
    monkeypatch.setattr(*work, lambda *inputs: calls.append(1) or original(*inputs))
    expected, needed = fit(model, data), len(calls)
    checkpoint = jaxkt.Checkpoints(tmp_path / "progress", every=0)
    for after in stops:
        with interrupted(monkeypatch, after):
            fit(model, data, checkpoint=checkpoint)
    calls.clear()
    resumed = fit(model, data, checkpoint=tmp_path / "progress")
    np.testing.assert_equal(raw_parameters(resumed), raw_parameters(expected))
    assert resumed.summary == expected.summary and 0 < len(calls) < needed


def noisy_adam(learning_rate=0.05):
    """Its state holds a random key, hyperparameters and half-precision moments."""
    adam = optax.inject_hyperparams(optax.adam, static_args="mu_dtype")(learning_rate, mu_dtype="bfloat16")
    return optax.chain(optax.add_noise(1e-4, 0.5, key=0), adam)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (jaxkt.BKT(guess_slip_by="item", restarts=1), {"fitter": "lbfgs"}),
        (
            jaxkt.BKT(guess_slip_by="item"),
            {"optimizer": noisy_adam(), "minibatches": Minibatches(least_gain=0.003)},
        ),
    ],
)
def test_a_fit_resumes_in_any_of_its_stages(model, options, tmp_path, monkeypatch):
    reports = []
    monkeypatch.setattr(filter_model, "report_progress", lambda *_: reports.append(1))
    expected = fit(model, DATA, **options)
    third = len(reports) // 3
    for _ in range(2):
        with interrupted(monkeypatch, third):
            fit(model, DATA, checkpoint=jaxkt.Checkpoints(tmp_path, every=0), **options)
    left = len(reports) - 2 * third
    reports.clear()
    resumed = fit(model, DATA, checkpoint=tmp_path, **options)
    np.testing.assert_equal(raw_parameters(resumed), raw_parameters(expected))
    assert resumed.summary == expected.summary and len(reports) == left


def test_progress_belongs_to_one_optimizer_and_fitter(tmp_path, monkeypatch):
    with interrupted(monkeypatch, 1):
        fit("bkt", DATA, optimizer=noisy_adam(), checkpoint=jaxkt.Checkpoints(tmp_path, every=0))
    for other in (
        {},
        {"fitter": "minibatch"},
        {"optimizer": noisy_adam(0.051)},
        {"optimizer": noisy_adam(), "minibatches": Minibatches(window=8)},
    ):
        with pytest.raises(jaxkt.InputError, match="another fit"):
            fit("bkt", DATA, checkpoint=tmp_path, **other)
    with interrupted(monkeypatch, 1):
        fit("bkt", DATA, optimizer=noisy_adam(), checkpoint=tmp_path)


def test_another_fits_progress_is_never_used(tmp_path, monkeypatch):
    with interrupted(monkeypatch, 2):
        fit("bkt", DATA, checkpoint=jaxkt.Checkpoints(tmp_path, every=0))
    for data, change in ((learners(seed=1), {}), (DATA, {"seed": 1}), (DATA, {"shrink": False})):
        with pytest.raises(jaxkt.InputError, match="another fit"):
            fit("bkt", data, checkpoint=tmp_path, **change)
    unasked = fit("bkt", learners(seed=1), checkpoint=checkpoints.Checkpoints(tmp_path, optional=True))
    np.testing.assert_equal(raw_parameters(unasked), raw_parameters(fit("bkt", learners(seed=1))))


def test_a_disk_that_takes_no_more_gives_a_clear_error_and_loses_nothing(tmp_path):
    resource, model = pytest.importorskip("resource"), fit("bkt", DATA)
    cohort = model.cohort(DATA)
    model.save(tmp_path / "run")
    cohort.save(tmp_path / "class")
    before, limits = sorted(tmp_path.rglob("*")), resource.getrlimit(resource.RLIMIT_FSIZE)
    errors = []
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, limits[1]))
    try:
        for attempt in (
            lambda: model.save(tmp_path / "run"),
            lambda: cohort.save(tmp_path / "class"),
            lambda: fit("bkt", DATA, checkpoint=jaxkt.Checkpoints(tmp_path / "progress", every=0)),
        ):
            with pytest.raises(jaxkt.InputError) as caught:
                attempt()
            errors.append(str(caught.value))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all("File too large" in error and "make room" in error for error in errors), errors
    assert (
        sorted(tmp_path.rglob("*")) == before
        and len(jaxkt.load(tmp_path / "run").restore(tmp_path / "class")) == 60
    )


SAVING_FOR_EVER = """
import itertools, sys, jaxkt
models = [jaxkt.load(sys.argv[1] + name) for name in ("/a", "/b")]
for model in itertools.cycle(models):
    model.save(sys.argv[1] + "/run")
    print(flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot be stopped")
def test_wherever_a_save_stops_a_whole_model_loads(tmp_path):
    """A stopped process leaves on disk what a killed one would, and can be stopped again."""
    for name, forgets in (("a", False), ("b", True)):
        fit("bkt", DATA, forgets=forgets).save(tmp_path / name)
    with subprocess.Popen([sys.executable, "-c", SAVING_FOR_EVER, tmp_path], stdout=subprocess.PIPE) as saver:
        try:
            saver.stdout.readline()
            found = set()
            for pause in np.random.default_rng(0).uniform(0, 0.1, 25):
                time.sleep(pause)
                saver.send_signal(signal.SIGSTOP)
                found.add(jaxkt.load(tmp_path / "run").filter.forgets)
                saver.send_signal(signal.SIGCONT)
        finally:
            saver.kill()
    assert found == {False, True}
    jaxkt.load(tmp_path / "a").save(tmp_path / "run")
    assert not jaxkt.load(tmp_path / "run").filter.forgets
