import subprocess
import sys
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binom, norm

import jaxkt
from jaxkt.core.params.constraints import Interval
from jaxkt.core.parts import Minibatches
from jaxkt.fitting import fisher_scoring
from jaxkt.simulation import BKTStudents
from tests.fitting.test_checkpoints import Stochastic
from tests.helpers import fit, learners, sigmoid, table

pytestmark = pytest.mark.slow
MODELS = ["elo", "bkt", "irt", "lens"]
ONE_STUDENT = [
    ("s", f"q{skill}{n % 2}", skill, int((n + ord(skill)) % 3 > 0)) for skill in "ABCD" for n in range(8)
]


@pytest.mark.parametrize("model", MODELS)
def test_tiny_data_fits_the_same_twice_and_says_it_is_too_few(model):
    with pytest.warns(jaxkt.FitWarning) as caught:
        first = jaxkt.fit(model, table(ONE_STUDENT), progress=False)
    assert any("too few" in str(warning.message) for warning in caught)
    assert first.fingerprint == fit(model, table(ONE_STUDENT)).fingerprint


def fingerprints(seed):
    """DKT draws its start, its held-out students, its order and its dropout."""
    return [
        fit(model, learners(), seed=seed).fingerprint for model in ("bkt", jaxkt.DKT(width=8, max_epochs=2))
    ]


def test_a_new_process_gives_the_same_fit_and_another_seed_does_not():
    script = "from tests.fitting.test_fits import *; print(*fingerprints(seed=0))"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.split() == fingerprints(seed=0)
    assert fingerprints(seed=1)[1] not in printed


@pytest.mark.parametrize("model", MODELS)
def test_thin_and_one_sided_skills_stay_finite_and_are_flagged(model):
    rows = learners(skills=("ordinary",)).to_polars().rows()
    rows += [(student, "easy", "all right", 1) for student in range(60)] + [(0, "rare", "one row", 0)]
    fitted = fit(model, table(rows))
    assert fitted.parameters()["value"].is_finite().all()
    flags = dict(fitted.parameters("skill").select("skill", "flag").rows())
    assert "fewer than" in flags["one row"] and flags["ordinary"] is None


def test_blank_outcomes_do_not_enter_a_fit():
    data = learners()
    blank = data.position % 5 == 0
    frame = data.to_polars().with_columns(correct=np.where(blank, np.nan, data.correct))
    assert fit("elo", frame).parameters().equals(fit("elo", data.take(~blank)).parameters())


def test_tied_times_give_finite_results():
    data = learners(time=np.arange(1800) // 10 * 3600.0)
    assert np.isfinite(fit("lens", data).predict(data)).all()


def test_a_fit_that_runs_out_of_passes_says_so():
    with pytest.warns(jaxkt.FitWarning, match="did not converge"):
        assert not jaxkt.fit(jaxkt.LENS(max_epochs=1), learners(), progress=False).summary.converged


@dataclass(frozen=True)
class Coin(jaxkt.Filter):
    fixed: bool = False
    broken: bool = False

    def init_params(self, key, bank):
        return {"p": jaxkt.Param(0.3, Interval(0.1, 0.6), fixed=self.fixed)}

    def prior(self, params, student):
        return ()

    def predict(self, params, state, query):
        return jnp.log(params["p"] / (1 - params["p"]) - 9 * self.broken)

    def update(self, params, state, query, correct):
        return state


@pytest.mark.parametrize("wrap", [lambda model: model, jaxkt.per_skill], ids=["gradient", "scoring"])
def test_each_fitter_finds_the_maximum_and_respects_the_declaration(wrap):
    def fitted_chance(model, right):
        data = table([(n, "q", "A", int(n < right)) for n in range(1000)])
        return fit(wrap(model), data).parameters()["value"][0]

    assert fitted_chance(Coin(), 450) == pytest.approx(0.45, abs=2e-3)
    assert 0.59 < fitted_chance(Coin(), 900) <= 0.6 + 1e-7
    assert fitted_chance(Coin(fixed=True), 450) == np.float32(0.3)
    with pytest.raises(jaxkt.FitError, match=r"diverged.*(pass 1|the start)"):
        fitted_chance(Coin(broken=True), 450)


def test_progress_shows_on_stderr(monkeypatch, capsys):
    monkeypatch.setattr("jaxkt.progress.QUIET_SECONDS", 0)
    jaxkt.fit("bkt", learners())
    printed = capsys.readouterr()
    assert printed.err.startswith("fitting bkt: pass 1, loss") and not printed.out


def test_starting_on_a_sample_reaches_the_same_maximum(monkeypatch):
    monkeypatch.setattr(fisher_scoring, "SAMPLED_FROM", 0)
    rows = BKTStudents(students=4000, skills=2).simulate().data.to_polars()
    data = rows.filter((rows["skill"] == 0) | (rows["student"] < 3200))
    data = data.vstack(
        rows.head(60).with_columns(skill=rows["skill"][:60] * 0 + 2, item=rows["item"][:60] + 50)
    )
    sampled = fit("bkt", data)
    monkeypatch.setattr(fisher_scoring, "LEAST_SAMPLE", 10**9)
    whole = fit("bkt", data)
    assert sampled.summary.passes > whole.summary.passes
    assert sampled.summary.log_likelihood == pytest.approx(whole.summary.log_likelihood, abs=0.5)
    np.testing.assert_allclose(sampled.parameters()["value"], whole.parameters()["value"], atol=0.005)


@dataclass(frozen=True)
class Items(Coin):
    minibatches = Minibatches(0.05, usual_epochs=12)

    def init_params(self, key, bank):
        return {"ease": jaxkt.Param(0.0, prior_sd=0.8, axis="item", learned_prior=True)}

    def predict(self, params, state, query):
        return params["ease"]


@pytest.mark.parametrize("spread", [0.3, 1.4])
def test_a_learned_prior_finds_how_far_items_differ(spread):
    rng = np.random.default_rng(0)
    ease, item = rng.normal(0, spread, 1000), rng.integers(1000, size=30_000)
    data = jaxkt.from_arrays(
        student=np.arange(30_000) // 30, item=item, correct=rng.logistic(size=30_000) < ease[item]
    )
    asked, right = np.bincount(item)[:, None], np.bincount(item, data.correct)[:, None]
    points = norm.ppf((np.arange(200) + 0.5) / 200)

    def marginal_likelihood(sd):
        return np.log(binom.pmf(right, asked, sigmoid(sd * points)).mean(axis=1)).sum()

    best = max(np.geomspace(0.1, 3, 100), key=marginal_likelihood)
    assert fit(Items(), data).summary.prior_sds["ease"] == pytest.approx(best, rel=0.15)


def test_the_same_students_score_the_same_for_validation_and_as_a_test(monkeypatch):
    losses, (train, valid) = [], learners().split(0.3)
    monkeypatch.setattr("jaxkt.api.filter_model.report_progress", lambda _, loss: losses.append(loss))
    scores = jaxkt.evaluate(fit(Stochastic(), train, valid=valid), valid)
    assert scores.log_loss == pytest.approx(min(losses), abs=1e-6)
    assert (scores.protocol, scores.answers) == ("next", len(valid))
