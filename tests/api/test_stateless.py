import copy
import pickle
import sys
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

import jaxkt
from jaxkt.api.fitted.filter import FittedFilter
from jaxkt.api.fitted.parametric import FittedParametric
from jaxkt.api.model import NEED_A_STATE, NEED_PARAMETERS
from jaxkt.cli.app import app, run_commands
from jaxkt.extension import Saved
from tests.helpers import learners


@dataclass(frozen=True)
class Coin(jaxkt.Model):
    def fit(self, train, valid, seed):
        return FittedCoin(self)

    def restore(self, saved):
        assert saved.arrays["chance"].tolist() == [0.5, 0.5]
        return FittedCoin(self)


@dataclass
class FittedCoin(jaxkt.FittedModel):
    model: Coin

    def probabilities(self, history, targets):
        return np.full(len(targets), 0.5)

    def export(self):
        return Saved({}, {"chance": jnp.full(2, 0.5)})

    @property
    def params(self):
        return self.model.weights


def test_a_model_without_a_state_lacks_the_methods_and_says_why():
    fitted = FittedCoin(Coin())
    for name in NEED_A_STATE:
        assert not hasattr(fitted, name) and name not in dir(fitted)
        with pytest.raises(jaxkt.InputError, match=r"Coin keeps no state.*kalman"):
            getattr(fitted, name)
    assert not hasattr(fitted, "parameters")
    with pytest.raises(jaxkt.InputError, match="Coin has no table of parameters"):
        fitted.parameters()
    assert copy.deepcopy(fitted) == pickle.loads(pickle.dumps(fitted)) == fitted


@pytest.mark.parametrize(("name", "missing"), [("mastry", "mastry"), ("params", "weights")])
def test_other_missing_attributes_are_reported_as_usual(name, missing):
    with pytest.raises(AttributeError, match=f"no attribute '{missing}'") as caught:
        getattr(FittedCoin(Coin()), name)
    assert not isinstance(caught.value, jaxkt.InputError)


def test_every_documented_method_of_a_filter_has_its_message():
    added = {
        name: member for name, member in vars(FittedFilter).items() if not hasattr(FittedParametric, name)
    }
    methods = {name for name, member in added.items() if callable(member) and member.__doc__}
    methods.remove("known_as_in")  # Only loading calls it.
    assert {name for name in methods if not name.startswith("_")} == set(NEED_A_STATE)
    assert all(hasattr(FittedParametric, name) for name in NEED_PARAMETERS)


def test_the_command_line_gives_the_same_message(tmp_path, monkeypatch, capsys):
    learners(students=3).write(tmp_path / "answers.csv")
    monkeypatch.setattr(jaxkt, "load", lambda folder, model: FittedCoin(Coin()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["jaxkt", "mastery", "run", "answers.csv", "--out", "out.csv"])
    with pytest.raises(SystemExit) as stop:
        run_commands(app)
    assert stop.value.code == 2 and "Error: Coin keeps no state" in capsys.readouterr().err


@pytest.mark.slow
def test_a_model_may_export_jax_arrays(tmp_path):
    FittedCoin(Coin()).save(tmp_path / "run")
    assert jaxkt.load(tmp_path / "run", Coin) == FittedCoin(Coin())
