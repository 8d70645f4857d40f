"""Every capability with every model, against the table in docs/capabilities.md.

A cell that says yes is checked by its result. Any other names the reason that the refusal must give.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxkt
from jaxkt import testing
from jaxkt.api.registry import BUILT_IN, find
from tests.helpers import fit
from tests.llm_bottleneck.helpers import SMALL_MODEL
from tests.test_contract import small

ROOT = Path(__file__).parents[2]
REASONS = {
    "no state": "keeps no state",
    "success only": "holds no belief",
}
TRAIN = testing.training_columns(())


def table():
    lines = [
        line for line in (ROOT / "docs/capabilities.md").read_text().splitlines() if line.startswith("|")
    ]
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {
        name: dict(zip(map(str.lower, header[1:]), cells[1:], strict=True))
        for cells in rows
        if len(cells) == len(header)
        for name in re.findall("`(.*?)`", cells[0])
    }


def protocols(case):
    testing.no_look_ahead(case)


def mastery(case):
    found = case.fitted.mastery(case.data)
    own = case.fitted.start(case.data.take(case.data.student == 3)).mastery()
    assert found["mean"].is_between(0, 1).all()
    assert_allclose(found.filter(student="student-3")["mean"], own["mean"], atol=1e-5)


def live(case):
    case.fitted.start()
    testing.live_equals_batch(case)
    testing.cohort_equals_batch(case)


def save(case):
    testing.saving_changes_nothing(case)


def posterior(case):
    drawn = jaxkt.posterior(case.fitted, testing.table_of(TRAIN), draws=8, progress=False)
    each = drawn.predict_draws(case.data)
    assert each.std(axis=0).max() > 0
    assert_allclose(each.mean(axis=0), drawn.predict(case.data), atol=1e-5)


def adaptive(case):
    own = case.data.take(case.data.student == 1)
    for criterion in ("success", "information"):
        chosen = case.fitted.next_items(own, criterion=criterion)["item"].item()
        assert chosen == case.fitted.start(own).next_item(criterion=criterion)


def streaming(case):
    whole = testing.table_of(TRAIN)
    stream = jaxkt.read(whole.to_polars(), stream=True, part_rows=900)
    assert_allclose(case.fitted.predict(stream), case.fitted.predict(whole), atol=2e-5)
    scores = [
        jaxkt.evaluate(model, whole).log_loss for model in (fit(case.fitted.model, stream), case.fitted)
    ]
    # Minibatches come in another order.
    assert scores[0] == pytest.approx(scores[1], abs=0.03 if case.fitted.summary.method == "Adam" else 1e-4)


def sharding(case):
    with tempfile.TemporaryDirectory() as folder:
        case.fitted.save(folder)
        command = [sys.executable, "-m", "experiments.checks.test_capabilities", folder]
        subprocess.run(command, check=True, cwd=ROOT, env=os.environ | {"JAX_NUM_CPU_DEVICES": "3"})
        assert_allclose(
            np.load(Path(folder) / "p.npy"), case.fitted.predict(testing.table_of(TRAIN)), atol=1e-4
        )


CAPABILITIES = (protocols, mastery, live, save, posterior, adaptive, streaming, sharding)


def brief(name):
    """Long runs of minibatches magnify rounding, so that no two kinds of hardware would agree."""
    model = small(name)
    return type(model)(max_epochs=2) if name in ("kalman", "lens", "static-lens") else model


@pytest.fixture(scope="module", params=BUILT_IN)
def named_case(request):
    return request.param, testing.Case.of(brief(request.param))


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_the_table_is_true(named_case, capability):
    name, case = named_case
    if (cell := table()[name][capability.__name__]) == "yes":
        capability(case)
    else:
        with pytest.raises(jaxkt.InputError, match=REASONS[cell]):
            capability(case)


@pytest.mark.parametrize("name", ["lbm", "direct"])
def test_language_models(name, small_model, tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_BOTTLENECK_CACHE", str(tmp_path / "replies"))
    data = jaxkt.simulation.Arithmetic(students=2).simulate().data
    data, settings = data.take(data.position < 3), {"budget": 4} if name == "lbm" else {}
    fitted, cells = jaxkt.fit(find(name)(SMALL_MODEL, **settings), data), table()[name]
    assert [cells[own] for own in ("protocols", "save", "streaming", "sharding")] == ["yes"] * 3 + ["not JAX"]
    fitted.save(tmp_path / "run")
    stream = jaxkt.read(data.to_polars(), stream=True, part_rows=2)
    for rule in ({"protocol": "next"}, {"protocol": "next-step"}, {"seen": 2, "targets": 1}):
        assert_allclose(
            jaxkt.load(tmp_path / "run").predict(stream, **rule), fitted.predict(data, **rule), atol=0.02
        )
    for capability in (mastery, live, posterior, adaptive):
        with pytest.raises(jaxkt.InputError, match=REASONS[cells[capability.__name__]]):
            capability(testing.Case(fitted, TRAIN))


if __name__ == "__main__":
    one = jaxkt.load(sys.argv[1])
    several = fit(one.model, testing.table_of(TRAIN))
    assert several.summary.device == "3 CPU devices"
    np.save(Path(sys.argv[1]) / "p.npy", several.predict(testing.table_of(TRAIN)))
