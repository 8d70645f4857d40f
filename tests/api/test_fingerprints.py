"""An edit to any code that a model runs makes earlier results stale."""

import importlib
import sys

import pytest

import jaxkt
from jaxkt.api.factory import build
from jaxkt.api.storage.fingerprints import model_fingerprint
from tests.helpers import learners

FILTER = """
from dataclasses import dataclass
import jaxkt
import own_steps

@dataclass(frozen=True)
class Walk(jaxkt.Filter):
    def init_params(self, key, bank):
        return {"bias": jaxkt.Param(0.0, prior_sd=1.0)}

    def prior(self, params, student):
        return 0.0

    def predict(self, params, state, query):
        return params["bias"] + 1.0 * state

    def update(self, params, state, query, correct):
        return state + own_steps.step(correct)
"""
FILES = {
    "own_filter": FILTER,
    "own_steps": "def step(correct):\n    from own_sizes import SIZE\n    return SIZE * (correct - 0.5)\n",
    "own_sizes": "SIZE = 1.0\n",
}
WRAPPERS = {
    "alone": lambda own: own,
    "per_skill": jaxkt.per_skill,
    "with_forgetting": jaxkt.with_forgetting,
    "nested": lambda own: jaxkt.mixture(jaxkt.Elo(), jaxkt.per_skill(jaxkt.with_forgetting(own))),
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Gives the filter as a new process would, with a number changed in the module `edited`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in FILES:
            sys.modules.pop(name, None)

    def imported(edited=None):
        for name, source in FILES.items():
            changed = source.replace("1.0 *", "0.1 *").replace("- 0.5", "- 0.9").replace("= 1.0", "= 0.1")
            (tmp_path / f"{name}.py").write_text(changed if name == edited else source)
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("own_filter").Walk()

    yield imported
    forget()


@pytest.mark.parametrize("edited", FILES)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_only_an_edit_changes_the_fingerprint(imported, wrapper, edited):
    first, again, changed = (
        model_fingerprint(build(WRAPPERS[wrapper](imported(name)))) for name in (None, None, edited)
    )
    assert first == again != changed


def test_a_filter_without_a_file_is_known_by_its_functions():
    def defined(size):
        space = {"__name__": "__main__", "SIZES": [size]}
        exec(FILTER.replace("import own_steps", "").replace("own_steps.step(correct)", "SIZES[0]"), space)
        return model_fingerprint(build(jaxkt.per_skill(space["Walk"]())))

    assert defined(1.0) == defined(1.0) != defined(2.0)


def test_a_resumed_comparison_follows_an_edit_to_a_helper(imported, tmp_path):
    def loss(edited, **resume):
        return jaxkt.compare([jaxkt.per_skill(imported(edited))], learners(), **resume)["log_loss"][0]

    resume = {"resume": tmp_path / "results"}
    assert loss(None, **resume) != loss("own_sizes", **resume) == loss("own_sizes")
